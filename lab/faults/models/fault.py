"""What a fault is: where it is injected, when, and what it does there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from sidelab.lab.design import Design

WORD_BITS = 32


class FixedSite(NamedTuple):
    name: str
    #: Of the registers.
    patterns: tuple[str, ...]
    #: What the word becomes.
    value: int


class FaultModel(NamedTuple):
    """The bits that a fault covers become `old & ~clears ^ toggles`."""

    summary: str
    clears: bool
    toggles: bool
    #: Whether the bits are held so until the execution ends.
    lasting: bool = False
    #: Whether it covers a whole word of storage, whatever the fault's width. The others apply to gates too.
    whole_word: bool = False
    #: For a model that always hits the same registers, and so has no scope.
    site: Callable[[Design], FixedSite] | None = None

    def masks(self, design: Design, width: int) -> tuple[int, int]:
        """`clears` and `toggles`, for the bits from the fault's lowest."""
        mask = (1 << (WORD_BITS if self.whole_word else width)) - 1
        return mask * self.clears, self.site(design).value if self.site else mask * self.toggles


class Storage(NamedTuple):
    """Where faults are injected: a register, a memory or, with `nets`, the outputs of some gates."""

    name: str
    #: The bits of a word that exist: synthesis removes those that nothing reads.
    bits: tuple[int, ...]
    #: A register has the one word 0.
    words: tuple[int, ...] | range = (0,)
    is_memory: bool = False
    #: A wire's net for each of `bits`, and its block.
    nets: tuple[int, ...] = ()
    block: str = ""
    #: Whether the wire reaches no storage, as it lies between the last register and the outputs.
    outputs_only: bool = False

    @property
    def size(self) -> int:
        return len(self.bits) * len(self.words)


@dataclass(frozen=True)
class Fault:
    """It is injected just before `cycle`, so that the logic of that cycle sees it."""

    #: Counted from the trigger, or from the start of a visit to `phase`.
    cycle: int
    #: The name of a register, memory or wire. The model `skip` needs none.
    storage: str = ""
    #: The lowest of `width` adjacent bits. The model `zero` clears 32 bits from here.
    bit: int = 0
    word: int = 0
    model: str = "flip"
    width: int = 1
    phase: str | None = None
    #: Counted from 1, or from the last visit as -1.
    visit: int = 1

    def to_json(self) -> dict[str, object]:
        """For one whose cycle counts from the trigger."""
        return {key: value for key, value in vars(self).items() if key not in ("phase", "visit")}

    def __str__(self) -> str:
        place = f"{self.storage}[{self.word}]" if self.word else self.storage
        bits = f"bit {self.bit}" if self.width == 1 else f"bits {self.bit} to {self.bit + self.width - 1}"
        what = {"skip": "skip", "zero": f"zero {place}"}.get(self.model, f"{self.model} {bits} of {place}")
        return f"{what} in cycle {self.cycle:,}" + (f" of {self.phase}#{self.visit}" if self.phase else "")
