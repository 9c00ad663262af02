"""What the rows above and beside the samples of a text export say about them."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.names import (
    INDEX_NAMES,
    TIME_NAMES,
    parse_title,
    parse_unit,
    plain,
    stated_unit,
    title_name,
    value_name,
)
from sidelab.lab.formats.table import MANY_COLUMNS, Dialect, Table, cell_at, find_table, is_number, number

_NO_UNIT = re.compile(r"[(\[].*|-?|a\.u\.")


@dataclass(frozen=True)
class Column:
    position: int
    name: str = ""
    factor: float = 1.0
    unit: str = ""
    has_unknown_unit: bool = False


@dataclass(frozen=True)
class Layout:
    table: Table
    titles: list[str]
    #: By their `plain` names.
    settings: dict[str, str | float]
    #: Time if its unit is `s`, else a count.
    axis: Column | None
    channels: list[Column]


def find_layout(path: Path) -> Layout:
    table = find_table(path)
    dialect, above, head = table.dialect, table.above, table.head
    numeric = set(dialect.columns)
    beside = [["" if i in numeric else cell for i, cell in enumerate(row)] for row in head]
    titles, units = _title_rows(above, dialect)
    # A setting may also stand as a title, with its value in the row of units.
    standing = [[*pair] for pair in itertools.zip_longest(titles, units, fillvalue="")] if units else []
    pairs = [pair for row in [*above, *beside, *standing] for pair in _pairs(row)]
    settings = dict(reversed(pairs))
    columns = [_column(position, titles, units) for position in dialect.columns]
    full = [row for row in head if all(is_number(cell_at(row, position)) for position in dialect.columns)]
    values = np.array([[number(row[position]) for position in dialect.columns] for row in full])
    axes = _axes(columns, values.reshape(len(full), len(columns)), settings)
    positions = {axis.position for axis in axes}
    channels = [column for column in columns if column.position not in positions]
    if len(channels) > MANY_COLUMNS:
        channels = [column for column in channels if not value_name(column.name)]
    if not channels:
        raise SidelabError(f"{path} has a column of times, but none of samples")
    sources = [value for name, value in pairs if name == "source" and isinstance(value, str)]
    factor, unit = stated_unit(settings, "verticalunits", "yunits")
    if len(sources) != len(channels):
        sources = [""] * len(channels)
    channels = [
        Column(c.position, c.name or source, c.factor if c.unit else factor, c.unit or unit)
        for c, source in zip(channels, sources, strict=True)
    ]
    return Layout(table, titles, settings, max(axes, key=lambda a: a.unit == "s", default=None), channels)


def _title_rows(above: Sequence[list[str]], dialect: Dialect) -> tuple[list[str], list[str]]:
    """The row that names the columns and the row that gives their units. Either may be empty."""

    def fills(row: Sequence[str], positions: Iterable[int]) -> bool:
        return all(cell_at(row, position) for position in positions)

    def is_units(row: Sequence[str]) -> bool:
        cells = [cell_at(row, position) for position in dialect.columns]
        marked = [bool(parse_unit(cell)) and (len(cell) > 1 or cell in "Vs") for cell in cells]
        return any(marked[1:] or marked) or (any(cells) and all(_NO_UNIT.fullmatch(cell) for cell in cells))

    rows = [row for row in above if not row[0].startswith("```")]
    units = rows.pop() if rows and is_units(rows[-1]) else []
    if rows and (fills(rows[-1], dialect.columns[1:]) and fills(rows[-1], dialect.columns[-1:])):
        # Below `Sample Interval,1e-9` there is a table without titles.
        is_setting = len(dialect.columns) <= 2 and is_number(cell_at(rows[-1], 1)) and not units
        is_setting |= rows[-1][0].endswith(":")
        if not is_setting or plain(rows[-1][0]) in TIME_NAMES:
            return rows[-1], units
    if above and above[0][0] == "" and fills(above[0], dialect.columns[1:]):
        return above[0], units
    return [], units


def _pairs(row: Sequence[str]) -> Iterable[tuple[str, str | float]]:
    """Settings written as `name,value` or `name = value`."""
    if len(row) > 8 * MANY_COLUMNS or cell_at(row, 0)[1:].isdigit():
        return
    for name, value in itertools.pairwise([*row, ""]):
        if inline := re.fullmatch(r"([^=:]+)[=:]\s*(\S+)", name):
            name, value = inline.groups()
        if name and value and not is_number(name):
            # Siglent writes `Sample Interval,CH1:1e-9`.
            bare = value.rpartition(":")[2]
            yield plain(name), number(bare) if is_number(bare) else value


def _column(position: int, titles: Sequence[str], units: Sequence[str]) -> Column:
    name, unit = parse_title(cell_at(titles, position))
    if not parse_unit(unit):
        unit = cell_at(units, position) or unit
    if plain(unit) in INDEX_NAMES:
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
        named = (column.unit == "s" and not title_name(name)) or name in TIME_NAMES | INDEX_NAMES
        unnamed_index = index == 0 and not name and bool(columns[-1].name)
        if not named and not unnamed_index:
            repeats = axes and len(own) > 2 and np.array_equal(own, values[:, 0])
            at_an_end = index in (0, len(columns) - 1) and len(columns) > 1 and not axes
            may_lead = at_an_end and not column.unit and len(own) >= (8 if wide or index else 3)
            if not (repeats or (may_lead and _rises_evenly(own))):
                continue
        counts = name in INDEX_NAMES or bool((np.diff(own) == 1).all() and (own == np.rint(own)).all())
        if column.unit == "s" or counts or column.has_unknown_unit:
            axes.append(column)
        else:
            factor, _ = stated_unit(settings, "horizontalunits", "xunits")
            axes.append(Column(column.position, column.name, factor, "s"))
    return axes


def _rises_evenly(values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        typical = np.median(steps)
        return bool(typical > 0 and np.mean(np.abs(steps / typical - 1) < 0.05) > 0.9)
