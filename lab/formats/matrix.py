"""Arrays that stay on disk until a block of them is asked for."""

import mmap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.support.scratch import Scratch
from sidelab.lab.traces.arrays import Matrix

_MAPPED_BYTES = 64 << 20
_READ_BYTES = 256 << 10


def require_bytes(name: object, announced: int, held: int) -> None:
    if announced > held:
        raise SidelabError(f"{name} is truncated: it announces {announced:,} bytes and holds {held:,}")


@dataclass(frozen=True)
class FileMatrix:
    """Numbers at regular distances in a file. Only the block in use is mapped, so memory stays flat."""

    file: Path | Scratch
    start: int
    shape: tuple[int, int]
    dtype: np.dtype
    #: Bytes from one row to the next, and from one column to the next.
    strides: tuple[int, int]

    @classmethod
    def packed(
        cls, file: Path | Scratch, start: int, shape: tuple[int, int], dtype: np.dtype
    ) -> "FileMatrix":
        """Rows that follow each other with no gap."""
        strides = shape[1] * dtype.itemsize, dtype.itemsize
        return cls(file.absolute() if isinstance(file, Path) else file, start, shape, dtype, strides)

    @classmethod
    def spilled(cls, scratch: Scratch, blocks: Iterable[np.ndarray]) -> "FileMatrix":
        """Blocks of rows, at least one, written one below another to a temporary file."""
        count = 0
        with scratch.writing() as file:
            for block in blocks:
                file.write(np.ascontiguousarray(block).data)
                count += len(block)
        return cls.packed(scratch, 0, (count, block.shape[1]), block.dtype)

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        rows, columns = (range(size)[part] for size, part in zip(self.shape, block, strict=True))
        if not rows or not columns:
            return np.empty((len(rows), len(columns)), self.dtype)
        if len(columns) * self.dtype.itemsize == self.strides[0]:
            return self._view(rows, columns)
        gathered = np.empty((len(rows), len(columns)), self.dtype)
        step = max(1, _MAPPED_BYTES // self.strides[0])
        for first in range(0, len(rows), step):
            gathered[first : first + step] = self._view(rows[first : first + step], columns)
        return gathered

    def _view(self, rows: range, columns: range) -> np.ndarray:
        row_bytes, column_bytes = self.strides
        first = self.start + rows[0] * row_bytes + columns[0] * column_bytes
        end = self.start + rows[-1] * row_bytes + columns[-1] * column_bytes + self.dtype.itemsize
        require_bytes(path := Path(self.file), end, path.stat().st_size)
        buffer: Any
        with path.open("rb") as file:
            if end - first <= _READ_BYTES:
                # A mapping holds a file descriptor, and callers may keep thousands of small blocks.
                file.seek(first)
                buffer, lead = bytearray(file.read(end - first)), 0
            else:
                lead = first % mmap.ALLOCATIONGRANULARITY
                buffer = mmap.mmap(
                    file.fileno(), end - first + lead, access=mmap.ACCESS_COPY, offset=first - lead
                )
        return np.ndarray((len(rows), len(columns)), self.dtype, buffer, lead, self.strides)


@dataclass(frozen=True)
class Transposed:
    matrix: Matrix

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape[::-1]

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        return self.matrix[block[1], block[0]].T
