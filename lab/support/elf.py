"""What the lab reads from compiled firmware."""

import json
import struct
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from sidelab.lab.support.cache import cached, digest

#: A type of segment from the range that is left to operating systems.
_CALLER = 0x6C61_6200
#: An entry of the table of segments, and where the file's header has that table's place and length.
_SEGMENT, _TABLE_OFFSET, _TABLE_LENGTH = struct.Struct("<8I"), 28, 44
#: Flags of a section, of a segment, and of the file.
_ALLOCATED, _INSTRUCTIONS, _EXECUTABLE, _COMPRESSED = 2, 4, 1, 1


def open_elf(elf: bytes) -> Any:
    from elftools.elf.elffile import ELFFile  # slow to import, and analyses of files need none

    return ELFFile(BytesIO(elf))


def memory_image(elf: bytes, base: int) -> np.ndarray:
    """The words that the firmware occupies from `base` on."""
    image = bytearray()
    for section in _stored_sections(elf):
        image = image.ljust(section["sh_addr"] - base, b"\0") + section.data()
    return np.frombuffer(bytes(image + bytes(-len(image) % 4)), "<u4")


def code_size(elf: bytes) -> int:
    """In bytes, with constants and initial data, and without the gaps that the stack leaves between them."""
    return sum(section["sh_size"] for section in _stored_sections(elf))


def _stored_sections(elf: bytes) -> list[Any]:
    sections = open_elf(elf).iter_sections()
    return [s for s in sections if s["sh_flags"] & _ALLOCATED and s["sh_type"] != "SHT_NOBITS"]


def symbol_address(elf: bytes, name: str) -> int:
    return _symbols(elf)[name]


@lru_cache(maxsize=4)
def _symbols(elf: bytes) -> dict[str, int]:
    """Cached, since debugging labels make the table slow to parse."""

    def parse() -> bytes:
        table: Any = next(open_elf(elf).iter_sections("SHT_SYMTAB"))
        return json.dumps({symbol.name: symbol["st_value"] for symbol in table.iter_symbols()}).encode()

    return json.loads(cached("symbols", digest(elf), parse))


class Label(NamedTuple):
    address: int
    #: 0 if the symbol does not say.
    size: int
    name: str


def code_labels(elf: bytes) -> list[Label]:
    """The symbols that name code, by address."""

    def parse() -> bytes:
        file: Any = open_elf(elf)
        code = {i for i, s in enumerate(file.iter_sections()) if s["sh_flags"] & _INSTRUCTIONS}
        labels = [
            (symbol["st_value"], symbol["st_size"], symbol.name)
            for table in file.iter_sections("SHT_SYMTAB")
            for symbol in table.iter_symbols()
            if symbol["st_shndx"] in code
            and symbol["st_info"]["type"] in ("STT_FUNC", "STT_NOTYPE")
            and symbol.name[:1] not in "$."
        ]
        return json.dumps(sorted(labels)).encode()

    return [Label(*label) for label in json.loads(cached("labels", digest(elf), parse))]


def is_compressed(elf: bytes) -> bool:
    """Whether it may have instructions of 16 bits."""
    return bool(open_elf(elf)["e_flags"] & _COMPRESSED)


def code_spans(elf: bytes) -> list[tuple[int, bytes]]:
    """The address and the bytes of each stretch of code, the lowest first."""
    file: Any = open_elf(elf)
    sections = (s for s in _stored_sections(elf) if s["sh_flags"] & _INSTRUCTIONS)
    spans = [(section["sh_addr"], section.data()) for section in sections]
    if not spans:
        segments = (s for s in file.iter_segments("PT_LOAD") if s["p_flags"] & _EXECUTABLE)
        spans = [(segment["p_vaddr"], segment.data()) for segment in segments]
    return sorted(span for span in [*spans, *caller_spans(elf)] if span[1])


def caller_spans(elf: bytes) -> list[tuple[int, bytes]]:
    segments: Any = open_elf(elf).iter_segments()
    return [(segment["p_vaddr"], segment.data()) for segment in segments if segment["p_type"] == _CALLER]


def with_caller(elf: bytes, address: int, code: bytes) -> bytes:
    """A prebuilt program with one more segment, which no loader takes: the code that calls it."""
    header, padded = open_elf(elf).header, elf + bytes(-len(elf) % 4)
    table = elf[header["e_phoff"] :][: _SEGMENT.size * header["e_phnum"]]
    table += _SEGMENT.pack(_CALLER, len(padded), address, address, len(code), len(code), _EXECUTABLE, 4)
    joined = bytearray(padded + code + table)
    struct.pack_into("<I", joined, _TABLE_OFFSET, len(padded + code))
    struct.pack_into("<H", joined, _TABLE_LENGTH, header["e_phnum"] + 1)
    return bytes(joined)
