"""A Keccak sponge for SHAKE128, SHAKE256, SHA3-256 and SHA3-512. Names follow FIPS 202."""

from dataclasses import dataclass
from functools import reduce
from operator import or_, xor
from typing import Any

from migen import Array, C, Cat, If, Module, Mux, Replicate, Signal

from sidelab.gateware.accelerator import FIRST_REGISTER, Accelerator

ROUNDS = 24
#: START takes a function's index, ABSORB four bytes, and SQUEEZE gives four. FINISH takes the last 0 to 3
#: bytes of the message, with their number from TAIL_LENGTH_SHIFT on.
START, ABSORB, FINISH, SQUEEZE = range(FIRST_REGISTER, FIRST_REGISTER + 4)
TAIL_LENGTH_SHIFT = 24


@dataclass(frozen=True)
class Function:
    name: str
    rate_words: int
    #: The domain's bits and the first bit of the padding.
    suffix: int


FUNCTIONS = (
    Function("shake_128", 42, 0x1F),
    Function("shake_256", 34, 0x1F),
    Function("sha3_256", 34, 0x06),
    Function("sha3_512", 18, 0x06),
)


def round_constants() -> list[int]:
    """Algorithms 5 and 6."""
    constants, register = [], 1
    for _ in range(ROUNDS):
        constant = 0
        for j in range(7):
            constant |= (register & 1) << (1 << j) - 1
            register = register << 1 ^ (0x171 if register & 0x80 else 0)
        constants.append(constant)
    return constants


def rotations() -> list[int]:
    """The offsets of ρ (Algorithm 2), for lane x + 5y."""
    offsets, x, y = [0] * 25, 1, 0
    for t in range(24):
        offsets[x + 5 * y] = (t + 1) * (t + 2) // 2 % 64
        x, y = y, (2 * x + 3 * y) % 5
    return offsets


def _rotated(lane: Signal, offset: int) -> Any:
    return Cat(lane[-offset:], lane[:-offset]) if offset else lane


class Sponge(Module):
    """Takes and gives one word a cycle, and is `busy` for 24 cycles whenever a block is used up.

    Pulse `start`, `absorb`, `finish` or `squeeze` while it is not busy; `word` is as in the core's
    registers. `output` is the word that `squeeze` consumes.
    """

    def __init__(self) -> None:
        self.start, self.absorb, self.finish, self.squeeze = (Signal() for _ in range(4))
        self.word = Signal(32)
        self.output = Signal(32)
        self.busy = Signal(name_override="permuting")
        self.lanes = [Signal(64, name_override=f"lane_{i % 5}_{i // 5}", reset_less=True) for i in range(25)]

        # # #

        function = Signal(2, name_override="hash_function")
        position = Signal(6, name_override="position")
        round_index = Signal(5, name_override="round_index")
        last_word = self._wire("last_word", Array(C(f.rate_words - 1, 6) for f in FUNCTIONS)[function])
        self.sync += [
            If(self.start, function.eq(self.word), position.eq(0)),
            If(self.absorb | self.squeeze, position.eq(position + 1)),
            If(
                self.finish | (self.absorb | self.squeeze) & (position == last_word),
                position.eq(0),
                self.busy.eq(1),
            ),
            If(self.busy, round_index.eq(round_index + 1)),
            If(round_index == ROUNDS - 1, round_index.eq(0), self.busy.eq(0)),
        ]

        suffix = self._wire("suffix", Array(C(f.suffix, 8) for f in FUNCTIONS)[function])
        tail_length = self.word[TAIL_LENGTH_SHIFT : TAIL_LENGTH_SHIFT + 2]
        in_tail = self._wire("in_tail", Array(C((1 << length) - 1, 4) for length in range(4))[tail_length])
        padded = Cat(
            Mux(tail_length == i, suffix, Mux(in_tail[i], self.word[8 * i : 8 * i + 8], 0)) for i in range(4)
        )
        entering = self._wire("entering", Mux(self.finish, padded, self.word))
        words = [lane[half : half + 32] for lane in self.lanes for half in (0, 32)]
        absorbed, shown = list(words), []
        for i in range(max(f.rate_words for f in FUNCTIONS)):
            here = self._wire(f"at_word{i}", position == i)
            absorbed[i] ^= entering & Replicate(here & (self.absorb | self.finish), 32)
            if any(f.rate_words - 1 == i for f in FUNCTIONS):
                absorbed[i] ^= Cat(C(0, 31), self.finish & (last_word == i))
            shown.append(words[i] & Replicate(here, 32))
        self.comb += self.output.eq(reduce(or_, shown))

        self.next_lanes = self._round(round_index)
        for i, lane in enumerate(self.lanes):
            kept = Cat(absorbed[2 * i : 2 * i + 2])
            self.sync += lane.eq(Mux(self.start, 0, Mux(self.busy, self.next_lanes[i], kept)))

    def _wire(self, name: str, value: Any) -> Signal:
        wire = Signal(len(value), name_override=name)
        self.comb += wire.eq(value)
        return wire

    def _round(self, round_index: Signal) -> list[Signal]:
        parities = [self._wire(f"parity{x}", reduce(xor, self.lanes[x::5])) for x in range(5)]
        effects = [
            self._wire(f"effect{x}", parities[x - 1] ^ _rotated(parities[(x + 1) % 5], 1)) for x in range(5)
        ]
        moved = {}
        for i, offset in enumerate(rotations()):
            y, x = divmod(i, 5)
            moved[y, (2 * x + 3 * y) % 5] = _rotated(
                self._wire(f"theta{i}", self.lanes[i] ^ effects[x]), offset
            )
        mixed = [
            moved[x, y] ^ ~moved[(x + 1) % 5, y] & moved[(x + 2) % 5, y] for y in range(5) for x in range(5)
        ]
        mixed[0] ^= self._wire(
            "round_constant", Array(C(constant, 64) for constant in round_constants())[round_index]
        )
        return [self._wire(f"chi{i}", lane) for i, lane in enumerate(mixed)]


class KeccakCore(Accelerator):
    """The sponge on the bus. It pads and permutes by itself, and accesses wait while it does."""

    def __init__(self) -> None:
        super().__init__(commit_bits=64)
        self.submodules.sponge = sponge = Sponge()

        # # #

        squeezed = Signal(32, name_override="squeezed", reset_less=True)
        self.sync += If(sponge.squeeze, squeezed.eq(sponge.output))
        self.comb += [
            self.busy.eq(sponge.busy),
            self.stall.eq(self.busy & (self.address >= FIRST_REGISTER)),
            sponge.word.eq(self.write_data),
            sponge.start.eq(self.write & (self.address == START)),
            sponge.absorb.eq(self.write & (self.address == ABSORB)),
            sponge.finish.eq(self.write & (self.address == FINISH)),
            sponge.squeeze.eq(self.read & (self.address == SQUEEZE)),
            self.read_data.eq(squeezed),
            # Any difference in the state reaches every lane within a few rounds.
            self.commit.eq(sponge.busy),
            self.commit_data.eq(sponge.next_lanes[0]),
        ]
