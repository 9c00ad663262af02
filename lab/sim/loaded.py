"""A design with its netlist, kernels and booted state, kept between batches."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from sidelab.lab.design import Design
from sidelab.lab.netlist.graph import Netlist
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.sim.kernel import CycleKernel, compile_kernel
from sidelab.lab.sim.observing import most_toggles
from sidelab.lab.sim.simulation import Simulation, Snapshot
from sidelab.lab.support.collector import collector_paused

_KEPT_DESIGNS = 3
_Kept = TypeVar("_Kept")


class Weighting(Hashable, Protocol):
    """Says what a kernel counts, as a power model does."""

    def weigh_nets(self, netlist: Netlist) -> dict[int, int]: ...


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.kept: dict[Hashable, Any] = {}


#: By the design's identity: those that a thread has used last, and those that any thread still holds.
_recent = _PerThread()
_alive: WeakValueDictionary[int, "LoadedDesign"] = WeakValueDictionary()


class LoadedDesign:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.netlist = synthesize(design.circuit)
        #: The fewest cycles that earlier batches took to reach a window.
        self.leads: dict[Hashable, int] = {}
        self._threads = _PerThread()
        self._booted: Snapshot | None = None

    @collector_paused()
    def keep(self, key: Hashable, make: Callable[[], _Kept]) -> _Kept:
        """What `make` gave this thread before, in whatever state its last user left it.

        Threads that shared a simulation would mix their executions.
        """
        if key not in (kept := self._threads.kept):
            kept[key] = make()
        return kept[key]

    def weights(self, weighting: Weighting | None) -> dict[int, int]:
        return self.keep(weighting, lambda: weighting.weigh_nets(self.netlist) if weighting else {})

    def total_weight(self, weighting: Weighting) -> int:
        return self.keep((sum, weighting), lambda: most_toggles(self.netlist, self.weights(weighting)))

    def from_reset(self, kernel: CycleKernel) -> Simulation:
        """A new simulation with the memory images in place and no cycle run."""
        simulation = Simulation(kernel)
        for name, image in self.design.images.items():
            simulation.write_memory(name, 0, image.words)
        return simulation

    def simulation(self, lanes: int, weighting: Weighting | None = None) -> Simulation:
        """The one that is kept. It counts toggles if there is a `weighting`."""
        return self.keep(
            (lanes, weighting),
            lambda: self.from_reset(compile_kernel(self.netlist, lanes, self.weights(weighting))),
        )

    def boot(self, simulation: Simulation) -> Simulation:
        """Makes every lane of any simulation of this netlist wait for work."""
        if self._booted is None:
            fresh = self.from_reset(simulation.kernel)
            self.design.driver.boot(fresh)
            self._booted = fresh.save(0)
        simulation.load(self._booted)
        return simulation

    def booted(self, lanes: int, weighting: Weighting | None = None) -> Simulation:
        return self.boot(self.simulation(lanes, weighting))


def loaded(design: Design) -> LoadedDesign:
    model, recent = _alive.get(id(design)) or LoadedDesign(design), _recent.kept
    recent.pop(id(design), None)
    recent[id(design)] = _alive[id(design)] = model
    if len(recent) > _KEPT_DESIGNS:
        del recent[next(iter(recent))]
    return model
