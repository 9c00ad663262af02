"""Kernels hold an address in 32 bits, however wide the design's is."""

from dataclasses import replace
from functools import partial, reduce

from sidelab.lab.netlist.cells import OR, GateWriter
from sidelab.lab.netlist.graph import Netlist, Origin

_ADDRESS_BITS = 32


def with_short_addresses(netlist: Netlist) -> Netlist:
    """No memory reaches 2**31, so one bit can stand for all from there on."""
    widths = [len(port.address) for memory in netlist.memories for port in memory.reads]
    widths += [len(port.address) for memory in netlist.memories for port in memory.writes]
    if max(widths, default=0) <= _ADDRESS_BITS:
        return netlist
    netlist = replace(netlist, gates=dict(netlist.gates))
    either = partial(GateWriter(netlist, Origin("")).gate, OR)

    def shortened(address: tuple[int, ...]) -> tuple[int, ...]:
        low, high = address[: _ADDRESS_BITS - 1], address[_ADDRESS_BITS - 1 :]
        return (*low, reduce(either, dict.fromkeys(high))) if high else low

    netlist.memories = [
        replace(
            memory,
            reads=[port._replace(address=shortened(port.address)) for port in memory.reads],
            writes=[port._replace(address=shortened(port.address)) for port in memory.writes],
        )
        for memory in netlist.memories
    ]
    return netlist
