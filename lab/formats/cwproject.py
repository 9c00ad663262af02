"""ChipWhisperer projects: a `.cwp` file with its data folder, or the zip that holds both."""

import configparser
import posixpath
import zipfile
from pathlib import Path, PureWindowsPath

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.arrays import named_values
from sidelab.lab.formats.concatenate import joined
from sidelab.lab.formats.entries import Entry
from sidelab.lab.formats.names import counting_key
from sidelab.lab.formats.npy import ZIP_FAILURES, member_entry, npy_entry
from sidelab.lab.formats.stored import FileTraces, attach
from sidelab.lab.traces.arrays import reading

# `knownkey.npy` is a pickle, and `keylist.npy` has the same key.
_VALUE_FILES = ("textin", "textout", "keylist")
_SETTINGS_BYTES = 16 << 20

#: A file or a folder of a project, on disk or in a zip.
_Place = Path | zipfile.Path


def read_project(path: Path, channel: str | None = None, profiling: bool = False) -> FileTraces:
    return _project(path, path.parent, path.name)


def read_zipped_project(path: Path, channel: str | None = None, profiling: bool = False) -> FileTraces:
    with reading(path, *ZIP_FAILURES), zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if n.lower().endswith(".cwp") and not n.startswith("__MACOSX")]
        if len(names) != 1:
            raise SidelabError(
                f"{path} holds {len(names)} ChipWhisperer projects, not one; unpack it and name the files"
            )
        return _project(path, zipfile.Path(archive), names[0])


def _array(path: Path, file: _Place) -> Entry:
    return npy_entry(file) if isinstance(file, Path) else member_entry(path, file.root, file.at)


def _section(file: _Place, title: str) -> configparser.SectionProxy:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    with reading(file), file.open("r", encoding="utf-8-sig") as text:
        # ConfigObj indents nested sections, which configparser would take for continued values.
        parser.read_file((line.strip() for line in text.read(_SETTINGS_BYTES).splitlines()), file.name)
    if title not in parser:
        raise SidelabError(f"{file} is not from ChipWhisperer: it has no [{title}] section")
    return parser[title]


def _project(path: Path, folder: _Place, name: str) -> FileTraces:
    with reading(path, configparser.Error, ValueError):
        listing = _section(folder / name, "Trace Management")
        stated = [
            _unquoted(file)
            for key, file in sorted(listing.items(), key=lambda item: counting_key(item[0]))
            if key.startswith("tracefile") and _is_enabled(listing, key)
        ]
        segments = [_segment(path, folder, _find(path, folder, name, file)) for file in stated]
    filled = [segment for segment in segments if segment]
    if not filled:
        raise SidelabError(f"{path} is empty: the project has no enabled traces")
    return joined(path, filled)


def _is_enabled(listing: configparser.SectionProxy, file_key: str) -> bool:
    key = file_key.replace("tracefile", "enabled")
    if (word := _unquoted(listing.get(key, "True")).lower()) not in listing.parser.BOOLEAN_STATES:
        raise ValueError(f"{key} is {word!r}, not True or False")
    return listing.parser.BOOLEAN_STATES[word]


def _unquoted(value: str | None) -> str:
    return (value or "").strip("\"'")


def _find(path: Path, folder: _Place, project: str, stated: str) -> str:
    """A segment's settings file. A project that was moved may still state the path on its old machine."""
    parts = PureWindowsPath(stated).parts
    for tail in (parts, parts[-3:]):
        name = posixpath.normpath(posixpath.join(posixpath.dirname(project), *tail))
        if (folder / name).is_file():
            return name
    raise SidelabError(
        f"{path} is incomplete: {stated} is missing; a project needs its _data folder beside it"
    )


def _segment(path: Path, folder: _Place, settings_file: str) -> FileTraces | None:
    settings = _section(folder / settings_file, "Trace Config")
    count = int(_unquoted(settings.get("numTraces")))
    if count <= 0:
        return None
    prefix = posixpath.join(posixpath.dirname(settings_file), _unquoted(settings.get("prefix")))
    if not (samples := folder / f"{prefix}traces.npy").is_file():
        raise SidelabError(f"{path} is incomplete: {prefix}traces.npy is missing")
    matrix = _array(path, samples).matrix()
    if count > matrix.shape[0]:
        raise SidelabError(
            f"{path} is truncated: it announces {count:,} traces and holds {matrix.shape[0]:,}"
        )
    rate = float(_unquoted(settings.get("scopeSampleRate")) or 0)
    # The arrays have spare rows beyond the count.
    traces = FileTraces(matrix, path, count=count, sample_interval_s=1 / rate if rate else None)
    files = {name: folder / f"{prefix}{name}.npy" for name in _VALUE_FILES}
    known = named_values(path, {name: _array(path, file) for name, file in files.items() if file.is_file()})
    attach(traces, {name: rows[:count] for name, rows in known.items() if rows.size}, path)
    return traces
