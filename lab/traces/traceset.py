"""What every source of traces looks like, whether a run folder or a user's file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from types import MappingProxyType

import numpy as np

_BATCH_BYTES = 64 << 20


class TraceSet(ABC):
    """`count` traces of `samples` stored values each, read on demand.

    Physical value = stored × scale + offset.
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

    @abstractmethod
    def read(self, traces: slice = slice(None), samples: slice = slice(None)) -> np.ndarray:
        """Stored values, traces × samples. Both slices have step 1."""

    @property
    def lengths(self) -> np.ndarray:
        """The measured samples of each trace. What follows them is padding."""
        return np.full(self.count, self.samples)

    def batches(self, samples: slice = slice(None)) -> Iterator[tuple[slice, np.ndarray]]:
        """All traces in order, a few at a time, each batch with the rows that it covers."""
        row_bytes = max(1, len(range(self.samples)[samples])) * self.dtype.itemsize
        size = max(1, _BATCH_BYTES // row_bytes)
        for start in range(0, self.count, size):
            rows = slice(start, min(start + size, self.count))
            yield rows, self.read(rows, samples)
