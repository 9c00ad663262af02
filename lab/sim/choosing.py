"""Chooses the kernel that gets through a batch soonest. Results do not depend on the choice."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sidelab.lab.batches import Executions
from sidelab.lab.design import Design, Execution
from sidelab.lab.sim.kernel import NARROW_LANES, WORD_LANES, WordKernel, is_compiled, widest_lanes
from sidelab.lab.sim.loaded import Weighting, loaded
from sidelab.lab.sim.simulation import Simulation

#: Nanoseconds a cycle: of one run on words for each piece of its program, and of the narrow kernel for each
#: gate and flip-flop. Both vary some threefold with a design's activity, but together.
_PIECE, _GATE, _COUNTED_GATE = 0.5, 0.1, 0.6
#: Nanoseconds for each gate: to compile a kernel, and that a process may spend on words to be spared that.
_COMPILING, _ALLOWANCE = 50_000, 10_000


def choose_lanes(
    design: Design, executions: Sequence[Execution], max_cycles: int, weighting: Weighting | None = None
) -> int:
    """WORD_LANES, or the width of a kernel on lanes. With a `weighting`, toggles are to be counted."""
    if len(executions) > NARROW_LANES:
        return widest_lanes()
    model = loaded(design)
    netlist, kernel = model.netlist, model.simulation(WORD_LANES).kernel
    assert isinstance(kernel, WordKernel)
    gates, per_gate = len(netlist.gates) + len(netlist.flip_flops), _COUNTED_GATE if weighting else _GATE
    on_words = len(executions) * len(kernel.program.code.pieces) * _PIECE
    if on_words <= gates * per_gate and len(executions) <= WORD_LANES:
        return WORD_LANES
    if is_compiled(netlist, NARROW_LANES, model.weights(weighting)):
        return NARROW_LANES
    if max_cycles * per_gate < _COMPILING and is_compiled(netlist, widest_lanes(), model.weights(weighting)):
        return widest_lanes()
    allowance = model.keep((choose_lanes, weighting), lambda: [gates * _ALLOWANCE])
    if (affordable := int(allowance[0] // on_words)) < max_cycles:
        # Only running an execution tells how long it is.
        simulation = model.booted(WORD_LANES)
        first = Executions.of(executions)[np.zeros(WORD_LANES, int)]
        design.driver.start(simulation, replace(first, before=None))
        if (max_cycles := simulation.run(affordable, until=design.probes.done).cycles) == affordable:
            return NARROW_LANES
    allowance[0] -= int(max_cycles * on_words)
    return WORD_LANES


def start_alone(design: Design, execution: Execution, max_cycles: int) -> Simulation:
    """A simulation that counts nothing, with `execution` started in every lane."""
    simulation = loaded(design).booted(choose_lanes(design, [execution], max_cycles))
    design.driver.start(simulation, [execution] * simulation.lanes)
    return simulation
