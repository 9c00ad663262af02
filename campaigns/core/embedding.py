"""Packs plots, and the library that draws them, into a page that needs no other file."""

import base64
import gzip
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from sidelab.campaigns.core.plots import COLOURS, Mark, Panel, Trace
from sidelab.lab.errors import SidelabError
from sidelab.lab.support.cache import cached_if_possible, digest

#: However many traces share a plot, each keeps a bin for every pixel of a wide screen.
_LEAST_BINS = 1500


@dataclass(frozen=True)
class Embedded:
    #: JSON, in which each array is a place in `arrays`.
    panels: str
    #: Compressed, in base 64.
    arrays: str
    #: The most samples that one pair of extremes stands for, or 1 if every sample is there.
    bin: int


def embed(panels: Sequence[Panel], room: int) -> Embedded:
    """`room` is the bytes that the panels' traces may take together."""
    traces = [_compact(mark.values) for panel in panels for mark in panel.marks if isinstance(mark, Trace)]
    each, stored = _share([values.nbytes for values in traces], room), iter(traces)

    def fit(mark: Mark) -> Mark:
        if not isinstance(mark, Trace):
            return mark
        values = next(stored)
        size = 1 if mark.bin > 1 else bin_size(len(values), values.itemsize, each)
        return replace(mark, values=extremes(values, size), bin=size * mark.bin)

    fitted = [replace(panel, marks=list(map(fit, panel.marks))) for panel in panels]
    bins = [mark.bin for panel in fitted for mark in panel.marks if isinstance(mark, Trace)]
    described = _describe({"panels": fitted, "colours": COLOURS}, arrays := bytearray())
    return Embedded(json.dumps(described, separators=(",", ":")), _pack(arrays, 1), max(bins, default=1))


def _share(sizes: list[int], room: int) -> int:
    """The most bytes that one trace may take, if the short ones are kept whole."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            return share
        room -= size
    return max(sizes, default=0)


def bin_size(samples: int, sample_bytes: int, room: int) -> int:
    """How many samples share a pair of extremes, for a trace to fit in `room` bytes."""
    if samples * sample_bytes <= room:
        return 1
    size = min(math.ceil(2 * samples * sample_bytes / max(room, 1)), samples // _LEAST_BINS)
    return size if size > 2 else 1


def extremes(values: np.ndarray, size: int) -> np.ndarray:
    """The lowest and the highest of every `size` values, in turn. NaN is passed over."""
    if size == 1:
        return values
    edges = np.arange(0, len(values), size)
    return np.stack([np.fmin.reduceat(values, edges), np.fmax.reduceat(values, edges)], axis=1).ravel()


def _compact(samples: Any) -> np.ndarray:
    """In the narrowest type that keeps them apart."""
    values = np.asarray(samples)
    if values.dtype.kind in "iu" and values.size:
        low, high = int(values.min()), int(values.max())
        for kind in np.int8, np.uint8, np.int16, np.uint16, np.int32:
            if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max:
                return values.astype(kind, copy=False)
    if values.dtype.kind == "f" and values.itemsize <= 4:
        return values.astype(np.float32, copy=False)
    values = values.astype(np.float64, copy=False)
    finite = values[np.isfinite(values)]
    largest = np.abs(finite).max(initial=0)
    # Single precision would flatten a small signal on a large offset.
    single = 1e-30 < largest < 1e30 and np.ptp(finite) > largest / 256
    return values.astype(np.float32) if single else values


def _describe(value: Any, arrays: bytearray) -> Any:
    if is_dataclass(value):
        entries = {field.name: getattr(value, field.name) for field in fields(value)}
        if entries.get("ticks") is not None:
            entries["ticks"] = list(entries["ticks"].items())
        return {"kind": type(value).__name__, **_describe(entries, arrays)}
    if isinstance(value, Mapping):
        return {key: _describe(each, arrays) for key, each in value.items()}
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
        known = value.dtype.name in ("int8", "uint8", "int16", "uint16", "int32", "float32")
        value = value.astype(value.dtype.newbyteorder("<") if known else "<f8", copy=False)
        arrays += bytes(-len(arrays) % 8)
        place = {"array": value.dtype.name, "at": len(arrays), "length": len(value)}
        arrays += value.tobytes()
        return place
    if isinstance(value, list | tuple | range) or np.ndim(value):
        return [_describe(each, arrays) for each in value]
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _pack(content: bytes | bytearray, level: int) -> str:
    return base64.b64encode(gzip.compress(content, level, mtime=0)).decode()


@cache
def library() -> str:
    """Plotly's script, compressed and in base 64. Its Python package is slow to import, and is not needed."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise SidelabError("reports need the package plotly; install it with `pip install plotly`")
    script = Path(spec.origin).with_name("package_data") / "plotly.min.js"
    content = script.read_bytes()
    return cached_if_possible("plotly", digest(content), lambda: _pack(content, 6).encode()).decode()
