"""Finds every place where a trace shows a pattern, by Pearson's correlation."""

import numpy as np

from sidelab.analysis.alignment import sliding_correlation

_SHORTEST_PATTERN, _STRIP_SAMPLES = 8, 1 << 20
#: Matches may overlap by this share of the pattern, as the clock may run a little faster than it did there.
_OVERLAP = 0.1
#: A match has at least this share of the best correlation.
_SHARE_OF_BEST = 0.6
#: Two kinds of match lie this many times the sum of their standard deviations apart, and this far.
_SEPARATION, _GAP, _LEAST_OF_A_KIND = 3.0, 0.02, 3


def find_matches(trace: np.ndarray, pattern: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the pattern begins, and its correlation there, which is at least `least`."""
    from scipy.signal import find_peaks

    if (width := len(pattern)) < _SHORTEST_PATTERN:
        raise ValueError(f"a pattern needs at least {_SHORTEST_PATTERN} samples, and this has {width}")
    if not np.ptp(pattern.astype(np.float64)):
        raise ValueError("the pattern is constant")
    count, step = max(0, len(trace) - width + 1), max(_STRIP_SAMPLES, 2 * width)
    # With a low value at each end, a match may lie at the very edge.
    fit = np.full(count + 2, -2, np.float32)
    for first in range(0, count, step):
        (strip,) = sliding_correlation(trace[None, first : first + step + width - 1], pattern)
        fit[1 + first :][: len(strip)] = strip
    peaks, _ = find_peaks(fit, height=least, distance=max(1, (1 - _OVERLAP) * width))
    return peaks - 1, fit[peaks]


def chance_correlation(width: int, places: int) -> float:
    """What white noise seldom reaches anywhere among that many places."""
    return float(np.tanh((np.sqrt(2 * np.log(max(places, 2))) + 1) / np.sqrt(max(width - 3, 1))))


def choose_threshold(scores: np.ndarray, chance: float) -> float:
    """The least correlation of a true match, from those of all candidates but the pattern's own place.

    What merely resembles the pattern, such as another round of a cipher, forms a group below the matches.
    """
    threshold = max(chance, _SHARE_OF_BEST * float(scores.max(initial=0)))
    kept = np.sort(scores[scores >= threshold]).astype(np.float64)
    if len(kept) < 2 * _LEAST_OF_A_KIND:
        return threshold
    # From the top down, the first clear gap: there may be several kinds of resemblance.
    for split in np.flatnonzero(np.diff(kept) >= _GAP)[::-1] + 1:
        upper = kept[split:]
        lower = kept[:split][-max(len(upper), 2 * _LEAST_OF_A_KIND) :]
        apart = upper.mean() - lower.mean() > _SEPARATION * (upper.std() + lower.std())
        if apart and min(len(upper), len(lower)) >= _LEAST_OF_A_KIND:
            return float(kept[split - 1] + kept[split]) / 2
    return threshold
