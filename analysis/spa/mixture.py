"""Whether values fall into two clusters, and how likely it is that such a split shows the key."""

from math import lgamma, log
from typing import NamedTuple

import numpy as np

_ROUNDS = 24
#: One cloud is not always normal: these exponents of the generalized normal law reach almost to a box.
_SHAPES = 2, 4, 8
#: The chance that a key's bits are biased or come in runs, and that a split's are which is not of the key.
_PATTERNED_KEY, _PATTERNED_OTHER = 0.01, 0.5
#: How much likelier a clear, random-looking split is to be the key's than that the key does not show.
_KEY_SHOWS = 400


class Mixture(NamedTuple):
    """Two normal clusters of one variance, for each column of some values."""

    #: For each value, that it is in the higher cluster.
    log_odds: np.ndarray
    #: The log-likelihood ratio against one normal cloud, and against one of any of _SHAPES.
    gain: np.ndarray
    evidence: np.ndarray


def fit_mixture(values: np.ndarray, higher: np.ndarray) -> Mixture:
    """Expectation and maximization from the labels `higher`. A cut through one cloud earns no odds."""
    values = values.clip(*np.percentile(values, (2, 98), axis=0))
    values = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-12)
    shares, count = higher.astype(np.float64), len(values)
    for _ in range(_ROUNDS):
        weight = shares.mean(axis=0).clip(1 / count, 1 - 1 / count)
        high = (shares * values).mean(axis=0) / weight
        low = -high * weight / (1 - weight)
        variance = np.maximum(1 + high * low, 1e-6)
        log_odds = (values - (low + high) / 2) * (high - low) / variance
        prior = np.log(weight / (1 - weight))
        shares = 0.5 + 0.5 * np.tanh((log_odds + prior) / 2)
    lower = np.log1p(-weight) - np.square(values - low) / (2 * variance) - np.log(2 * np.pi * variance) / 2
    likelihood = (lower + np.logaddexp(0, log_odds + prior)).sum(axis=0)
    clouds = [count * _cloud_likelihood(values, shape) for shape in _SHAPES]
    return Mixture(log_odds, likelihood - clouds[0], likelihood - np.max(clouds, axis=0))


def _cloud_likelihood(values: np.ndarray, shape: int) -> np.ndarray:
    """For each value, at the best scale."""
    log_scale = np.log(shape * (values**shape).mean(axis=0) + 1e-300) / shape
    return log(shape / 2) - lgamma(1 / shape) - log_scale - 1 / shape


def beliefs(labels: list[np.ndarray], log_evidence: np.ndarray) -> np.ndarray:
    """For each of some distinct splits, the chance that it is real, and the key's rather than the data's.

    Without labels nothing tells a key bit from a carry, so real splits share the chance by their evidence.
    Drift and counters make splits too, which their patterns give away.
    """
    real, likeness = 0.5 + 0.5 * np.tanh(log_evidence / 2), np.array(list(map(_key_likeness, labels)))
    clarity = 1 + log_evidence.clip(0)
    claims = real * likeness * clarity
    # Data makes faint splits far more often than clear ones.
    unrelated = 2 / _KEY_SHOWS + 3 / np.square(clarity)
    return claims / (claims.sum() - claims + clarity * (likeness + unrelated))


def _key_likeness(labels: np.ndarray) -> float:
    """How much likelier these labels are as a key's bits than as anything else."""
    # As a Markov chain whose two chances have Jeffreys's prior, against fair coins.
    counts = np.bincount(2 * labels[:-1] + labels[1:], minlength=4).reshape(2, 2)
    chain = sum(lgamma(a + 0.5) + lgamma(b + 0.5) - lgamma(a + b + 1) - log(np.pi) for a, b in counts)
    ratio = np.exp(min(chain + (len(labels) - 1) * log(2), 100))
    return float((1 + _PATTERNED_KEY * (ratio - 1)) / (1 + _PATTERNED_OTHER * (ratio - 1)))
