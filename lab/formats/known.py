"""Files of known values, one row a trace: plaintexts, ciphertexts, groups, labels and keys."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.arrays import Entry, named_values
from sidelab.lab.formats.dialect import is_number, number, open_text, require_text, split
from sidelab.lab.formats.names import SCALARS, value_name, value_name_of_file
from sidelab.lab.formats.npy import npy_entry, npz_entries
from sidelab.lab.formats.stored import reading

_WORDS = {"fixed": "0", "random": "1", "false": "0", "true": "1"}
_HEX = re.compile(r"(?:0x)?[0-9a-f]+(?:[ :-](?:0x)?[0-9a-f]{2})*", re.I)
_INDEX_TITLES = ("", "#", "index", "id", "trace", "n", "no", "nr")

#: The cells of each row, after its line number.
_Rows = list[tuple[int, list[str]]]


def read_known(path: Path, name: str | None = None) -> dict[str, np.ndarray]:
    """The values in a file, by our names. Without `name`, its titles or its own name say which they are."""
    default = name or value_name_of_file(path.stem) or "plaintext"
    with reading(path, csv.Error, json.JSONDecodeError, RecursionError):
        values = _read(path, default)
    if not values:
        raise SidelabError(f"{path} holds no numbers")
    if name in values:
        return {name: values[name]}
    if len(values) == 1 and (name or not value_name(next(iter(values)))):
        return {default: next(iter(values.values()))}
    if name:
        raise SidelabError(f"{path} has no {name}; it has: {', '.join(values)}")
    return values


def _read(path: Path, default: str) -> dict[str, np.ndarray]:
    match path.suffix.lower():
        case ".npy":
            entry = npy_entry(path)
            if entry.dtype.hasobject:
                entry.load()  # Refuses the pickle.
            return named_values(path, {default: entry})
        case ".npz":
            return _from_entries(path, npz_entries(path))
        case ".mat":
            from sidelab.lab.formats.matlab import matlab_entries

            with matlab_entries(path) as entries:
                return _from_entries(path, entries)
        case ".h5" | ".hdf5" | ".ets":
            from sidelab.lab.formats.hdf5 import hdf5_entries

            with hdf5_entries(path) as entries:
                return _from_entries(path, entries)
        case ".json":
            return _from_json(path, default)
    return _from_text(path, default)


def _from_entries(path: Path, entries: Mapping[str, Entry]) -> dict[str, np.ndarray]:
    short = {name.rpartition("/")[2]: entry for name, entry in entries.items()}
    usual = {name: entry for name, entry in short.items() if value_name(name) or entry.dtype.names}
    return named_values(path, usual or short)


def _from_json(path: Path, default: str) -> dict[str, np.ndarray]:
    """A list of values, a list of objects, or an object of lists."""
    with open_text(path) as file:
        content = json.load(file)
    if isinstance(content, list) and content and all(isinstance(item, dict) for item in content):
        content = {name: [item.get(name) for item in content] for name in content[0]}
    values = {}
    titled = content if isinstance(content, dict) else {default: content}
    for title in list(filter(value_name, titled)) or titled:
        items = titled[title]
        name = value_name(title) or title
        listed = [
            item if isinstance(item, list) else [item]
            for item in (items if isinstance(items, list) else [items])
        ]
        rows = [(index, [str(cell) for cell in row]) for index, row in enumerate(listed, 1)]
        written_as_text = all(isinstance(cell, str) for row in listed for cell in row)
        if rows:
            values[name] = _numbers(f"{path}: item", name, rows, may_be_hex=written_as_text)
    return values


def _from_text(path: Path, default: str) -> dict[str, np.ndarray]:
    rows = _rows(path)
    first = next((i for i, (_, cells) in enumerate(rows) if _holds_values(cells)), len(rows))
    if first == len(rows):
        return {}
    above, rows = [cells for _, cells in rows[:first]], rows[first:]
    titles = max(reversed(above), key=lambda cells: any(map(_title_name, cells)), default=[])
    if titles[:1] == ["#"] and len(titles) > len(rows[0][1]):
        titles = titles[1:]
    place = f"{path}: line"
    names = [_title_name(title) or title for title in titles]
    if not any(map(value_name, names)):
        counted = len(titles) > 1 and titles[0].casefold() in _INDEX_TITLES
        rows = [(line, [cell for cell in cells[counted:] if cell]) for line, cells in rows]
        return {default: _numbers(place, default, rows)}
    if len(names) == 1:
        return {names[0]: _numbers(place, names[0], rows)}
    values = {}
    for name in dict.fromkeys(filter(value_name, names)):
        positions = [position for position, other in enumerate(names) if other == name]
        own = [(line, [cells[p] if p < len(cells) else "" for p in positions]) for line, cells in rows]
        values[name] = _numbers(place, name, own)
    return values


def _title_name(title: str) -> str | None:
    """`pt0,pt1,...` are the bytes of one value."""
    return value_name(re.sub(r"[\W_]*\d+\W*$", "", title))


def _rows(path: Path) -> _Rows:
    with open_text(path) as file:
        lines = [(i, line) for i, line in enumerate(file, 1) if line.strip() and not line.startswith("```")]
    last = lines[-1][1] if lines else ""
    require_text(path, "".join(line for _, line in lines[:2]))
    unquoted = re.sub(r'"[^"]*"', "", last)
    separator = next((mark for mark in ";\t,|" if mark in unquoted), None)
    rows = [(i, split(line, separator)) for i, line in lines]
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    return [(i, cells) for i, cells in rows if cells]


def _holds_values(cells: Sequence[str]) -> bool:
    if any(map(_title_name, cells)) or not cells[0]:
        return False
    if cells[0].startswith("#") or cells[0].endswith(":"):
        return False
    readable = [is_number(c) or c.casefold() in _WORDS or bool(_HEX.fullmatch(c)) for c in cells if c]
    return readable[0] or any(len(cell) >= 16 and _HEX.fullmatch(cell) for cell in cells)


def _numbers(place: str, name: str, rows: _Rows, may_be_hex: bool = True) -> np.ndarray:
    """Rows of bytes where the cells are hex, else of decimal numbers."""
    hexadecimal = may_be_hex and name not in SCALARS and _is_hex([cells for _, cells in rows])
    parsed: list[Sequence[float]] = []
    for line, cells in rows:
        try:
            parsed.append(_hex_bytes(cells) if hexadecimal else [_decimal(cell) for cell in cells])
        except ValueError:
            kind = "hex bytes" if hexadecimal else "numbers"
            raise SidelabError(f"{place} {line:,} has {' '.join(cells)[:60]!r} where {kind} belong") from None
        if len(parsed[-1]) != len(parsed[0]) or not parsed[0]:
            raise SidelabError(
                f"{place} {line:,} has {len(parsed[-1])} values of {name}, and the first row {len(parsed[0])}"
            )
    if hexadecimal:
        return np.frombuffer(bytearray().join(map(bytes, parsed)), np.uint8).reshape(len(rows), -1)  # type: ignore[arg-type]
    values = np.array(parsed)
    whole = (np.abs(values) < 2**53).all() and (values == np.rint(values)).all()
    return values.astype(np.int64) if whole else values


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
        return int(cell, 16)
    if not is_number(cell):
        raise ValueError
    return number(cell)
