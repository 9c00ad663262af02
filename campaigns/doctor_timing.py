"""The doctor's checks of where samples lie: in a window long after the trigger, and at the trigger itself."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from sidelab.campaigns.core.experiment import Experiment
from sidelab.lab.chipwhisperer.bench import ChipWhispererBench
from sidelab.lab.chipwhisperer.lag import displacement, remaining_lag
from sidelab.lab.chipwhisperer.models import MAX_LAG
from sidelab.lab.chipwhisperer.package import SetupError
from sidelab.lab.chipwhisperer.recorder import Recorder
from sidelab.lab.design import Execution
from sidelab.lab.errors import UsageError

#: Twice the Lite's buffer, as for the third part of a stitched trace.
_LATE_CYCLES = 48_800
#: So many cycles are compared, of one execution or of several short ones.
_COMPARED_CYCLES, _FEWEST_CYCLES, _MOST_EXECUTIONS = 2000, 64, 32
#: Each of the three windows is averaged over at most so many repeats, and this share of a batch's cycles.
_MOST_REPEATS, _SHARE, _OVERHEAD_CYCLES = 64, 1 / 4, 20_000
_UNCLEAR = "the traces are too noisy, or differ between executions"

_Found = TypeVar("_Found")


def timing_checks(
    bench: ChipWhispererBench, experiment: Experiment, trigger_cycles: int
) -> Iterator[tuple[str, str]]:
    """`trigger_cycles` is 0 if the scope cannot tell."""
    cycles = int(np.clip(trigger_cycles or _COMPARED_CYCLES, _FEWEST_CYCLES, _COMPARED_CYCLES))
    first = int(np.clip(trigger_cycles - cycles, 0, _LATE_CYCLES))
    end, rate = first + cycles, bench.samples_per_cycle
    executions = list(map(experiment.execution, range(min(_MOST_EXECUTIONS, -(-_COMPARED_CYCLES // cycles)))))
    with bench.connected(experiment.target.design) as rig:
        model, lag = rig.scope.model, rig.scope.lag
        if bench.gain is None and not model.is_nano:
            recorder = Recorder(rig, experiment.operation.max_cycles, bench.retries, Counter(), cycles * rate)
            gain = recorder.best_gain(executions[:1], [min(end * rate, model.buffer)])
            bench = bench.changed(gain=gain)

    cost = len(executions) * (max(trigger_cycles, end) + _OVERHEAD_CYCLES)
    most = int(np.clip(bench.batch_cycles * _SHARE // cost, 1, _MOST_REPEATS))
    start = first + _FEWEST_CYCLES // 4
    whole, later = (_Sum(bench, experiment, executions, at, end) for at in (first, start))
    found = _first_clear(lambda a, b: displacement(a[:, -b.shape[1] :], b), whole, later, most)
    if shift := round(found or 0):
        problem = f"a window from cycle {start:,} on lies {shift:+} samples off"
        raise SetupError("late window", problem, "Replug the scope, so that its FPGA is programmed anew.")
    if first < _LATE_CYCLES and not model.is_nano:
        _Sum(bench, experiment, executions[:1], _LATE_CYCLES, _LATE_CYCLES + _FEWEST_CYCLES).of(1)
    yield "late window", "comes back whole" + (f"; {_UNCLEAR}" if found is None else ", and in its place")

    other = 1 if rate > 1 else 2 if model.is_nano else 4
    again = _Sum(bench.changed(samples_per_cycle=other), experiment, executions, first, end)
    slow, fast = (whole, again) if rate == 1 else (again, whole)
    try:
        remaining = _first_clear(partial(remaining_lag, ratio=max(rate, other)), slow, fast, most)
    except (UsageError, SetupError) as error:
        yield "lag", f"taken to be {lag} samples, and not measured: {getattr(error, 'problem', error)}"
        return
    if remaining is None or not 0 <= lag + remaining <= MAX_LAG:
        yield "lag", f"taken to be {lag} samples, and not measured: {_UNCLEAR}"
    elif remaining:
        problem = f"the ADC lags {lag + remaining} samples behind the trigger, and the bench allows for {lag}"
        raise SetupError("lag", problem, f"Give `lag=` {lag + remaining} to every command on this bench.")
    else:
        yield "lag", f"measured {lag} samples, as the bench allows for"


@dataclass
class _Sum:
    """Of the traces of these cycles, wherever the trigger falls, with a row for each execution."""

    bench: ChipWhispererBench
    experiment: Experiment
    executions: Sequence[Execution]
    first: int
    end: int
    repeats: int = 0
    total: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def of(self, repeats: int) -> np.ndarray:
        """At least so many."""
        if (more := repeats - self.repeats) > 0:
            bench, executions = self.bench, list(self.executions) * more
            with bench.connected(self.experiment.target.design) as rig:
                max_cycles, samples = self.experiment.operation.max_cycles, self.end * bench.samples_per_cycle
                recorder = Recorder(rig, max_cycles, bench.retries, Counter(), samples)
                taken = recorder.traces(
                    executions, [[(self.first, self.end)]] * len(executions), lambda _: None
                )
                traces = np.array([trace for _, trace in taken])
            self.total = self.total + traces.reshape(more, len(self.executions), -1).sum(axis=0)
            self.repeats = repeats
        return self.total


def _first_clear(
    measure: Callable[[np.ndarray, np.ndarray], _Found | None], one: _Sum, other: _Sum, most: int
) -> _Found | None:
    """Averages ever more repeats, until the noise no longer hides the answer."""
    repeats = max(1, one.repeats, other.repeats)
    while (found := measure(one.of(repeats), other.of(repeats))) is None and repeats < most:
        repeats = min(most, 3 * repeats)
    return found
