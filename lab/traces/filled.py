"""Traces of unequal lengths as a full matrix."""

from functools import cached_property

import numpy as np

from sidelab.lab.traces.traceset import TraceSet, View


class _Filled(View):
    """Each trace is continued past its end with the mean of those that go on.

    That adds nothing to a sum of deviations or of their products, so a statistic on such a sample is that of
    the traces which reach it.
    """

    def __init__(self, source: TraceSet, ends: np.ndarray) -> None:
        super().__init__(source, range(len(ends)), [range(ends.max())])
        self._ends, self.dtype = ends, np.result_type(source.dtype, np.float32)
        self.lengths = np.full(self.count, self.samples)

    @cached_property
    def _means(self) -> np.ndarray:
        tail, sums = slice(int(self._ends.min()), self.samples), np.zeros(self.samples)
        for rows, batch in self.source.rows(slice(self.count)).batches(tail, 16 << 20):
            sums[tail] += batch.sum(0, np.float64, where=~self._beyond(rows, tail))
        return sums / (self.count - np.searchsorted(np.sort(self._ends), np.arange(self.samples), "right"))

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        rows, columns = self.bounded(traces, samples)
        values = self.source.read(rows, columns).astype(self.dtype)
        np.copyto(values, self._means[columns], "same_kind", self._beyond(rows, columns))
        return values

    def _beyond(self, rows: slice, samples: slice) -> np.ndarray:
        return np.arange(samples.start, samples.stop) >= self._ends[rows, None]


def at_full_length(source: TraceSet, count: int) -> TraceSet:
    """It holds at least the first `count` traces."""
    lengths = source.lengths[:count]
    return source if lengths.min() == lengths.max() else _Filled(source, lengths)
