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


def swapping_ladder(rng, bits, separation, width=25_000, shared=0.0, carries=0, skewed=False):
    """Iterations × samples, with the swap in one sample, `separation` deviations of its own noise high.

    Other samples have ten times that noise from the data, correlated near and far. `shared` of it reaches the
    swap's sample too. Each of `carries` is a sample that a bit of the data splits as clearly.
    """
    count, place = len(bits), int(rng.integers(20, width - 20))
    words = rng.binomial(32, 0.5, (count, width + 7)) - 16.0
    data = sum(words[:, shift : shift + width] for shift in range(8)) / 8
    data += rng.normal(size=(count, 40)) @ (rng.normal(size=(40, width)) * (rng.random((40, width)) < 0.03))
    data *= 10 * rng.random(width) ** 0.5
    data[:, place - 3 : place + 4] = shared * rng.normal(size=(count, 1))
    noise = rng.exponential(size=data.shape) if skewed else rng.normal(size=data.shape)
    iterations = 30 * smooth_shape(rng, width, 3) + data + noise
    iterations[:, place] += separation * np.array([int(bit) for bit in bits])
    for other in rng.choice(width, carries, replace=False):
        iterations[:, other] = 9 * rng.integers(2, size=count) + rng.normal(size=count)
    return iterations


def ladder(rng, kinds, shape, leak, noise, quiet=1500):
    """An iteration of kind 1 draws `leak` more in three of its samples."""
    iterations = np.tile(shape, (len(kinds), 1))
    iterations[:, 40:43] += leak * np.array([int(kind) for kind in kinds])[:, None]
    trace = np.r_[np.zeros(quiet), iterations.ravel(), np.zeros(quiet)]
    return trace + rng.normal(0, noise, len(trace))
