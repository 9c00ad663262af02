"""Users' trace files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sidelab.lab.formats.stored import StoredTraces, attach
from sidelab.lab.traceset import TraceSet


def open_traces(
    paths: str | Path | Sequence[str | Path],
    *,
    channel: str | None = None,
    data: str | Path | Sequence[str | Path] | None = None,
    groups: str | Path | None = None,
    labels: str | Path | None = None,
) -> TraceSet:
    """The traces of a `.npy` file, with known values from others."""
    (path,) = [paths] if isinstance(paths, str | Path) else paths
    traces = StoredTraces(path, np.atleast_2d(np.load(path, mmap_mode="c")))
    known = [("plaintext", file) for file in ([data] if isinstance(data, str | Path) else data or [])]
    for name, file in [*known, ("group", groups), ("label", labels)]:
        if file is not None:
            attach(traces, {name: np.load(file)}, file)
    return traces
