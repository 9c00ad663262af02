"""Tektronix's binary waveforms: `.wfm` (WFM#001 to #003, FastFrame too) and `.isf`.

RigolWFM parses a `.wfm`'s header. The samples stay in the file, as a FastFrame set can be larger than memory.
"""

import re
from importlib import import_module
from pathlib import Path

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.matrix import FileMatrix, require_bytes
from sidelab.lab.formats.names import channel_in_name, log, parse_unit
from sidelab.lab.formats.stored import FileTraces
from sidelab.lab.traces.arrays import reading

_SIGNATURE = re.compile(rb"(\x0f\x0f|\xf0\xf0):WFM#00([123])")
_SAMPLE_TYPES = "i2", "i4", "u4", "u8", "f4", "f8", "u1", "i1"
_KINDS = {"RI": "i", "RP": "u", "FP": "f"}
_VECTOR, _FAST_FRAME = 2, 1
_LONGEST_PREAMBLE = 1 << 14
#: SCPI lets a name end anywhere after these letters.
_SETTING = re.compile(
    r'\b(BYT_N|BYT_O|BN_F|ENC|NR_P|PT_F|WFI|XIN|XUN|YMU|YOF|YZE|YUN)\w* ("[^"]*"|[^;]*)', re.ASCII
)
_CURVE = re.compile(rb":?CURVE? +(?:#([1-9]))?", re.IGNORECASE)
_ENVELOPE = "holds the minima and maxima of peak detection; capture in the mode Sample or Hi Res"


def read_wfm(path: Path, channel: str | None = None, profiling: bool = False) -> FileTraces:
    with path.open("rb") as file, reading(path, ValueError):
        if not (signature := _SIGNATURE.match(file.read(10))):
            raise SidelabError(
                f"{path} is not a Tektronix waveform of the versions WFM#001 to WFM#003; "
                "export those of other makers as CSV"
            )
        order, version = "le" if signature[1] == b"\x0f\x0f" else "be", min(int(signature[2]), 2)
        module = import_module(f"RigolWFM.tektronix_wfm_00{version}_{order}_wfm")
        file.seek(0)
        parsed = getattr(module, f"TektronixWfm00{version}{order.title()}Wfm").from_io(file)
        facts, header, curve = parsed.static_file_info, parsed.wfm_header, parsed.wfm_header.curve
        frames = facts.n_fast_frames_minus_1 + 1 if header.set_type == _FAST_FRAME else 1
        end = facts.byte_offset_to_curve_buffer + frames * curve.end_of_curve_buffer_offset
        require_bytes(path, end, path.stat().st_size)
        file.seek(max(end, 0))
        trailer = file.read(_LONGEST_PREAMBLE)
    vertical, horizontal = header.exp_dim1, header.imp_dim1
    if header.data_type != _VECTOR or b"IQ_centerFrequency" in trailer:
        raise SidelabError(f"{path} holds digital lines, IQ pairs or a picture; save an analog channel")
    if vertical.storage_type:
        raise SidelabError(f"{path} {_ENVELOPE}")
    size, first, last = facts.num_bytes_per_point, curve.data_start_offset, curve.postcharge_start_offset
    kind = _SAMPLE_TYPES[vertical.format] if vertical.format in range(len(_SAMPLE_TYPES)) else ""
    if kind[1:] != str(size) or not first <= last <= curve.end_of_curve_buffer_offset or end < 0:
        raise SidelabError(f"{path} is damaged: its header contradicts itself")
    if frames > 1 and getattr(header, "summary_frame_type", 0):
        log.warning("%s: the last frame is a summary of the others, and was left out", path)
        frames -= 1
    start, dtype = facts.byte_offset_to_curve_buffer + first, np.dtype(f"{'<>'[order == 'be']}{kind}")
    shape, strides = (frames, (last - first) // size), (curve.end_of_curve_buffer_offset, size)
    matrix = FileMatrix(path.absolute(), start, shape, dtype, strides)
    units = [each.units.partition(b"\0")[0].decode(errors="replace") for each in (vertical, horizontal)]
    scaling = vertical.dim_scale, vertical.dim_offset, horizontal.dim_scale
    return _calibrated(path, matrix, channel, path.stem, *scaling, *units)


def read_isf(path: Path, channel: str | None = None, profiling: bool = False) -> FileTraces:
    with path.open("rb") as file:
        head = file.read(_LONGEST_PREAMBLE)
    if not (curve := _CURVE.search(head)):
        raise SidelabError(f"{path} is truncated or is not a Tektronix ISF file: it has no :CURVE")
    stated = {
        name: value.strip('" ') for name, value in _SETTING.findall(head[: curve.start()].decode("latin-1"))
    }
    if not curve[1]:
        raise SidelabError(f"{path} holds its samples as text; save it with the encoding BINARY")
    if stated.get("PT_F", "Y").upper() != "Y":
        raise SidelabError(f"{path} {_ENVELOPE}")
    if missing := [name for name in ("BYT_N", "BN_F", "YMU") if name not in stated]:
        raise SidelabError(f"{path} is damaged: its preamble lacks {missing[0]}")
    with reading(path, ValueError, TypeError, KeyError):
        start = curve.end() + int(curve[1])
        announced, order = int(head[curve.end() : start]), "<>"[stated.get("BYT_O", "MSB") == "MSB"]
        dtype = np.dtype(f"{order}{_KINDS[stated['BN_F']]}{int(stated['BYT_N'])}")
        samples, spare = divmod(announced, dtype.itemsize)
        if spare or announced < 0 or int(stated.get("NR_P", samples)) != samples:
            raise ValueError(f"it announces {stated.get('NR_P')} points in {announced:,} bytes")
        scale, level, zero, interval = (float(stated.get(name, 0)) for name in ("YMU", "YOF", "YZE", "XIN"))
    require_bytes(path, start + announced, path.stat().st_size)
    rest = np.fromfile(path, np.uint8, _LONGEST_PREAMBLE, offset=start + announced).tobytes()
    # The MSO2000 adds the envelope of the same record.
    if rest.strip() and not re.search(rb"PT_F\w* ENV", _CURVE.split(rest, 1)[0]):
        raise SidelabError(f"{path} holds more than one waveform; save a file for each channel")
    matrix = FileMatrix.packed(path, start, (1, samples), dtype)
    source, units = stated.get("WFI", "").partition(",")[0], (stated.get(name, "") for name in ("YUN", "XUN"))
    return _calibrated(path, matrix, channel, source, scale, zero - scale * level, interval, *units)


def _calibrated(
    path: Path,
    matrix: FileMatrix,
    channel: str | None,
    named: str,
    scale: float,
    offset: float,
    interval: float,
    *units: str,
) -> FileTraces:
    source = channel_in_name(path, named, channel)
    (factor, unit), timed = parse_unit(units[0]) or (1.0, ""), parse_unit(units[1]) == (1.0, "s")
    traces = FileTraces(
        matrix,
        path,
        scale=scale * factor,
        offset=offset * factor,
        unit=unit,
        sample_interval_s=interval if timed else None,
    )
    traces.channel = source
    return traces
