"""Writes a trace set for other tools, a batch at a time."""

import io
import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from sidelab.lab import progress
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.formats.names import SECRET_PREFIX, is_secret, value_name
from sidelab.lab.support.files import require_new, written_together
from sidelab.lab.traces.traceset import TraceSet

WRITTEN_SUFFIXES = (".npy", ".h5", ".trs", ".csv")
_TEXT_SAMPLES = 1 << 16

_Batches = Iterable[tuple[slice, np.ndarray]]


def require_writable(path: Path) -> str:
    """The format for `path`. It lets a command refuse the name before it captures anything."""
    suffix = {".hdf5": ".h5", ".ets": ".h5"}.get(path.suffix.lower(), path.suffix.lower())
    if suffix not in WRITTEN_SUFFIXES:
        raise UsageError(f"cannot write {path}: its name must end in {', '.join(WRITTEN_SUFFIXES)}")
    require_new(path)
    return suffix


def write_traces(traces: TraceSet, path: str | Path, *, secrets: bool = True) -> list[Path]:
    """Writes `path`, and beside it the values that its format cannot hold. Returns the files, all or none."""
    path = Path(path)
    suffix = require_writable(path)
    values = dict(traces.data)
    if secrets:
        values |= {
            name if is_secret(name) else SECRET_PREFIX + name: rows for name, rows in traces.secrets.items()
        }
    inside = _held_inside(suffix, values)
    outside = {name: rows for name, rows in values.items() if name not in inside}
    if suffix != ".h5" and (traces.lengths < traces.samples).any():
        outside["lengths"] = traces.lengths
    beside = {_beside(path, name, suffix): rows for name, rows in outside.items()}
    try:
        _require_room(path, traces, suffix)
        with (
            written_together([path, *beside]) as (temporary, *others),
            progress.step(f"Writing {path.name}", traces.count) as advance,
        ):
            for file, rows in zip(others, beside.values(), strict=True):
                _write_values(file, rows)
            batches = _counted(traces, advance)
            if suffix == ".trs":
                from sidelab.lab.formats.trs import write_trs

                write_trs(temporary, traces, inside, batches)
            elif suffix == ".h5":
                _write_hdf5(temporary, traces, inside, batches)
            else:
                (_write_npy if suffix == ".npy" else _write_csv)(temporary, traces, batches)
    except OSError as error:
        raise SidelabError(f"cannot write {path}: {error.strerror or error}") from error
    return [path, *beside]


def _held_inside(suffix: str, values: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    if suffix != ".trs":
        return values if suffix == ".h5" else {}
    from sidelab.lab.formats.trs import MAX_VALUE_BYTES, value_type

    held, room = {}, MAX_VALUE_BYTES
    for name, rows in values.items():
        size = rows[0].size * value_type(rows).byte_size if rows.dtype.kind in "biuf" else math.inf
        if size <= room:
            held[name], room = rows, room - int(size)
    return held


def _beside(path: Path, name: str, suffix: str) -> Path:
    return path.with_name(f"{path.stem}.{_safe(name)}{'.csv' if suffix == '.csv' else '.npy'}")


def _safe(name: str) -> str:
    """A name from a user's file, made fit for a file or a data set."""
    return "".join(letter if letter.isalnum() or letter in "_-" else f"%{ord(letter):02X}" for letter in name)


def _require_room(path: Path, traces: TraceSet, suffix: str) -> None:
    sample_bytes = {".npy": traces.physical_type.itemsize, ".h5": traces.dtype.itemsize}.get(suffix, 1)
    needed, free = traces.count * traces.samples * sample_bytes, shutil.disk_usage(path.parent).free
    if needed > free:
        raise SidelabError(f"cannot write {path}: it needs at least {needed:,} bytes, and {free:,} are free")


def _counted(traces: TraceSet, advance: Callable[[float], None]) -> Iterator[tuple[slice, np.ndarray]]:
    for rows, stored in traces.batches():
        yield rows, stored
        advance(len(stored))


def _write_values(path: Path, rows: np.ndarray) -> None:
    if path.suffix == ".npy":
        # Given a real file, NumPy does not say why a write failed.
        np.save(contents := io.BytesIO(), rows, allow_pickle=False)
        path.write_bytes(contents.getbuffer())
    else:
        numbers = rows.astype(np.uint8) if rows.dtype == bool else rows
        np.savetxt(path, numbers.reshape(len(rows), -1), fmt="%s", delimiter=",")


def _write_npy(path: Path, traces: TraceSet, batches: _Batches) -> None:
    description = np.lib.format.dtype_to_descr(traces.physical_type)
    shape = int(traces.count), int(traces.samples)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": description, "fortran_order": False, "shape": shape}
        )
        for _, stored in batches:
            file.write(np.ascontiguousarray(traces.to_physical(stored)).data)


def _write_hdf5(path: Path, traces: TraceSet, values: Mapping[str, np.ndarray], batches: _Batches) -> None:
    """The ETS layout, with the samples as they are stored and their scale as attributes."""
    from sidelab.lab.support.hdf5 import new_hdf5

    with new_hdf5(path) as file:
        samples = file.create_dataset("traces", (traces.count, traces.samples), traces.dtype)
        samples.attrs.update(scale=traces.scale, offset=traces.offset, unit=traces.unit)
        if traces.sample_interval_s:
            samples.attrs["sample_interval_s"] = traces.sample_interval_s
        file["lengths"] = traces.lengths
        metadata = file.create_group("metadata")
        for name, rows in values.items():
            metadata[_safe(name)] = rows.astype(bytes) if rows.dtype.kind == "U" else rows
            if value_name(name) not in (None, name):
                metadata[_safe(name)].attrs["exact_name"] = True
        for part, stored in batches:
            samples[part] = stored


def _write_csv(path: Path, traces: TraceSet, batches: _Batches) -> None:
    """One trace a row and nothing else, as `numpy.loadtxt` and spreadsheets read it."""
    texts = _text_maker(traces)
    with path.open("w", encoding="ascii", newline="") as file:
        for _, stored in batches:
            for trace in stored:
                for start in range(0, len(trace), _TEXT_SAMPLES):
                    file.write("," * bool(start) + ",".join(texts(trace[start : start + _TEXT_SAMPLES])))
                file.write("\n")


def _text_maker(traces: TraceSet) -> Callable[[np.ndarray], Iterable[str]]:
    def texts(stored: np.ndarray) -> Iterable[str]:
        if (traces.scale, traces.offset) != (1, 0):
            return map("{:.10g}".format, (stored.astype(float) * traces.scale + traces.offset).tolist())
        return map("{:.9g}".format if stored.dtype == np.float32 else repr, stored.tolist())

    codes = 256**traces.dtype.itemsize
    if traces.dtype.kind == "f" or codes > min(1 << 16, traces.count * traces.samples):
        return texts
    # An ADC has few codes, so each is formatted once.
    unsigned = np.dtype(f"u{traces.dtype.itemsize}")
    table = np.array(list(texts(np.arange(codes).astype(unsigned).view(traces.dtype))), dtype=object)
    return lambda stored: table[stored.view(unsigned)].tolist()
