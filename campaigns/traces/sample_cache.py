"""Reading a few samples of every trace, thousands of times, without going to the disk for each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from sidelab.analysis.accumulator import NotFiniteError, require_finite
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.runner import Runner, cut
from sidelab.lab.traces.traceset import TraceSet, as_slice

HELD_BYTES = 128 << 20
_STREAMED_BYTES = 64 << 20
_POINT_ROWS = 1 << 13
_Sums = TypeVar("_Sums", bound=Any)


class ColumnReader:
    """Holds as many samples of all traces as fit, from about those last asked for. Wider requests stream."""

    def __init__(self, traces: TraceSet) -> None:
        self._first = traces.first_sample
        self.samples, self._count, self._itemsize = traces.samples, traces.count, traces.dtype.itemsize
        self._read = traces.read
        self._columns, self._held = range(0), np.empty((0, 0))

    def batches(
        self, rows: range, samples: range, most_rows: int = 1 << 16
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Each batch with the rows that it covers. A NaN in it is an error."""
        spare = HELD_BYTES // (self._count * self._itemsize) - len(samples)
        if spare >= 0 and not (samples[0] in self._columns and samples[-1] in self._columns):
            # Attacks move forward in time, and sometimes a little back.
            start = 0 if spare + len(samples) >= self.samples else max(0, samples.start - spare // 8)
            self._columns = range(start, min(self.samples, start + spare + len(samples)))
            self._held = np.empty((0, 0))
            self._held = self._read(slice(0, self._count), as_slice(self._columns))
        size = max(1, min(most_rows, _STREAMED_BYTES // (len(samples) * self._itemsize)))
        for top in range(rows.start, rows.stop, size):
            some = slice(top, min(top + size, rows.stop))
            if spare >= 0:
                traces = self._held[some, samples.start - self._columns.start :][:, : len(samples)]
            else:
                traces = self._read(some, as_slice(samples))
            yield some, finite(traces, top, self._first + samples.start)

    def at_points(self, rows: range, points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """As `batches`, for some rising samples."""
        for some, traces in self.batches(rows, range(points[0], points[-1] + 1), _POINT_ROWS):
            yield some, traces[:, points - points[0]]

    def columns(self, count: int, points: np.ndarray) -> np.ndarray:
        """Some rising samples of the first traces."""
        return np.vstack([some for _, some in self.at_points(range(count), points)])

    def centred(self, count: int, samples: range) -> np.ndarray:
        """A narrow window of the first traces, less its mean."""
        traces = np.vstack([some for _, some in self.batches(range(count), samples)])
        return traces - traces.mean(axis=0, dtype=np.float64)

    def summed(self, new: Callable[[], _Sums], labels: np.ndarray, samples: range, runner: Runner) -> _Sums:
        """An accumulator that has been updated with every trace and its row of `labels`.

        One process keeps up with a disk, so only a cluster that is asked for gets batches.
        """
        sums = new()
        if runner.cluster:
            size = max(1, _STREAMED_BYTES // (len(samples) * self._itemsize))
            batches = list(cut([range(self._count)], size))
            for part in runner.map(partial(_updated, new), batches, partial(self._labelled, labels, samples)):
                sums.merge(part)
        else:
            for rows, traces in self.batches(range(self._count), samples):
                sums.update(traces, labels[rows])
        return sums

    def _labelled(self, labels: np.ndarray, samples: range, rows: range) -> tuple[np.ndarray, np.ndarray]:
        return np.vstack([traces for _, traces in self.batches(rows, samples)]), labels[as_slice(rows)]


def _updated(new: Callable[[], _Sums], batch: tuple[np.ndarray, np.ndarray]) -> _Sums:
    return new().update(*batch)


def finite(traces: np.ndarray, first_trace: int, first_sample: int) -> np.ndarray:
    try:
        require_finite(traces)
    except NotFiniteError as error:
        place = NotFiniteError(error.row + first_trace, error.column + first_sample, error.value)
        raise SidelabError(f"{place}; repair the trace, or leave the sample out with `window=`") from None
    return traces
