"""Files of known values, one row a trace: plaintexts, ciphertexts, groups, labels and keys."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.arrays import named_values
from sidelab.lab.formats.entries import Entry
from sidelab.lab.formats.names import (
    BYTE_STRINGS,
    SCALARS,
    listed,
    log,
    plain,
    set_of,
    title_name,
    title_order,
    value_name,
    value_name_of_file,
    value_name_within,
    without_numbers,
)
from sidelab.lab.formats.npy import npy_entry, npz_entries
from sidelab.lab.formats.order import is_numbering
from sidelab.lab.formats.stored import reading
from sidelab.lab.formats.table import Table, cell_at, find_table, is_number, number, open_text

_WORDS = dict.fromkeys(("fixed", "fix", "false"), "0") | dict.fromkeys(("random", "rand", "rnd", "true"), "1")
_HEX = re.compile(r"(?:0x)?[0-9a-f]+(?:[ :-](?:0x)?[0-9a-f]{2})*", re.I)
_INDEX_TITLE = re.compile(r"(trace|row|unnamed0)?(index|idx|id|number|num|no|nr)?|[in]")
_FILE_TITLE = re.compile(r"(trace)?(file|filename|name|path|filepath)")
_FILE_NAME = re.compile(r".+\.[a-z]\w{1,3}", re.I)
_BLOCK_LINES, _BLOCK_CELLS = 8192, 1 << 18

#: The cells of each row, after its line number.
_Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class KnownValues:
    values: dict[str, np.ndarray]
    #: The trace's number or file that each row states, if the rows do.
    row_names: list[str] | None = None


def read_known(path: Path, name: str | None, count: int, profiling: bool = False) -> KnownValues:
    """The values for `count` traces. Without `name`, the file's titles or its name say which they are."""
    stated = name or value_name_of_file(path.stem) or value_name(re.split(r"[\W\d_]", path.stem)[0])
    default = stated or "plaintext"
    with reading(path, csv.Error, ValueError, RecursionError):
        if path.suffix.lower() == ".json":
            known = _from_json(path, default)
        elif path.suffix.lower() in (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".ets"):
            known = KnownValues(_from_arrays(path, default, profiling))
        else:
            known = _from_text(path, stated, count)
    values = known.values
    if not values:
        raise SidelabError(f"{path} holds no numbers")
    if name in values:
        values = {name: values[name]}
    elif len(values) == 1 and (name or not value_name(next(iter(values)))):
        values = {default: next(iter(values.values()))}
    elif name:
        raise SidelabError(f"{path} has no {name}; it has: {', '.join(values)}")
    return KnownValues(values, known.row_names)


def _from_arrays(path: Path, default: str, profiling: bool) -> dict[str, np.ndarray]:
    match path.suffix.lower():
        case ".npy":
            entry = npy_entry(path)
            if entry.pickled:
                entry.load()  # Refuses the pickle.
            return named_values(path, {default: entry})
        case ".npz":
            return _from_entries(path, npz_entries(path), profiling)
    # These libraries are slow to import.
    from sidelab.lab.formats.hdf5 import hdf5_entries
    from sidelab.lab.formats.matlab import matlab_entries

    with (matlab_entries if path.suffix.lower() == ".mat" else hdf5_entries)(path) as entries:
        return _from_entries(path, entries, profiling)


def _from_entries(path: Path, entries: Mapping[str, Entry], profiling: bool) -> dict[str, np.ndarray]:
    if any(set_of(name) == "profiling" for name in entries) and len(set(map(set_of, entries))) > 1:
        wanted = ("profiling",) if profiling else ("attack", None)
        entries = {name: entry for name, entry in entries.items() if set_of(name) in wanted}
    leaves = {name: name.rpartition("/")[2] for name in entries}
    exact = {name: leaf for name, leaf in leaves.items() if value_name(leaf) or entries[name].dtype.names}
    loose = {name: ours for name, leaf in leaves.items() if (ours := value_name_within(leaf))}
    chosen = exact or loose or leaves
    if len(set(chosen.values())) < len(chosen):
        raise SidelabError(f"{path} holds the values of several sets ({listed([*chosen])}); save one alone")
    return named_values(path, {short: entries[name] for name, short in chosen.items()})


def _from_json(path: Path, default: str) -> KnownValues:
    """A list of values or of objects, or an object of lists. An object by trace may stand for a list."""
    with open_text(path) as file:
        try:
            content = json.load(file)
        except json.JSONDecodeError as error:
            raise SidelabError(f"{path} is not valid JSON: {error}") from None
    row_names = None
    if isinstance(content, dict) and len(content) > 1 and all(map(_names_a_trace, content)):
        row_names, content = list(content), list(content.values())
    if isinstance(content, list) and content and all(isinstance(item, dict) for item in content):
        fields = dict.fromkeys(name for item in content for name in item)
        content = {name: [item.get(name) for item in content] for name in fields}
    titled = content if isinstance(content, dict) else {default: content}
    naming = [title for title in titled if _names_rows(title) and isinstance(titled[title], list)]
    if naming and len(titled) > 1:
        row_names = list(map(str, titled.pop(naming[0])))
    values = {}
    for title in list(filter(value_name, titled)) or titled:
        name, items = value_name(title) or title, titled[title]
        if isinstance(items, dict):
            row_names = row_names or list(items)
            items = [items.get(row) for row in row_names]
        lists = [x if isinstance(x, list) else [x] for x in (items if isinstance(items, list) else [items])]
        if rows := [(index, list(map(str, row))) for index, row in enumerate(lists, 1)]:
            written_as_text = all(isinstance(cell, str) for row in lists for cell in row)
            column = _Values(f"{path}: item", name, may_be_hex=written_as_text)
            column.add(rows)
            values[name] = column.whole()
    return KnownValues(values, row_names)


def _names_a_trace(cell: str) -> bool:
    return (
        cell.isdecimal() or _FILE_NAME.fullmatch(cell) is not None or plain(without_numbers(cell)) == "trace"
    )


def _names_rows(title: str) -> bool:
    return bool(_INDEX_TITLE.fullmatch(plain(title)) or _FILE_TITLE.fullmatch(plain(title)))


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.casefold() in _WORDS or _HEX.fullmatch(cell) is not None


def values_beside_samples(table: Table, titles: Sequence[str], samples: Collection[int]) -> KnownValues:
    """What a table with one trace a row says of each trace."""
    others = [position for position in range(table.dialect.width) if position not in samples]
    columns = _titled_columns(table, titles, others)
    blocks = [position for position in others if table.holds_blocks(position)]
    columns = columns or _block_columns(table, blocks)
    naming = next((p for p in others if titles and _names_rows(cell_at(titles, p))), None)
    if naming is not None and not cell_at(table.head[0], naming):
        naming = None
    return _read_columns(table, columns, naming) if columns or naming is not None else KnownValues({})


def _from_text(path: Path, stated: str | None, count: int) -> KnownValues:
    table = find_table(path, _is_value)
    first = table.head[0]
    filled = [position for position, cell in enumerate(first) if cell or position in table.dialect.columns]
    titles = max(reversed(table.above), key=lambda cells: any(map(title_name, cells)), default=[])
    too_few = 2 * len(titles) < len(filled) and not all(map(title_name, filter(None, titles)))
    if too_few or (not table.dialect.separator and len(titles) > len(first)):
        # A remark, or one title of several words.
        titles = [" ".join(titles)]
    numbers = {str(position + int("0" not in first)) for position in range(len(first))}
    if len(first) > 1 and set(first) == numbers and sum(1 for _ in table.rows()) == count + 1:
        # Only the count tells pandas's titles `0,1,...` from a first plaintext.
        titles, table = first, replace(table, skipped=table.skipped + 1)
    naming = _naming_column(table, titles, filled, stated)
    positions = [position for position in filled if position != naming]
    named = [name for title in titles if (name := title_name(title))]
    if named and len(named) == sum(map(bool, titles)) and len(positions) >= 8 * len(named):
        # One title stands above the bytes of each value.
        size, rest = divmod(len(positions), len(named))
        if rest:
            raise SidelabError(f"{path}: its {len(positions)} columns do not divide among {listed(named)}")
        return _read_columns(table, {n: positions[i * size :][:size] for i, n in enumerate(named)}, naming)
    columns = _titled_columns(table, titles, range(len(titles))) if len(titles) > 1 else {}
    blocks = [position for position in positions if table.holds_blocks(position)]
    if not columns and not named and not stated and all(len(first[p]) >= 32 for p in blocks):
        columns = _block_columns(table, blocks) if len(blocks) > 1 else {}
    if not columns:
        name = named[0] if named else stated or "plaintext"
        own = [p for p in positions if (p in blocks) != (name in SCALARS)] or positions
        if blocks and len(positions) > 1:
            told = listed([str(position + 1) for position in own])
            log.warning("%s: reading column %s as the %s; titles can say otherwise", path, told, name)
        only = not blocks and len(titles) < 2
        return _read_columns(table, {name: _in_order(path, titles, own)}, naming, only)
    return _read_columns(table, columns, naming)


def _naming_column(table: Table, titles: Sequence[str], filled: list[int], stated: str | None) -> int | None:
    """The column of the traces' files, or else of their numbers."""
    first = table.head[0]
    files = [p for p in filled if _FILE_NAME.fullmatch(first[p]) and not title_name(cell_at(titles, p))]
    indices = [p for p in filled if 1 < len(titles) > p and _names_rows(titles[p]) and (titles[p] or not p)]
    if len(filled) < 2 or files or indices:
        return next(iter(files + indices), None)
    # Byte 0 of a block may well count upwards, so a column without a title must also be one too many.
    spare = len(filled) % 8 == 1 or table.holds_blocks(filled[1]) or (stated in SCALARS and len(filled) == 2)
    if spare and not title_name(cell_at(titles, 0) if len(titles) > 1 else "") and _names_a_trace(first[0]):
        cells = [cells[0] for _, cells in table.rows()]
        return 0 if len(cells) == len(set(cells)) > 2 and is_numbering(cells) else None
    return None


def _titled_columns(table: Table, titles: Sequence[str], positions: Iterable[int]) -> dict[str, list[int]]:
    columns: dict[str, list[int]] = {}
    for position in positions:
        title, block = cell_at(titles, position), table.holds_blocks(position)
        if name := title_name(title) or (block and value_name_within(title)):
            columns.setdefault(name, []).append(position)
    for name, own in columns.items():
        if len({plain(without_numbers(titles[position])) for position in own}) > 1:
            raise SidelabError(f"{table.path}: {listed([titles[p] for p in own])} all stand for the {name}")
    return {name: _in_order(table.path, titles, own) for name, own in columns.items()}


def _in_order(path: Path, titles: Sequence[str], positions: list[int]) -> list[int]:
    """The bytes of a value, in the order of the numbers in their titles."""
    own = [cell_at(titles, position) for position in positions]
    numbered = (
        len(own) > 2
        and len(set(map(without_numbers, own))) == 1
        and all(t != without_numbers(t) for t in own)
    )
    if numbered and not is_numbering(own, from_start=False):
        raise SidelabError(f"{path}: among its columns {listed(own)}, a number is missing or repeated")
    return [positions[index] for index in title_order(own)]


def _block_columns(table: Table, blocks: list[int]) -> dict[str, list[int]]:
    """By custom they are a cipher's input, output and key. One that alone stays the same is the key."""
    if not blocks:
        return {}
    if len(blocks) > len(BYTE_STRINGS):
        raise SidelabError(
            f"{table.path} has {len(blocks)} columns of hex; give them titles such as plaintext"
        )
    rows = [cells for _, cells in islice(table.rows(), 64)]
    constant = [p for p in blocks if len({cell_at(row, p) for row in rows}) == 1]
    keys = constant if len(constant) == 1 < len(blocks) else []
    columns = dict(zip(BYTE_STRINGS, ([p] for p in blocks if p not in keys), strict=False))
    columns |= {"key": keys} if keys else {}
    told = ", ".join(f"column {own[0] + 1} as the {name}" for name, own in columns.items())
    log.warning("%s: reading %s; titles in a first line can say otherwise", table.path, told)
    return columns


def _read_columns(
    table: Table, columns: Mapping[str, list[int]], naming: int | None, only: bool = False
) -> KnownValues:
    """With `only`, a row has nothing but the one value, so further cells are too many."""
    values = {name: _Values(f"{table.path}: line", name) for name in columns}
    rows, row_names, width = table.rows(), [], len(table.head[0])
    while block := list(islice(rows, min(_BLOCK_LINES, 1 + _BLOCK_CELLS // width))):
        for name, own in columns.items():
            values[name].add(
                [
                    (
                        line,
                        [cell_at(cells, p) for p in own]
                        + (list(filter(None, cells[width:])) if only else []),
                    )
                    for line, cells in block
                ]
            )
        if naming is not None:
            row_names += [cell_at(cells, naming) for _, cells in block]
    return KnownValues({name: column.whole() for name, column in values.items()}, row_names or None)


class _Values:
    """Rows of bytes if the first cells that it gets are hex, else of decimal numbers."""

    def __init__(self, place: str, name: str, may_be_hex: bool = True) -> None:
        self._place, self._name = place, name
        self._hexadecimal = may_be_hex and name not in SCALARS
        self._blocks: list[np.ndarray] = []

    def add(self, rows: _Rows) -> None:
        if not self._blocks:
            self._hexadecimal = self._hexadecimal and _is_hex([cells for _, cells in rows])
        values = self._regular(rows)
        values = self._row_by_row(rows) if values is None else values
        if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values == np.rint(values)).all():
            values = values.astype(np.uint8 if values.min() >= 0 and values.max() < 256 else np.int64)
        self._blocks.append(values)

    def whole(self) -> np.ndarray:
        values = np.concatenate(self._blocks)
        as_bytes = self._hexadecimal or self._name in BYTE_STRINGS
        return values if as_bytes or values.dtype.kind == "f" else values.astype(np.int64)

    def _regular(self, rows: _Rows) -> np.ndarray | None:
        if not self._hexadecimal:
            with suppress(ValueError):
                values = np.array([cells for _, cells in rows], np.float64)
                if values.size and (not self._blocks or values.shape[1] == self._blocks[0].shape[1]):
                    return values
        return None

    def _row_by_row(self, rows: _Rows) -> np.ndarray:
        parsed: list[Any] = []
        for line, cells in rows:
            try:
                parsed.append(_hex_bytes(cells) if self._hexadecimal else list(map(_decimal, cells)))
            except (ValueError, OverflowError):
                found, kind = " ".join(cells)[:60], "hex bytes" if self._hexadecimal else "numbers"
                odd = self._hexadecimal and all(map(_HEX.fullmatch, cells))
                hint = "; each takes two digits, with its leading zero" if odd else ""
                raise SidelabError(
                    f"{self._place} {line:,} has {found!r} where {kind} belong{hint}"
                ) from None
            width = len(self._blocks[0][0] if self._blocks else parsed[0])
            if len(parsed[-1]) != width or not width:
                raise SidelabError(
                    f"{self._place} {line:,} has {len(parsed[-1])} values of {self._name}, "
                    f"and the first row {width}"
                )
        if self._hexadecimal:
            return np.frombuffer(b"".join(parsed), np.uint8).reshape(len(rows), -1)
        return np.array(parsed, np.float64)


def _is_hex(rows: Sequence[Sequence[str]]) -> bool:
    """Decimal numbers have no letters or leading zeros, and are too short for a block of a cipher."""
    cells = (cell for row in rows for cell in row)
    marked = re.compile(r"0[0-9x]|[0-9]*[a-f]|[0-9]{8}|[0-9]{2}[ :-]", re.I)
    return any(marked.match(cell) and _HEX.fullmatch(cell) for cell in cells)


def _hex_bytes(cells: Sequence[str]) -> bytes:
    if not all(cells):
        raise ValueError
    digits = [re.sub(r"0[xX]|[:-]", "", cell) for cell in cells]
    return b"".join(bytes.fromhex(text.zfill(2)) for text in digits)


def _decimal(cell: str) -> float:
    cell = _WORDS.get(cell.casefold(), cell)
    if cell[:2].casefold() == "0x":
        return float(int(cell, 16))
    if not is_number(cell):
        raise ValueError
    return number(cell)
