"""How a text file separates its cells and writes its numbers, judged from its last rows.

The end of an export is all samples, whatever the instrument wrote above or beside them.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from sidelab.lab.errors import SidelabError

_SEPARATORS = (";", "\t", ",", "|", None)
_TAIL_ROWS = 9
_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]++[.,]?[0-9]*|[.,][0-9]+)(?:e[+-]?[0-9]+)?|nan|inf|infinity|∞)", re.I)
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_HUNDREDS = re.compile(r"[+-]?[1-9][0-9]{2}")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?])")
_ONE_DECIMAL_COMMA = re.compile(r"\s*[+-]?\d+(,\d+)?(e[+-]?\d+)?\s*", re.I)


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def split(line: str, separator: str | None) -> list[str]:
    """The cells of a line, without quotes and padding. No separator means runs of spaces."""
    if '"' in line:
        line = line.rstrip("\n") if separator else line.strip()
        cells = next(csv.reader([line], delimiter=separator or " ", skipinitialspace=separator != "\t"))
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.replace("−", "-")) is not None


def number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("−", "-").replace("∞", "inf"))


def is_comment(first_cell: str) -> bool:
    return first_cell.startswith(("#", "```")) and not _SPREADSHEET_ERROR.fullmatch(first_cell)


def require_text(path: Path, text: str) -> None:
    if text.count("\0") * 4 > len(text):
        raise SidelabError(f"{path} is binary or UTF-16; save it as UTF-8 text")


@dataclass(frozen=True)
class Dialect:
    separator: str | None
    decimal_comma: bool
    #: The positions of the cells that hold numbers in a row of samples.
    columns: tuple[int, ...]
    #: The cells of such a row, and how many of them hold other text.
    width: int
    texts: int

    def cells(self, line: str) -> list[str]:
        return split(line, self.separator)


def find_dialect(path: Path) -> Dialect:
    tail = _tail(path)
    found = [dialect for separator in _SEPARATORS if (dialect := _with_separator(path, tail, separator))]
    if not found:
        raise SidelabError(f"{path} is empty or holds no rows of numbers")
    best = min(found, key=lambda dialect: dialect.texts)
    if best.separator == "," and best.width == 2 and _is_one_column(path, tail):
        return Dialect(None, True, (0,), 1, 0)
    return best


def _tail(path: Path) -> list[str]:
    size, span = path.stat().st_size, 4096
    with path.open("rb") as file:
        while True:
            file.seek(max(0, size - span))
            text = file.read().decode("utf-8-sig", errors="replace")
            require_text(path, text)
            lines = [line for line in re.split("[\r\n]", text)[span < size :] if re.search(r"\d", line)]
            # Rows as long as whole traces are slow to examine, and a few tell enough.
            wanted = _TAIL_ROWS if span <= 16384 else 3
            if len(lines) >= wanted or span >= size:
                return lines[-wanted:]
            span *= 4


def _with_separator(path: Path, lines: Sequence[str], separator: str | None) -> Dialect | None:
    if separator and not any(separator in line for line in lines[-2:]):
        return None
    if not separator and all(len(line.split()) == 1 and line.count(",") > 1 for line in lines):
        return None
    rows = [split(line, separator) for line in reversed(lines)]
    patterns = [tuple(i for i, cell in enumerate(row) if is_number(cell)) for row in rows]
    # Rows that start with a number outvote the settings above a short table.
    leading = [pattern for pattern in patterns if pattern[:1] == (0,)]
    counts = Counter(leading if patterns[0][:1] == (0,) else filter(None, patterns))
    if not counts:
        return None
    columns = max(counts, key=lambda pattern: (counts[pattern], len(pattern)))
    typical = [row for row, pattern in zip(rows, patterns, strict=True) if pattern == columns]
    numbers = [row[column] for row in typical for column in columns]
    comma, point = (next((cell for cell in numbers if mark in cell), None) for mark in ",.")
    if comma and point:
        raise SidelabError(
            f"{path} mixes decimal marks, as in {comma} and {point}; save it without digit grouping"
        )
    marked = (cell for cell in numbers if "," in cell or "." in cell)
    if (comma or point) and all(map(_GROUPED.fullmatch, marked)):
        for cells in ([row[column] for row in typical] for column in columns):
            grouped, plain = (next(filter(form.fullmatch, cells), None) for form in (_GROUPED, _HUNDREDS))
            if grouped and plain:
                raise SidelabError(
                    f"{path} has {grouped} and {plain} in one column, so the mark may stand for thousands; "
                    "save it without digit grouping"
                )
    row = typical[0]
    return Dialect(separator, comma is not None, columns, len(row), sum(map(bool, row)) - len(columns))


def _is_one_column(path: Path, tail: Sequence[str]) -> bool:
    """Whether `3,25` is one number, rather than a sample's index and its value."""
    rows = [line for line in tail if _ONE_DECIMAL_COMMA.fullmatch(line)]
    if len(rows) < len(tail) or len(rows) < 3:
        return False
    with open_text(path) as file:
        head = file.readlines(4096)
    titles = [line for line in head if line.strip() and not _ONE_DECIMAL_COMMA.fullmatch(line)]
    wholes = [number(line.partition(",")[0]) for line in rows]
    counts_up = all(a < b for a, b in itertools.pairwise(wholes))
    return not counts_up and not (titles and "," in titles[-1])
