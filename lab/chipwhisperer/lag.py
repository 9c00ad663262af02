"""Measures where a scope's samples lie, from repeated captures of a target about which nothing is known.

The ADC lags behind the trigger by a number of samples, whatever their rate. What a cycle draws is therefore
found at sample `cycle + lag` at one sample a cycle, and at `4 * cycle + lag` at four, which gives the lag.
"""

import numpy as np

_REACH_CYCLES = 12
#: In standard deviations of the correlation of noise: a peak's least height, and its lead over any other.
_HEIGHT, _LEAD = 6, 3


def displacement(slow: np.ndarray, fast: np.ndarray, ratio: int = 1) -> float | None:
    """By how many of its samples `fast` is later than `slow`, if the traces show that clearly.

    Rows are executions. `fast` has `ratio` samples for each of `slow`.
    """
    # Steps from one cycle to the next have neither the clock's own pattern nor slow drifts.
    slow, fast = slow.astype(float), fast.astype(float)
    steps, fast_steps = np.diff(slow), fast[:, ratio:] - fast[:, :-ratio]
    reach, size = _REACH_CYCLES * ratio, steps.size
    if not (energy := np.sqrt((steps**2).sum() * (fast_steps**2).sum() / ratio)):
        return None
    padded = np.pad(fast_steps, ((0, 0), (reach, reach)))
    scores = np.array(
        [(steps * padded[:, at::ratio][:, : steps.shape[1]]).sum() for at in range(2 * reach + 1)]
    )
    scores *= np.sqrt(size) / energy
    best = int(scores.argmax())
    near = np.abs(np.arange(len(scores)) - best) < max(2, ratio)
    if scores[best] < max(_HEIGHT, scores[~near].max() + _LEAD):
        return None
    peak = np.flatnonzero(near & (scores > scores[best] / 2))
    return float(np.average(peak, weights=scores[peak]) - reach)


def remaining_lag(slow: np.ndarray, fast: np.ndarray, ratio: int) -> int | None:
    """The samples by which both are late, if `slow` has one for each cycle."""
    if (found := displacement(slow, fast, ratio)) is None:
        return None
    # A current that lasts its whole cycle moves the peak half a step, and a sharp one not at all.
    return round(0.25 - found / (ratio - 1))
