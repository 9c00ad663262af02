"""LeCroy's binary waveforms (`.trc`), after the WAVEDESC template LECROY_2_3.

The libraries for this format load a whole file, and a sequence can be larger than memory.
"""

from pathlib import Path
from typing import Any

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.matrix import FileMatrix, require_bytes
from sidelab.lab.formats.names import choose_channel, log, parse_unit
from sidelab.lab.formats.stored import FileTraces

_FIELDS: Any = {
    "wide": ("i2", 32),
    "little_endian": ("i2", 34),
    # Descriptor, user text, a reserved block, trigger times, RIS times and another reserved block.
    "leading_bytes": ("(6,)u4", 36),
    "sample_bytes": ("u4", 60),
    "samples": ("u4", 116),
    "first_valid": ("i4", 124),
    "last_valid": ("i4", 128),
    "segments": ("u4", 144),
    "gain": ("f4", 156),
    "offset": ("f4", 160),
    "interval": ("f4", 176),
    "vertical_unit": ("S48", 196),
    "horizontal_unit": ("S48", 244),
    "record_type": ("u2", 316),
    "source": ("u2", 344),
}
_DESCRIPTOR = np.dtype(_FIELDS)
_LONGEST_PREFIX = 64
_COMPLEX_RECORD = 5
_INPUTS = 8


def read_lecroy(path: Path, channel: str | None = None, profiling: bool = False) -> FileTraces:
    start, descriptor, order = _descriptor(path)
    dtype = np.dtype(f"{order}i{2 if descriptor['wide'] else 1}")
    total, segments = int(descriptor["samples"]), max(1, int(descriptor["segments"]))
    start += sum(descriptor["leading_bytes"].tolist())
    held = max(0, path.stat().st_size - start) // dtype.itemsize
    if total > held:
        raise SidelabError(f"{path} is truncated: it announces {total:,} samples and holds {held:,}")
    if descriptor["record_type"] == _COMPLEX_RECORD:
        raise SidelabError(f"{path} holds complex samples (an FFT); save the channel's waveform instead")
    if total % segments or total * dtype.itemsize > descriptor["sample_bytes"]:
        raise SidelabError(
            f"{path} is damaged: it announces {total:,} samples in {segments:,} segments "
            f"and {descriptor['sample_bytes']:,} bytes"
        )
    # Roll mode and a sequence that was aborted are padded.
    first, end, length = int(descriptor["first_valid"]), int(descriptor["last_valid"]) + 1, total // segments
    if 0 <= first < end <= total and 1 < end - first < total:
        if segments == 1:
            length = end - first
        else:
            first = -(-first // length) * length
            segments = (end - first) // length
        if segments < 1:
            raise SidelabError(f"{path} is a sequence that was stopped before any segment was whole")
        log.warning("%s: only %s of its %s samples are valid", path, f"{segments * length:,}", f"{total:,}")
        start += first * dtype.itemsize
    source = f"C{descriptor['source'] + 1}" if descriptor["source"] < _INPUTS else "waveform"
    if channel != "waveform":
        choose_channel(path, [source], channel)
    factor, unit = _unit(descriptor["vertical_unit"])
    timed = _unit(descriptor["horizontal_unit"]) == (1.0, "s")
    traces = FileTraces(
        FileMatrix.packed(path, start, (segments, length), dtype),
        path,
        scale=float(descriptor["gain"]) * factor,
        offset=-float(descriptor["offset"]) * factor,
        unit=unit,
        # The shortest decimal that gives this float32 is the interval that was set.
        sample_interval_s=float(str(descriptor["interval"])) if timed else None,
    )
    traces.channel = source
    return traces


def _descriptor(path: Path) -> tuple[int, np.void, str]:
    with path.open("rb") as file:
        head = file.read(_LONGEST_PREFIX + _DESCRIPTOR.itemsize)
    start = head.find(b"WAVEDESC", 0, _LONGEST_PREFIX)
    if start < 0:
        raise SidelabError(f"{path} is truncated or is not a LeCroy waveform: it has no WAVEDESC block")
    require_bytes(path, start + _DESCRIPTOR.itemsize, len(head))
    order = "<" if np.frombuffer(head, _DESCRIPTOR, 1, start)[0]["little_endian"] else ">"
    return start, np.frombuffer(head, _DESCRIPTOR.newbyteorder(order), 1, start)[0], order


def _unit(field: bytes) -> tuple[float, str]:
    return parse_unit(field.partition(b"\0")[0].decode(errors="replace")) or (1.0, "")
