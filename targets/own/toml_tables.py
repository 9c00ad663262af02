"""Reads the tables that describe a design, and names whatever is wrong in them."""

import re
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from glob import glob
from pathlib import Path
from typing import Any, NoReturn

from sidelab.lab.errors import UsageError, unknown
from sidelab.targets.own.toml_lines import Table
from sidelab.targets.target import Protection, Recipe

REQUIRED: Any = object()
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
#: Of a protection, an operation or a phase.
NAME = re.compile(r"[\w-]+")
#: The limit of each input or output, in bits.
MAX_FIELD_BITS = 1 << 19
_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


class Section:
    """One table. `keys` are those that it may have, or None if the user chooses them."""

    def __init__(self, place: str, entries: object, keys: Collection[str] | None = None) -> None:
        self.place = place
        self._file, self._line = (entries.file, entries.line) if isinstance(entries, Table) else ("", 0)
        if not isinstance(entries, Mapping):
            self.fail(f"expected a table, not {entries!r:.60}")
        self.entries: Mapping[str, Any] = entries
        if keys is not None:
            self.check_keys(keys)

    @property
    def where(self) -> str:
        """The file and line, or else the whole place."""
        return f"{self._file}:{self._line}" if self._line else self.place

    def fail(self, problem: object) -> NoReturn:
        place = self.place.replace(self._file, self.where, 1) if self._line else self.place
        raise UsageError(f"{place}: {problem}")

    def at(self, key: str | tuple[str, int]) -> "Section":
        """Itself, with the line of a key, or of an item of its list, in messages."""
        moved = copy(self)
        if isinstance(self.entries, Table):
            moved._line = self.entries.lines.get(key, self._line)
        return moved

    def inner(
        self, key: str, entries: object, keys: Collection[str] | None = None, index: int | None = None
    ) -> "Section":
        """The table that a key, or an item of its list, has or stands for."""
        inner = self.at(key if index is None else (key, index))
        inner.place += f" {key}" if index is None else f" {key}, step {index + 1}"
        if not isinstance(entries, Mapping):
            inner.fail(f"expected a table, not {entries!r:.60}")
        inner.entries = entries
        if keys is not None:
            inner.check_keys(keys)
        return inner

    def check_keys(self, keys: Collection[str]) -> None:
        for key in self.entries:
            if key not in keys:
                self.at(key).check_choice("key", key, keys)

    def check_choice(self, kind: str, name: object, valid: Iterable[object]) -> None:
        if name not in (valid := list(valid)):
            close = get_close_matches(str(name).lower(), list(map(str, valid)), 1)
            self.fail(f"{unknown(kind, name, valid)}{f'. Did you mean {close[0]!r}?' if close else ''}")

    def get(self, key: str, kind: type, default: Any = REQUIRED) -> Any:
        if key not in self.entries:
            return default if default is not REQUIRED else self.fail(f"the key {key!r} is missing")
        value = self.entries[key]
        if type(value) is not kind and not (kind is dict and isinstance(value, Table)):
            self.at(key).fail(f"{key} must be {_KINDS[kind]}, not {value!r:.60}")
        return value

    def number(self, key: str, low: int, high: int, default: Any = REQUIRED) -> Any:
        value = self.get(key, int, default)
        if key in self.entries and not low <= value <= high:
            self.at(key).fail(f"{key} must be between {low:,} and {high:,}, not {value:,}")
        return value

    def choice(self, key: str, valid: Iterable[str], default: Any = REQUIRED) -> Any:
        value = self.get(key, str, default)
        if key in self.entries:
            self.at(key).check_choice(key, value, valid)
        return value

    def identifier(self, key: str, default: Any = REQUIRED) -> Any:
        value = self.get(key, str, default)
        if key in self.entries and not IDENTIFIER.fullmatch(value):
            self.at(key).fail(f"{key} must be a name of letters, digits and underscores, not {value!r:.60}")
        return value

    def texts(self, key: str) -> list[str]:
        """A list, or its one item."""
        given = self.entries.get(key, [])
        items = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(item, str | Path) for item in items):
            self.at(key).fail(f"{key} must be a list of texts in quotes, not {given!r:.60}")
        return list(map(str, items))

    def paths(self, key: str, folder: Path, kind: str = "file") -> list[Path]:
        """Files or folders, in the order given. A pattern's matches are sorted."""
        paths = []
        for written in self.texts(key):
            name = written.replace("\\", "/")
            matches = (
                [name] if (folder / name).exists() else sorted(glob(name, root_dir=folder, recursive=True))  # noqa: PTH207
            )
            is_kind = Path.is_file if kind == "file" else Path.is_dir
            if not (found := [folder / match for match in matches if is_kind(folder / match)]):
                near = (folder / name).parent
                there = sorted(path.name for path in near.glob("*") if is_kind(path))[:40]
                self.at(key).fail(f"there is no {kind} {written!r}; {near} has: {', '.join(there) or 'none'}")
            paths += found
        return list(dict.fromkeys(path.resolve() for path in paths))

    def constants(self, key: str) -> dict[str, int | str]:
        """Parameters or macros: numbers, and expressions of one line."""
        table = self.inner(key, self.get(key, dict, {}))
        for name, value in table.entries.items():
            if not IDENTIFIER.fullmatch(name):
                table.fail(f"{name!r} is not a name of letters, digits and underscores")
            if not isinstance(value, int | str) or not str(value).isprintable():
                table.fail(f"{name} must be a whole number or one line of text, not {value!r:.60}")
        return {
            name: value if isinstance(value, str) else int(value) for name, value in table.entries.items()
        }


def described_protections(place: str, tables: object, keys: Collection[str]) -> tuple[Protection, ...]:
    """A protection of a `.toml` file switches parameters or macros, of which `keys` are the kinds."""
    protections, names = [], Section(f"{place} [protections]", tables).entries
    for name, entries in names.items():
        section = Section(f"{place} [protections.{name}]", entries, [*keys, "summary", "conflicts"])
        for other in section.texts("conflicts"):
            section.check_choice("protection", other, names)
        if not NAME.fullmatch(name):
            section.fail("its name must consist of letters, digits, - and _")
        parameters, defines = section.constants("parameters"), section.constants("defines")
        if not parameters and not defines:
            section.fail(f"it changes nothing; give it {' or '.join(keys)}")
        changes = ", ".join(f"{key}={value}" for key, value in (parameters | defines).items())
        apply = partial(_switched, parameters, defines)
        summary, conflicts = section.get("summary", str, changes), tuple(section.texts("conflicts"))
        protections.append(Protection(name, summary, apply, conflicts=conflicts))
    return tuple(protections)


def _switched(parameters: dict[str, int | str], defines: dict[str, int | str], recipe: Recipe) -> Recipe:
    return replace(recipe, options={**recipe.options, **parameters}, defines={**recipe.defines, **defines})
