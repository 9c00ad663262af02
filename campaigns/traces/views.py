"""Trace sets that show another one's rows or samples, without copying them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from sidelab.lab.runs.runner import cut
from sidelab.lab.traces.traceset import TraceSet

_VALUES_AT_ONCE = 1 << 22


class _View(TraceSet):
    def __init__(self, source: TraceSet) -> None:
        self._source = source
        self.count, self.samples, self.dtype = source.count, source.samples, source.dtype
        self.scale, self.offset, self.sample_interval_s = (
            source.scale,
            source.offset,
            source.sample_interval_s,
        )


class Rows(_View):
    """Some rising rows, with their known values, or those that lie `shift` rows further."""

    def __init__(self, source: TraceSet, rows: np.ndarray, shift: int = 0) -> None:
        super().__init__(source)
        self._rows, self.count = rows, len(rows)
        self.data, self.secrets = _Picked(source.data, rows + shift), _Picked(source.secrets, rows + shift)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self._source.lengths[self._rows]

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        rows, width = self._rows[traces], len(range(self.samples)[samples])
        if len(rows) and rows[-1] - rows[0] < len(rows):
            return self._source.read(slice(int(rows[0]), int(rows[-1]) + 1), samples)
        values, done = np.empty((len(rows), width), self.dtype), 0
        while done < len(rows):
            top = int(rows[done])
            end = int(np.searchsorted(rows, top + max(1, _VALUES_AT_ONCE // max(width, 1))))
            block = self._source.read(slice(top, int(rows[end - 1]) + 1), samples)
            values[done:end], done = block[rows[done:end] - top], end
        return values


class _Picked(Mapping[str, np.ndarray]):
    def __init__(self, columns: Mapping[str, np.ndarray], rows: np.ndarray) -> None:
        self._columns, self._rows, self._picked = columns, rows, dict[str, np.ndarray]()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._picked:
            self._picked[name] = self._columns[name][self._rows]
        return self._picked[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


class Samples(_View):
    """The first `count` traces in some ranges of samples, joined end to end."""

    def __init__(self, source: TraceSet, count: int, pieces: Sequence[range]) -> None:
        super().__init__(source)
        self._pieces, self.count, self.samples = pieces, count, sum(map(len, pieces))

    @cached_property
    def lengths(self) -> np.ndarray:
        whole = self._source.lengths[: self.count]
        return np.sum([np.clip(whole - piece.start, 0, len(piece)) for piece in self._pieces], axis=0)

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        rows, pieces = range(self.count)[traces], narrow(self._pieces, range(self.samples)[samples])
        some = slice(rows.start, rows.stop)
        blocks = [self._source.read(some, slice(each.start, each.stop)) for each in pieces or [range(0)]]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


def narrow(pieces: Sequence[range], within: range) -> list[range]:
    """The part of ranges that lies `within` once they are joined end to end."""
    found, before = [], 0
    for piece in pieces:
        found.append(piece[max(0, within.start - before) : max(0, within.stop - before)])
        before += len(piece)
    return [piece for piece in found if piece]


class Filled(_View):
    """The first `count` traces, each continued past its end with the mean of those that go on.

    That adds nothing to a sum of deviations or of their products, so a statistic on such a sample is that of
    the traces which reach it.
    """

    def __init__(self, source: TraceSet, count: int) -> None:
        super().__init__(source)
        self._ends = source.lengths[:count]
        self.count, self.samples = count, int(self._ends.max())
        self.dtype = np.result_type(source.dtype, np.float32)

    @cached_property
    def _means(self) -> np.ndarray:
        tail, sums = slice(int(self._ends.min()), self.samples), np.zeros(self.samples)
        for rows in cut([range(self.count)], max(1, _VALUES_AT_ONCE // (tail.stop - tail.start))):
            some = slice(rows.start, rows.stop)
            sums[tail] += self._source.read(some, tail).sum(0, np.float64, where=~self._beyond(some, tail))
        return sums / (self.count - np.searchsorted(np.sort(self._ends), np.arange(self.samples), "right"))

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        rows, columns = range(self.count)[traces], range(self.samples)[samples]
        some, part = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
        values = self._source.read(some, part).astype(self.dtype)
        np.copyto(values, self._means[part], "same_kind", self._beyond(some, part))
        return values

    def _beyond(self, rows: slice, samples: slice) -> np.ndarray:
        return np.arange(samples.start, samples.stop) >= self._ends[rows, None]


def at_full_length(source: TraceSet, count: int) -> TraceSet:
    lengths = source.lengths[:count]
    return source if lengths.min() == lengths.max() else Filled(source, count)
