"""The trace set that every reader returns."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.matrix import Matrix
from sidelab.lab.formats.names import BYTE_STRINGS, SCALARS, SECRET_PREFIX, is_secret, log
from sidelab.lab.traces.traceset import TraceSet

_BLOCK_BYTES = 8, 16, 24, 32
_STRIP_COLUMNS, _STRIP_VALUES = 128, 1 << 16


class FileTraces(TraceSet):
    """A matrix of traces × samples, and what its file says about it."""

    def __init__(
        self,
        name: object,
        matrix: Matrix,
        *,
        count: int | None = None,
        scale: float = 1.0,
        offset: float = 0.0,
        unit: str = "",
        sample_interval_s: float | None = None,
        channel: str = "",
        channels: tuple[str, ...] = (),
    ) -> None:
        self.name, self.matrix = str(name), matrix
        #: The channel or array that was read, and all that the file offers.
        self.channel, self.channels = channel, channels
        self.files: list[Path] = []
        #: The file or the number by which each trace goes, if it has one.
        self.row_names: list[str] | None = None
        self.stated_lengths: np.ndarray | None = None
        self.count, self.samples = matrix.shape[0] if count is None else count, matrix.shape[1]
        if not self.count or not self.samples:
            raise SidelabError(f"{name} is empty: {self.count} traces of {self.samples} samples")
        self.dtype = _sample_type(name, matrix.dtype)
        if not (np.isfinite([scale, offset]).all() and scale):
            raise SidelabError(f"{name} is damaged: its vertical scale is {scale} and its offset {offset}")
        self.scale, self.offset, self.unit = float(scale), float(offset), unit
        if sample_interval_s is not None and 0 < sample_interval_s < np.inf:
            self.sample_interval_s = float(sample_interval_s)

    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        with reading(self.name):
            block = self.matrix[_bounded(traces, self.count), _bounded(samples, self.samples)]
        if block.flags.c_contiguous or not block.flags.f_contiguous:
            return np.require(block, self.dtype, ["C", "A", "W"])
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


def physical_type(traces: TraceSet) -> np.dtype:
    """The type of `physical` values: the stored one if there is no scale, else a wide enough float."""
    if (traces.scale, traces.offset) == (1, 0):
        return traces.dtype
    return np.result_type(traces.dtype, np.float32)


def physical(traces: TraceSet, stored: np.ndarray) -> np.ndarray:
    if (traces.scale, traces.offset) == (1, 0):
        return stored
    values = stored.astype(physical_type(traces))
    values *= traces.scale
    values += traces.offset
    return values


def attach(traces: TraceSet, values: Mapping[str, np.ndarray], origin: object) -> None:
    """Adds values with one row a trace. Their names say which of them are secrets."""
    for name, rows in values.items():
        rows = _one_row_a_trace(traces, name, rows, origin)
        if is_secret(name):
            traces.secrets = {**traces.secrets, name.removeprefix(SECRET_PREFIX): rows}
        else:
            traces.data = {**traces.data, name: rows}


def _one_row_a_trace(traces: TraceSet, name: str, rows: np.ndarray, origin: object) -> np.ndarray:
    rows = np.atleast_1d(rows)
    if name in BYTE_STRINGS:
        rows = _as_blocks(rows, name, traces.count, origin)
    if name == "key" and len(rows) == 1:
        rows = np.repeat(rows, traces.count, axis=0)
    if name in SCALARS and rows.shape in ((1, traces.count), (traces.count, 1)):
        rows = rows.reshape(-1)
    if len(rows) != traces.count:
        turned = "; if the traces are the file's columns, import it with --transpose"
        raise SidelabError(
            f"the counts differ: there are {traces.count:,} traces, but {origin} has {len(rows):,} rows "
            f"of {name}{turned if len(rows) == traces.samples else ''}"
        )
    if name in (*BYTE_STRINGS, *SCALARS) and rows.dtype.kind == "f":
        if len(odd := np.argwhere(~(np.abs(rows) < 2**53) | (rows != np.rint(rows)))):
            raise SidelabError(
                f"{origin}: every {name} must be a whole number; trace {odd[0, 0]:,} has {rows[*odd[0]]}"
            )
        rows = rows.astype(np.int64)
    if name in BYTE_STRINGS:
        # Java and MATLAB programs store bytes with a sign.
        signed = rows[0].size in _BLOCK_BYTES and rows.min() >= -128 and rows.max() < 128
        fits = rows.dtype == np.int8 or signed or (rows.size and rows.min() >= 0 and rows.max() < 256)
        return rows.reshape(len(rows), -1).astype(np.uint8 if fits else rows.dtype, copy=False)
    return rows


def _as_blocks(rows: np.ndarray, name: str, count: int, origin: object) -> np.ndarray:
    """Bytes that were saved one after another, or one block a column, as one block a row."""
    flat = rows.size in rows.shape
    in_blocks = flat and rows.size > 32 and rows.size in [count * size for size in _BLOCK_BYTES]
    if in_blocks and name == "key":
        # Blocks that differ are as likely the parts of one long key.
        in_blocks = len(np.unique(rows.reshape(count, -1), axis=0)) == 1
    if in_blocks:
        log.warning("%s: each %d bytes were read as one %s", origin, rows.size // count, name)
        return rows.reshape(count, -1)
    if flat and (count == 1 or (name == "key" and (rows.ndim == 1 or len(rows) != count))):
        return rows.reshape(1, -1) if rows.ndim == 1 or len(rows) in _BLOCK_BYTES else rows
    standing = rows.ndim == 2 and len(rows) in _BLOCK_BYTES and rows.shape[1] == count not in _BLOCK_BYTES
    return np.ascontiguousarray(rows.T) if standing else rows


def _bounded(part: slice, size: int) -> slice:
    start, stop, _ = part.indices(size)
    return slice(start, max(start, stop))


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
