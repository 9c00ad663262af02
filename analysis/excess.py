"""Whether more samples come near the threshold of a t-test than chance would bring there."""

from typing import NamedTuple

import numpy as np

#: Heights of a normal |t| at which peaks are counted.
_LEVELS = (4.0, 4.5)
#: Samples this close to each other are one peak, as are those that |t| joins without falling to half.
_NEIGHBOURS = 8
_CHANCE = 1e-3


class Excess(NamedTuple):
    level: float
    peaks: int
    #: By chance, at most.
    expected: float


def find_excess(t: np.ndarray, smaller_group: int) -> Excess | None:
    """Counts peaks and not samples, since neighbours are correlated and pass a level together."""
    from scipy.special import ndtr, pdtrc, stdtrit

    height = np.abs(t)
    for normal_level in _LEVELS:
        tail = float(ndtr(-normal_level))
        level, expected = float(-stdtrit(smaller_group - 1, tail)), 2 * tail * len(t)
        if not len(above := np.flatnonzero(height > level)):
            break
        dips = np.cumsum(height < level / 2)[above]
        peaks = 1 + int(np.count_nonzero((np.diff(above) > _NEIGHBOURS) & (np.diff(dips) > 0)))
        if peaks > 2 * expected and pdtrc(peaks - 1, expected) < _CHANCE:
            return Excess(level, peaks, expected)
    return None
