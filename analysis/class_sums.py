"""Sums of traces by class: the one pass behind SNR, templates, and CPA with a table of predictions."""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from sidelab.analysis.accumulator import (
    Accumulator,
    checked_labels,
    checked_traces,
    flattened,
    require_same_shape,
)
from sidelab.analysis.moments import PowerSums

MAX_CLASSES = 1 << 16
MAX_BYTES = 8 << 30
_TILE_ROWS = 16384
_PIECE_BYTES = 1 << 19


class ClassSums(Accumulator):
    """For each of several variables, Σ (x - pivot) over the traces of each class."""

    state = ("counts", "sums")
    inner: ClassVar = {"totals": PowerSums}

    def __init__(self, classes: int, samples: int, variables: int = 1) -> None:
        from sidelab.analysis._kernels.sums import BLOCK

        if not 1 <= classes <= MAX_CLASSES:
            raise ValueError(f"there must be 1 to {MAX_CLASSES} classes, not {classes}")
        if 8 * classes * samples * variables > MAX_BYTES:
            raise ValueError(
                f"sums of {variables} × {classes} classes × {samples} samples need more than "
                f"{MAX_BYTES >> 30} GiB; take the samples a window at a time"
            )
        self.totals = PowerSums(samples)
        self.counts = np.zeros((variables, classes), np.int64)
        #: Blocks of samples × (variable, class) × the samples of a block, as the kernel writes them.
        self.sums = np.zeros((-(-samples // BLOCK), variables * classes, BLOCK))

    @property
    def count(self) -> int:
        return self.totals.count

    @property
    def samples(self) -> int:
        return self.totals.samples

    def update(self, traces: np.ndarray, labels: np.ndarray) -> Self:
        """`labels` holds one class a trace, or traces × variables."""
        checked = checked_traces(traces, self.samples)
        variables, classes = self.counts.shape
        labels = checked_labels(labels, len(checked), classes)
        if labels.size != len(checked) * variables:
            raise ValueError(f"expected {variables} labels a trace, got an array of shape {labels.shape}")
        labels = labels.reshape(len(checked), variables)
        long_runs = len(checked) >= 16 * classes and self.samples >= 1024
        if variables == 1 and long_runs and checked.dtype.kind != "f":
            self._add_class_after_class(checked, labels[:, 0])
        else:
            self.totals.update(traces)
            self._add_by_tiles(checked, labels)
        return self

    def _add_class_after_class(self, traces: np.ndarray, labels: np.ndarray) -> None:
        """Reads the traces only once: a class's sum is what its traces add to the total."""
        order = np.argsort(labels.astype(np.uint16), kind="stable")
        counts = np.bincount(labels.astype(np.int64), minlength=self.counts.shape[1])
        for label, rows in enumerate(np.split(order, np.cumsum(counts)[:-1])):
            before = self.totals.sums[0].copy()
            self.totals.update(traces, rows)
            self.sums[:, label] += self._in_blocks(self.totals.sums[0] - before)
        self.counts += counts

    def _add_by_tiles(self, checked: np.ndarray, labels: np.ndarray) -> None:
        from sidelab.analysis._kernels import sums as kernels

        classes = self.counts.shape[1]
        pivot = self._in_blocks(self.totals.pivot).ravel()
        # With few traces in a class, writing the sums costs more than a tile that outgrows the cache.
        size = min(max(_TILE_ROWS, 8 * classes), 1 << 15)
        tile = _cache_aligned((min(size, len(checked)), kernels.BLOCK), checked.dtype)
        for start in range(0, len(checked), size):
            some = labels[start : start + size].astype(np.uint16, order="C")
            order, bounds = np.empty(some.size, np.uint16), np.zeros(self.counts.size + 2, np.int64)
            kernels.sort_by_class(some, order, bounds)
            flat, stride = flattened(checked[start : start + size])
            kernels.add_by_class(flat, stride, order, bounds, pivot, tile[: len(some)], self.sums)
            self.counts += np.diff(bounds[:-1]).reshape(self.counts.shape)

    def merge(self, other: Self) -> Self:
        require_same_shape(self.counts, other.counts)
        self.totals.merge(other.totals)
        shifts = self._in_blocks(other.totals.pivot - self.totals.pivot)
        for ours, theirs, shift in zip(self.sums, other.sums, shifts, strict=True):
            ours += theirs + np.outer(other.counts, shift)
        self.counts += other.counts
        return self

    def centred(self, variable: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Sums about `totals.centre()` of the classes that occur, in pieces of samples that fit the cache."""
        classes, width = self.counts.shape[1], self.sums.shape[2]
        present = np.flatnonzero(self.counts[variable])
        chosen = slice(None) if len(present) == classes else present
        counts = self.counts[variable, present, None, None].astype(np.float64)
        centre = self._in_blocks(self.totals.centre())
        # A large table is read once for each piece, so its pieces are wider.
        step = max(4, len(present) // 128, _PIECE_BYTES // (8 * width * len(present)))
        for first in range(0, len(self.sums), step):
            sums = self.sums[first : first + step, variable * classes : (variable + 1) * classes][:, chosen]
            piece = counts * centre[first : first + step]
            np.subtract(sums.transpose(1, 0, 2), piece, out=piece)
            samples = slice(first * width, min((first + step) * width, self.samples))
            yield samples, piece.reshape(len(present), -1)[:, : samples.stop - samples.start]

    def centred_means(self, variable: int = 0) -> np.ndarray:
        """The classes that occur × samples, about `totals.centre()`."""
        counts = self.counts[variable][self.counts[variable] > 0]
        return np.hstack([piece for _, piece in self.centred(variable)]) / counts[:, None]

    def _in_blocks(self, values: np.ndarray) -> np.ndarray:
        blocks = np.zeros((len(self.sums), self.sums.shape[2]))
        blocks.ravel()[: len(values)] = values
        return blocks


def _cache_aligned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    size = shape[0] * shape[1] * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
