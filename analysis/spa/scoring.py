"""How near a reading came to the secret. Only the scorer uses this, never an attack."""

from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from sidelab.analysis.spa.reading import as_array

#: Bits that a trace may hold beyond the scalar, or lack, at its start.
_MAX_SHIFT = 3


class Score(NamedTuple):
    bits_correct: int
    bits_total: int
    edit_distance: int
    #: For each bit that was read, whether it differs from the secret's.
    wrong: np.ndarray

    @property
    def p_value(self) -> float:
        """At most the chance that a reading which knows nothing comes this near a uniform secret."""
        # Each edit changes, adds or removes a bit.
        near = sum(comb(self.bits_total, edits) * 3**edits for edits in range(self.edit_distance + 1))
        return min(near, 1 << self.bits_total) / (1 << self.bits_total)


def score(bits: str, truth: str) -> Score:
    """Compares bit by bit. The two may be set off by a few bits, or aligned at their ends."""
    read, true = as_array(bits), as_array(truth)
    offsets = [0, len(true) - len(read), *range(-_MAX_SHIFT, _MAX_SHIFT + 1)]
    best = np.zeros(len(read), bool)
    for offset in offsets:
        places = np.arange(len(read)) + offset
        inside = (places >= 0) & (places < len(true))
        right = inside & (read == true[np.clip(places, 0, len(true) - 1)])
        best = right if right.sum() > best.sum() else best
    return Score(int(best.sum()), len(true), edit_distance(bits, truth), ~best)


def association(read: np.ndarray, true: np.ndarray) -> float:
    """The p-value of Yates's χ² test that two rows of bits are independent, however biased each is."""
    margins = [float(count) for row in (read, true) for count in (row.sum(), len(row) - row.sum())]
    excess = abs(len(read) * float((read & true).sum()) - margins[0] * margins[2]) - len(read) / 2
    return float(chdtrc(1, len(read) * excess**2 / np.prod(margins))) if excess > 0 else 1.0


def edit_distance(first: str, second: str) -> int:
    """Levenshtein's: the fewest bits to change, add or remove."""
    other, steps = as_array(second), np.arange(len(second) + 1)
    row = steps
    for count, bit in enumerate(as_array(first), 1):
        row = np.r_[count, np.minimum(row[1:] + 1, row[:-1] + (other != bit))]
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])
