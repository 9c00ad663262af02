"""Chooses the kernel that gets through a batch soonest. Results do not depend on the choice."""

from collections.abc import Sequence

from sidelab.lab.design import Design, Execution
from sidelab.lab.sim.kernel import NARROW_LANES, WORD_LANES, WordKernel, is_compiled, lanes_for
from sidelab.lab.sim.loaded import Weighting, loaded
from sidelab.lab.sim.simulation import Simulation

#: Nanoseconds a cycle: of one run on words for each piece of its program, and of the narrow kernel for each
#: gate and flip-flop. Both vary some threefold with a design's activity, but together.
_PIECE, _GATE, _COUNTED_GATE = 0.5, 0.1, 0.6
#: For each gate, the nanoseconds that a process may lose on words to spare the compiling of a kernel, which
#: takes several times as long.
_ALLOWANCE = 10_000


def choose_lanes(
    design: Design, executions: Sequence[Execution], max_cycles: int, weighting: Weighting | None = None
) -> int:
    """WORD_LANES, or the width of a kernel on lanes. With a `weighting`, toggles are to be counted."""
    if len(executions) > NARROW_LANES:
        return lanes_for(len(executions))
    model = loaded(design)
    kernel, gates = (
        model.simulation(WORD_LANES).kernel,
        len(model.netlist.gates) + len(model.netlist.flip_flops),
    )
    assert isinstance(kernel, WordKernel)
    on_words = len(executions) * len(kernel.program.code.pieces) * _PIECE
    lost = on_words - gates * (_COUNTED_GATE if weighting else _GATE)
    if lost <= 0 and len(executions) <= WORD_LANES:
        return WORD_LANES
    if is_compiled(model.netlist, NARROW_LANES, model.weights(weighting)):
        return NARROW_LANES
    # Only running an execution tells how long it is.
    allowance = model.keep((choose_lanes, weighting), lambda: [gates * _ALLOWANCE])
    if (cycles := int(allowance[0] // on_words)) < max_cycles:
        simulation = model.booted(WORD_LANES)
        design.driver.start(simulation, [executions[0]] * WORD_LANES)
        if (max_cycles := simulation.run(cycles, until=design.probes.done).cycles) == cycles:
            return NARROW_LANES
    allowance[0] -= int(max_cycles * on_words)
    return WORD_LANES


def start_alone(design: Design, execution: Execution, max_cycles: int) -> Simulation:
    """A simulation that counts nothing, with `execution` started in every lane."""
    simulation = loaded(design).booted(choose_lanes(design, [execution], max_cycles))
    design.driver.start(simulation, [execution] * simulation.lanes)
    return simulation
