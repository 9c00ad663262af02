"""The polynomials' storage: four single-port banks of rows, each row a coefficient for every butterfly.

A row's bank is (its bit 0, the parity of its other bits). The two rows of a butterfly differ in one
bit, so they take two banks and leave the other two for the results that are written in that cycle.
The sequencer orders the rows so that no two ports ever want one bank.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import xor

from migen import NO_CHANGE, READ_FIRST, Cat, Memory

from sidelab.gateware.ntt.arithmetic import Logic, Value, any_of, gated

BANKS = 4


def parity(bits: Sequence[Value]) -> Value:
    return reduce(xor, bits)


@dataclass(frozen=True)
class Access:
    """A port's wish in this cycle. A write also has `data`, and in `lanes` the coefficients to store."""

    enable: Value
    part: Value
    row: Value
    data: Value = None
    lanes: Value = None


class Banks(Logic):
    """`read_data[name]` holds the row in the cycle after its read, and zero otherwise."""

    def __init__(
        self, parts: int, rows: int, lanes: int, width: int, ports: dict[str, Access], masked: bool
    ) -> None:
        super().__init__("bank")
        # A power of two, so that no address lies outside a bank.
        depth = max(2, (1 << (parts - 1).bit_length()) * rows // BANKS)
        self.bits = BANKS * depth * lanes * width
        hits, addresses = {}, {}
        for name, access in ports.items():
            row = list(self.wire(f"{name}_row", access.row))
            bank = self.wire(f"{name}_bank", Cat(row[0], parity(row[1:])))
            hits[name] = self.wire(f"{name}_hits", Cat(access.enable & (bank == i) for i in range(BANKS)))
            addresses[name] = self.wire(
                f"{name}_address", Cat(*row[2:], access.part), (depth - 1).bit_length()
            )
        reads = [name for name in ports if ports[name].data is None]
        writes = [name for name in ports if name not in reads]

        # No bank reads and writes at once, so both modes act alike. But unoptimised, NO_CHANGE is a port that
        # is open whenever it does not write, and would show the share at address 0 between reads.
        outputs, mode = [], READ_FIRST if masked else NO_CHANGE
        for i in range(BANKS):
            memory = Memory(lanes * width, depth, name=f"bank{i}")
            port = memory.get_port(write_capable=True, has_re=True, we_granularity=width, mode=mode)
            self.specials += memory, port
            self.comb += [
                port.adr.eq(any_of([gated(hits[name][i], addresses[name]) for name in ports])),
                port.re.eq(any_of([hits[name][i] for name in reads])),
                port.we.eq(any_of([gated(hits[name][i], ports[name].lanes) for name in writes])),
                port.dat_w.eq(any_of([gated(hits[name][i], ports[name].data) for name in writes])),
            ]
            outputs.append(port.dat_r)

        self.read_data = {}
        for name in reads:
            source = self.register(f"{name}_source", hits[name])
            row = any_of([gated(source[i], output) for i, output in enumerate(outputs)])
            self.read_data[name] = self.wire(f"{name}_data", row)
