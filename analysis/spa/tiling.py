"""The inner loop of `words`: every way to tile a signal with words, in one sweep."""

import numpy as np
from numba import njit

from sidelab._jit import compiled

_NEVER = -1e30
#: A path that is this many nats behind another adds nothing to their sum.
_NEGLIGIBLE = 12.0
#: What the lesser of two paths adds, log(1 + exp(-difference)), in so many steps to a nat. Interpolating
#: errs by under 10^-6.
_STEPS = 256
_ADDED = np.log1p(np.exp(-np.arange(_NEGLIGIBLE * _STEPS + 1) / _STEPS))
_SLOPES = np.diff(_ADDED)


@njit(inline="always")
def _either(first: float, second: float, soft: bool) -> float:
    if soft and abs(first - second) < _NEGLIGIBLE:
        place = abs(first - second) * _STEPS
        step = np.uint32(place)
        return max(first, second) + _ADDED[step] + (place - step) * _SLOPES[step]
    return max(first, second)


@compiled()
def sweep(
    scores: np.ndarray,
    lengths: np.ndarray,
    gaps: np.ndarray,
    switch: float,
    soft: bool,
) -> tuple[np.ndarray, float]:
    """For each time, the log-likelihood of all before it given that a word starts there; and that of all.

    `scores[word, start]` are log-likelihood ratios against noise alone. `gaps` holds the log-probability
    of each gap between words, with that of none in its middle. Between runs of words there is noise, and
    each change costs `switch`. Paths add up if `soft`; otherwise the best one counts.
    """
    size, slack = scores.shape[1] - 1, len(gaps) // 2
    ready = np.full(size + 1, _NEVER)
    outside = np.zeros(size + 1)
    # A word that nominally ends at t is at t + slack.
    ended = np.full(size + 1 + 2 * slack, _NEVER)
    for time in range(size + 1):
        best = _NEVER
        for word in range(len(lengths)):
            start = time + slack - lengths[word]
            if start >= 0:
                best = _either(best, ready[start] + scores[word, start], soft)
        ended[time + 2 * slack] = best
        arrived = _NEVER
        for gap in range(len(gaps)):
            arrived = _either(arrived, ended[time + 2 * slack - gap] + gaps[gap], soft)
        idle = outside[time - 1] if time else 0.0
        outside[time] = _either(idle, ended[time + slack] - switch, soft)
        ready[time] = _either(arrived, outside[time] - switch, soft)
    return ready, outside[size]
