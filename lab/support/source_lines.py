"""The function and source line of an address in the firmware, from its DWARF data."""

from bisect import bisect_right
from collections.abc import Iterator
from io import BytesIO
from posixpath import join, normpath
from typing import Any, NamedTuple

from elftools.dwarf.ranges import BaseAddressEntry
from elftools.elf.elffile import ELFFile


class Place(NamedTuple):
    #: The innermost one, where functions were inlined.
    function: str
    file: str
    #: 0 outside the firmware.
    line: int


class SourceLines:
    def __init__(self, elf: bytes) -> None:
        dwarf = ELFFile(BytesIO(elf)).get_dwarf_info()
        #: (first address, end address, name), each after any that contains it.
        self._functions: list[tuple[int, int, str]] = []
        rows: list[tuple[int, bool, str, int]] = []
        for unit in dwarf.iter_CUs():
            rows += _line_rows(dwarf.line_program_for_CU(unit))
            for entry in unit.iter_DIEs():
                if entry.tag in ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine"):
                    self._functions += [(first, end, name_of(entry)) for first, end in _spans(dwarf, entry)]
        self._rows = sorted(rows, key=lambda row: row[:2])

    def at(self, address: int) -> Place:
        containing = (name for first, end, name in reversed(self._functions) if first <= address < end)
        row = bisect_right(self._rows, address, key=lambda row: row[0])
        file, line = self._rows[row - 1][2:] if row else ("?", 0)
        return Place(next(containing, "?"), file, line)


def _line_rows(program: Any) -> Iterator[tuple[int, bool, str, int]]:
    """(address, whether code starts there, file, line). DWARF 4 counts files and folders from 1."""
    folders = [b"", *program["include_directory"]]
    files = [
        normpath(join(folders[f.dir_index], f.name)).decode(errors="replace") for f in program["file_entry"]
    ]
    for state in filter(None, (entry.state for entry in program.get_entries())):
        if state.end_sequence:
            yield state.address, False, "?", 0
        elif state.line:  # code that the compiler made for several lines goes with the line before it
            yield state.address, True, files[state.file - 1], state.line


def name_of(entry: Any) -> str:
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in entry.attributes:
            return name_of(entry.get_DIE_from_attribute(link))
    name = entry.attributes.get("DW_AT_name")
    return name.value.decode(errors="replace") if name else "?"


def _spans(dwarf: Any, entry: Any) -> Iterator[tuple[int, int]]:
    attributes = entry.attributes
    if "DW_AT_high_pc" in attributes:
        first, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
        yield first, high.value + (0 if high.form == "DW_FORM_addr" else first)
    elif "DW_AT_ranges" in attributes:
        base = entry.cu.get_top_DIE().attributes["DW_AT_low_pc"].value
        for span in dwarf.range_lists().get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu):
            if isinstance(span, BaseAddressEntry):
                base = span.base_address
            else:
                yield base + span.begin_offset, base + span.end_offset
