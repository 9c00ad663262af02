"""As much of RV32's encoding as it takes to follow a program's instructions."""

import numpy as np

OTHER, LOAD, STORE, CONDITIONAL, INDIRECT = range(5)
#: `base` addresses a load or a store, `stored` is what a store writes, and `target` gets a result, or is 0.
#: A return is of the kind OTHER: it goes where its call came from.
INSTRUCTION = np.dtype([(name, np.uint8) for name in ("kind", "base", "stored", "target", "bytes")])
NOP = 0x13
_RETURN, _COMPRESSED_RETURN = 0x8067, 0x8082


def decode(words: np.ndarray) -> np.ndarray:
    """An INSTRUCTION for each word, of which a compressed one is the lower half."""
    word = words.astype(np.int64)
    opcode, rd, zero = word & 0x7F, word >> 7 & 31, np.zeros_like(word)
    full, rs1, rs2 = word & 3 == 3, word >> 15 & 31, word >> 20 & 31
    # For compressed instructions: the quadrant and funct3 as two octal digits, and the short registers.
    form = np.where(full, -1, (word & 3) << 3 | word >> 13 & 7)
    upper, lower, source, linked = 8 + (rd & 7), 8 + (word >> 2 & 7), word >> 2 & 31, word >> 12 & 1
    jumps = (form == 0o24) & (source == 0)
    cases = [
        (opcode == 0x03, LOAD, rs1, zero, rd),
        (opcode == 0x23, STORE, rs1, rs2, zero),
        (opcode == 0x63, CONDITIONAL, zero, zero, zero),
        ((opcode == 0x67) & (word != _RETURN), INDIRECT, zero, zero, rd),
        (form == 0o00, OTHER, zero, zero, lower),  # c.addi4spn
        (form == 0o02, LOAD, upper, zero, lower),  # c.lw
        (form == 0o06, STORE, upper, lower, zero),  # c.sw
        (form == 0o11, OTHER, zero, zero, zero + 1),  # c.jal
        (form == 0o14, OTHER, zero, zero, upper),  # c.srli, c.and and the like
        (form == 0o15, OTHER, zero, zero, zero),  # c.j
        ((form == 0o16) | (form == 0o17), CONDITIONAL, zero, zero, zero),
        (form == 0o22, LOAD, zero + 2, zero, rd),  # c.lwsp
        (form == 0o26, STORE, zero + 2, source, zero),  # c.swsp
        (word & 0xFFFF == _COMPRESSED_RETURN, OTHER, zero, zero, zero),
        (jumps, INDIRECT, zero, zero, linked),  # c.jr, c.jalr
    ]
    conditions, *columns = zip(*cases, strict=True)
    decoded = np.zeros(len(word), INSTRUCTION)
    defaults = (zero + OTHER, zero, zero, rd)
    for name, choices, default in zip(INSTRUCTION.names or (), columns, defaults, strict=False):
        decoded[name] = np.select(conditions, choices, default)
    decoded["bytes"] = np.where(full, 4, 2)
    return decoded


def words_at(code: bytes, step: int) -> np.ndarray:
    """The 32 bits at each multiple of `step`, which is 2 or 4."""
    halves = np.frombuffer(code + bytes(4 - len(code) % 2), "<u2").astype(np.uint32)
    return (halves[:-1] | halves[1:] << 16)[: -(-len(code) // 2) : step // 2]


def instruction_offsets(code: bytes, labels: set[int]) -> list[int]:
    """Where instructions start. One does at each label, so data misleads only up to the next."""
    offsets, offset = [], 0
    while offset + 2 <= len(code):
        offsets.append(offset)
        offset += 4 if code[offset] & 3 == 3 and offset + 2 not in labels else 2
    return offsets


def global_pointer(code: bytes, address: int) -> int | None:
    """What start-up code at `address` puts into gp, with `auipc` or `lui` and then `addi`."""
    words = words_at(code, 2).tolist()
    for index, (word, following) in enumerate(zip(words, words[2:], strict=False)):
        if word & 0xFDF == 0x197 and following & 0xFFFFF == 0x18193:
            upper = (word & ~0xFFF) + (0 if word & 0x20 else address + 2 * index)
            return upper + (following >> 20) - (following >> 31 << 12) & 0xFFFFFFFF
    return None
