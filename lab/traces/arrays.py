"""Traces that are a matrix: an array in memory, or one that stays in its file until a block is asked for."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.traces.traceset import TraceSet

_STRIP_COLUMNS, _STRIP_VALUES = 128, 1 << 16


class Matrix(Protocol):
    """A NumPy array, an HDF5 data set, or anything else that is sliced in two dimensions."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, block: tuple[slice, slice], /) -> np.ndarray: ...


class ArrayTraces(TraceSet):
    """Traces × samples: an array, a memory map, an HDF5 data set or a list of rows. A vector is one trace.

    A matrix is not copied. `name` stands for it in messages, and `count` keeps only its first rows.
    """

    def __init__(
        self,
        samples: Any,
        name: object = "the array",
        *,
        count: int | None = None,
        scale: float = 1.0,
        offset: float = 0.0,
        unit: str = "",
        sample_interval_s: float | None = None,
    ) -> None:
        self.name = str(name)
        self.matrix, self.stated_lengths = _as_matrix(name, samples)
        self.count, self.samples = self.matrix.shape[0] if count is None else count, self.matrix.shape[1]
        if not self.count or not self.samples:
            raise SidelabError(f"{name} is empty: {self.count} traces of {self.samples} samples")
        self.dtype = _sample_type(name, self.matrix.dtype)
        if not (np.isfinite([scale, offset]).all() and scale):
            raise SidelabError(f"{name} is damaged: its vertical scale is {scale} and its offset {offset}")
        self.scale, self.offset, self.unit = float(scale), float(offset), unit
        if sample_interval_s is not None and 0 < sample_interval_s < np.inf:
            self.sample_interval_s = float(sample_interval_s)

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        with reading(self.name):
            block = self.matrix[self.bounded(traces, samples)]
        if block.flags.c_contiguous or not block.flags.f_contiguous:
            return np.require(block, self.dtype, ["C", "A", "W", "E"])
        # NumPy transposes a large block several times slower than it does strips that stay in the cache.
        rows = np.empty(block.shape, self.dtype)
        strip = max(_STRIP_COLUMNS, _STRIP_VALUES // len(rows))
        for first in range(0, rows.shape[1], strip):
            rows[:, first : first + strip] = block[:, first : first + strip]
        return rows

    @property
    def lengths(self) -> np.ndarray:
        return super().lengths if self.stated_lengths is None else self.stated_lengths


@contextmanager
def reading(name: object, *damage: type[Exception]) -> Iterator[None]:
    """Turns the failures of the system, and of a library that meets a damaged file, into messages."""
    failures: tuple[type[Exception], ...] = OSError, EOFError, zipfile.BadZipFile, zlib.error, *damage
    try:
        yield
    except SidelabError:
        raise
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 10]
        raise SidelabError(
            f"{name} has text that is not UTF-8, in {repr(near)[1:]}; save it as UTF-8"
        ) from error
    except failures as error:
        if isinstance(error, OSError) and error.errno:
            raise SidelabError(f"cannot read {error.filename or name}: {error.strerror}") from error
        raise SidelabError(f"{name} is truncated or damaged: {error}") from error


def matrix_shape(name: object, shape: tuple[int, ...]) -> tuple[int, int]:
    """Traces × samples for an array of any shape. A vector, lying or standing, is one trace."""
    long = [size for size in shape if size != 1]
    if len(long) > 2 or not shape:
        raise SidelabError(f"{name} has the shape {shape}; traces need two dimensions, traces × samples")
    count, samples = [1, 1, *long][-2:]
    return count, samples


def _as_matrix(name: object, samples: Any) -> tuple[Matrix, np.ndarray | None]:
    """With the rows' lengths, if those differ. Short rows are padded with their last value."""
    if np.ma.is_masked(samples):
        raise SidelabError(f"{name} has masked samples; fill them, or leave their traces out")
    if not getattr(samples, "id", True):
        raise SidelabError(f"{name} is a data set of an HDF5 file that has been closed")
    if isinstance(samples, np.ndarray) and samples.dtype == object:
        samples = samples.tolist()
    if isinstance(getattr(samples, "dtype", None), np.dtype) and len(samples.shape) == 2:
        return samples, None
    try:
        array = np.asarray(samples)
    except ValueError:
        if not all(np.ndim(row) == 1 and len(row) for row in samples):
            raise SidelabError(f"each row of {name} must be one trace, a vector of samples") from None
        lengths = np.array([len(row) for row in samples])
        return np.array([np.pad(row, (0, lengths.max() - len(row)), "edge") for row in samples]), lengths
    if not array.ndim:
        raise SidelabError(f"traces are a path or an array of traces × samples, not {type(samples).__name__}")
    return array if array.ndim == 2 else array.reshape(matrix_shape(name, array.shape)), None


def _sample_type(name: object, stored: np.dtype) -> np.dtype:
    """The native type that holds every stored value, and that compiled statistics accept."""
    if stored.kind == "c" or stored.names in (("real", "imag"), ("r", "i")):
        raise SidelabError(
            f"{name} holds complex samples; save their magnitude (numpy.abs) or their real part instead"
        )
    if stored.kind not in "biuf":
        raise SidelabError(f"{name} holds values of type {stored}, and samples must be numbers")
    if stored.kind == "f":
        return np.dtype(np.float32 if stored.itemsize <= 4 else np.float64)
    return np.dtype(np.uint8) if stored.kind == "b" else stored.newbyteorder("=")
