"""A design with its netlist, kernels and booted state, kept between batches."""

import threading
from collections.abc import Hashable
from functools import cached_property
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from sidelab.lab.design import Design
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.power import model as power
from sidelab.lab.sim.codegen.counters import Counted
from sidelab.lab.sim.kernel import Kernel, compile_kernel
from sidelab.lab.sim.simulation import Simulation, Snapshot

_KEPT_DESIGNS = 3
_Key = TypeVar("_Key")
_Kept = TypeVar("_Kept")


class PerThread(threading.local, Generic[_Key, _Kept]):
    """Where simulations are kept between batches. Threads that shared one would mix their executions."""

    def __init__(self) -> None:
        self.kept: dict[_Key, _Kept] = {}


#: By the design's identity: those that a thread has used last, and those that any thread still holds.
_recent: PerThread[int, "LoadedDesign"] = PerThread()
_alive: WeakValueDictionary[int, "LoadedDesign"] = WeakValueDictionary()


class LoadedDesign:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.netlist = synthesize(design.circuit)
        #: The fewest cycles that earlier batches took to reach a window.
        self.leads: dict[Hashable, int] = {}
        self._kernels: dict[tuple[int, bool], Kernel] = {}
        self._simulations: PerThread[tuple[int, bool], Simulation] = PerThread()
        self._booted: Snapshot | None = None

    @cached_property
    def _counted(self) -> dict[int, Counted]:
        return power.counting(self.netlist)

    @cached_property
    def total_weight(self) -> int:
        return sum(counted.weight for counted in self._counted.values())

    def from_reset(self, kernel: Kernel) -> Simulation:
        """A new simulation with the memory images in place and no cycle run."""
        simulation = Simulation(kernel)
        for name, image in self.design.images.items():
            simulation.write_memory(name, 0, image.words)
        return simulation

    def simulation(self, lanes: int, counting: bool = False) -> Simulation:
        """This thread's simulation of this kind, in whatever state its last user left it."""
        kind, simulations = (lanes, counting), self._simulations.kept
        if kind not in self._kernels:
            self._kernels[kind] = compile_kernel(self.netlist, lanes, self._counted if counting else None)
        if kind not in simulations:
            simulations[kind] = self.from_reset(self._kernels[kind])
        return simulations[kind]

    def boot(self, simulation: Simulation) -> None:
        """Makes every lane of any simulation of this netlist wait for work."""
        if self._booted is None:
            fresh = self.from_reset(simulation.kernel)
            self.design.driver.boot(fresh)
            self._booted = fresh.save(0)
        simulation.load(self._booted)

    def booted(self, lanes: int, counting: bool = False) -> Simulation:
        simulation = self.simulation(lanes, counting)
        self.boot(simulation)
        return simulation


def loaded(design: Design) -> LoadedDesign:
    model, recent = _alive.get(id(design)) or LoadedDesign(design), _recent.kept
    recent.pop(id(design), None)
    recent[id(design)] = _alive[id(design)] = model
    if len(recent) > _KEPT_DESIGNS:
        del recent[next(iter(recent))]
    return model
