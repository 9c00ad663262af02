"""Chooses the fixed group's inputs for a leakage test of a bare core.

A small core has few bits that toggle, and a fixed value drawn blindly often toggles just as many as random
ones do on average: a quarter of the time for an unmasked 8-bit AND. The groups' means then agree, however
much the core leaks. The test's own executions play no part in the choice, so false alarms stay as rare.
"""

from dataclasses import replace

import numpy as np

from sidelab.campaigns.experiment import Experiment
from sidelab.lab.bench import Bench, Window, open_bench
from sidelab.lab.design import Status
from sidelab.lab.errors import SidelabError
from sidelab.targets.contrasts import RANDOM, Contrast
from sidelab.targets.fields import Role, Values

_CANDIDATES = 64
_MAX_CYCLES = 4096


def never_ended(max_cycles: int) -> SidelabError:
    return SidelabError(
        f"no execution came to its end within {max_cycles:,} cycles; "
        "check its reset, its handshake and max_cycles"
    )


def with_telling_inputs(experiment: Experiment, contrast: Contrast) -> Experiment:
    """Gives the experiment those inputs, of a few from the random group, whose current is least typical."""
    if experiment.target.whole_chip or experiment.bench.name != "sim":
        return experiment
    operation, rng = experiment.operation, experiment.rng("fixed")
    given: Values = experiment.given[0] if experiment.given else {}
    first = operation.draw(rng, given)
    coins = {field.name: first[field.name] for field in operation.inputs if field.role is Role.RANDOM}
    if not any(field.role is Role.SECRET for field in operation.inputs):
        coins = {}  # They are then what the groups differ in.
    candidates = [
        operation.draw(rng, coins | contrast.inputs(rng, first, RANDOM) | given) for _ in range(_CANDIDATES)
    ]
    # Without masks and noise, a trace is a function of its candidate alone.
    unmasked, window = replace(experiment, generator=False), experiment.window or Window()
    bench, design, budget = open_bench("sim", noise=0), experiment.target.design, operation.max_cycles
    executions = [unmasked.execution(0, values) for values in candidates]
    bench.prepare(design, _CANDIDATES, traces=True)
    first_cycles = replace(window, end=min(window.end or budget, window.start + _MAX_CYCLES))
    outcomes, traces = bench.capture(design, executions, budget, first_cycles)
    # A verdict on a core that never ends, as with a wrong `done`, would be on no real work.
    if not any(each.status is Status.OK for each in outcomes) and all(
        each.status is Status.HANG for each in bench.execute(design, executions, budget)
    ):
        raise never_ended(budget)
    if (traces == traces[0]).all():
        _refuse_a_standstill(experiment, bench)
    distances = ((traces - traces.mean(axis=0)) ** 2 / np.maximum(traces.var(axis=0), 1)).sum(axis=1)
    return replace(experiment, given=(candidates[int(distances.argmax())],))


def _refuse_a_standstill(experiment: Experiment, bench: Bench) -> None:
    """A core that is held in reset, or not enabled, leaks nothing either."""
    design, budget = experiment.target.design, experiment.operation.max_cycles
    sources = [experiment, *[replace(experiment, given=())] * (_CANDIDATES - 1)]
    executions = [source.execution(index, source.values(index)) for index, source in enumerate(sources)]
    traces = bench.capture(design, executions, budget, Window(end=_MAX_CYCLES))[1]
    answers = {(each.status, each.outputs, each.cycles) for each in bench.execute(design, executions, budget)}
    if len(answers) == 1 and (traces == traces[0]).all():
        raise SidelabError(
            f"{_CANDIDATES} inputs gave the same output and the same current, so the core seems to "
            "stand still; check its reset, its enables and its handshake. If only rare inputs change its "
            "output, give one with --inputs"
        )
