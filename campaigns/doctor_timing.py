"""The doctor's checks of where samples lie: in a window long after the trigger, and at the trigger itself."""

from collections import Counter
from collections.abc import Iterator, Sequence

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
_UNCLEAR = "the traces are too noisy, or differ between executions"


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

    whole = _traces(bench, experiment, executions, first, end)
    later = _traces(bench, experiment, executions, start := first + _FEWEST_CYCLES // 4, end)
    found = displacement(whole[:, -later.shape[1] :], later)
    if shift := round(found or 0):
        problem = f"a window from cycle {start:,} on lies {shift:+} samples off"
        raise SetupError("late window", problem, "Replug the scope, so that its FPGA is programmed anew.")
    if first < _LATE_CYCLES and not model.is_nano:
        _traces(bench, experiment, executions[:1], _LATE_CYCLES, _LATE_CYCLES + _FEWEST_CYCLES)
    yield "late window", "comes back whole" + (f"; {_UNCLEAR}" if found is None else ", and in its place")

    other = 1 if rate > 1 else 2 if model.is_nano else 4
    try:
        again = _traces(bench.changed(samples_per_cycle=other), experiment, executions, first, end)
    except (UsageError, SetupError) as error:
        yield "lag", f"taken to be {lag} samples, and not measured: {getattr(error, 'problem', error)}"
        return
    remaining = remaining_lag(*((whole, again, other) if rate == 1 else (again, whole, rate)))
    if remaining is None or not 0 <= lag + remaining <= MAX_LAG:
        yield "lag", f"taken to be {lag} samples, and not measured: {_UNCLEAR}"
    elif remaining:
        problem = f"the ADC lags {lag + remaining} samples behind the trigger, and the bench allows for {lag}"
        raise SetupError("lag", problem, f"Give `lag=` {lag + remaining} to every command on this bench.")
    else:
        yield "lag", f"measured {lag} samples, as the bench allows for"


def _traces(
    bench: ChipWhispererBench, experiment: Experiment, executions: Sequence[Execution], first: int, end: int
) -> np.ndarray:
    """Of these cycles, wherever the trigger falls."""
    with bench.connected(experiment.target.design) as rig:
        samples = end * bench.samples_per_cycle
        recorder = Recorder(rig, experiment.operation.max_cycles, bench.retries, Counter(), samples)
        taken = recorder.traces(executions, [[(first, end)]] * len(executions), lambda execution: None)
        return np.array([trace for _, trace in taken])
