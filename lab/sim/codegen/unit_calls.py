"""Finds a netlist's units, and calls them from a cycle."""

from collections.abc import Callable, Mapping

from sidelab.lab.netlist.graph import Netlist, ReadPort, WritePort
from sidelab.lab.sim.codegen.ir import Function
from sidelab.lab.sim.codegen.memory_ports import PortWriter
from sidelab.lab.sim.codegen.products import with_counted_arrays, with_word_products
from sidelab.lab.sim.codegen.units import Place, Toggles, Unit, Weight


def with_units(netlist: Netlist, counted: dict[int, Weight]) -> tuple[Netlist, dict[int, Weight]]:
    """The same state, wires and counts. The nets that are left in `counted` are for the caller to count."""
    return with_counted_arrays(netlist, counted) if counted else (with_word_products(netlist), counted)


class UnitWriter:
    def __init__(
        self,
        ports: PortWriter,
        netlist: Netlist,
        home: Mapping[int, int],
        allocate: Callable[[int], int],
        count: Callable[[Function, Toggles], None],
    ) -> None:
        self._ports = ports
        units = (memory for memory in netlist.memories if isinstance(memory, Unit))
        self._places = {u.name: Place(ports.shared, allocate(u.own_planes), home, count) for u in units}

    def fetch(self, cycle: Function, unit: Unit, port: ReadPort, first: int) -> None:
        unit.write_fetch(self._call_new(cycle, "fetch"), self._places[unit.name], port, first)

    def store(self, cycle: Function, unit: Unit, port: WritePort, first: int) -> None:
        """After every fetch, and before the counters are read out."""
        unit.write_store(self._call_new(cycle, "store"), self._places[unit.name], port, first)

    def _call_new(self, cycle: Function, kind: str) -> Function:
        ports = self._ports
        f = Function(f"{kind}{len(ports.functions)}", ports.layout.lanes, ports.ternary)
        ports.functions[f.name,] = f
        cycle.call(f.name, "%base")
        return f
