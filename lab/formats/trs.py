"""Riscure Inspector's `.trs`. Riscure's `trsfile` knows the header's fields; the traces move in blocks."""

import io
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import trsfile
from trsfile import Header, SampleCoding
from trsfile.parametermap import TraceParameterDefinitionMap
from trsfile.traceparameter import ParameterType, TraceParameterDefinition

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.arrays import from_strings
from sidelab.lab.formats.matrix import FileMatrix, require_bytes
from sidelab.lab.formats.names import BYTE_STRINGS, parse_unit, plain, value_name
from sidelab.lab.formats.stored import FileTraces, attach
from sidelab.lab.traces.arrays import reading
from sidelab.lab.traces.traceset import TraceSet

_TYPES: dict[ParameterType, np.dtype] = {
    ParameterType.BYTE: np.dtype("u1"),
    ParameterType.SHORT: np.dtype("<i2"),
    ParameterType.INT: np.dtype("<i4"),
    ParameterType.LONG: np.dtype("<i8"),
    ParameterType.FLOAT: np.dtype("<f4"),
    ParameterType.DOUBLE: np.dtype("<f8"),
    ParameterType.BOOL: np.dtype("u1"),
    ParameterType.STRING: np.dtype("S1"),
}
_STANDARD = {
    "plaintext": ("INPUT", Header.INPUT_OFFSET, Header.INPUT_LENGTH),
    "ciphertext": ("OUTPUT", Header.OUTPUT_OFFSET, Header.OUTPUT_LENGTH),
    "key": ("KEY", Header.KEY_OFFSET, Header.KEY_LENGTH),
}
_BLOCK = 16
#: Offsets and lengths of a trace's values are 16-bit, and signed in Inspector.
MAX_VALUE_BYTES = 32767
_MAX_COUNT = 2**31 - 1

#: Type, offset and length of each value in a trace's data.
_Fields = dict[str, tuple[np.dtype, int, int]]


def read_trs(path: Path, channel: str | None = None, profiling: bool = False) -> FileTraces:
    # The library fails with whatever its parser meets.
    with reading(path, Exception):
        headers, start = _read_header(path)
    count, samples = headers[Header.NUMBER_TRACES], headers[Header.NUMBER_SAMPLES]
    title_bytes, data_bytes = headers.get(Header.TITLE_SPACE, 0), headers.get(Header.LENGTH_DATA, 0)
    if min(count, samples, title_bytes, data_bytes) < 0:
        raise SidelabError(f"{path} is damaged: its header has a negative size")
    sample_type = np.dtype(headers[Header.SAMPLE_CODING].format).newbyteorder("<")
    record = title_bytes + data_bytes + samples * sample_type.itemsize
    if (announced := start + count * record) != (size := path.stat().st_size):
        raise SidelabError(
            f"{path} is truncated or damaged: it announces {announced:,} bytes and holds {size:,}"
        )

    def columns(dtype: np.dtype, offset: int, length: int) -> FileMatrix:
        first = start + title_bytes + offset
        return FileMatrix(path.absolute(), first, (count, length), dtype, (record, dtype.itemsize))

    factor, unit = parse_unit(headers.get(Header.LABEL_Y, "")) or (1.0, "")
    traces = FileTraces(
        columns(sample_type, data_bytes, samples),
        path,
        scale=factor * (_decimal(headers.get(Header.SCALE_Y, 1)) or 1),
        unit=unit,
        sample_interval_s=_interval(headers),
    )
    data = columns(np.dtype(np.uint8), 0, data_bytes)[:, :]
    for name, (dtype, offset, length) in _fields(headers, data_bytes).items():
        end = offset + length * dtype.itemsize
        if not 0 <= offset < end <= data_bytes:
            raise SidelabError(
                f"{path} is damaged: {name} lies outside the {data_bytes} data bytes of a trace"
            )
        rows = data[:, offset:end].copy()
        if dtype.kind != "S":
            rows = rows.view(dtype)
        elif name in BYTE_STRINGS:
            rows = from_strings(path, name, rows.view(f"S{length}"))
        attach(traces, {name: rows}, path)
    return traces


def _read_header(path: Path) -> tuple[dict[Header, Any], int]:
    """The fields, and where the traces start. `trsfile` fails on a description in a Windows code page."""
    headers: dict[Header, Any] = {}
    with path.open("rb") as file:
        while len(lead := file.read(2)) == 2:
            tag, length = lead
            length = int.from_bytes(file.read(length & 0x7F), "little") if length & 0x80 else length
            require_bytes(path, file.tell() + length, path.stat().st_size)
            value = file.read(length)
            if tag == Header.TRACE_BLOCK.value:
                if missing := Header.get_mandatory() - {*headers, Header.TRACE_BLOCK}:
                    raise ValueError(f"its header lacks {min(field.name for field in missing)}")
                return headers, file.tell()
            if length and Header.has_value(tag) and (parse := _PARSERS.get(Header(tag).type)):
                headers[Header(tag)] = parse(value)
    raise ValueError("its header has no end")


def _label(raw: bytes) -> str:
    """Labels are only looked up among units, whose one letter beyond ASCII is the micro sign."""
    return re.sub(rb"\xc2?\xb5|\xce\xbc", b"u", raw).decode("latin-1")


_PARSERS: dict[type, Callable[[bytes], Any]] = {
    int: lambda raw: int.from_bytes(raw, "little", signed=len(raw) >= 4),
    float: lambda raw: struct.unpack("<f", raw)[0],
    str: _label,
    SampleCoding: lambda raw: SampleCoding(raw[0]),
    TraceParameterDefinitionMap: lambda raw: TraceParameterDefinitionMap.deserialize(io.BytesIO(raw)),
}


def _decimal(value: float) -> float:
    """The shortest decimal that gives the same float32."""
    return float(str(np.float32(value)))


def _interval(headers: Mapping[Header, Any]) -> float | None:
    label, step = headers.get(Header.LABEL_X, ""), _decimal(headers.get(Header.SCALE_X, 1))
    factor, unit = parse_unit(label) or (1.0, "s" if plain(label) in ("", "time") else "")
    return step * factor if unit == "s" and step * factor != 1 else None


def _fields(headers: Mapping[Header, Any], data_bytes: int) -> _Fields:
    byte = np.dtype(np.uint8)
    defined = {
        value_name(name) or name: (_TYPES[field.param_type], field.offset, field.length)
        for name, field in headers.get(Header.TRACE_PARAMETER_DEFINITIONS, {}).items()
        if field.param_type in _TYPES and field.length and name != "LEGACY_DATA"
    }
    placed = {
        name: (byte, headers.get(offset, 0), headers[length])
        for name, (_, offset, length) in _STANDARD.items()
        if headers.get(length, 0) > 0
    }
    if defined or placed or not data_bytes:
        return defined or placed
    # Older files do not describe their data. By custom it is a cipher's input, output and key.
    if data_bytes in (_BLOCK, 2 * _BLOCK, 3 * _BLOCK):
        offsets = range(0, data_bytes, _BLOCK)
        return {name: (byte, offset, _BLOCK) for name, offset in zip(_STANDARD, offsets, strict=False)}
    return {"data": (byte, 0, data_bytes)}


def value_type(values: np.ndarray) -> ParameterType:
    """The narrowest type of the format that holds `values`. A uint64 keeps its bits."""
    kinds = (kind for kind, dtype in _TYPES.items() if np.can_cast(values.dtype, dtype))
    return ParameterType.LONG if values.dtype == np.uint64 else next(kinds)


def write_trs(
    path: Path,
    traces: TraceSet,
    values: Mapping[str, np.ndarray],
    batches: Iterable[tuple[slice, np.ndarray]],
) -> None:
    """Integer samples stay integers with their scale, unless they have an offset, which the format lacks."""
    if max(traces.count, traces.samples) > _MAX_COUNT:
        raise SidelabError(f"a .trs file holds at most {_MAX_COUNT:,} traces, and as many samples in each")
    whole = [c for c in SampleCoding if not c.is_float and np.can_cast(traces.dtype, c.format)]
    coding = whole[0] if whole and not traces.offset else SampleCoding.FLOAT
    definitions, columns = TraceParameterDefinitionMap(), [np.empty((traces.count, 0), np.uint8)]
    for name, rows in values.items():
        kind, rows = value_type(rows), rows.reshape(traces.count, -1)
        definition = TraceParameterDefinition(kind, rows.shape[1], definitions.get_total_size())
        definitions[_STANDARD[name][0] if name in _STANDARD else name] = definition
        columns.append(np.ascontiguousarray(rows, _TYPES[kind]).view(np.uint8))
    data = np.hstack(columns)
    headers = {
        Header.NUMBER_TRACES: traces.count,
        Header.NUMBER_SAMPLES: traces.samples,
        Header.SAMPLE_CODING: coding,
        Header.TITLE_SPACE: 0,
        Header.LENGTH_DATA: data.shape[1],
        Header.SCALE_Y: 1.0 if coding.is_float else traces.scale,
        Header.TRACE_PARAMETER_DEFINITIONS: definitions,
    }
    if traces.unit:
        headers[Header.LABEL_Y] = traces.unit
    if traces.sample_interval_s:
        headers |= {Header.LABEL_X: "s", Header.SCALE_X: traces.sample_interval_s}
    with trsfile.open(str(path), "w", engine="trs", headers=headers) as header_only:
        start = header_only.engine.traceblock_offset
    sample_type = np.dtype(coding.format).newbyteorder("<")
    with path.open("rb+") as file:
        file.seek(start)
        for part, stored in batches:
            samples = traces.to_physical(stored) if coding.is_float else stored
            file.write(np.hstack([data[part], samples.astype(sample_type, copy=False).view(np.uint8)]).data)
