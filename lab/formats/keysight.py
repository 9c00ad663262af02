"""Keysight's and Agilent's binary waveforms (`.bin`), with their channels and segments.

RigolWFM parses the headers. The samples stay in the file, as segmented memory can be larger than ours.
"""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.concatenate import joined
from sidelab.lab.formats.matrix import FileMatrix, require_bytes
from sidelab.lab.formats.names import choose_channel
from sidelab.lab.formats.raw import ask_for_layout
from sidelab.lab.formats.stored import FileTraces
from sidelab.lab.traces.arrays import reading

_SIGNATURES = b"AG01", b"AG03", b"AG10"
_SAMPLE = np.dtype("<f4")
_NORMAL, _EXTREMES = 1, (2, 3)
_UNITS, _SECONDS = {1: "V", 4: "A"}, 2


def read_bin(path: Path, channel: str | None = None, profiling: bool = False) -> FileTraces:
    with path.open("rb") as file:
        if file.read(4) not in _SIGNATURES:
            ask_for_layout(path, "is not one of Keysight's waveform files")
    segments: dict[str, list[tuple[int, Any]]] = {}
    for start, header in _analog_records(path):
        label = header.waveform_label.strip()
        segments.setdefault(f"CH{label}" if label.isdigit() else label or "waveform", []).append(
            (start, header)
        )
    if not (channels := tuple(segments)):
        raise SidelabError(f"{path} holds no analog channel")
    chosen = channels[choose_channel(path, channels, channel)]
    starts, headers = zip(*segments[chosen], strict=True)
    steps, first = set(np.diff(starts).tolist()), headers[0]
    calibration: dict[str, Any] = {
        "unit": _UNITS.get(first.y_units, ""),
        "sample_interval_s": first.x_increment if first.x_units == _SECONDS else None,
    }
    if len(steps) == 1 == len({header.n_pts for header in headers}):
        strides = steps.pop(), _SAMPLE.itemsize
        matrices = [FileMatrix(path.absolute(), starts[0], (len(starts), first.n_pts), _SAMPLE, strides)]
    else:
        matrices = [FileMatrix.packed(path, at, (1, each.n_pts), _SAMPLE) for at, each in segments[chosen]]
    traces = joined(path, [FileTraces(matrix, path, **calibration) for matrix in matrices])
    traces.channel, traces.channels = chosen, channels
    return traces


def _analog_records(path: Path) -> Iterator[tuple[int, Any]]:
    """Where the samples of each channel or segment start, and its header."""
    from kaitaistruct import KaitaiStream  # these are slow to import
    from RigolWFM.agilent_agxx_bin import AgilentAgxxBin

    size = path.stat().st_size
    with path.open("rb") as file, reading(path, ValueError):
        root = SimpleNamespace(file_header=AgilentAgxxBin.FileHeader(stream := KaitaiStream(file)))
        for _ in range(root.file_header.n_waveforms):
            header = AgilentAgxxBin.WaveformHeader(stream)
            for _ in range(header.n_buffers):
                before, buffer = file.tell(), AgilentAgxxBin.DataHeader(stream, None, root)
                start = max(before + buffer.header_size, file.tell())
                require_bytes(path, start + buffer.buffer_size, size)
                if buffer.buffer_type in _EXTREMES:
                    raise SidelabError(
                        f"{path} holds the minima and maxima of peak detection; capture in the mode Normal"
                    )
                if buffer.buffer_type == _NORMAL:
                    if buffer.buffer_size != header.n_pts * _SAMPLE.itemsize:
                        raise ValueError(
                            f"it announces {header.n_pts:,} points in {buffer.buffer_size:,} bytes"
                        )
                    yield start, header
                file.seek(start + buffer.buffer_size)
