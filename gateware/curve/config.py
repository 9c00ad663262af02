"""The accelerator's parameters, and the sizes and latencies that follow from them."""

from dataclasses import dataclass

from sidelab.gateware.curve import isa
from sidelab.gateware.curve.fields import FiniteField
from sidelab.gateware.curve.recodings import RECODINGS

BLOCKS = (1, 2, 4, 8)
WORD_BITS = (32, 64, 128)
MAX_FIELD_BITS = 640
#: With random addresses, the slots of the register file that are empty at any time.
SPARE_SLOTS = 4
#: A word of the running sum needs this many steps to pass through the multiplier and its memory.
_SHORTEST_ROW = 5


@dataclass(frozen=True)
class Config:
    """All that decides the netlist. Programs, moduli and curves are loaded at run time."""

    field_bits: int = 256
    #: The modulus of a binary field, which is built into the squarer. 0 for prime fields.
    polynomial: int = 0
    word_bits: int = 32
    multipliers: int = 1
    #: The word-by-word products that a multiplier forms in one cycle.
    blocks: int = 2
    registers: int = 32
    code_words: int = 1024
    #: The most digits that the key unit holds. A recoding can be one digit longer than the scalar.
    key_bits: int = 1024
    recoding: str = "binary"
    inverter: bool = False
    random_addresses: bool = False
    #: Whether a multiplier with nothing to do works on, and discards the result.
    balanced: bool = False

    def __post_init__(self) -> None:
        limits = {
            "field_bits": range(2, MAX_FIELD_BITS + 1),
            "word_bits": WORD_BITS,
            "multipliers": range(1, isa.MAX_MULTIPLIERS + 1),
            "blocks": BLOCKS,
            "registers": (16, 32, isa.MAX_REGISTERS),
            "code_words": (256, 512, 1024, 2048, isa.MAX_CODE_WORDS),
            "key_bits": (256, 512, 1024, 2048),
            "recoding": tuple(RECODINGS),
        }
        for name, valid in limits.items():
            if getattr(self, name) not in valid:
                choices = f"{valid[0]} to {valid[-1]}" if isinstance(valid, range) else f"one of {valid}"
                raise ValueError(f"{name} must be {choices}, not {getattr(self, name)}")
        if self.lanes > self.words:
            raise ValueError(f"{self.blocks} blocks are more than operands of {self.words} words can use")

    @property
    def binary(self) -> bool:
        return self.polynomial != 0

    @property
    def randomized(self) -> bool:
        return self.random_addresses or RECODINGS[self.recoding].randomized

    @property
    def usable_registers(self) -> int:
        return self.registers - SPARE_SLOTS * self.random_addresses

    @property
    def words(self) -> int:
        return -(-self.field_bits // self.word_bits)

    @property
    def element_bits(self) -> int:
        """The size of a register. Montgomery's R is 2 to this power."""
        return self.words * self.word_bits

    @property
    def lanes(self) -> int:
        """The words of the first operand that a multiplier takes in one step."""
        return max(1, self.blocks // 2)

    @property
    def groups(self) -> int:
        return -(-self.words // self.lanes)

    @property
    def row_steps(self) -> int:
        return max(self.groups + 1, _SHORTEST_ROW)

    @property
    def starting_word(self) -> int:
        """A multiplier starts when this word arrives: late enough never to overtake the bus."""
        return max(self.lanes - 1, self.words - self.groups)

    @property
    def units(self) -> dict[str, int]:
        """The number of each unit, by its name in programs."""
        units = {"add": isa.ADDER, **{f"mul{n}": isa.FIRST_MULTIPLIER + n for n in range(self.multipliers)}}
        units |= {"square": isa.SQUARER} if self.binary else {}
        return units | ({"invert": isa.INVERTER} if self.inverter else {})

    def units_for(self, kind: str, equal_operands: bool) -> list[str]:
        """The units that can take a formula's step."""
        if kind != "multiply":
            return ["add"]
        return ["square"] if self.binary and equal_operands else [f"mul{n}" for n in range(self.multipliers)]

    def latency(self, unit: str) -> int:
        """The cycles from a unit's LAUNCH to the first in which its WRITE can issue."""
        after_operands = {"add": 0, "square": 1, "invert": 2 * self.field_bits}
        if unit in after_operands:
            return self.words + 2 + after_operands[unit]
        steps = (self.words - 1) * self.row_steps + self.groups + 1
        return 8 + 2 * steps if self.blocks == 1 else 6 + self.starting_word + steps

    def rows(self, launch: int) -> list[range]:
        """The cycles in which a multiplier works on each word of its second operand."""
        first, pace = (launch + 6, 2) if self.blocks == 1 else (launch + 5 + self.starting_word, 1)
        starts = (first + pace * self.row_steps * row for row in range(self.words))
        return [range(start, start + pace * (self.groups + 1)) for start in starts]

    def modulus_image(self, field: FiniteField) -> list[int]:
        """The 32-bit words to write at MODULUS."""
        group_bits = self.lanes * self.word_bits
        image = field.modulus | field.montgomery_factor(self.word_bits) << self.groups * group_bits
        return bus_words(image, (self.groups + 1) * group_bits)

    def to_montgomery(self, field: FiniteField, value: int) -> int:
        return field.reduce(value << self.element_bits)


def bus_words(value: int, bits: int) -> list[int]:
    return [value >> shift & 0xFFFFFFFF for shift in range(0, bits, 32)]
