"""HDF5 in any layout, among them ASCAD's, ETS, Keysight's and MATLAB 7.3."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.entries import Entry
from sidelab.lab.formats.matrix import FileMatrix, Transposed, require_bytes
from sidelab.lab.traces.arrays import Matrix, matrix_shape, reading


@contextmanager
def hdf5_entries(path: Path) -> Iterator[dict[str, Entry]]:
    """Every data set of the file. Links to other files are not followed."""
    entries = {}

    def add(name: str, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Dataset) and node.shape is not None and not name.startswith("#"):
            around = {**node.file.attrs, **node.parent.attrs, **node.attrs}
            # A name that is not UTF-8 comes as bytes.
            attributes = {key: value for key, value in around.items() if isinstance(key, str)}
            shape = node.shape[::-1] if _from_matlab(node) else node.shape
            if node.attrs.get("MATLAB_class") == b"char":
                text = np.array(_load(path, node).astype("<u2").tobytes().decode("utf-16-le"))
                entries[name] = Entry((), text.dtype, text.copy, text.copy)
            else:
                load, matrix = partial(_load, path, node), partial(_matrix, path, node)
                entries[name] = Entry(shape, node.dtype, load, matrix, attributes)

    with reading(path, KeyError, RuntimeError, TypeError, ValueError), h5py.File(path, "r") as file:
        file.visititems(add)
        yield entries


@dataclass(frozen=True)
class _ChunkedMatrix:
    """Opens its file for each block, so that a folder of any size needs one file descriptor."""

    path: Path
    name: str
    stored_shape: tuple[int, ...]
    shape: tuple[int, int]
    dtype: np.dtype

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        long_axes = [axis for axis, size in enumerate(self.stored_shape) if size != 1]
        parts = dict(zip(reversed(long_axes), reversed(block), strict=False))
        shape = [len(range(size)[part]) for size, part in zip(self.shape, block, strict=True)]
        if not all(shape):
            return np.empty(shape, self.dtype)
        with h5py.File(self.path, "r") as file:
            index = tuple(parts.get(axis, slice(None)) for axis in range(len(self.stored_shape)))
            return file[self.name][index].reshape(shape)


def _from_matlab(dataset: h5py.Dataset) -> bool:
    """MATLAB stores its dimensions in reverse."""
    return "MATLAB_class" in dataset.attrs


def _require_written(path: Path, dataset: h5py.Dataset) -> None:
    """HDF5 reads whatever was never written as zeros, which would pass for measurements."""
    name = f"{dataset.name} in {path}"
    if dataset.external:
        raise SidelabError(f"{name} keeps its values in other files; copy them in with h5repack")
    if dataset.chunks:
        chunks = math.prod(
            -(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)
        )
        if (written := dataset.id.get_num_chunks()) < chunks:
            raise SidelabError(f"{name} is truncated: only {written:,} of its {chunks:,} chunks were written")
    elif not dataset.is_virtual and not dataset.dtype.hasobject:
        require_bytes(name, dataset.nbytes, min(dataset.id.get_storage_size(), path.stat().st_size))


def _load(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    _require_written(path, dataset)
    values = np.asarray(dataset[()])
    return values.T if _from_matlab(dataset) else values


def _matrix(path: Path, dataset: h5py.Dataset) -> Matrix:
    _require_written(path, dataset)
    shape = matrix_shape(f"{dataset.name} in {path}", dataset.shape)
    start = dataset.id.get_offset()
    matrix: Matrix
    if start is not None and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True):
        matrix = FileMatrix.packed(path, start, shape, dataset.dtype)
    else:
        matrix = _ChunkedMatrix(path.absolute(), dataset.name, dataset.shape, shape, dataset.dtype)
    return Transposed(matrix) if _from_matlab(dataset) and shape[0] > 1 else matrix
