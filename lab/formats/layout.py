"""What the rows above and beside the samples of a text export say about them."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.dialect import Dialect, find_dialect, is_number, number, open_text
from sidelab.lab.formats.names import TITLE_CHARACTERS, parse_unit, plain, value_name

#: More columns than any oscilloscope has channels.
MANY_COLUMNS = 16
_HEAD_ROWS = 32
_HEAD_CELLS = 20_000
_MOST_SKIPPED = 10_000
_TIME_NAMES = {"time", "times", "t", "x", "xaxis", "zeit", "temps", "tiempo", "tempo", "tijd", "second"}
_INDEX_NAMES = {"sequence", "index", "sample", "samples", "nr", "no", "n", "point", "id", "trace"}
_BRACKETED = re.compile(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]")


@dataclass(frozen=True)
class Column:
    position: int
    name: str = ""
    factor: float = 1.0
    unit: str = ""
    has_unknown_unit: bool = False


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    #: The lines above the first row of samples.
    skipped: int
    #: By their `plain` names.
    settings: dict[str, str | float]
    #: Time if its unit is `s`, else a count.
    axis: Column | None
    channels: list[Column]


def find_layout(path: Path) -> Layout:
    dialect = find_dialect(path)
    skipped, above, head = _split_head(path, dialect)
    numeric = set(dialect.columns)
    beside = [["" if i in numeric else cell for i, cell in enumerate(row)] for row in head]
    if dialect.separator is None:
        above = [_regrouped(row) for row in above]
    titles, units = _title_rows(above, dialect)
    # A setting may also stand as a title, with its value in the row of units.
    standing = [[*pair] for pair in itertools.zip_longest(titles, units, fillvalue="")] if units else []
    pairs = [pair for row in [*above, *beside, *standing] for pair in _pairs(row)]
    settings = dict(reversed(pairs))
    columns = [_column(position, titles, units) for position in dialect.columns]
    full = [row for row in head if all(is_number(_cell(row, position)) for position in dialect.columns)]
    values = np.array([[number(row[position]) for position in dialect.columns] for row in full])
    axes = _axes(columns, values.reshape(len(full), len(columns)), settings)
    positions = {axis.position for axis in axes}
    channels = [column for column in columns if column.position not in positions]
    if len(channels) > MANY_COLUMNS:
        channels = [column for column in channels if not value_name(column.name)]
    if not channels:
        raise SidelabError(f"{path} has a column of times, but none of samples")
    sources = [value for name, value in pairs if name == "source" and isinstance(value, str)]
    factor, unit = parse_unit(str(settings.get("verticalunits", settings.get("yunits", "")))) or (1.0, "")
    if len(sources) != len(channels):
        sources = [""] * len(channels)
    channels = [
        Column(c.position, c.name or source, c.factor if c.unit else factor, c.unit or unit)
        for c, source in zip(channels, sources, strict=True)
    ]
    return Layout(dialect, skipped, settings, max(axes, key=lambda a: a.unit == "s", default=None), channels)


def _cell(row: Sequence[str], position: int) -> str:
    return row[position] if position < len(row) else ""


def _split_head(path: Path, dialect: Dialect) -> tuple[int, list[list[str]], list[list[str]]]:
    """The number of lines above the samples, those lines, and the first rows of samples."""
    above: list[list[str]] = []
    with open_text(path) as file:
        rows = map(dialect.cells, file)
        for row in rows:
            if _holds_samples(row, dialect) or (above and _has_lost_its_time(row, above[-1], dialect)):
                more = min(_HEAD_ROWS, _HEAD_CELLS // dialect.width)
                head = [row, *itertools.islice(rows, more)]
                return len(above), [row for row in above if any(row)], head
            # No title or setting is longer, and patterns are slow on a cell that is.
            above.append([cell[:TITLE_CHARACTERS] for cell in row])
            if len(above) > _MOST_SKIPPED:
                raise SidelabError(f"{path} has no row of samples in its first {_MOST_SKIPPED:,} lines")
    raise SidelabError(f"{path} holds no rows of numbers")


def _holds_samples(row: Sequence[str], dialect: Dialect) -> bool:
    cells = [_cell(row, position) for position in dialect.columns]
    if _numbers_the_columns(cells):
        return False
    if len(cells) == 1:
        is_setting = dialect.columns == (1,) and _cell(row, 0)[:1].isalpha()
        return is_number(cells[0]) and not is_setting and (dialect.width > 1 or not any(row[1:]))
    # A damaged first row must fail as a row of samples, not pass for a title.
    if len(cells) > MANY_COLUMNS and not is_number(cells[0]):
        # With no first cell, rising numbers are the times of the columns, beside pandas's index.
        rest = [number(cell) for cell in cells[1:] if is_number(cell)]
        titles = cells[1:3] in (["0", "1"], ["1", "2"]) or (not cells[0] and rest == sorted(rest))
        return len(rest) == len(cells) - 1 and not titles
    named = any(plain(cell) in _TIME_NAMES for cell in [*row[:1], cells[-1]])
    return is_number(cells[0]) and len(row) > dialect.columns[1] and not named


def _numbers_the_columns(cells: Sequence[str]) -> bool:
    """Whether the cells count from 0 or 1, apart from titles such as `label`."""
    numbers = [cell for cell in cells if not cell[:1].isalpha()]
    counts = (numbers == [str(first + i) for i in range(len(numbers))] for first in (0, 1))
    return len(numbers) > MANY_COLUMNS and any(counts)


def _has_lost_its_time(row: Sequence[str], before: Sequence[str], dialect: Dialect) -> bool:
    """Whether this is a row of samples but for its first cell, right below the titles."""
    titles = [_cell(before, position) for position in dialect.columns]
    first = _column(0, titles, ())
    timed = first.unit == "s" or plain(first.name) in _TIME_NAMES
    named = len(titles) > 1 and all(title[:1].isalpha() for title in titles)
    return timed and named and all(is_number(_cell(row, position)) for position in dialect.columns[1:])


def _title_rows(above: Sequence[list[str]], dialect: Dialect) -> tuple[list[str], list[str]]:
    """The row that names the columns and the row that gives their units. Either may be empty."""

    def fills(row: Sequence[str], positions: Iterable[int]) -> bool:
        return all(_cell(row, position) for position in positions)

    def is_units(row: Sequence[str]) -> bool:
        cells = [_cell(row, position) for position in dialect.columns]
        marked = [bool(parse_unit(cell)) and (len(cell) > 1 or cell in "Vs") for cell in cells]
        return any(marked[1:] or marked) or all(cell.startswith("(") for cell in cells)

    rows = [row for row in above if not row[0].startswith("```")]
    units = rows.pop() if rows and is_units(rows[-1]) else []
    if rows and (fills(rows[-1], dialect.columns[1:]) and fills(rows[-1], dialect.columns[-1:])):
        # Below `Sample Interval,1e-9` there is a table without titles.
        is_setting = len(dialect.columns) <= 2 and is_number(_cell(rows[-1], 1)) and not units
        is_setting |= rows[-1][0].endswith(":")
        if not is_setting or plain(rows[-1][0]) in _TIME_NAMES:
            return rows[-1], units
    if above and above[0][0] == "" and fills(above[0], dialect.columns[1:]):
        return above[0], units
    return [], units


def _regrouped(words: Sequence[str]) -> list[str]:
    """The cells of a line above samples that only spaces separate, or that stand in one column."""
    line = " ".join(words).lstrip("# ")
    if re.search("[,;]", line):
        return [cell.strip() for cell in line.split(";" if ";" in line else ",")]
    return re.findall(r"(?i)[(\[]\S*|(?:channel |ch )?\S+(?: [(\[]\S*)?", line) or [""]


def _pairs(row: Sequence[str]) -> Iterable[tuple[str, str | float]]:
    """Settings written as `name,value` or `name = value`."""
    if len(row) > 8 * MANY_COLUMNS or _cell(row, 0)[1:].isdigit():
        return
    for name, value in itertools.pairwise([*row, ""]):
        if inline := re.fullmatch(r"([^=:]+)[=:]\s*(\S+)", name):
            name, value = inline.groups()
        if name and value and not is_number(name):
            # Siglent writes `Sample Interval,CH1:1e-9`.
            bare = value.rpartition(":")[2]
            yield plain(name), number(bare) if is_number(bare) else value


def _column(position: int, titles: Sequence[str], units: Sequence[str]) -> Column:
    name, unit = _cell(titles, position).lstrip("# "), _cell(units, position)
    if (bracketed := _BRACKETED.fullmatch(name)) and parse_unit(bracketed[2]):
        name, unit = bracketed.groups()
    elif re.fullmatch(r"CH\d+V", name):
        name, unit = name[:-1], "V"
    if plain(unit) in _INDEX_NAMES:
        return Column(position, unit)
    if plain(name) in ("value", "ampl", "amplitude") and not unit:
        return Column(position, "" if plain(name) == "value" else name, 1.0, "V")
    parsed = parse_unit(unit)
    return Column(position, name, *(parsed or (1.0, "")), has_unknown_unit=bool(unit) and not parsed)


def _axes(columns: Sequence[Column], values: np.ndarray, settings: dict[str, str | float]) -> list[Column]:
    """The columns that count or time the samples. Some instruments repeat one for each channel."""
    wide = len(columns) > MANY_COLUMNS
    axes: list[Column] = []
    for index, column in enumerate(columns):
        name, own = plain(column.name), values[:, index]
        named = column.unit == "s" or name in _TIME_NAMES | _INDEX_NAMES
        unnamed_index = index == 0 and not name and bool(columns[-1].name)
        if not named and not unnamed_index:
            repeats = axes and len(own) > 2 and np.array_equal(own, values[:, 0])
            at_an_end = index in (0, len(columns) - 1) and len(columns) > 1 and not axes
            may_lead = at_an_end and not column.unit and len(own) >= (8 if wide or index else 3)
            if not (repeats or (may_lead and _rises_evenly(own))):
                continue
        counts = name in _INDEX_NAMES or bool((np.diff(own) == 1).all() and (own == np.rint(own)).all())
        if column.unit == "s" or counts or column.has_unknown_unit:
            axes.append(column)
        else:
            factor, _ = parse_unit(str(settings.get("horizontalunits", settings.get("xunits", "")))) or (
                1,
                "",
            )
            axes.append(Column(column.position, column.name, factor, "s"))
    return axes


def _rises_evenly(values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        typical = np.median(steps)
        return bool(typical > 0 and np.mean(np.abs(steps / typical - 1) < 0.05) > 0.9)
