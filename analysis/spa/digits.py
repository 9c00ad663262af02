"""What the operations of a recoded scalar give away: where its digits are not zero, but not their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log2, prod
from typing import Any

from sidelab.analysis.spa.search import Challenge, Found


@dataclass(frozen=True)
class SignedDigits:
    """Odd digits below 2^(width − 1) in magnitude. `fixed` windows end at multiples of the width."""

    width: int
    fixed: bool = False

    @property
    def density(self) -> float:
        return (1 - 0.5**self.width) / self.width if self.fixed else 1 / (self.width + 1)

    def terms(self, pattern: str) -> list[list[int]]:
        """For each 1 of `pattern`, what its digit may add to the scalar. The top digit is positive."""
        terms: list[list[int]] = []
        for index in (index for index, mark in enumerate(pattern) if mark == "1"):
            position = len(pattern) - 1 - index
            width = self.width - position % self.width if self.fixed else self.width
            magnitudes = range(1, max(2, 1 << width - 1), 2)
            signs = (1, -1) if terms and width > 1 else (1,)
            terms.append([sign * digit << position for digit in magnitudes for sign in signs])
        return terms

    def known(self, pattern: str) -> int:
        """The digits whose values the pattern gives."""
        return pattern.count("0") + sum(len(values) == 1 for values in self.terms(pattern))

    def entropy(self, pattern: str) -> float:
        return sum(log2(len(values)) for values in self.terms(pattern))

    def search(self, pattern: str, challenge: Challenge, candidates: int) -> Found:
        """Tries every value of the digits, meeting in the middle, unless there are more than `candidates`."""
        terms = self.terms(pattern)
        total = prod(map(len, terms))
        if not terms or total > candidates:
            return Found(None, 0)
        half = len(terms) // 2
        upper = {point: scalar for scalar, point in _sums(terms[:half], None, 1, challenge)}
        for scalar, point in _sums(terms[half:], challenge.result, -1, challenge):
            if point in upper:
                return Found((upper[point] + scalar) % challenge.group.order, total)
        return Found(None, total)


def _sums(terms: Sequence[list[int]], start: Any, sign: int, challenge: Challenge) -> list[tuple[int, Any]]:
    """Each sum s of one value from every term, with start + sign·s·P."""
    group, sums = challenge.group, [(0, start)]
    for values in terms:
        steps = [(value, group.multiply(sign * value % group.order, challenge.point)) for value in values]
        sums = [(total + value, group.add(point, step)) for total, point in sums for value, step in steps]
    return sums
