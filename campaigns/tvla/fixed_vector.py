"""Chooses the first fixed inputs for a t-test of a bare core's current.

A small core has few bits that toggle, and a fixed value drawn blindly often toggles just as many as random
ones do on average: a quarter of the time for an unmasked 8-bit AND. The groups' means then agree, however
much the core leaks. The test's own executions play no part in the choice, so false alarms stay as rare.
"""

from dataclasses import replace

from sidelab.campaigns.core.groups import Groups
from sidelab.campaigns.core.preconditions import refuse_failures, status_counts
from sidelab.lab.batches import Outcomes
from sidelab.lab.bench import Window, open_bench
from sidelab.lab.sim.kernel import NARROW_LANES
from sidelab.targets.contrasts import RANDOM
from sidelab.targets.fields import Role, Values

#: More than a narrow pass holds, so that they run on the kernel that the test needs anyway.
_CANDIDATES = NARROW_LANES + 1
_MAX_CYCLES = 4096


def choose_fixed_inputs(groups: Groups) -> Values | None:
    """Those inputs, of some from the random group, whose current is least typical."""
    experiment, contrast = groups.experiment, groups.contrast
    if experiment.target.whole_chip or not experiment.bench.sees_netlist:
        return None
    operation, rng, first = experiment.operation, experiment.rng("telling"), groups.fixed
    given: Values = experiment.given[0] if experiment.given else {}
    coins = {field.name: first[field.name] for field in operation.inputs if field.role is Role.RANDOM}
    if not any(field.role is Role.SECRET for field in operation.inputs):
        coins = {}  # They are then what the groups differ in.
    candidates = [
        operation.draw(rng, coins | contrast.inputs(rng, first, RANDOM) | given) for _ in range(_CANDIDATES)
    ]
    # Without masks and noise, a trace is a function of its candidate alone.
    unmasked, window = replace(groups.free, generator=False), experiment.window or Window()
    bench, design, budget = open_bench("sim", noise=0), experiment.target.design, operation.max_cycles
    batch = range(_CANDIDATES)
    executions = unmasked.executions(batch, unmasked.columns(batch, candidates))
    bench.prepare(design, _CANDIDATES, traces=True)
    first_cycles = replace(window, end=min(window.end or budget, window.start + _MAX_CYCLES))
    outcomes, traces = bench.capture(design, executions, budget, first_cycles)
    refuse_failures(groups, status_counts(Outcomes.of(outcomes, 0).statuses))
    distances = ((traces - traces.mean(axis=0)) ** 2 / traces.var(axis=0).clip(1)).sum(axis=1)
    return candidates[int(distances.argmax())]
