"""What the lab reads from compiled firmware."""

from io import BytesIO

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile


def memory_image(elf: bytes, base: int) -> np.ndarray:
    """The words that the firmware occupies from `base` on."""
    image = bytearray()
    for section in ELFFile(BytesIO(elf)).iter_sections("SHT_PROGBITS"):
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
            image = image.ljust(section["sh_addr"] - base, b"\0") + section.data()
    return np.frombuffer(bytes(image + bytes(-len(image) % 4)), "<u4")


def symbol_address(elf: bytes, name: str) -> int:
    table = next(ELFFile(BytesIO(elf)).iter_sections("SHT_SYMTAB"))
    return table.get_symbol_by_name(name)[0]["st_value"]  # type: ignore[attr-defined]


def code_words(elf: bytes) -> tuple[int, np.ndarray]:
    """The address of the first instruction, and all of them."""
    text = next(section for section in ELFFile(BytesIO(elf)).iter_sections() if section.name == ".text")
    return text["sh_addr"], np.frombuffer(text.data(), "<u4", text["sh_size"] // 4)
