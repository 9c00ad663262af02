"""Reads the tables that describe a design, and names whatever is wrong in them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from glob import glob
from pathlib import Path
from typing import Any, NoReturn

from sidelab.lab.errors import UsageError, unknown
from sidelab.targets.target import Protection, Recipe

REQUIRED: Any = object()
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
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
        if not isinstance(entries, Mapping):
            self.fail(f"expected a table, not {entries!r:.60}")
        self.entries: Mapping[str, Any] = entries
        for key in entries if keys is not None else ():
            self.check_choice("key", key, keys or ())

    def fail(self, problem: object) -> NoReturn:
        raise UsageError(f"{self.place}: {problem}")

    def check_choice(self, kind: str, name: object, valid: Iterable[object]) -> None:
        if name not in (valid := list(valid)):
            close = get_close_matches(str(name).lower(), list(map(str, valid)), 1)
            self.fail(f"{unknown(kind, name, valid)}{f'. Did you mean {close[0]!r}?' if close else ''}")

    def get(self, key: str, kind: type, default: Any = REQUIRED) -> Any:
        if key not in self.entries:
            return default if default is not REQUIRED else self.fail(f"the key {key!r} is missing")
        if type(value := self.entries[key]) is not kind:
            self.fail(f"{key} must be {_KINDS[kind]}, not {value!r:.60}")
        return value

    def number(self, key: str, low: int, high: int, default: Any = REQUIRED) -> Any:
        value = self.get(key, int, default)
        if key in self.entries and not low <= value <= high:
            self.fail(f"{key} must be between {low:,} and {high:,}, not {value:,}")
        return value

    def choice(self, key: str, valid: Iterable[str], default: Any = REQUIRED) -> Any:
        value = self.get(key, str, default)
        if key in self.entries:
            self.check_choice(key, value, valid)
        return value

    def identifier(self, key: str, default: Any = REQUIRED) -> Any:
        value = self.get(key, str, default)
        if key in self.entries and not IDENTIFIER.fullmatch(value):
            self.fail(f"{key} must be a name of letters, digits and underscores, not {value!r:.60}")
        return value

    def texts(self, key: str) -> list[str]:
        """A list, or its one item."""
        given = self.entries.get(key, [])
        items = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(item, str | Path) for item in items):
            self.fail(f"{key} must be a list of texts in quotes, not {given!r:.60}")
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
                self.fail(f"there is no {kind} {written!r}; {near} has: {', '.join(there) or 'none'}")
            paths += found
        return list(dict.fromkeys(path.resolve() for path in paths))

    def constants(self, key: str) -> dict[str, int | str]:
        """Parameters or macros: numbers, and expressions of one line."""
        table = Section(f"{self.place} {key}", self.get(key, dict, {}))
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
        if not re.fullmatch(r"[\w-]+", name):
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
