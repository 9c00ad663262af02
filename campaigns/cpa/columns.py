"""Reading a few samples of every trace, thousands of times, without going to the disk for each."""

from collections.abc import Iterator

import numpy as np

from sidelab.analysis.accumulator import NotFiniteError, require_finite
from sidelab.lab.errors import SidelabError
from sidelab.lab.traceset import TraceSet

HELD_BYTES = 128 << 20


class ColumnReader:
    """Holds as many samples of all traces as fit, from about those last asked for. Wider requests stream."""

    def __init__(self, traces: TraceSet) -> None:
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
            self._held = self._read(slice(0, self._count), slice(self._columns.start, self._columns.stop))
        size = max(1, min(most_rows, HELD_BYTES // (len(samples) * self._itemsize)))
        for top in range(rows.start, rows.stop, size):
            some = slice(top, min(top + size, rows.stop))
            if spare >= 0:
                traces = self._held[some, samples.start - self._columns.start :][:, : len(samples)]
            else:
                traces = self._read(some, slice(samples.start, samples.stop))
            yield some, finite(traces, top, samples.start)


def finite(traces: np.ndarray, first_trace: int, first_sample: int) -> np.ndarray:
    try:
        require_finite(traces)
    except NotFiniteError as error:
        place = NotFiniteError(error.row + first_trace, error.column + first_sample, error.value)
        raise SidelabError(f"{place}; repair the trace, or leave the sample out with --window") from None
    return traces
