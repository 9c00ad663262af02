"""How near a reading came to the secret. Only the scorer uses this, never an attack."""

from math import comb
from typing import NamedTuple

import numpy as np

from sidelab.analysis.spa.reading import as_array
from sidelab.analysis.ttest import chance_of_split

#: Bits that a trace may hold beyond the scalar, or lack, at its start.
_MAX_SHIFT = 3


class Score(NamedTuple):
    bits_correct: int
    bits_total: int
    edit_distance: int
    #: For each bit that was read, whether it differs from the secret's.
    wrong: np.ndarray
    #: At most the chance that a reading which knows nothing of the secret does this well.
    p_value: float


def score(bits: str, truth: str) -> Score:
    """Compares bit by bit. The two may be set off by a few bits, or aligned at their ends."""
    read, true = as_array(bits), as_array(truth)
    offsets = dict.fromkeys([0, len(true) - len(read), *range(-_MAX_SHIFT, _MAX_SHIFT + 1)])
    best, bitwise = np.zeros(len(read), bool), 1.0
    for offset in offsets:
        places = np.arange(len(read)) + offset
        inside = (places >= 0) & (places < len(true))
        right = inside & (read == true[np.clip(places, 0, len(true) - 1)])
        best = right if right.sum() > best.sum() else best
        bitwise = min(bitwise, len(offsets) * association(read[inside], true[places[inside]]))
    # Edits allow for lost and extra bits, but see nothing once a fifth of the bits are wrong.
    edits = edit_distance(bits, truth)
    p_value = min(1.0, 2 * min(bitwise, chance_within(edits, truth)))
    return Score(int(best.sum()), len(true), edits, ~best, p_value)


def chance_within(edits: int, truth: str) -> float:
    """At most the share of secrets within `edits` of any one reading, among those as one-sided as `truth`."""
    size, rarer = len(truth), min(truth.count("0"), truth.count("1"))
    secrets = min(1 << size, 2 * sum(comb(size, count) for count in range(rarer + 1)))
    # Each edit changes, adds or removes a bit.
    near = sum(comb(size, count) * 3**count for count in range(edits + 1))
    return min(near, secrets) / secrets


def association(read: np.ndarray, true: np.ndarray) -> float:
    """The p-value of Fisher's exact test that two rows of bits are independent, however biased each is."""
    ones = np.bincount(true[read], minlength=2)
    return min(1.0, chance_of_split(ones, np.bincount(true, minlength=2)))


def edit_distance(first: str, second: str) -> int:
    """Levenshtein's: the fewest bits to change, add or remove."""
    other, steps = as_array(second), np.arange(len(second) + 1)
    row = steps
    for count, bit in enumerate(as_array(first), 1):
        row = np.r_[count, np.minimum(row[1:] + 1, row[:-1] + (other != bit))]
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])
