"""What every source of traces looks like, whether a run folder, a file or an array, and its lazy views."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np

from sidelab.lab.errors import UsageError

_BATCH_BYTES = 64 << 20
_VALUES_AT_ONCE = 1 << 22
_TRIED_TRACES = 8


class TraceSet(ABC):
    """`count` traces of `samples` stored values each, read on demand.

    Physical value = stored × scale + offset. An index, as in `traces[10:20, 100:200]`, reads stored values
    into an array, and `numpy.asarray` reads all. `rows`, `window` and `map` give lazy trace sets.
    """

    count: int
    samples: int
    dtype: np.dtype
    scale: float = 1.0
    offset: float = 0.0
    unit: str = ""
    sample_interval_s: float | None = None
    #: Known values with one row a trace, such as `plaintext` or `group`. Never a secret.
    data: Mapping[str, np.ndarray] = MappingProxyType({})
    #: Secrets stored beside the traces, one row a trace. For scoring and profiling only.
    secrets: Mapping[str, np.ndarray] = MappingProxyType({})
    #: The number by which a user knows the first sample.
    first_sample: int = 0
    #: The experiment in the manifest, as long as the known values are in a run folder's form.
    experiment: Mapping[str, Any] | None = None

    @abstractmethod
    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        """Stored values, traces × samples. Both slices have step 1."""

    @property
    def lengths(self) -> np.ndarray:
        """The measured samples of each trace. What follows them is padding."""
        return np.full(self.count, self.samples)

    @property
    def shape(self) -> tuple[int, int]:
        return self.count, self.samples

    @property
    def sample_numbers(self) -> range:
        return range(self.first_sample, self.first_sample + self.samples)

    @property
    def calibration(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("scale", "offset", "unit", "sample_interval_s")}

    def batches(
        self, samples: slice = slice(None), most_bytes: int = _BATCH_BYTES
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """All traces in order, a few at a time, each batch with the rows that it covers."""
        size = max(1, most_bytes // (max(1, len(range(self.samples)[samples])) * self.dtype.itemsize))
        for start in range(0, self.count, size):
            rows = slice(start, min(start + size, self.count))
            yield rows, self.read(rows, samples)

    def rows(self, which: slice | Sequence[int] | np.ndarray) -> "View":
        """The traces that a slice, a list of numbers or a mask chooses, with their known values."""
        return View(self, _positions(self.count, which))

    def window(self, start: int | None = None, end: int | None = None) -> "View":
        """The samples `start:end` of every trace."""
        return View(self, range(self.count), [range(self.samples)[start:end]])

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "View":
        """What `function` makes of any batch of whole traces, in physical values: one row for each."""
        return _Mapped(self, function)

    def to_physical(self, stored: np.ndarray) -> np.ndarray:
        """Unchanged if there is no scale, else in a wide enough float."""
        if (self.scale, self.offset) == (1, 0):
            return stored
        values = stored.astype(np.result_type(self.dtype, np.float32))
        values *= self.scale
        values += self.offset
        return values

    @property
    def physical_type(self) -> np.dtype:
        return self.to_physical(np.empty(0, self.dtype)).dtype

    def bounded(self, traces: slice, samples: slice) -> tuple[slice, slice]:
        """The same block, by numbers that lie in this set."""
        rows, columns = range(self.count)[traces], range(self.samples)[samples]
        return as_slice(rows), as_slice(columns)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: Any) -> np.ndarray:
        which, *more = index if isinstance(index, tuple) else (index,)
        if len(more) > 1 or any(each is None for each in (which, *more)):
            raise IndexError("a trace set has two dimensions, traces × samples")
        samples = more[0] if more else slice(None)
        rows, columns = _positions(self.count, which), _positions(self.samples, samples)
        if isinstance(columns, range):
            block = View(self, rows, [columns]).read()
        else:
            span = range(columns.min(initial=self.samples), columns.max(initial=-1) + 1)
            block = np.empty((len(rows), len(columns)), self.dtype)
            for some, batch in View(self, rows, [span]).batches():
                block[some] = batch[:, columns - span.start]
        return block[tuple(0 if np.isscalar(each) else slice(None) for each in (which, samples))]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (trace for _, batch in self.batches() for trace in batch)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.read(), dtype) if copy else np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        return f"<{self.count:,} × {self.samples:,} samples of {self.dtype}; data: {list(self.data)}>"


class Columns(Mapping[str, Any]):
    """Known values, each read when it is first asked for."""

    def __init__(self, names: Iterable[str], read: Callable[[str], Any]) -> None:
        self._read = read
        self._columns: dict[str, Any] = dict.fromkeys(names)

    def __getitem__(self, name: str) -> Any:
        if (column := self._columns[name]) is None:
            column = self._columns[name] = self._read(name)
        return column

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


class View(TraceSet):
    """Some rows of another set, in some ranges of its samples, which are joined end to end."""

    def __init__(
        self, source: TraceSet, rows: range | np.ndarray, pieces: Sequence[range] | None = None
    ) -> None:
        self.source, self._rows, self.pieces = source, rows, pieces or [range(source.samples)]
        self.count, self.samples, self.dtype = len(rows), sum(map(len, self.pieces)), source.dtype
        # Pieces that are joined count from 0, as those of a capture do.
        self.first_sample = self.pieces[0].start if len(self.pieces) == 1 else 0
        vars(self).update(source.calibration, experiment=source.experiment)
        self.data, self.secrets = (
            Columns(each, partial(_pick, each, rows)) for each in (source.data, source.secrets)
        )

    @cached_property
    def lengths(self) -> np.ndarray:
        whole = self.source.lengths[_as_index(self._rows)]
        return np.sum([np.clip(whole - piece.start, 0, len(piece)) for piece in self.pieces], axis=0)

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        pieces = narrow(self.pieces, range(self.samples)[samples]) or [range(0)]
        blocks = [self._gather(self._rows[traces], piece) for piece in pieces]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _gather(self, rows: range | np.ndarray, piece: range) -> np.ndarray:
        if isinstance(rows, range):
            return self.source.read(as_slice(rows), as_slice(piece))
        if len(rows) and (np.diff(rows) == 1).all():
            return self._gather(range(rows[0], rows[-1] + 1), piece)
        order = np.argsort(rows, kind="stable")
        rows, values, done = rows[order], np.empty((len(rows), len(piece)), self.dtype), 0
        while done < len(rows):
            top = int(rows[done])
            end = int(np.searchsorted(rows, top + max(1, _VALUES_AT_ONCE // max(len(piece), 1))))
            block = self._gather(range(top, rows[end - 1] + 1), piece)
            values[order[done:end]], done = block[rows[done:end] - top], end
        return values


class _Mapped(View):
    def __init__(self, source: TraceSet, function: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(source, range(source.count))
        self._function = function
        tried = source.read(slice(_TRIED_TRACES))
        first = self._apply(tried)
        if first.dtype.kind in "biuf" and not _is_close(self._apply(tried[-1:]), first[-1:]):
            raise UsageError(
                "map needs a function of each trace alone, as it gets a few at a time; work out what "
                "depends on other traces, such as the mean trace, beforehand"
            )
        self.samples, self.dtype = first.shape[1], first.dtype
        self.scale, self.offset, self.unit = 1.0, 0.0, ""
        if self.samples != source.samples:
            self.sample_interval_s, self.lengths = None, np.full(self.count, self.samples)

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        part = self.source.rows(traces)
        values = np.empty((part.count, len(range(self.samples)[samples])), self.dtype)
        for rows, batch in part.batches():
            values[rows] = self._apply(batch)[:, samples]
        return values

    def _apply(self, stored: np.ndarray) -> np.ndarray:
        # The function may work in place, and the batch may be the user's own array.
        made = np.asarray(self._function(self.source.to_physical(stored.copy())))
        if made.ndim != 2 or len(made) != len(stored):
            raise UsageError(f"map needs one row for each trace, and got {made.shape} for {stored.shape}")
        return made


def _is_close(some: np.ndarray, others: np.ndarray) -> bool:
    """But for rounding, which may depend on the size of a batch."""
    rounding = 1e-4 * np.abs(others, dtype=np.float64).max(initial=0, where=np.isfinite(others))
    return some.shape == others.shape and np.allclose(some, others, atol=rounding, equal_nan=True)


def narrow(pieces: Sequence[range], within: range) -> list[range]:
    """The part of ranges that lies `within` once they are joined end to end."""
    found, before = [], 0
    for piece in pieces:
        found.append(piece[max(0, within.start - before) : max(0, within.stop - before)])
        before += len(piece)
    return [piece for piece in found if piece]


def overlaps(edges: Sequence[int], rows: slice) -> Iterator[tuple[int, slice, slice]]:
    """For each part between `edges` that has some of `rows`: its index, its rows and their place."""
    for index in range(bisect_right(edges, rows.start) - 1, bisect_left(edges, rows.stop)):
        start = edges[index]
        first, end = max(rows.start, start), min(rows.stop, edges[index + 1])
        yield index, slice(first - start, end - start), slice(first - rows.start, end - rows.start)


def as_slice(numbers: range) -> slice:
    return slice(numbers.start, max(numbers.start, numbers.stop))


def _positions(size: int, index: Any) -> range | np.ndarray:
    """A range for a slice of step 1, which is read in one piece."""
    if isinstance(index, slice) and index.step in (None, 1):
        return range(size)[index]
    return np.atleast_1d(np.arange(size)[index])


def _as_index(rows: range | np.ndarray) -> slice | np.ndarray:
    return as_slice(rows) if isinstance(rows, range) else rows


def _pick(columns: Mapping[str, np.ndarray], rows: range | np.ndarray, name: str) -> np.ndarray:
    return columns[name][_as_index(rows)]
