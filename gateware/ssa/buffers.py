"""An element's memory: buffers that take turns as source and target, each with a bank for every lane.

The bank of a position is its lowest bits xor its highest. Reads take neighbouring positions, and writes
positions that differ in their highest bits, so both meet every bank once.
"""

from typing import NamedTuple

from migen import READ_FIRST, C, Cat, Memory, Mux, Signal

from sidelab.gateware.ntt.arithmetic import Logic, Value, any_of, gated
from sidelab.gateware.ssa.field import WIDTH
from sidelab.gateware.ssa.plan import BUFFERS, Plan


class Packet(NamedTuple):
    """A write: each of the enabled `lanes` goes to `position`, with the lane's number above it."""

    lanes: Value
    position: Value
    points: list[Value]


class Buffers(Logic):
    """Stores `packet` in the buffer `target`. Each `reader` adds a way to read a row, a cycle later."""

    def __init__(self, name: str, plan: Plan, packet: Packet, target: Value) -> None:
        super().__init__(name)
        self.plan = plan
        lane_bits, position = plan.lane_bits, list(packet.position)
        skew = position[:lane_bits]
        words = [Cat(point, packet.lanes[lane]) for lane, point in enumerate(packet.points)]
        self.ports: list[list] = [[] for _ in range(BUFFERS)]
        self.requests: list[list[tuple[Value, Value]]] = [[] for _ in range(BUFFERS)]
        for bank, word in enumerate(self._permuted("write", words, skew)):
            lane = [bit ^ C(bank >> level & 1, 1) for level, bit in enumerate(skew)]
            for buffer in range(BUFFERS):
                memory = Memory(WIDTH, 1 << plan.row_bits, name=f"{name}{buffer}_bank{bank}")
                writer = memory.get_port(write_capable=True, async_read=True)
                reader = memory.get_port(has_re=True, mode=READ_FIRST)
                self.specials += memory, writer, reader
                self.ports[buffer].append(reader)
                self.comb += [
                    writer.adr.eq(Cat(*position[lane_bits:], *lane)),
                    writer.dat_w.eq(word[:WIDTH]),
                    writer.we.eq(word[WIDTH] & (target == buffer)),
                ]

    def reader(self, name: str, enables: dict[int, Value], row: Signal) -> list[Value]:
        """The lanes of `row` in the buffer that is enabled, or zeros."""
        outputs = []
        for buffer, wanted in enables.items():
            enable = self.wire(f"{name}_reads{buffer}", wanted, 1)
            self.requests[buffer].append((enable, row))
            chosen = self.register(f"{name}_from{buffer}", enable)
            outputs.append([gated(chosen, port.dat_r) for port in self.ports[buffer]])
        top = list(row)[len(row) - self.plan.lane_bits :]
        skew = list(self.register(f"{name}_skew", Cat(top))) if top else []
        return self._permuted(name, [any_of(bank) for bank in zip(*outputs, strict=True)], skew)

    def do_finalize(self) -> None:
        for ports, requests in zip(self.ports, self.requests, strict=True):
            row, enable = (
                any_of([gated(*request) for request in requests]),
                any_of([on for on, _ in requests]),
            )
            self.comb += [statement for port in ports for statement in (port.adr.eq(row), port.re.eq(enable))]

    def _permuted(self, name: str, words: list[Value], skew: list[Value]) -> list[Value]:
        """Word i comes from word i xor `skew`."""
        words = [self.wire(f"{name}{i}", word) for i, word in enumerate(words)]
        for level, bit in enumerate(skew):
            swapped = (Mux(bit, words[i ^ 1 << level], word) for i, word in enumerate(words))
            words = [self.wire(f"{name}{i}_level{level}", word) for i, word in enumerate(swapped)]
        return words
