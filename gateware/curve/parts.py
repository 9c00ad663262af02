"""Small pieces that the accelerator's units share."""

from typing import Any

from migen import Array, Cat, If, Memory, Module, Replicate, Signal, log2_int
from migen.fhdl.specials import READ_FIRST

#: A Migen expression.
Value = Any


def register(name: str, bits: int = 1) -> Signal:
    """Datapath state, which is written before it is read and so needs no reset."""
    return Signal(bits, name_override=name, reset_less=True)


def control(name: str, bits: int = 1) -> Signal:
    return Signal(bits, name_override=name)


def index_bits(count: int) -> int:
    return max(1, (count - 1).bit_length())


def masked(value: Value, keep: Value) -> Value:
    return value & Replicate(keep, len(value))


class Logic(Module):
    def wire(self, value: Value, bits: int | None = None) -> Signal:
        """Fixes an expression's width, which Verilog would otherwise take from its context."""
        signal = Signal(bits or len(value))
        self.comb += signal.eq(value)
        return signal

    def delayed(self, name: str, value: Value, enable: Value = 1, reset: bool = False) -> Signal:
        signal = (control if reset else register)(name, len(value))
        self.sync += If(enable, signal.eq(value))
        return signal


class Store(Logic):
    """A memory with synchronous ports that may be narrower than its rows. Addresses count a port's words.

    No result depends on reading a row in the cycle that writes it.
    """

    def __init__(self, name: str, width: int, depth: int, init: list[int] | None = None) -> None:
        self.specials.memory = Memory(width, max(2, depth), init=init, name=name)
        self.name, self.width = name, width

    def write(self, enable: Value, address: Value, data: Value) -> None:
        parts = self.width // len(data)
        part = self.wire(address)[: log2_int(parts)] if parts > 1 else None
        strobes = enable if part is None else Cat(enable & (part == n) for n in range(parts))
        self.write_parts(strobes, self.wire(address) >> log2_int(parts), Replicate(data, parts))

    def write_parts(self, strobes: Value, row: Value, data: Value) -> None:
        """Writes those of the row's equal parts whose strobe is high."""
        granularity = self.width // len(strobes)
        # Nothing uses this port's read half, so synthesis drops it.
        port = self.memory.get_port(write_capable=True, we_granularity=granularity, mode=READ_FIRST)
        self.specials += port
        self.comb += [port.we.eq(strobes), port.adr.eq(row), port.dat_w.eq(data)]

    def read_row(self, enable: Value, row: Value) -> Signal:
        """The row, from the next cycle until the next read."""
        port = self.memory.get_port(has_re=True, mode=READ_FIRST)
        self.specials += port
        self.comb += [port.re.eq(enable), port.adr.eq(row)]
        return port.dat_r

    def read(self, enable: Value, address: Value, bits: int) -> Value:
        row = self.read_row(enable, self.wire(address) >> log2_int(self.width // bits))
        return self.part_of(row, enable, address, bits)

    def part_of(self, row: Signal, enable: Value, address: Value, bits: int) -> Value:
        """The word at `address` within `row`, which was read under the same `enable`."""
        if bits == self.width:
            return row
        part = self.delayed(f"{self.name}_part", self.wire(address, log2_int(self.width // bits)), enable)
        return self.wire(Array(row[at : at + bits] for at in range(0, self.width, bits))[part], bits)


class Transfer(Logic):
    """Counts the words of one operand on its way from or to a unit, from the cycle after `start`."""

    def __init__(self, name: str, words: int, start: Value, unit: Value) -> None:
        self.active = control(f"{name}_active")
        self.word = control(f"{name}_word", index_bits(words))
        self.first = self.delayed(f"{name}_first", start, reset=True)
        self.unit = self.delayed(f"{name}_unit", unit, start)
        self.last = self.wire(self.active & (self.word == words - 1))
        self.free = self.wire(~self.active | self.last)

        # # #

        self.sync += (
            If(start, self.active.eq(1), self.word.eq(0))
            .Elif(self.last, self.active.eq(0))
            .Elif(self.active, self.word.eq(self.word + 1))
        )
