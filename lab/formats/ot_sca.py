"""The SQLite projects of OpenTitan's ot-sca. Their table `metadata` is a pickle, and is never read."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.formats.names import BYTE_STRINGS, log
from sidelab.lab.formats.stored import FileTraces, attach
from sidelab.lab.traces.arrays import reading

SUFFIXES = ".db", ".sqlite"
#: A ChipWhisperer's converter has 12 bits at most. A WaveRunner's signed samples go into the same table.
_CONVERTER_LEVELS = 1 << 12
_TRIED_TRACES = 16


def read_database(
    path: Path, channel: str | None = None, profiling: bool = False, dtype: np.dtype | None = None
) -> FileTraces:
    with _opened(path) as database:
        # A view of that name could run any query, for ever.
        found = database.execute("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = 'traces'")
        columns = (
            {row[1] for row in database.execute("PRAGMA table_info(traces)")} if found.fetchone() else ()
        )
        if "wave" not in columns:
            raise SidelabError(f"{path} is no project of ot-sca: it has no table traces with a column wave")
        names = [name for name in (*BYTE_STRINGS, "x_pos", "y_pos") if name in columns]
        selected = ", ".join(["rowid", "iif(typeof(wave) = 'blob', length(wave), 0)", *names])
        if not (rows := database.execute(f"SELECT {selected} FROM traces ORDER BY rowid").fetchall()):
            raise SidelabError(f"{path} is empty: the project has no traces")
    numbers, sizes, *known = zip(*rows, strict=True)
    matrix = _Waves(path.absolute(), np.array(numbers), sizes[0], dtype or np.dtype("<u2"))
    if odd := [row for row, size in enumerate(sizes) if size != sizes[0]]:
        raise SidelabError(
            f"{path}: trace {odd[0]:,} has {sizes[odd[0]]:,} bytes, and trace 0 has {sizes[0]:,}"
        )
    traces = FileTraces(matrix, path)
    if sizes[0] % matrix.dtype.itemsize or (
        dtype is None and traces[:_TRIED_TRACES].max() >= _CONVERTER_LEVELS
    ):
        raise UsageError(
            f"{path} does not hold a ChipWhisperer's samples; give their type with `raw=`, which for a "
            "WaveRunner is int8, or int16 above 8 bits"
        )
    for name, cells in zip(names, known, strict=True):
        if (values := _column(path, name, cells)) is not None:
            attach(traces, {name: values}, path)
    return traces


def _column(path: Path, name: str, cells: tuple) -> np.ndarray | None:
    if name not in BYTE_STRINGS:
        moves = len(set(cells)) > 1 and all(isinstance(cell, int) for cell in cells)
        return np.array(cells) if moves else None
    if all(isinstance(cell, bytes) and len(cell) == len(cells[0]) > 0 for cell in cells):
        return np.frombuffer(b"".join(cells), np.uint8).reshape(len(cells), -1)
    if any(cells):
        log.warning("%s: %s was left out, as it is missing in some traces or differs in size", path, name)
    return None


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    address = f"{path.absolute().as_uri()}?mode=ro"
    with reading(path, sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        yield database


@dataclass(frozen=True)
class _Waves:
    path: Path
    row_ids: np.ndarray
    size: int
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_ids), self.size // self.dtype.itemsize

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        wanted, columns, step = self.row_ids[block[0]], range(self.shape[1])[block[1]], self.dtype.itemsize
        samples = np.empty((len(wanted), len(columns)), self.dtype)
        if samples.size:
            query = "SELECT substr(wave, ?, ?) FROM traces WHERE rowid BETWEEN ? AND ? ORDER BY rowid"
            bounds = 1 + columns.start * step, len(columns) * step, int(wanted[0]), int(wanted[-1])
            with _opened(self.path) as database, reading(self.path, ValueError):
                for row, (wave,) in zip(samples, database.execute(query, bounds), strict=True):
                    row[:] = np.frombuffer(wave, self.dtype)
        return samples
