"""Writing HDF5 so that a full disk is an OSError."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


class _DeferringFile(io.FileIO):
    """Keeps a failed or interrupted write to itself, because HDF5 crashes when it closes a file after one."""

    error: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except BaseException as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    with _DeferringFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file
        finally:
            if raw.error:
                raise raw.error
