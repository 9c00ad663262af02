"""The instruction set and the bus registers, for the gateware, the assembler and the driver alike."""

from dataclasses import dataclass
from enum import IntEnum

from sidelab.gateware.accelerator import FIRST_REGISTER

INSTRUCTION_BITS = 16
MAX_CODE_WORDS = 1 << 12
MAX_REGISTERS = 64
MAX_MULTIPLIERS = 12
CALL_DEPTH = 4
COUNTER_BITS = 9
#: The state of the core's random generator.
SEED_WORDS = 9
#: Set in a register operand: the index of the current key digit is XORed into the register's number.
INDEXED = MAX_REGISTERS

ADDER, SQUARER, INVERTER, FIRST_MULTIPLIER = range(4)
OPERAND_BITS = {
    "register": 7, "entry": 6, "slot": 6, "unit": 4, "mode": 1,
    "label": 12, "count": COUNTER_BITS, "digit": 6, "flag": 3,
}  # fmt: skip


class Mode(IntEnum):
    ADD = 0
    SUB = 1


class Flag(IntEnum):
    """What TST can test. Programs set and clear the first two, and the processor reads them."""

    INVALID = 0
    USER = 1
    #: The value of the last WRITE.
    VALUE = 2
    #: Whether any digit before the current one was not zero.
    STARTED = 3
    #: Whether any digit is left.
    MORE = 4
    #: Whether the current digit is below zero.
    NEGATIVE = 5


@dataclass(frozen=True)
class Instruction:
    #: The word's top bits. The operands follow from bit 0 upwards, the last one lowest.
    prefix: str
    operands: tuple[str, ...] = ()

    def operand_slices(self) -> list[slice]:
        stop = sum(OPERAND_BITS[kind] for kind in self.operands)
        slices = []
        for kind in self.operands:
            slices.append(slice(stop - OPERAND_BITS[kind], stop))
            stop -= OPERAND_BITS[kind]
        return slices

    def encode(self, values: list[int]) -> int:
        word = int(self.prefix.ljust(INSTRUCTION_BITS, "0"), 2)
        return word + sum(value << at.start for value, at in zip(values, self.operand_slices(), strict=True))


INSTRUCTIONS = {
    "READ": Instruction("00", ("register", "register")),
    "LAUNCH": Instruction("0100", ("unit", "mode")),
    "WRITE": Instruction("0101", ("unit", "register")),
    "SETADDR": Instruction("0110", ("entry", "slot")),
    "CALL": Instruction("0111", ("label",)),
    "JMP": Instruction("1000", ("label",)),
    "BZ": Instruction("1001", ("label",)),
    "BNZ": Instruction("1010", ("label",)),
    "LOOP": Instruction("1011", ("label",)),
    "SETC": Instruction("110000", ("count",)),
    "WAIT": Instruction("110001", ("unit",)),
    "NEXTD": Instruction("110010"),
    "CMPD": Instruction("110011", ("digit",)),
    "SET": Instruction("110100", ("flag",)),
    "CLR": Instruction("110101", ("flag",)),
    "TST": Instruction("110110", ("flag",)),
    "RET": Instruction("110111"),
    "HALT": Instruction("111111"),
}


class Bus(IntEnum):
    """Word addresses. From DATA on, each is the start of a window. All wait until the core is idle."""

    #: Write a code address to run from there. Clears the flags.
    START = FIRST_REGISTER
    FLAGS = 3
    #: Write a register's number to show it at DATA.
    SELECT = 4
    #: Write the scalar's length in bits, after the scalar, to rewind the key unit.
    KEY_LENGTH = 5
    #: Shifts a word into the state of the core's random generator, if it has one.
    SEED = 6
    DATA = 0x40
    #: The modulus, and after it the Montgomery factor: see `Config.modulus_image`.
    MODULUS = 0x80
    #: Cannot be read back.
    KEY = 0xC0
    CODE = MAX_CODE_WORDS


WINDOW_BITS = 6
