"""Made-up traces of scalar loops, from devices unlike ours."""

import numpy as np

from sidelab.analysis.spa.search import Challenge
from sidelab.targets.ecc.curves import CURVES

CURVE = CURVES["p256"]


def random_bits(rng, count=256):
    """With a leading 1, and below the order."""
    return "10" + "".join(map(str, rng.integers(2, size=count - 2)))


def challenge_for(k):
    return Challenge(CURVE, CURVE.generator, CURVE.multiply(k, CURVE.generator))


def smooth_shape(rng, length, width=6):
    shape = np.convolve(rng.normal(size=length + width - 1), np.ones(width), "valid")
    return shape / shape.std()


def double_and_add(rng, bits, double, add, noise, stretch=0.0, quiet=2000):
    """Each operation lasts up to `stretch` of its length more or less than its shape."""
    parts = [np.zeros(quiet)]
    for bit in bits[1:]:
        for shape in (double, add)[: 1 + int(bit)]:
            length = round(len(shape) * (1 + stretch * rng.uniform(-1, 1)))
            parts.append(np.interp(np.linspace(0, len(shape) - 1, length), np.arange(len(shape)), shape))
    trace = np.concatenate([*parts, np.zeros(quiet)])
    return trace + rng.normal(0, noise, len(trace))


def ladder(rng, kinds, shape, leak, noise, quiet=1500):
    """An iteration of kind 1 draws `leak` more in three of its samples."""
    iterations = np.tile(shape, (len(kinds), 1))
    iterations[:, 40:43] += leak * np.array([int(kind) for kind in kinds])[:, None]
    trace = np.r_[np.zeros(quiet), iterations.ravel(), np.zeros(quiet)]
    return trace + rng.normal(0, noise, len(trace))
