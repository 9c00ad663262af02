"""Ten of one instruction in a row, on one class of operands: what is characterized, and what makes noise.

They take their operands from the ten SOURCES in turn and write to two registers that none reads, so that none
waits for another. `t0` holds the address of the first of them, and `t1` points into a scratch area.
"""

import random
from dataclasses import dataclass

import numpy as np

SOURCES = ("a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "t3", "t4")
LENGTH = len(SOURCES)
#: The scratch area reaches this far on both sides of `t1`; all but `far-addresses` stay within LENGTH words.
REACH_BYTES = 2048
DATA = ("zeros", "ones", "alternating", "random")
_WORD = 0xFFFF_FFFF

_REGISTER = ("add", "sub", "and", "or", "xor", "slt", "sltu", "sll", "srl", "sra")
_MULTIPLYING = ("mul", "mulh", "mulhsu", "mulhu", "div", "divu", "rem", "remu")
_IMMEDIATE = ("addi", "andi", "ori", "xori", "slti", "sltiu")
_SHIFTS = ("slli", "srli", "srai")
_UPPER = ("lui", "auipc")
_LOADS = ("lb", "lbu", "lh", "lhu", "lw")
_STORES = ("sb", "sh", "sw")
_BRANCHES = ("beq", "bne", "blt", "bltu", "bge", "bgeu")
_CLASSES = (
    (("nop",), ("none",)),
    (_REGISTER + _MULTIPLYING + _UPPER, DATA),
    (_IMMEDIATE + _SHIFTS, (*DATA, "zero-immediate")),
    (_LOADS + _STORES, (*DATA, "one-address", "far-addresses")),
    (_BRANCHES, ("taken", "not-taken")),
    (("jal", "jalr", "fence"), ("none",)),
)


@dataclass(frozen=True)
class Kernel:
    name: str
    operands: str

    @property
    def needs_multiplier(self) -> bool:
        return self.name in _MULTIPLYING

    @property
    def makes_noise(self) -> bool:
        """Whether it runs straight on, on random data, within a few words of scratch."""
        return self.operands in ("random", "zero-immediate", "one-address") or self.name == "nop"

    def assembly(self) -> list[str]:
        return [self._instruction(index) for index in range(LENGTH)]

    def values(self, rng: np.random.Generator) -> np.ndarray:
        """For the SOURCES, and for the words that loads read."""
        if self.name in _BRANCHES:
            # Rising, whether they are taken as signed or not.
            return np.cumsum(rng.integers(1, (1 << 31) // LENGTH, LENGTH))
        if self.operands in DATA[:3]:
            return np.array([self._pattern(index, 32) for index in range(LENGTH)])
        return rng.integers(_WORD + 1, size=LENGTH)

    def _pattern(self, index: int, bits: int) -> int:
        """An operand of this class. Those that are part of the code are random once and for all."""
        fixed = {"zeros": 0, "zero-immediate": 0, "ones": _WORD, "alternating": 0x5555_5555 << index % 2}
        return fixed.get(self.operands, int(random.Random(index).random() * _WORD)) % (1 << bits)

    def _instruction(self, index: int) -> str:
        name, result = self.name, ("t5", "t6")[index % 2]
        first, second = SOURCES[index], SOURCES[(index + 3) % LENGTH]
        if name in _REGISTER + _MULTIPLYING:
            return f"{name} {result}, {first}, {second}"
        if name in _IMMEDIATE:
            return f"{name} {result}, {first}, {(self._pattern(index, 12) ^ 0x800) - 0x800}"
        if name in _SHIFTS:
            return f"{name} {result}, {first}, {self._pattern(index, 5)}"
        if name in _UPPER:
            return f"{name} {result}, {self._pattern(index, 20)}"
        if name in _LOADS + _STORES:
            return f"{name} {result if name in _LOADS else first}, {self.offset(index)}(t1)"
        if name in _BRANCHES:
            low, high = sorted((index, (index + 3) % LENGTH))
            equal, rising = (low, low), (low, high)
            holds, fails = {"eq": (equal, rising), "ne": (rising, equal), "lt": (rising, rising[::-1])}.get(
                name[1:3], (rising[::-1], rising)
            )
            left, right = holds if self.operands == "taken" else fails
            return f"{name} {SOURCES[left]}, {SOURCES[right]}, .+4"
        # Each jalr leaves its successor's address for it.
        return {"jal": f"jal {result}, .+4", "jalr": "jalr t0, 4(t0)"}.get(name, name)

    def offset(self, index: int) -> int:
        """The address of a load or store, from `t1`."""
        if self.operands == "far-addresses":
            return (self._pattern(index, 12) & ~3) - REACH_BYTES
        return 0 if self.operands == "one-address" else 4 * index


#: Every instruction of RV32IM but ecall and ebreak, which trap. The first is the reference.
KERNELS = tuple(Kernel(name, kind) for names, kinds in _CLASSES for name in names for kind in kinds)


def kernels_of(cpu: str) -> tuple[Kernel, ...]:
    return tuple(kernel for kernel in KERNELS if cpu != "minimal" or not kernel.needs_multiplier)
