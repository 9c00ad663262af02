"""When the device does what, for attacks that must know where to look.

An attacker who has the design can work this out from its code. Here simulated executions do it, on
inputs of the attacker's own and by default with the protections' generator off.
"""

from collections.abc import Sequence

import numpy as np

from sidelab.lab.bench import Window
from sidelab.lab.design import Execution
from sidelab.lab.power.simulated_bench import SimulatedBench
from sidelab.lab.sim.kernel import lanes_for
from sidelab.lab.sim.layout import lane_bits
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.sim.simulation import as_integers
from sidelab.targets.fields import Values, pack_fields
from sidelab.targets.target import Target

_BLOCK = 4096


def commits_in_phase(
    target: Target,
    operation_name: str,
    phase: str,
    commit: str,
    given: Values | None = None,
    visits: int = 1,
    entropy: bytes = bytes(32),
) -> tuple[np.ndarray, np.ndarray]:
    """The commits in the first visits to a phase, joined end to end: their cycles and last data wire."""
    design, operation = target.design, target.operation(operation_name)
    probe = next(each for each in design.probes.commits if each.name == commit)
    wires = [str(design.probes.phase), probe.data[-1], *probe.valid]
    inputs = pack_fields(operation.inputs, operation.draw(np.random.default_rng(0), given))
    simulation = loaded(design).booted(lanes_for(1))
    design.driver.start(
        simulation, [Execution(target.operations.index(operation), inputs, 0, entropy)] * simulation.lanes
    )
    data_start, data_end = np.cumsum([len(simulation.layout.wires[wire]) for wire in wires[:2]])
    visit = np.zeros((0, data_end + len(probe.valid)), np.uint8)
    inside = np.zeros(1, bool)
    while visits:
        bits = lane_bits(simulation.run(_BLOCK, record=wires).planes[..., :1])[..., 0]
        before, inside = inside[-1], as_integers(bits[:, :data_start]) == target.phases.index(phase) + 1
        ended = np.cumsum(np.append(before, inside[:-1]) & ~inside)
        visit = np.concatenate([visit, bits[inside & (ended < visits)]])
        visits = max(0, visits - int(ended[-1]))
    cycles = np.flatnonzero(visit[:, data_end:].all(axis=1))
    return cycles, as_integers(visit[cycles, data_start:data_end])


def noiseless_traces(
    target: Target, operation_name: str, phase: str, inputs: Sequence[Values], entropies: Sequence[bytes] = ()
) -> np.ndarray:
    """The first visit to a phase, for one batch of whole inputs."""
    operation = target.operation(operation_name)
    index = target.operations.index(operation)
    executions = [
        Execution(index, pack_fields(operation.inputs, values), 0, entropy)
        for values, entropy in zip(inputs, entropies or [bytes(32)] * len(inputs), strict=True)
    ]
    window = Window(target.phases.index(phase) + 1, last_visit=1)
    return SimulatedBench(noise=0).capture(target.design, executions, operation.max_cycles, window)[1]
