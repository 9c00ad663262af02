"""The tails that a correlation attack needs. Loading those of SciPy takes a fifth of a short attack."""

import math

import numpy as np

_TINY = 1e-300


def beta_cdf(a: float, b: float, x: np.ndarray | float) -> np.ndarray:
    """The regularized incomplete beta function, for a few values."""
    return np.reshape([_beta_cdf(a, b, value) for value in np.ravel(x).tolist()], np.shape(x))


def beta_quantile(a: float, b: float, chance: float) -> float:
    low, high = 0.0, 1.0
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if _beta_cdf(a, b, middle) < chance else (low, middle)
    return high


def poisson_cdf(count: int, mean: float) -> float:
    """The chance of at most `count` events: the tail of χ² with 2 × (count + 1) degrees, at 2 × mean."""
    if not 0 < mean < math.inf:
        return float(mean <= 0)
    logs = np.cumsum(np.append(-mean, np.log(mean / np.arange(1, count + 1))))
    return min(1.0, float(np.exp(logs).sum()))


def _beta_cdf(a: float, b: float, x: float) -> float:
    """By its continued fraction and Lentz's method, on the side where that is quick."""
    if not 0 < x < 1:
        return x if math.isnan(x) else float(x >= 1)
    logarithm = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log1p(-x)
    if mirrored := x > (a + 1) / (a + b + 2):
        a, b, x = b, a, 1 - x
    fraction, above, below, step = 1.0, 1.0, 0.0, 0
    while not step or abs(above * below - 1) > 1e-15:
        m, odd = divmod(step := step + 1, 2)
        term = x * (-(a + m) * (a + b + m) if odd else m * (b - m)) / ((a + step - 1) * (a + step))
        above, below = (1 + term / above) or _TINY, 1 / ((1 + term * below) or _TINY)
        fraction *= above * below
    tail = math.exp(logarithm) / (a * fraction)
    return 1 - tail if mirrored else tail
