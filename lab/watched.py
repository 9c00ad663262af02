"""A simulation in which the host can see every net that has a name in the RTL."""

from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from sidelab.lab.cache import digest
from sidelab.lab.design import Design
from sidelab.lab.sim.kernel import compile_kernel, widest_lanes
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.sim.netlist import ONE, ZERO, Netlist
from sidelab.lab.sim.simulation import Simulation

#: The wire that holds `Watched.nets`.
WIRE = "$watched"
_recent: list["Watched"] = []


class Signal(NamedTuple):
    name: str
    #: "register", "memory" for a port, "wire", or "logic" for the unnamed gates of a source line.
    kind: str
    block: str
    #: "file:line", if known.
    source: str
    bits: int


class Watched:
    def __init__(self, design: Design) -> None:
        self.design, self.model = design, loaded(design)
        netlist = self.model.netlist
        owners = _owners(netlist, with_logic=design.circuit.as_written)
        tested = sorted(owners, key=lambda net: (owners[net], net))
        #: Of the hardware. Their nets come first in `nets`, signal after signal.
        self.signals = [
            signal._replace(bits=len(list(nets))) for signal, nets in groupby(tested, owners.__getitem__)
        ]
        self.tested = len(tested)
        evaluated = {ZERO, ONE, *netlist.combinational_inputs(), *(ff.q for ff in netlist.flip_flops)}
        shown = [net for nets in netlist.declared.values() for net in nets if net in evaluated]
        self.nets = tuple(dict.fromkeys([*tested, *shown]))

    @cached_property
    def _simulation(self) -> Simulation:
        netlist = self.model.netlist
        wires, key = {**netlist.wires, WIRE: self.nets}, digest(netlist.key, WIRE, self.nets)
        return self.model.from_reset(compile_kernel(replace(netlist, wires=wires, key=key), widest_lanes()))

    def booted(self) -> Simulation:
        self._simulation.force([])
        self.model.boot(self._simulation)
        return self._simulation


def watched(design: Design) -> Watched:
    """The one that is kept between batches."""
    if not _recent or _recent[0].design is not design:
        _recent[:] = [Watched(design)]
    return _recent[0]


def _owners(netlist: Netlist, with_logic: bool) -> dict[int, Signal]:
    """The signal of each net of the hardware. Logic that was optimised has lost its names and lines."""
    owners = {}
    if with_logic:
        for net, (_, _, origin) in netlist.gates.items():
            block = origin.instance.partition(".")[0] or "top"
            owners[net] = Signal(
                f"logic at {origin.source or origin.instance or 'top'}", "logic", block, origin.source, 0
            )
        # The outermost name of a net wins.
        for name in sorted(
            netlist.declared, key=lambda name: (name.count("."), -len(netlist.declared[name])), reverse=True
        ):
            if nets := [net for net in netlist.declared[name] if net in netlist.gates]:
                owners |= dict.fromkeys(nets, owners[nets[0]]._replace(name=name, kind="wire"))
    physical = netlist.physical_nets() - {ZERO, ONE}
    for memory in netlist.memories:
        if not any(physical.intersection(port.data) for port in memory.reads):
            continue
        ports = {
            "write enable": [net for port in memory.writes for net in port.enables],
            "write address": [net for port in memory.writes for net in port.address],
            "read address": [net for port in memory.reads for net in port.address],
            "write data": [net for port in memory.writes for net in port.data],
            # A port that can be idle has a register behind it, and no defined value of its own.
            "read data": [net for port in memory.reads if port.enable == ONE for net in port.data],
        }
        for part, nets in ports.items():
            owners |= dict.fromkeys(nets, Signal(f"{memory.name} ({part})", "memory", memory.block, "", 0))
    firsts: dict[str, Signal] = {}
    for ff in netlist.flip_flops:
        signal = Signal(ff.register, "register", ff.block, ff.source * with_logic, 0)
        owners[ff.q] = firsts.setdefault(ff.register, signal)
    return {net: signal for net, signal in owners.items() if net in physical}
