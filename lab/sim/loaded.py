"""A design with its netlist, kernels and booted state, kept between batches."""

from collections.abc import Hashable
from functools import cached_property

from sidelab.lab import power
from sidelab.lab.design import Design
from sidelab.lab.sim.counters import Counted
from sidelab.lab.sim.kernel import Kernel, compile_kernel
from sidelab.lab.sim.simulation import Simulation, Snapshot
from sidelab.lab.sim.synthesis import synthesize

_KEPT_DESIGNS = 3
_recent: dict[int, "LoadedDesign"] = {}


class LoadedDesign:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.netlist = synthesize(design.circuit)
        #: The fewest cycles that earlier batches took to reach a window.
        self.leads: dict[Hashable, int] = {}
        self._simulations: dict[tuple[int, bool], Simulation] = {}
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
        """The one simulation of this kind, in whatever state its last user left it."""
        if (lanes, counting) not in self._simulations:
            counted = self._counted if counting else None
            self._simulations[lanes, counting] = self.from_reset(compile_kernel(self.netlist, lanes, counted))
        return self._simulations[lanes, counting]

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
    model = _recent.pop(id(design)) if id(design) in _recent else LoadedDesign(design)
    _recent[id(design)] = model
    if len(_recent) > _KEPT_DESIGNS:
        del _recent[next(iter(_recent))]
    return model
