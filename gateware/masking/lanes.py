"""Keccak, and any other bitwise work, on 64-bit lanes in two Boolean shares."""

from typing import NamedTuple

from migen import READ_FIRST, Array, C, Cat, If, Memory, Mux, Signal

from sidelab.gateware.keccak import ROUNDS, rotations, round_constants
from sidelab.gateware.ntt.arithmetic import Logic, Value, gated

WIDTH, DEPTH = 64, 128
#: Lane 0 stands for no operand and no destination. The permutation works on STATE, and spoils all below FREE.
STATE, _MOVED, _PARITY, _TURNED, FREE = 1, 26, 51, 56, 61
#: An instruction reads what was written so many cycles before it, or earlier.
LATENCY = 3


class Instruction(NamedTuple):
    """destination = (a ^ b ^ c) rotated left, or with `chi` (a ^ ~b & c) rotated left; under a fresh mask.

    `b` and `c` come together, and must differ.
    """

    a: Value = 0
    b: Value = 0
    c: Value = 0
    chi: Value = 0
    #: One bit for each share: adds `word` to it, or copies that share of `a` to `word`.
    put: Value = 0
    take: Value = 0
    #: Add the shared `bit_in`, and the round's constant.
    bit: Value = 0
    iota: Value = 0
    destination: Value = 0
    rotation: Value = 0

    def encoded(self) -> Value:
        return sum(value << SHIFTS[name] for name, value in self._asdict().items())


#: `iota` is padded, so that the bus carries the last two in its address.
_BITS = Instruction(7, 7, 7, 1, 2, 2, 1, 5, 7, 6)
SHIFTS = {name: sum(_BITS[:place]) for place, name in enumerate(Instruction._fields)}


def keccak_round() -> list[Instruction]:
    """With empty instructions wherever a result is not yet written."""

    def column(x: int) -> range:
        return range(STATE + x, STATE + 25, 5)

    offsets = rotations()
    work = [Instruction(*column(x)[:3])._replace(destination=_MOVED + x) for x in range(5)]
    for first, rotation in ((_TURNED, 1), (_PARITY, 0)):
        for x in range(5):
            b, c = column(x)[3:]
            work.append(Instruction(_MOVED + x, b, c, destination=first + x, rotation=rotation))
    for x in (1, 2, 3, 4, 0):
        for y, lane in enumerate(column(x)):
            effect, moved = (_PARITY + (x - 1) % 5, _TURNED + (x + 1) % 5), y + 5 * ((2 * x + 3 * y) % 5)
            work.append(Instruction(lane, *effect, destination=_MOVED + moved, rotation=offsets[x + 5 * y]))
    for y in (0, 5, 10, 15, 20):
        # One share of b meets the other of c. In this order neither was the other a cycle before.
        for x in (0, 2, 4, 1, 3):
            a, b, c = (_MOVED + y + (x + ahead) % 5 for ahead in range(3))
            work.append(Instruction(a, b, c, chi=1, iota=int(x + y == 0), destination=STATE + x + y))
    program = list[Instruction]()
    for step in work:
        while any(earlier.destination in step[:3] for earlier in program[1 - LATENCY :]):
            program.append(Instruction())
        program.append(step)
    return program


class Lanes(Logic):
    """Each share has a memory and a datapath of its own. They meet only in a domain-oriented AND.

    Takes an `instruction` in each cycle of `issue`, and uses up `fresh` in each cycle of `drawing`.
    `bit_out` is the lowest bit of the result, two cycles after the issue. `permute` runs Keccak-f[1600].
    Every select that keeps shares apart is a register, so that it has no glitches.
    """

    def __init__(self, fresh: Value, bit_in: list[Value]) -> None:
        super().__init__("lanes")
        self.issue, self.permute = Signal(), Signal()
        self.instruction = Signal(sum(_BITS))
        #: What the processor writes and reads: public, or one share.
        self.word = self.signal("word", WIDTH, reset_less=True)

        # # #

        scripted, running, constant = self._sequence_rounds()
        issued = self.wire("issued", self.issue | running)
        encoded = self.wire("encoded", Mux(running, scripted, gated(self.issue, self.instruction)))
        now = Instruction(*(encoded[at : at + bits] for at, bits in zip(SHIFTS.values(), _BITS, strict=True)))
        _, self.drawing, writing = self.delays("valid", issued, 2, reset=True)
        self.busy = self.wire("busy", self.permuting | running | self.drawing | writing)
        uses_a = self.register("uses_a", now.a != 0)
        linear = self.register("linear", (now.b != 0) & ~now.chi)
        chi, put, take, bit = (
            self.register(name, getattr(now, name)) for name in ("chi", "put", "take", "bit")
        )
        iota = self.register("iota", now.iota[0])
        destination = self.delays("destination", now.destination, 2)[-1]
        rotation = self.delays("rotation", now.rotation, 2)[-1]

        memories = [Memory(WIDTH, DEPTH, name=f"lanes_share{share}") for share in range(2)]
        self.specials += memories
        # One more read leaves lane 0 in the ports, so that no share waits there for the next instruction.
        a, b, c = (
            [self._read(memory, lane, issued | self.drawing) for memory in memories] for lane in now[:3]
        )
        mask, self.bit_out = self.wire("mask", gated(self.drawing, fresh)), []
        for share, memory in enumerate(memories):
            factor = self.wire(f"factor{share}", gated(chi, b[share] if share else ~b[share]))
            own = gated(uses_a, a[share]) ^ gated(linear, b[share] ^ c[share]) ^ (factor & c[share])
            own ^= gated(put[share], self.word) ^ (bit & bit_in[share])
            inner = self.register(f"inner{share}", own if share else own ^ gated(iota, constant))
            cross = self.register(f"cross{share}", factor & c[1 - share] ^ mask)
            result = self.wire(f"sum{share}", inner ^ cross)
            for stage, turn in enumerate(rotation):
                turned = Cat(result[-(1 << stage) :], result[: -(1 << stage)])
                result = self.wire(f"turned{share}_{stage}", Mux(turn, turned, result))
            port = memory.get_port(write_capable=True, mode=READ_FIRST)
            self.specials += port
            self.comb += [port.adr.eq(destination), port.dat_w.eq(result), port.we.eq(destination != 0)]
            self.sync += If(take[share], self.word.eq(a[share]))
            self.bit_out.append(result[0])

    def _read(self, memory: Memory, address: Value, enable: Value) -> Value:
        port = memory.get_port(has_re=True, mode=READ_FIRST)
        self.specials += port
        self.comb += [port.adr.eq(address), port.re.eq(enable)]
        return port.dat_r

    def _sequence_rounds(self) -> tuple[Value, Value, Value]:
        """The permutation's instruction, whether there is one, and the round's constant."""
        program = keccak_round()
        script = Memory(sum(_BITS), len(program), [step.encoded() for step in program], name="lanes_round")
        self.specials += script
        self.permuting = self.signal("permuting")
        step, index = self.signal("step", len(program).bit_length()), self.signal("round_index", 5)
        self.sync += [
            If(self.permute, self.permuting.eq(1), step.eq(0), index.eq(0)),
            If(self.permuting, step.eq(step + 1)),
            If(step == len(program) - 1, step.eq(0), index.eq(index + 1)),
            If((step == len(program) - 1) & (index == ROUNDS - 1), self.permuting.eq(0)),
        ]
        constant = self.wire("constant", Array(C(each, WIDTH) for each in round_constants())[index])
        running = self.register("running", self.permuting, reset=True)
        return self._read(script, step, self.permuting), running, constant
