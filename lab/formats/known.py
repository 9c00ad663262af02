"""Files of known values, one row a trace: plaintexts, ciphertexts, groups, labels and keys."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats.arrays import named_values
from sidelab.lab.formats.dialect import is_comment, is_number, number, open_text, require_text, split
from sidelab.lab.formats.entries import Entry
from sidelab.lab.formats.names import BYTE_STRINGS, SCALARS, log, title_name, value_name, value_name_of_file
from sidelab.lab.formats.npy import npy_entry, npz_entries
from sidelab.lab.formats.stored import reading

_WORDS = {"fixed": "0", "random": "1", "false": "0", "true": "1"}
_HEX = re.compile(r"(?:0x)?[0-9a-f]+(?:[ :-](?:0x)?[0-9a-f]{2})*", re.I)
_INDEX_TITLES = ("", "#", "index", "id", "trace", "n", "no", "nr")
_BLOCK_LINES = 8192

#: The cells of each row, after its line number.
_Rows = list[tuple[int, list[str]]]


def read_known(path: Path, name: str | None = None) -> dict[str, np.ndarray]:
    """The values in a file, by our names. Without `name`, its titles or its own name say which they are."""
    first_word = re.split(r"[\W\d_]", path.stem)[0]
    default = name or value_name_of_file(path.stem) or value_name(first_word) or "plaintext"
    with reading(path, csv.Error, ValueError, RecursionError):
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
        try:
            content = json.load(file)
        except ValueError as error:
            raise SidelabError(f"{path} is not valid JSON: {error}") from None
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
            column = _Values(f"{path}: item", name, may_be_hex=written_as_text)
            column.add(rows)
            values[name] = column.whole()
    return values


def _from_text(path: Path, default: str) -> dict[str, np.ndarray]:
    blocks = _blocks(path)
    rows = next(blocks, [])
    pairs = pairwise(chain([[]], (cells for _, cells in rows)))
    first = next((i for i, (before, cells) in enumerate(pairs) if _holds_values(cells, before)), len(rows))
    if first == len(rows):
        return {}
    above, rows = [cells for _, cells in rows[:first]], rows[first:]
    titles = max(reversed(above), key=lambda cells: any(map(title_name, cells)), default=[])
    if titles[:1] == ["#"] and len(titles) > len(rows[0][1]):
        titles = titles[1:]
    names = [title_name(title) or title for title in titles]
    titled = list(dict.fromkeys(filter(value_name, names)))
    counted = len(titles) > 1 and titles[0].casefold() in _INDEX_TITLES
    columns = {name: _Values(f"{path}: line", name) for name in titled or [default]}
    untitled = [] if titled else rows[0][1][counted:]
    if len(untitled) > 1 and any(len(cell) >= 32 and _HEX.fullmatch(cell) for cell in untitled):
        log.warning(
            "%s: its %d columns were joined into one %s; a first line of titles, such as plaintext and "
            "ciphertext, keeps them apart",
            *(path, len(untitled), default),
        )
    for block in chain([rows], blocks):
        for name, column in columns.items():
            if not titled:
                column.add([(line, list(filter(None, cells[counted:]))) for line, cells in block])
            elif len(names) == 1:
                column.add(block)
            else:
                own = [position for position, other in enumerate(names) if other == name]
                if all(titles[a] < titles[b] for a, b in pairwise(own)):
                    # Alphabetical order puts `pt10` before `pt2`.
                    own.sort(key=lambda position: len(titles[position]))
                column.add(
                    [(line, [cells[p] if p < len(cells) else "" for p in own]) for line, cells in block]
                )
    return {name: column.whole() for name, column in columns.items()}


def _blocks(path: Path) -> Iterator[_Rows]:
    """The last line of the first block shows the separator."""
    with open_text(path) as file:
        lines = ((i, line) for i, line in enumerate(file, 1) if line.strip() and not line.startswith("```"))
        block = list(islice(lines, _BLOCK_LINES))
        require_text(path, "".join(line for _, line in block[:2]))
        unquoted = re.sub(r'"[^"]*"', "", block[-1][1] if block else "")
        separator = next((mark for mark in ";\t,|" if mark in unquoted), None)
        while block:
            rows = [(i, split(_unbracketed(line), separator)) for i, line in block]
            for _, cells in rows:
                while cells and not cells[-1]:
                    cells.pop()
            if rows := [(i, cells) for i, cells in rows if cells]:
                yield rows
            block = list(islice(lines, _BLOCK_LINES))


def _unbracketed(line: str) -> str:
    """Python and NumPy print a row as `[1, 2]` and `[1 2]`."""
    return line.strip()[1:-1] if line.startswith("[") and line.rstrip().endswith("]") else line


def _holds_values(cells: Sequence[str], before: Sequence[str]) -> bool:
    if any(map(title_name, cells)) or is_comment(cells[0]) or cells[0].endswith(":"):
        return False
    readable = [is_number(c) or c.casefold() in _WORDS or bool(_HEX.fullmatch(c)) for c in cells]
    # Right below the titles, the first cell may be anything, such as the name of the trace's file.
    if len(before) == len(cells) and any(map(title_name, compress(before, readable))):
        return True
    return bool(cells[0]) and (readable[0] or any(len(cell) >= 16 and _HEX.fullmatch(cell) for cell in cells))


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
                hint = "; each takes two digits, with its leading zero" * odd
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
