"""NumPy's `.npy` and `.npz`. Nothing is unpickled."""

import io
import math
import shutil
import struct
import tokenize
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.entries import Entry
from sidelab.lab.formats.matrix import FileMatrix, Transposed, require_bytes
from sidelab.lab.formats.stored import FileTraces
from sidelab.lab.support.scratch import Scratch
from sidelab.lab.traces.arrays import Matrix, matrix_shape, reading

#: What `zipfile` raises for damage, encryption or an unknown compression.
ZIP_FAILURES = (NotImplementedError, RuntimeError, ValueError, struct.error)
_LONGEST_HEADER = 1 << 14
_LOCAL_HEADER = struct.Struct("<26xHH")


def read_npy(path: Path, channel: str | None = None, profiling: bool = False) -> FileTraces:
    return FileTraces(npy_entry(path).matrix(), path)


def npy_entry(path: Path) -> Entry:
    with path.open("rb") as file:
        return _entry(str(path), file, path.stat().st_size, lambda: (path, 0))


@contextmanager
def npz_entries(path: Path) -> Iterator[dict[str, Entry]]:
    with reading(path, *ZIP_FAILURES), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        entries = {name.removesuffix(".npy"): member_entry(path, archive, name) for name in members}
    yield entries


def member_entry(path: Path, archive: zipfile.ZipFile, name: str) -> Entry:
    member = archive.getinfo(name)
    with archive.open(member) as file:
        return _entry(f"{name} in {path}", file, member.file_size, lambda: _located(path, member))


def _located(path: Path, member: zipfile.ZipInfo) -> tuple[Path | Scratch, int]:
    """Where a member's bytes can be read: in the archive itself, unless they are compressed."""
    if member.compress_type == zipfile.ZIP_STORED:
        with path.open("rb") as file:
            file.seek(member.header_offset)
            skipped = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
            require_bytes(path, file.tell() + skipped + member.file_size, path.stat().st_size)
            return path, file.tell() + skipped
    scratch = Scratch(f"unpacking {path}", member.file_size)
    with reading(path, *ZIP_FAILURES), zipfile.ZipFile(path) as archive, scratch.writing() as unpacked:
        shutil.copyfileobj(archive.open(member.filename), unpacked, 1 << 20)
        require_bytes(path, member.file_size, unpacked.tell())
    return scratch, 0


def _entry(name: str, file: IO[bytes], size: int, locate: Callable[[], tuple[Path | Scratch, int]]) -> Entry:
    # From a real file, NumPy would set aside as much memory as the header says that it is long.
    head = io.BytesIO(file.read(_LONGEST_HEADER))
    shape, fortran_order, dtype = _header(name, head)
    header_bytes = head.tell()
    if not dtype.hasobject:
        require_bytes(name, header_bytes + math.prod(shape) * dtype.itemsize, size)

    def located() -> tuple[Path | Scratch, int]:
        if dtype.hasobject:
            raise SidelabError(
                f"{name} holds pickled Python objects, and loading those could run any code. "
                "If you trust the file, load it yourself and save it as a plain array of numbers"
            )
        source, start = locate()
        return source, start + header_bytes

    def load() -> np.ndarray:
        source, start = located()
        flat = np.fromfile(source, dtype, math.prod(shape), offset=start)
        return flat.reshape(shape, order="F" if fortran_order else "C")

    def matrix() -> Matrix:
        count, samples = matrix_shape(name, shape)
        if fortran_order and count > 1:
            return Transposed(FileMatrix.packed(*located(), (samples, count), dtype))
        return FileMatrix.packed(*located(), (count, samples), dtype)

    return Entry(shape, dtype, load, matrix, pickled=dtype.hasobject)


def _header(name: str, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    magic = file.read(np.lib.format.MAGIC_LEN)
    if magic[:1] == b"\x80":
        raise SidelabError(f"{name} is a pickled Python object, and loading it could run any code")
    if not np.lib.format.MAGIC_PREFIX.startswith(magic[:6]):
        raise SidelabError(f"{name} is not a NumPy .npy file: it starts with {magic!r}")
    first_version = magic[6:7] == b"\x01"
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    with reading(name, ValueError, TypeError, SyntaxError, tokenize.TokenError):
        shape, fortran_order, dtype = read(file)
        if min(shape, default=0) < 0 or not dtype.itemsize:
            raise ValueError(f"it announces {shape} values of type {dtype}")
    return shape, fortran_order, dtype
