"""The trace set that every reader returns."""

from collections.abc import Mapping

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.matrix import Matrix
from sidelab.lab.traceset import TraceSet


class StoredTraces(TraceSet):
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
    ) -> None:
        self.name = str(name)
        self._matrix = matrix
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
        block = self._matrix[_bounded(traces, self.count), _bounded(samples, self.samples)]
        return np.require(block, self.dtype, ["C", "A", "W"])


def attach(traces: TraceSet, values: Mapping[str, np.ndarray], origin: object, secret: bool = False) -> None:
    """Adds known values or secrets, which need one row a trace."""
    for name, rows in values.items():
        if len(rows) != traces.count:
            raise SidelabError(
                f"the counts differ: there are {traces.count:,} traces, "
                f"but {origin} has {len(rows):,} rows of {name}"
            )
    if secret:
        traces.secrets = {**traces.secrets, **values}
    else:
        traces.data = {**traces.data, **values}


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
