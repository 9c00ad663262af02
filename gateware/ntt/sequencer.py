"""Turns a command into passes over the rows, and each pass into one row or pair of rows a cycle."""

from dataclasses import dataclass
from enum import IntEnum

from migen import C, Case, Cat, If, Mux, Signal

from sidelab.gateware.ntt.arithmetic import Logic, Value
from sidelab.gateware.ntt.banks import parity
from sidelab.gateware.ntt.ring import Ring


class Opcode(IntEnum):
    #: In place on `destination`, from natural order to bit-reversed order.
    FORWARD = 0
    #: In place on `destination`, from bit-reversed order to natural order.
    INVERSE = 1
    #: destination = left ∘ right. With an incomplete transform, the destination is neither of them.
    MULTIPLY = 2
    #: destination = addend + left ∘ right, likewise.
    MULTIPLY_ADD = 3
    #: destination = addend + left
    ADD = 4
    #: destination = addend - left
    SUBTRACT = 5


#: Where each field of a command starts.
FIELDS = {"opcode": 0, "destination": 4, "left": 10, "right": 16, "addend": 22, "modulus": 28}
MAX_SLOTS, MAX_MODULI = 64, 16
#: The ORDER word has the first position in its low half, and a quarter of the stride above.
STRIDE_SHIFT = 16


def command(opcode: Opcode, **fields: int) -> int:
    return sum(value << FIELDS[name] for name, value in {"opcode": opcode, **fields}.items())


@dataclass(frozen=True)
class Pass:
    """destination = x ± y × w, on parts. Without `w` it is 1, or with `twist` each row's own point."""

    destination: Value
    y: Value
    x: Value = None
    w: Value = None
    twist: bool = False


class Sequencer(Logic):
    """While `issuing`, `row` is the next row; in a transform, its partner is `row | partner`.

    The position in a pass starts anywhere and moves by any stride that is 1 mod 4, which shuffles the
    work and still visits the banks in turn. `drain` idle cycles follow each pass.
    """

    def __init__(self, ring: Ring, lane_bits: int, slots: int, moduli: int, drain: int) -> None:
        super().__init__("sequencer")
        row_bits = ring.rounds - lane_bits
        slot_bits = max(1, (slots - 1).bit_length())
        #: An incomplete product needs one part of scratch space.
        self.parts = slots * ring.parts + ring.incomplete
        part_bits = max(1, (self.parts - 1).bit_length())

        self.start = Signal()
        self.set_order = Signal()
        self.word = Signal(32)
        self.busy = self.signal("busy")
        self.modulus = self.signal("modulus", max(1, (moduli - 1).bit_length()))
        #: A round pairs the coefficients whose indices differ in this bit.
        self.distance = self.signal("distance", ring.rounds.bit_length())
        self.row = self.signal("row", row_bits)
        self.partner = self.signal("partner", row_bits)
        self.destination, self.x, self.y, self.w = (
            self.signal(f"{name}_part", part_bits) for name in ("destination", "x", "y", "w")
        )
        self.uses_x, self.uses_w, self.twist = (self.signal(name) for name in ("uses_x", "uses_w", "twist"))

        # # #

        opcode = self.signal("opcode", 3)
        slot = {name: self.signal(name, slot_bits) for name in ("destination", "left", "right", "addend")}
        step = self.signal("step", 3 if ring.incomplete else 1)
        last_step = self.signal("last_step")
        self.inverse = self.wire("inverse", opcode == Opcode.INVERSE)
        self.transform = self.wire("transform", opcode <= Opcode.INVERSE)
        self.subtract = self.wire("subtract", opcode == Opcode.SUBTRACT)
        self.last_round = self.wire("last_round", self.distance == Mux(self.inverse, ring.rounds - 1, 0))

        # What each step of each command does.
        programs = {code: self._passes(code, ring, slot, slots) for code in Opcode}
        decoded = {
            int(code): Case(
                step,
                {
                    i: [*self._apply(work), last_step.eq(i == len(passes) - 1)]
                    for i, work in enumerate(passes)
                },
            )
            for code, passes in programs.items()
        }
        self.comb += [last_step.eq(1), Case(opcode, decoded)]

        # Rounds within steps.
        elapsed = self.signal("elapsed", ((1 << row_bits) + drain).bit_length())
        length = Mux(self.transform, 1 << row_bits - 1, 1 << row_bits)
        self.issuing = self.wire("issuing", self.busy & (elapsed < length))
        fields = {"opcode": opcode, "modulus": self.modulus, **slot}
        starts_inverse = self.word[: len(opcode)] == Opcode.INVERSE
        next_pass = If(
            self.transform & ~self.last_round,
            self.distance.eq(Mux(self.inverse, self.distance + 1, self.distance - 1)),
        ).Else(
            self.distance.eq(Mux(self.inverse, 0, ring.rounds - 1)),
            If(last_step, self.busy.eq(0)).Else(step.eq(step + 1)),
        )
        self.sync += If(
            self.start,
            *(field.eq(self.word[FIELDS[name] :]) for name, field in fields.items()),
            self.distance.eq(Mux(starts_inverse, 0, ring.rounds - 1)),
            self.busy.eq(1),
            step.eq(0),
            elapsed.eq(0),
        ).Elif(
            self.busy,
            If(elapsed == length + (drain - 1), elapsed.eq(0), next_pass).Else(elapsed.eq(elapsed + 1)),
        )

        # The order of the rows.
        position = self.signal("position", row_bits)
        stride = self.signal("stride", max(1, row_bits - 2))
        self.sync += If(self.set_order, position.eq(self.word), stride.eq(self.word[STRIDE_SHIFT:])).Elif(
            self.issuing, position.eq(position + Cat(C(1, 2), stride))
        )
        self._choose_rows(list(position), lane_bits)

    def _choose_rows(self, position: list[Value], lane_bits: int) -> None:
        pair = position[:-1]
        # Rows that differ in bit 0 alternate between the two parities of the other bits.
        neighbours = [self.row.eq(Cat(0, parity(pair), *pair[1:])), self.partner.eq(1)]
        distant: dict[int | str, list[Value]] = {
            lane_bits + bit: [self.row.eq(Cat(*pair[:bit], 0, *pair[bit:])), self.partner.eq(1 << bit)]
            for bit in range(1, len(position))
        }
        self.comb += If(self.transform, Case(self.distance, {**distant, "default": neighbours})).Else(
            self.row.eq(Cat(position[0], parity(position[1:]), *position[2:]))
        )

    def _apply(self, work: Pass) -> list[Value]:
        statements = [self.destination.eq(work.destination), self.y.eq(work.y), self.twist.eq(work.twist)]
        for part, used, value in ((self.x, self.uses_x, work.x), (self.w, self.uses_w, work.w)):
            if value is not None:
                statements += [part.eq(value), used.eq(1)]
        return statements

    @staticmethod
    def _passes(opcode: Opcode, ring: Ring, slot: dict[str, Signal], slots: int) -> list[Pass]:
        def parts(name: str) -> list[Value]:
            return [Cat(C(odd, 1), slot[name]) for odd in (0, 1)] if ring.incomplete else [slot[name]]

        destination, left, right, addend = map(parts, ("destination", "left", "right", "addend"))
        if opcode in (Opcode.FORWARD, Opcode.INVERSE):
            return [Pass(part, part, part) for part in destination]
        if opcode in (Opcode.ADD, Opcode.SUBTRACT):
            return [Pass(*operands) for operands in zip(destination, left, addend, strict=True)]
        if opcode == Opcode.MULTIPLY:
            addend = [None, None]
        if not ring.incomplete:
            return [Pass(destination[0], left[0], addend[0], right[0])]
        # BaseCaseMultiply of FIPS 203: (l0 r0 + l1 r1 γ) + (l0 r1 + l1 r0) X.
        scratch = 2 * slots
        return [
            Pass(scratch, right[1], twist=True),
            Pass(destination[0], left[0], addend[0], right[0]),
            Pass(destination[0], left[1], destination[0], scratch),
            Pass(destination[1], left[0], addend[1], right[1]),
            Pass(destination[1], left[1], destination[1], right[0]),
        ]
