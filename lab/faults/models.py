"""What a fault is: where it is injected, when, and what it does there."""

from dataclasses import dataclass
from typing import NamedTuple

WORD_BITS = 32


class FaultModel(NamedTuple):
    """The bits that a fault covers become `old & ~clears ^ toggles`."""

    summary: str
    clears: bool
    toggles: bool
    #: Whether the bits are held so until the execution ends.
    lasting: bool = False
    #: Whether it covers a whole word, whatever the fault's width.
    whole_word: bool = False


MODELS = {
    "flip": FaultModel("a bit is inverted", clears=False, toggles=True),
    "set": FaultModel("a bit becomes 1", clears=True, toggles=True),
    "reset": FaultModel("a bit becomes 0", clears=True, toggles=False),
    "stuck-0": FaultModel("a bit stays 0 to the end", clears=True, toggles=False, lasting=True),
    "stuck-1": FaultModel("a bit stays 1 to the end", clears=True, toggles=True, lasting=True),
    "zero": FaultModel("a word of up to 32 bits becomes 0", clears=True, toggles=False, whole_word=True),
    "skip": FaultModel(
        "the instruction in decode becomes a NOP", clears=True, toggles=False, whole_word=True
    ),
}


class Storage(NamedTuple):
    """A register, or a memory."""

    name: str
    #: The bits of a word that exist: synthesis removes those that nothing reads.
    bits: tuple[int, ...]
    #: A register has the one word 0.
    words: tuple[int, ...] | range = (0,)
    is_memory: bool = False

    @property
    def size(self) -> int:
        return len(self.bits) * len(self.words)


@dataclass(frozen=True)
class Fault:
    """It is injected just before `cycle`, so that the logic of that cycle sees it."""

    #: Counted from the trigger, or from the start of a visit to `phase`.
    cycle: int
    #: The name of a register or memory. The model `skip` needs none.
    storage: str = ""
    #: The lowest of `width` adjacent bits. The model `zero` clears 32 bits from here.
    bit: int = 0
    word: int = 0
    model: str = "flip"
    width: int = 1
    phase: str | None = None
    #: Counted from 1, or from the last visit as -1.
    visit: int = 1

    def __str__(self) -> str:
        place = f"{self.storage}[{self.word}]" if self.word else self.storage
        bits = f"bit {self.bit}" if self.width == 1 else f"bits {self.bit} to {self.bit + self.width - 1}"
        what = {"skip": "skip", "zero": f"zero {place}"}.get(self.model, f"{self.model} {bits} of {place}")
        return f"{what} in cycle {self.cycle:,}" + (f" of {self.phase}#{self.visit}" if self.phase else "")
