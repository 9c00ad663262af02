"""Reads TOML into tables that know their lines, which `tomllib` does not keep."""

import re
import tomllib
from typing import Any

_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[][{},=\n]|[^][{},=\s"'#]+''',
    re.DOTALL,
)


class Table(dict[str, Any]):
    file = ""
    #: Where it begins; 0 for the whole file.
    line = 0

    def __init__(self, entries: dict[str, Any]) -> None:
        super().__init__(entries)
        #: Of each key, and of each (key, index) of a list.
        self.lines: dict[str | tuple[str, int], int] = {}


def read_toml(text: str, file: str) -> Table:
    def converted(value: Any) -> Any:
        if isinstance(value, dict):
            table = Table({key: converted(item) for key, item in value.items()})
            table.file = file
            return table
        return list(map(converted, value)) if isinstance(value, list) else value

    whole = converted(tomllib.loads(text))
    _Walk(text).document(whole)
    return whole


class _Walk:
    """Goes through text that is known to be valid, beside its tables."""

    def __init__(self, text: str) -> None:
        tokens, line = [], 1
        for token in _TOKEN.findall(text + "\n"):
            if not token.startswith("#"):
                tokens.append((token, line))
            line += token.count("\n")
        self.tokens = tokens[::-1]
        #: How many tables of each list have had their header.
        self.begun: dict[int, int] = {}

    def takes(self, *wanted: str) -> bool:
        return self.tokens[-1][0] in wanted and bool(self.tokens.pop())

    def document(self, whole: Table) -> None:
        table = whole
        while self.tokens:
            if self.takes("\n", "]"):
                continue
            if not self.takes("["):
                self.entry(table)
                continue
            self.takes("[")
            parent, key, line = self.key(whole, "]")
            if isinstance(table := parent[key], list):
                index = self.begun[id(table)] = self.begun.get(id(table), -1) + 1
                parent.lines[key, index], table = line, table[index]
            table.line = line

    def key(self, table: Table, end: str) -> tuple[Table, str, int]:
        """The table that holds a dotted key's last part, that part, and the line."""
        line, written = self.tokens[-1][1], ""
        while not self.takes(end):
            written += self.tokens.pop()[0]
        path = tomllib.loads(f"{written} = 0")
        while True:
            ((key, path),) = path.items()
            table.lines.setdefault(key, line)
            if not path:
                return table, key, line
            inner = table[key]
            table = inner[self.begun[id(inner)]] if isinstance(inner, list) else inner
            table.line = table.line or line

    def entry(self, table: Table) -> None:
        parent, key, _ = self.key(table, "=")
        parent.lines.update(((key, index), line) for index, line in enumerate(self.value(parent[key])))

    def value(self, value: Any) -> list[int]:
        """Returns the lines of a list's items."""
        line, lines = self.tokens[-1][1], list[int]()
        if self.takes("{"):
            value.line = line
            while not self.takes("}"):
                if not self.takes(",", "\n"):
                    self.entry(value)
        elif self.takes("["):
            while not self.takes("]"):
                if not self.takes(",", "\n"):
                    lines.append(self.tokens[-1][1])
                    self.value(value[len(lines) - 1])
        else:
            while self.tokens[-1][0] not in (",", "]", "}", "\n"):
                self.tokens.pop()
        return lines
