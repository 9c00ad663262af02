"""What a report says of its own making: the version, the command, the date and the inputs' hashes."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from sidelab.lab.errors import SidelabError

#: Arguments that name where results go, and a target, which its design's hashes stand for.
_NO_INPUTS = ("folder", "file", "target", "cluster")
#: Those that may name a folder of traces.
_SOURCES = ("source", "files", "paths", "profile", "cut")
#: With those, the arguments in which a list stands for an array.
_KNOWN = ("groups", "labels", "data", "plaintext", "ciphertext", "key")
_NOTHING = hashlib.sha256().hexdigest()
_LONGEST_ARGUMENT, _MOST_LISTED = 200, 8
#: The hash of larger files is kept in the cache, for as long as they are unchanged.
_CACHED_BYTES = 32 << 20

_Stamp = tuple[str, int, int, int, int]


def _now() -> str:
    return datetime.now().astimezone().isoformat(" ", "seconds")


@dataclass(frozen=True)
class Invocation:
    """A command or a call. Its inputs are hashed only when a report is shown."""

    command: str
    #: Files, folders and arrays, with the names of their arguments.
    inputs: Sequence[tuple[str, Any]] = ()
    date: str = field(default_factory=_now)

    def __reduce__(self) -> tuple[type, tuple]:
        # A result that is sent elsewhere leaves the traces behind.
        return Invocation, (
            self.command,
            [pair for pair in self.inputs if isinstance(pair[1], Path)],
            self.date,
        )


_current: ContextVar[Invocation | None] = ContextVar("invocation", default=None)


def current() -> Invocation | None:
    return _current.get()


@contextmanager
def invoked(command: str, arguments: Mapping[str, Any]) -> Iterator[Invocation]:
    """Within another, it keeps that one's command: this is what the user gave."""
    outer = current()
    invocation = Invocation(outer.command if outer else command, list(_find_inputs("", arguments)))
    token = _current.set(invocation)
    try:
        yield invocation
    finally:
        _current.reset(token)


def write_call(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    written = [*map(_write, arguments), *(f"{key}={_write(value)}" for key, value in keywords.items())]
    return f"sidelab.{name}({', '.join(written)})"


def describe(invocation: Invocation | None, manifest: Mapping[str, Any]) -> list[tuple[str, str]]:
    from importlib.metadata import version

    began = manifest.get("packages", {}).get("sidelab", now := version("sidelab"))
    rows = [("Version", f"sidelab {now}" + ("" if began == now else f"; begun with {began}"))]
    given = invocation.command if invocation else ""
    commands = dict.fromkeys(filter(None, (manifest.get("command"), given)))
    if command := "; then ".join(commands) or manifest.get("campaign"):
        rows.append(("Command", command))
    rows.append(("Date", invocation.date if invocation else _now()))
    inputs = [*(invocation.inputs if invocation else ()), *_stored_inputs(manifest)]
    return rows + list(_hash_inputs(inputs, manifest))


def stamp_inputs(manifest: Mapping[str, Any]) -> list[_Stamp]:
    """What changes with any file that a run reads: traces, known values, a pattern, a user's model."""
    stamps = []
    for file in sorted({file for _, path in _stored_inputs(manifest) for file in _files_of(path)}):
        with suppress(OSError):
            stamps.append(_stamp(file))
    return stamps


def _stamp(file: Path) -> _Stamp:
    """Copies and archives keep a file's size and time of modification, but not its time of change."""
    state = file.stat()
    return str(file), state.st_size, state.st_ino, state.st_mtime_ns, state.st_ctime_ns


def _stored_inputs(manifest: Mapping[str, Any]) -> list[tuple[str, Path]]:
    return [pair for pair in _find_inputs("", manifest, stored=True) if isinstance(pair[1], Path)]


def _write(value: Any) -> str:
    if getattr(value, "shape", ()):
        return f"<{' × '.join(map(str, value.shape))} {getattr(value, 'dtype', 'values')}>"
    if isinstance(value, Mapping):
        text = "{" + ", ".join(f"{key!r}: {_write(each)}" for key, each in value.items()) + "}"
    elif isinstance(value, list | tuple):
        many = len(value) > _MOST_LISTED
        text = f"<{len(value):,} items>" if many else f"[{', '.join(map(_write, value))}]"
    elif isinstance(value, str | os.PathLike):
        return repr(os.fspath(value))
    elif isinstance(value, int) and value.bit_length() > 64:
        text = hex(value)
    elif isinstance(value, int | float | bytes | None) or hasattr(value, "item"):
        text = str(value)
    else:
        text = f"<{getattr(value, '__name__', None) or getattr(value, 'name', type(value).__name__)}>"
    return text if len(text) <= _LONGEST_ARGUMENT else f"{text[:_LONGEST_ARGUMENT]}…"


def _find_inputs(name: str, value: Any, stored: bool = False) -> Iterator[tuple[str, Any]]:
    """In arguments, or in what a manifest has `stored`, where the path of every input is absolute."""
    if name in _NO_INPUTS:
        return
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _find_inputs(str(key), inner, stored)
    elif isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        # As in `NAME=FILE` and `FILE:NAME`. Unlike `Path`'s, these tests take any text.
        for path in text, text.partition("=")[2], text.rpartition(":")[0]:
            is_input = os.path.isfile(path) or (name in _SOURCES and os.path.isdir(path))  # noqa: PTH112, PTH113
            if is_input and (not stored or Path(path).is_absolute()):
                yield name, Path(path).absolute()
                break
    elif isinstance(value, list | tuple) and value and isinstance(value[0], str | os.PathLike):
        for inner in value:
            yield from _find_inputs(name, inner, stored)
    elif getattr(value, "shape", ()) or (isinstance(value, list) and value and name in (*_SOURCES, *_KNOWN)):
        yield name, value


def _hash_inputs(inputs: Sequence[tuple[str, Any]], manifest: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    design = manifest.get("experiment", {}).get("hashes", {})
    yield from ((f"Hash of the {part}", value) for part, value in design.items() if value != _NOTHING)
    named: dict[str, list[Path]] = {}
    for path, name in {value.resolve(): name for name, value in inputs if isinstance(value, Path)}.items():
        named.setdefault(name, []).append(path)
    for paths in named.values():
        for group in [paths] if len(paths) > _MOST_LISTED else [[path] for path in paths]:
            files = sorted(file for path in group for file in _files_of(path))
            title = group[0].name if len(group) == 1 else f"{group[0].name} and others"
            if files:
                yield (
                    f"SHA-256 of {title}" + (f" ({len(files):,} files)" if files[1:] else ""),
                    _hash_files(files),
                )
    for name, value in inputs:
        if not isinstance(value, Path):
            yield f"SHA-256 of the array `{name}`", _hash_array(value)


def _files_of(path: Path) -> list[Path]:
    if (path / "manifest.json").is_file():
        return list(path.glob("traces*/[0-9]*.h5"))
    if path.is_dir():
        from sidelab.lab.formats.open_files import find_files

        return [file for each in find_files(path) for file in _files_of(each)]
    # A ChipWhisperer project keeps its traces in a folder beside it, and SQLite its latest rows in a log.
    beside = path.with_name(f"{path.stem}_data").rglob("*") if path.suffix.lower() == ".cwp" else ()
    log = path.with_name(f"{path.name}-wal")
    return [file for file in (path, *beside, log) if file.is_file() and (file != log or log.stat().st_size)]


def _hash_files(files: Sequence[Path]) -> str:
    """Of one file as `sha256sum` gives it; of several, that of their hashes, one a line."""
    from sidelab.lab.support.cache import cached_if_possible, digest

    def hash_all() -> bytes:
        hashes = []
        for path in files:
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        lines = "".join(f"{each}\n" for each in hashes).encode()
        return (hashlib.sha256(lines).hexdigest() if hashes[1:] else hashes[0]).encode()

    try:
        states = list(map(_stamp, files))
        large = sum(state[1] for state in states) > _CACHED_BYTES
        return (cached_if_possible("hashes", digest(states), hash_all) if large else hash_all()).decode()
    except OSError as error:
        return f"unknown: {error.strerror}"


def _hash_array(array: Any) -> str:
    """Of its bytes, row after row."""
    import numpy as np

    hasher = hashlib.sha256()
    try:
        step = max(1, _CACHED_BYTES // 8 // max(1, np.size(array[0]))) if hasattr(array, "shape") else 1
        for first in range(0, len(array), step):
            block = np.ascontiguousarray(array[first : first + step])
            hasher.update(repr(block.tolist()).encode() if block.dtype == object else block.tobytes())
    except (
        SidelabError,
        OSError,
        ValueError,
        RuntimeError,
        LookupError,
    ) as error:  # its file has been closed
        return f"unknown: {error}"
    return hasher.hexdigest()
