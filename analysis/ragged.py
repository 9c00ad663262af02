"""The t-test on traces of unequal length: each sample is tested on the traces that have it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Self

import numpy as np

from sidelab._jit import compiled
from sidelab.analysis.accumulator import Accumulator
from sidelab.analysis.moments import PowerSums
from sidelab.analysis.permutation_test import MIN_GROUP
from sidelab.analysis.ttest import Assessment, Halves, assess

_CELLS = 4


class RaggedHalves(Accumulator):
    """As `Halves`, for integer traces that are padded with zeros, with a count for each sample.

    A bench hands out blocks of time before it knows where each trace ends. So `of_block` passes over
    all zeros, and `joined` then adds those that were samples.
    """

    state = ("counts", "pivot", "sums")

    def __init__(self, samples: int, order: int = 1) -> None:
        #: (cell, sample), where a cell is a trace's group + 2 × its half.
        self.counts = np.zeros((_CELLS, samples), np.int64)
        self.pivot = np.zeros(samples)
        #: (power, cell, sample)
        self.sums = np.zeros((2 if order == 1 else 6, _CELLS, samples))

    @property
    def samples(self) -> int:
        return len(self.pivot)

    @classmethod
    def of_block(cls, traces: np.ndarray, cells: np.ndarray, order: int) -> Self:
        block = cls(traces.shape[1], order)
        # A sample of any trace will do as a pivot, but padding would cost precision.
        block.pivot[:] = traces[0] if traces[0].all() else traces.max(axis=0)
        _add_nonzero(
            np.ascontiguousarray(traces), cells.astype(np.uint8), block.pivot, block.counts, block.sums
        )
        return block

    @classmethod
    def joined(cls, blocks: Sequence[Self], lengths: np.ndarray, cells: np.ndarray, order: int) -> Self:
        """The whole of traces of these `lengths`, from their consecutive blocks."""
        whole = cls(0, order)
        for name in cls.state:
            parts = [getattr(block, name) for block in (whole, *blocks)]
            setattr(whole, name, np.concatenate(parts, axis=-1)[..., : lengths.max()])
        ends = [np.bincount(lengths[cells == cell], minlength=whole.samples + 1) for cell in range(_CELLS)]
        present = np.cumsum(np.array(ends)[:, :0:-1], axis=1)[:, ::-1]
        if (zeros := present - whole.counts).any():
            whole.sums += zeros * (-whole.pivot) ** np.arange(1, len(whole.sums) + 1)[:, None, None]
            whole.counts += zeros
        return whole

    def merge(self, other: Self) -> Self:
        if (more := other.samples - self.samples) > 0:
            self.pivot = np.concatenate([self.pivot, other.pivot[-more:]])
            self.counts = np.pad(self.counts, [(0, 0), (0, more)])
            self.sums = np.pad(self.sums, [(0, 0), (0, 0), (0, more)])
        shared, theirs = slice(other.samples), PowerSums(1)
        theirs.count, theirs.sums = other.counts, other.sums  # type: ignore[assignment]
        self.sums[..., shared] += theirs.moved(self.pivot[shared] - other.pivot)
        self.counts[:, shared] += other.counts
        return self

    @property
    def testable(self) -> int:
        """The number of samples that enough traces have: all of them, or `MIN_GROUP` of each group."""
        groups = self.counts[:2] + self.counts[2:]
        enough = (groups.min(axis=0) >= MIN_GROUP) | (self.counts == self.counts[:, :1]).all(axis=0)
        return int(np.count_nonzero(enough & (self.counts.min(axis=0) >= 2)))

    def varies(self) -> bool:
        counts, sums = self.counts.sum(axis=0), self.sums[:2].sum(axis=1)
        return bool((counts * sums[1] > sums[0] ** 2).any())

    def assess(self, order: int, tests: int) -> list[Assessment]:
        """For each order. Where fewer traces are left, t is scaled to the threshold of the first sample."""
        runs = [
            (first, [assess((halves.even, halves.odd), each, tests) for each in range(1, order + 1)])
            for first, halves in self._runs(order)
        ]
        return [
            replace(
                whole,
                t=np.concatenate([run[k].t * (whole.threshold / run[k].threshold) for _, run in runs]),
                confirmed=np.concatenate([first + run[k].confirmed for first, run in runs]),
            )
            for k, whole in enumerate(runs[0][1])
        ]

    def _runs(self, order: int) -> Iterator[tuple[int, Halves]]:
        """Each stretch of samples that the same traces have, with its first sample."""
        end = self.testable
        changes = np.flatnonzero(np.diff(self.counts[:, :end]).any(axis=0)) + 1
        for first, last in pairwise([0, *changes.tolist(), end]):
            halves = Halves(last - first, order)
            for cell, sums in enumerate(halves.cells):
                sums.count, sums.pivot = int(self.counts[cell, first]), self.pivot[first:last]
                sums.sums = self.sums[:, cell, first:last].copy()
            yield first, halves


@compiled()
def _add_nonzero(
    traces: np.ndarray, cells: np.ndarray, pivot: np.ndarray, counts: np.ndarray, sums: np.ndarray
) -> None:
    # In tiles whose sums stay in the first-level cache.
    for first in range(0, len(pivot), 256):
        tile = slice(first, first + 256)
        centre = pivot[tile]
        for row in range(len(traces)):
            cell = cells[row]
            trace, count = traces[row, tile], counts[cell, tile]
            ones, twos = sums[0, cell, tile], sums[1, cell, tile]
            for i in range(len(trace)):
                x = trace[i] - centre[i] if trace[i] else 0.0
                count[i] += trace[i] != 0
                ones[i] += x
                twos[i] += x * x
            if len(sums) > 2:
                threes, fours = sums[2, cell, tile], sums[3, cell, tile]
                fives, sixes = sums[4, cell, tile], sums[5, cell, tile]
                for i in range(len(trace)):
                    x = trace[i] - centre[i] if trace[i] else 0.0
                    cube = x * x * x
                    threes[i] += cube
                    fours[i] += cube * x
                    fives[i] += cube * x * x
                    sixes[i] += cube * cube
