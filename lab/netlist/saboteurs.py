"""Lets a fault reach storage that loads within a cycle, though faults are injected between cycles.

A saboteur is two flip-flops, which say what a 0 and what a 1 become just after such a load. They rest at 0
and 1, and return there after a cycle. A fault that is applied to both thus does the same to the stored bit.
"""

from collections import defaultdict
from typing import NamedTuple

from sidelab.lab.netlist.cells import MUX
from sidelab.lab.netlist.graph import ONE, ZERO, FlipFlop
from sidelab.lab.netlist.logic import Logic


class _Saboteur(NamedTuple):
    tick: int
    registers: tuple[str, ...]


class Saboteurs:
    def __init__(self, logic: Logic) -> None:
        self._logic = logic
        self._added: dict[FlipFlop, list[_Saboteur]] = defaultdict(list)
        #: For each latch, the ticks in which it is sure to be closed.
        self.closed: dict[int, list[int]] = defaultdict(list)

    def insert(self, storage: FlipFlop, tick: int, value: int) -> int:
        """`value` as a fault leaves it."""
        netlist = self._logic.netlist
        nets, names = netlist.add_nets(2), tuple(f"${storage.register} {tick} {level}" for level in (0, 1))
        for level, q, name in zip((ZERO, ONE), nets, names, strict=True):
            netlist.flip_flops.append(FlipFlop(name, storage.bit, q, level, level, storage.block, added=True))
        self._added[storage].append(_Saboteur(tick, names))
        return self._logic.gate(MUX, *nets, value)

    def sites(self, each_tick: bool) -> dict[str, dict[int, tuple[str, ...]]]:
        """For `Ticks.fault_sites`. A register's name stands for its last load, or for a latch's closing.

        With `each_tick`, the other loads get names too, as their values may be gone by the last.
        """
        sites: dict[str, dict[int, tuple[str, ...]]] = defaultdict(dict)
        for storage, saboteurs in self._added.items():
            closed = self.closed.get(storage.q, [])
            places = {0: (storage.register, ""), **dict(saboteurs)}
            named = max(places.keys() & closed or places)
            every = [storage.register, *(name for saboteur in saboteurs for name in saboteur.registers)]
            for tick in dict(saboteurs).keys() | {named} if each_tick else [named]:
                name = storage.register if tick == named else f"{storage.register}@{tick}"
                sites[name][storage.bit] = (
                    *places[tick],
                    *(other for other in every if other not in places[tick]),
                )
        return dict(sorted(sites.items()))
