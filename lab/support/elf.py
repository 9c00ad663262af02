"""What the lab reads from compiled firmware."""

import json
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from sidelab.lab.support.cache import cached, digest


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
    sections = ELFFile(BytesIO(elf)).iter_sections()
    return [s for s in sections if s["sh_flags"] & SH_FLAGS.SHF_ALLOC and s["sh_type"] != "SHT_NOBITS"]


def symbol_address(elf: bytes, name: str) -> int:
    return _symbols(elf)[name]


@lru_cache(maxsize=4)
def _symbols(elf: bytes) -> dict[str, int]:
    """Cached, since debugging labels make the table slow to parse."""

    def parse() -> bytes:
        table: Any = next(ELFFile(BytesIO(elf)).iter_sections("SHT_SYMTAB"))
        return json.dumps({symbol.name: symbol["st_value"] for symbol in table.iter_symbols()}).encode()

    return json.loads(cached("symbols", digest(elf), parse))


def code_words(elf: bytes) -> tuple[int, np.ndarray]:
    """The address of the first instruction, and all of them."""
    text = next(section for section in ELFFile(BytesIO(elf)).iter_sections() if section.name == ".text")
    return text["sh_addr"], np.frombuffer(text.data(), "<u4", text["sh_size"] // 4)
