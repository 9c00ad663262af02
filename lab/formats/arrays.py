"""Finds the traces, and what belongs to them, in a file of named arrays: `.npz`, HDF5 or MATLAB."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.matrix import Matrix, Transposed
from sidelab.lab.formats.names import (
    BYTE_STRINGS,
    choose_channel,
    log,
    parse_unit,
    plain,
    stated_interval,
    value_name,
)
from sidelab.lab.formats.stored import FileTraces, attach

_TRACES = ("traces", "trace", "tracearray", "waves", "wave", "waveforms", "waveform", "samples", "power")
_NOT_TRACES = ("time", "times", "t", "lengths", "metadata")


@dataclass(frozen=True)
class Entry:
    """An array that has not been read yet."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]
    matrix: Callable[[], Matrix]
    #: The attributes of the array and of the groups around it.
    attributes: Mapping[str, object] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def traces_among(path: Path, entries: Mapping[str, Entry], channel: str | None) -> FileTraces:
    """`entries` are named as paths, with a slash after each group."""
    candidates = _candidates(entries)
    if channel and channel in entries and channel not in candidates:
        candidates.append(channel)
    if not candidates:
        raise SidelabError(f"{path} holds no array of samples; it has: {', '.join(entries) or 'nothing'}")
    channels = _short_names(candidates)
    position = candidates.index(channel) if channel in candidates else choose_channel(path, channels, channel)
    chosen = candidates[position]
    group = PurePosixPath(chosen).parent
    beside = {PurePosixPath(name).name: entry for name, entry in entries.items() if _is_in(name, group)}
    described = {
        PurePosixPath(name).name: entry for name, entry in entries.items() if _is_in(name, group / "metadata")
    }
    del beside[PurePosixPath(chosen).name]
    matrix = entries[chosen].matrix()
    known = {name: entry for name, entry in beside.items() if value_name(name) or entry.dtype.names}
    values = named_values(path, known | described)
    counts = {size for name, rows in values.items() if name != "key" for size in rows.shape}
    if matrix.shape[0] not in counts and matrix.shape[0] > 1 and matrix.shape[1] in counts:
        matrix = Transposed(matrix)
    settings = _settings(entries[chosen], beside)
    factor, unit = _unit(settings)
    traces = FileTraces(
        path,
        matrix,
        scale=factor * _number(settings, ("scale", "yinc", "yincrement"), 1.0),
        offset=factor * _number(settings, ("offset", "yorg", "yorigin"), 0.0),
        unit=unit,
        sample_interval_s=stated_interval(settings) or _time_step(beside, matrix.shape[1]),
        channel=channels[position],
        channels=tuple(channels),
    )
    attach(traces, {name: _upright(rows, traces.count) for name, rows in values.items()}, path)
    if "lengths" in beside and beside["lengths"].shape == (traces.count,):
        lengths = beside["lengths"].load()
        if lengths.dtype.kind not in "iuf" or np.isnan(lengths).any():
            raise SidelabError(f"{path}: each of its lengths must be a number of samples")
        traces.stated_lengths = lengths.astype(np.float64).clip(0, traces.samples).astype(np.int64)
    return traces


def named_values(path: Path, entries: Mapping[str, Entry]) -> dict[str, np.ndarray]:
    """The numeric arrays under our names, with each field of a table as an array of its own."""
    values = {}
    for name, entry in entries.items():
        if entry.dtype.hasobject:
            log.warning("%s: %s holds pickled or ragged objects, and was left out", path, name)
            continue
        array = entry.load()
        for part, rows in (
            {f: array[f] for f in array.dtype.names} if array.dtype.names else {name: array}
        ).items():
            ours = part if entry.attributes.get("exact_name") else value_name(part) or part
            if rows.dtype.kind in "SU" and ours in BYTE_STRINGS:
                rows = _from_hex(path, part, rows)
            if rows.dtype.kind in "biuf":
                values[ours] = np.ascontiguousarray(rows, rows.dtype.newbyteorder("="))
    return values


def _from_hex(path: Path, name: str, texts: np.ndarray) -> np.ndarray:
    try:
        return np.array([list(bytes.fromhex(text)) for text in texts.astype(str).ravel()], np.uint8)
    except ValueError as error:
        raise SidelabError(f"{path}: {name} must be hex strings of one length") from error


def _is_in(name: str, group: PurePosixPath) -> bool:
    return PurePosixPath(name).parent == group


def _candidates(entries: Mapping[str, Entry]) -> list[str]:
    """The arrays that could be traces, the likeliest first."""
    paths = {name: PurePosixPath(name) for name in entries}
    usual = [name for name, path in paths.items() if plain(path.name) in _TRACES and entries[name].size != 1]
    others = [
        name
        for name, path in paths.items()
        if entries[name].size > 1
        and (entries[name].dtype.kind in "iufcO" or entries[name].dtype.names == ("real", "imag"))
        and not (value_name(path.name) or plain(path.name) in _NOT_TRACES or path.parent.name == "metadata")
    ]
    largest = max((entries[name].size for name in others), default=0)
    return usual or sorted(
        (n for n in others if entries[n].size * 8 > largest), key=lambda n: -entries[n].size
    )


def _short_names(names: list[str]) -> list[str]:
    """The name of each array's group where that tells them apart, as in ASCAD's `Attack_traces/traces`."""
    groups = [PurePosixPath(name).parent.name for name in names]
    return groups if all(groups) and len(set(groups)) == len(groups) else names


def _settings(chosen: Entry, beside: Mapping[str, Entry]) -> dict[str, object]:
    scalars = {name: e.load() for name, e in beside.items() if e.size == 1 and e.dtype.kind in "iufSU"}
    settings: dict[str, object] = {}
    for name, value in {**scalars, **chosen.attributes}.items():
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "iufSU":
            item = array.item()
            item = item.decode(errors="replace") if isinstance(item, bytes) else item
            settings[plain(name)] = item if isinstance(item, str) else float(item)
    if "scale" not in settings:
        # On its own, `offset` is ChipWhisperer's word for the samples skipped after the trigger.
        settings.pop("offset", None)
    return settings


def _number(settings: Mapping[str, object], names: tuple[str, ...], default: float) -> float:
    return next((value for name in names if isinstance(value := settings.get(name), float)), default)


def _unit(settings: Mapping[str, object]) -> tuple[float, str]:
    if "unit" in settings:
        return 1.0, str(settings["unit"])
    return parse_unit(str(settings.get("verticalunits", settings.get("yunits", "")))) or (1.0, "")


def _time_step(beside: Mapping[str, Entry], samples: int) -> float | None:
    for name, entry in beside.items():
        if plain(name) in ("time", "t") and entry.size == samples > 1 and entry.dtype.kind == "f":
            times = entry.load().ravel()
            return float(times[-1] - times[0]) / (samples - 1)
    return None


def _upright(rows: np.ndarray, count: int) -> np.ndarray:
    """MATLAB users keep one trace a column as often as one a row."""
    return np.ascontiguousarray(rows.T) if rows.ndim == 2 and len(rows) != count == rows.shape[1] else rows
