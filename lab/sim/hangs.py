"""Names the step of a description in which an execution hung or was stopped."""

from typing import Protocol, runtime_checkable

from sidelab.lab.design import Design, Execution
from sidelab.lab.sim.kernel import lanes_for
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.sim.simulation import Simulation


@runtime_checkable
class SteppingDriver(Protocol):
    """A step is named by its file, its line and its text."""

    def active_steps(self, simulation: Simulation, lane: int) -> list[str]:
        """Those that take the next cycle."""

    def stopping_step(self, simulation: Simulation, lane: int) -> str | None:
        """The one that ended the execution early, if any did."""


def waiting_steps(design: Design, execution: Execution, max_cycles: int) -> str | None:
    """Simulates `execution` again. None if it ends, or if the design has no steps."""
    if not isinstance(driver := design.driver, SteppingDriver):
        return None
    return " and ".join(driver.active_steps(_after(design, execution, max_cycles), 0)) or None


def hang_clause(design: Design, execution: Execution, max_cycles: int) -> str:
    """For the end of a message about a hang."""
    steps = waiting_steps(design, execution, max_cycles)
    return f", as it still waits in {steps}" if steps else ""


def stopping_step(design: Design, execution: Execution, max_cycles: int) -> str | None:
    if not isinstance(driver := design.driver, SteppingDriver):
        return None
    return driver.stopping_step(_after(design, execution, max_cycles), 0)


def _after(design: Design, execution: Execution, max_cycles: int) -> Simulation:
    simulation = loaded(design).booted(lanes_for(1))
    design.driver.start(simulation, [execution] * simulation.lanes)
    simulation.run(max_cycles, until=design.probes.done)
    return simulation
