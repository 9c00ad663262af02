"""Finds a netlist's units, and calls them from a cycle."""

from collections.abc import Callable, Mapping

from sidelab.lab.netlist.graph import Netlist, ReadPort, WritePort
from sidelab.lab.sim.codegen.banks import with_banks
from sidelab.lab.sim.codegen.ir import Function
from sidelab.lab.sim.codegen.memory_ports import PortWriter
from sidelab.lab.sim.codegen.products import with_products
from sidelab.lab.sim.codegen.units import Toggles, Unit
from sidelab.lab.sim.groups import in_group


def with_units(netlist: Netlist, counted: dict[int, int]) -> tuple[Netlist, dict[int, int]]:
    """The same state, wires and counts. The nets that are left in `counted` are for the caller to count."""
    return with_banks(*with_products(netlist, counted))


class UnitWriter:
    """The units' `Place`."""

    def __init__(
        self,
        ports: PortWriter,
        netlist: Netlist,
        home: Mapping[int, int],
        allocate: Callable[[int], int],
        count: Callable[[Function, Toggles], None],
    ) -> None:
        self._ports, self._home, self._count, self.shared = ports, home, count, ports.shared
        self._own = {
            unit.name: allocate(unit.own_planes) for unit in netlist.memories if isinstance(unit, Unit)
        }

    def own(self, unit: Unit) -> int:
        return self._own[unit.name]

    def home(self, q: int) -> int:
        return self._home[q]

    def delayed(self, weight: int) -> int:
        return in_group(weight, self._ports.layout.counter_groups)

    def count(self, f: Function, toggles: Toggles) -> None:
        self._count(f, toggles)

    def fetch(self, cycle: Function, unit: Unit, port: ReadPort, first: int) -> None:
        unit.write_fetch(self._call_new(cycle, "fetch"), self, port, first)

    def store(self, cycle: Function, unit: Unit, port: WritePort, first: int) -> None:
        """After every fetch, and before the counters are read out."""
        unit.write_store(self._call_new(cycle, "store"), self, port, first)

    def _call_new(self, cycle: Function, kind: str) -> Function:
        ports = self._ports
        f = Function(f"{kind}{len(ports.functions)}", ports.layout.lanes, ports.ternary)
        ports.functions[f.name,] = f
        cycle.call(f.name, "%base")
        return f
