"""Sums of powers, from which every mean, variance and higher moment comes."""

from copy import copy
from math import comb
from typing import Self

import numpy as np

from sidelab.analysis.accumulator import (
    LOOPS,
    Accumulator,
    checked_traces,
    flattened,
    require_finite,
    require_same_shape,
)


class PowerSums(Accumulator):
    """For each sample, Σ (x - pivot)^k for k = 1, 2, or k = 1 .. 6 with `high`.

    The pivot is the first trace, so an offset costs no precision and a constant sample sums to exactly 0.
    Integer traces give integer sums, which `float64` holds exactly up to 2^53 and rounds beyond: nothing
    overflows, and the results do not depend on the batches or the order of merging.
    """

    state = ("count", "whole", "pivot", "sums")

    def __init__(self, samples: int, high: bool = False) -> None:
        if samples < 1:
            raise ValueError("the traces have no samples")
        self.count = 0
        #: Whether all traces were integers.
        self.whole = True
        self.pivot = np.zeros(samples)
        self.sums = np.zeros((6 if high else 2, samples))

    @property
    def samples(self) -> int:
        return len(self.pivot)

    def update(self, traces: np.ndarray, rows: np.ndarray | None = None) -> Self:
        """Adds the traces, or those of them that `rows` lists. After an error, nothing has been added."""
        checked = checked_traces(traces, self.samples)
        rows = np.arange(len(checked)) if rows is None else np.asarray(rows, np.int64)
        if not len(rows):
            return self
        if rows.min() < 0 or rows.max() >= len(checked):
            raise ValueError(f"rows must be in 0..{len(checked) - 1}")
        pivot = self.pivot if self.count else checked[rows[0]].astype(np.float64)
        floating = np.asarray(traces).dtype.kind == "f"
        sums = self.sums.copy() if floating else self.sums
        flat, stride = flattened(checked)
        kernel = LOOPS.add_two_powers if len(sums) == 2 else LOOPS.add_six_powers
        kernel(flat, rows * stride, pivot, sums)
        if floating and not np.isfinite(sums[-1]).all():
            require_finite(checked)
            raise ValueError("the samples are too large for their powers to be summed")
        self.pivot, self.sums = pivot, sums
        self.count += len(rows)
        self.whole &= not floating
        return self

    def merge(self, other: Self) -> Self:
        require_same_shape(self.sums, other.sums)
        if other.count:
            if not self.count:
                self.pivot = other.pivot.copy()
            self.sums += other.moved(self.pivot - other.pivot)
            self.count += other.count
            self.whole &= other.whole
        return self

    def part(self, samples: slice) -> "PowerSums":
        """Some of the samples, sharing their memory."""
        part = copy(self)
        part.pivot, part.sums = self.pivot[samples], self.sums[:, samples]
        return part

    def moved(self, shift: np.ndarray) -> np.ndarray:
        """The sums as they would be about pivot + shift."""
        moved = np.empty_like(self.sums)
        for power in range(1, len(moved) + 1):
            total = -shift * self.count
            for lower in range(1, power):
                total = -shift * (total + comb(power, lower) * self.sums[lower - 1])
            moved[power - 1] = total + self.sums[power - 1]
        return moved

    def centre(self) -> np.ndarray:
        """The shift from the pivot to the mean; for integers, to the nearest one, which keeps sums exact."""
        if not self.count:
            raise ValueError("there are no traces")
        return (
            np.floor((self.sums[0] + self.count // 2) / self.count)
            if self.whole
            else self.sums[0] / self.count
        )

    def remainder(self) -> np.ndarray:
        """The sum about `centre`, which is not quite the mean."""
        return self.sums[0] - self.count * self.centre()

    def mean(self, origin: np.ndarray | float = 0.0) -> np.ndarray:
        """The mean less `origin`, without passing through a large offset that they share."""
        return (self.pivot - origin + self.centre()) + self.remainder() / self.count

    def central_sums(self) -> np.ndarray:
        """Row k - 1 is Σ (x - mean)^k."""
        centred = PowerSums(1)
        centred.count, centred.sums = self.count, self.moved(self.centre())
        return centred.moved(centred.sums[0] / self.count)

    def squares(self) -> np.ndarray:
        """Σ (x - mean)²."""
        return np.maximum(self.central_sums()[1], 0)
