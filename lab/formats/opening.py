"""From the paths that a user names to one trace set."""

import importlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from sidelab.lab import progress
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.formats.joined import joined
from sidelab.lab.formats.known import read_known
from sidelab.lab.formats.matrix import Transposed
from sidelab.lab.formats.names import (
    MissingChannelError,
    listed,
    log,
    scope_input,
    value_name,
    value_name_of_file,
)
from sidelab.lab.formats.stored import FileTraces, attach, reading

# Readers are imported on use: SciPy and h5py take longer to load than most files.
_READERS = {
    ".cwp": "cwproject.read_project",
    ".zip": "cwproject.read_zipped_project",
    ".npy": "npy.read_npy",
    ".npz": "npy.read_npz",
    ".mat": "matlab.read_matlab",
    ".trs": "trs.read_trs",
    ".trc": "lecroy.read_lecroy",
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".ets"), "hdf5.read_hdf5"),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".prn"), "text.read_text"),
}
SUFFIXES = tuple(_READERS)

File = str | os.PathLike[str]
Known = File | Sequence[File] | Mapping[str, File | np.ndarray]


def open_traces(
    paths: File | Sequence[File],
    *,
    channel: str | None = None,
    data: Known | None = None,
    groups: File | np.ndarray | None = None,
    labels: File | np.ndarray | None = None,
    transpose: bool = False,
    profiling: bool = False,
) -> FileTraces:
    """The traces in files or folders, in order, read on demand.

    `channel` names an oscilloscope's channel or a file's array. `data` adds known values: each `FILE` or
    `NAME=FILE`, or a mapping from names to files or arrays. With `transpose`, each column is a trace.
    Of a file that holds a profiling set and an attack set, `profiling` reads the first, and else the second.
    """
    named = [Path(path) for path in each_file(paths)]
    if not named:
        raise UsageError("no trace file was named")
    given = given_values(data, groups, labels)
    taken = {Path(source).resolve() for _, source in given if not isinstance(source, np.ndarray)}
    files, beside = _expanded(named, taken)
    parts = _read_all(files, channel, profiling)
    traces = joined(named[0], [_transposed(part) for part in parts] if transpose else parts)
    traces.files = files
    if channel is None and len(traces.channels) > 1:
        log.warning(
            "%s: reading %s; --channel chooses among %s", traces.name, traces.channel, listed(traces.channels)
        )
    for name, found in beside.items():
        if name not in dict(given):
            rows = [read_known(file, name)[name] for file in found]
            if len({part.shape[1:] for part in rows}) > 1:
                raise SidelabError(
                    f"the rows of {name} differ in size among {listed([f.name for f in found])}"
                )
            attach(traces, {name: np.concatenate(rows)}, listed([str(file) for file in found]))
    for title, source in given:
        if isinstance(source, np.ndarray):
            attach(traces, {str(title): source}, "the array")
        else:
            attach(traces, read_known(Path(source), title), source)
    return traces


def each_file(files: File | Sequence[File]) -> Sequence[File]:
    return [files] if isinstance(files, str | os.PathLike) else files


def given_values(
    data: Known | None, groups: File | np.ndarray | None, labels: File | np.ndarray | None
) -> list[tuple[str | None, File | np.ndarray]]:
    given: list[tuple[str | None, File | np.ndarray]] = []
    if isinstance(data, Mapping):
        given += [(value_name(name) or name, source) for name, source in data.items()]
    elif isinstance(data, np.ndarray):
        given.append(("plaintext", data))
    else:
        for file in each_file(data or []):
            pair = None if Path(file).exists() else re.fullmatch(r"(\w+)=(.+)", str(file))
            given.append(
                (value_name(pair[1]) or pair[1], Path(pair[2]).expanduser()) if pair else (None, file)
            )
    return given + [
        (name, source) for name, source in (("group", groups), ("label", labels)) if source is not None
    ]


def _expanded(paths: Sequence[Path], taken: set[Path]) -> tuple[list[Path], dict[str, list[Path]]]:
    """The trace files, and the files of known values that lie among them in a folder."""
    files: list[Path] = []
    beside: dict[str, list[Path]] = {}
    for path in paths:
        if not path.exists():
            raise SidelabError(f"there is no file or folder {path}")
        if not path.is_dir():
            files.append(path)
            continue
        with reading(path):
            found = _readable(path.iterdir()) or _readable(path.glob("*/*"))
        found = [file for file in found if not taken or file.resolve() not in taken]
        names = {file: value_name_of_file(file.stem) for file in found}
        # `output_001.csv` may well be a trace, so a value's name counts only beside other names.
        values = {file: name for file, name in names.items() if name and not all(names.values())}
        for file, name in values.items():
            beside.setdefault(name, []).append(file)
        files += _of_one_kind(path, [file for file in found if file not in values])
    return files, beside


def _readable(files: Iterable[Path]) -> list[Path]:
    """In the order that people count: `trace2` comes before `trace10`."""
    found = [f for f in files if f.suffix.lower() in _READERS and not f.name.startswith(".") and f.is_file()]
    return sorted(
        found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file).casefold())
    )


def _of_one_kind(folder: Path, files: Sequence[Path]) -> list[Path]:
    kinds = {file.suffix.lower() for file in files}
    # Notes lie beside traces, and an exported zip beside its project.
    kinds = {".cwp"} if ".cwp" in kinds else kinds - {".txt"} or kinds
    if not kinds:
        raise SidelabError(f"{folder} holds no trace files; these are read: {' '.join(SUFFIXES)}")
    if len(kinds) > 1:
        raise SidelabError(
            f"{folder} holds several kinds of file ({' '.join(sorted(kinds))}); name the ones to read"
        )
    return [file for file in files if file.suffix.lower() in kinds]


def _read_all(files: Sequence[Path], channel: str | None, profiling: bool) -> list[FileTraces]:
    """Some oscilloscopes save a file for each channel, all in one folder. One channel's are kept."""
    parts, missing = [], []
    with progress.step("Reading the files", len(files)) as advance:
        for file in files:
            try:
                parts.append(_read(file, channel, profiling))
            except MissingChannelError as error:
                missing.append(error)
            advance(1)
    if missing and (not parts or len(parts[0].channels) > 1):
        raise missing[0]
    if missing:
        log.warning("%d of the %d files hold other channels, and were left out", len(missing), len(files))
    inputs = list(dict.fromkeys(part.channel for part in parts))
    if len(inputs) > 1 and all(map(scope_input, inputs)) and channel is None:
        if len(parts[0].channels) > 1:
            return _read_all(files, inputs[0], profiling)
        parts = [part for part in parts if part.channel == inputs[0]]
        parts[0].channels = tuple(inputs)
    return parts


def _read(file: Path, channel: str | None, profiling: bool) -> FileTraces:
    if file.suffix.lower() not in _READERS:
        raise SidelabError(f"{file} is of no known kind; these are read: {' '.join(SUFFIXES)}")
    module, function = _READERS[file.suffix.lower()].split(".")
    with reading(file):
        if not file.is_file() or not file.stat().st_size:
            raise SidelabError(f"{file} is empty, or is not a regular file")
        return getattr(importlib.import_module(f"{__package__}.{module}"), function)(file, channel, profiling)


def _transposed(part: FileTraces) -> FileTraces:
    if part.data or part.secrets:
        raise UsageError(f"{part.name} says which way its traces lie; leave out --transpose")
    part.matrix = Transposed(part.matrix)
    part.count, part.samples, part.stated_lengths = part.samples, part.count, None
    return part
