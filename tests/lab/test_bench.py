import numpy as np
import pytest
from scipy import stats

from sidelab.campaigns.core.experiment import Experiment
from sidelab.lab.bench import Window, open_bench
from sidelab.lab.design import Status
from sidelab.lab.errors import UsageError
from sidelab.lab.power import simulated_bench
from support.software import SoftwareTarget

TARGET = SoftwareTarget()
SQUARE, MULTIPLY = 1, 2


def capture(indices, window=None, operation="power", **chain):
    experiment, bench = (
        Experiment.plan(TARGET, {"seed": 9, "operation": operation}),
        open_bench("sim", **chain),
    )
    executions = [experiment.execution(index, experiment.values(index)) for index in indices]
    outcomes, stored = bench.capture(TARGET.design, executions, experiment.operation.max_cycles, window)
    traces = [row[: outcome.samples] for row, outcome in zip(stored, outcomes, strict=True)]
    assert not any(row[len(trace) :].any() for row, trace in zip(stored, traces, strict=True))
    return outcomes, traces


def milliamperes(traces, **chain):
    return np.concatenate(traces) * open_bench("sim", **chain).calibration(TARGET.design).scale


@pytest.mark.parametrize("chain", [{}, {"jitter": 3, "trigger_delay": 20}])
def test_a_trace_does_not_depend_on_its_lane_or_batch(chain):
    wide_outcomes, wide = capture(range(200), **chain)
    for indices in ([150], [199, 3, 150]):
        outcomes, traces = capture(indices, **chain)
        assert outcomes == [wide_outcomes[index] for index in indices]
        assert all(np.array_equal(trace, wide[index]) for trace, index in zip(traces, indices, strict=True))
    assert all(outcome.samples == outcome.cycles for outcome in wide_outcomes)


@pytest.mark.parametrize(
    "window",
    [
        Window(start=100, end=180),
        Window(start=300),
        Window(MULTIPLY),
        Window(MULTIPLY, 2, 3),
        Window(SQUARE, 1, 5, start=4, end=30),
    ],
)
def test_a_window_is_a_slice_of_the_whole_trace(window, monkeypatch):
    monkeypatch.setattr(simulated_bench, "_BLOCK", 128 * 7)
    monkeypatch.setattr(simulated_bench, "_SINK_SAMPLES", 16)
    for indices in ([5], range(30), range(30, 60)):
        for outcome, whole, trace in zip(*capture(indices), capture(indices, window)[1], strict=True):
            if window.phase:
                visits = [whole[first:end] for phase, first, end in outcome.phases if phase == window.phase]
                whole = np.concatenate(visits[window.first_visit - 1 : window.last_visit])
            assert np.array_equal(trace, whole[window.start : window.end])


def test_an_execution_stops_at_the_end_of_its_window():
    (outcome,), _ = capture([0], Window(end=50))
    assert (outcome.status, outcome.cycles, outcome.outputs) == (Status.STOPPED, 50, b"")


def test_noise_is_white_and_normal_with_the_stated_deviation():
    noisy, clean = (
        milliamperes(capture(range(100), operation="reverse", noise=n)[1], noise=n) for n in (0.5, 0)
    )
    noise = noisy - clean
    assert len(noise) > 200_000
    assert noise.std() == pytest.approx(0.5, rel=0.01)
    assert stats.normaltest(noise).pvalue > 0.001
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.01
    assert abs(np.corrcoef(noise.reshape(100, -1))[np.triu_indices(100, 1)]).max() < 0.12


def test_a_trigger_delay_shifts_each_trace_by_its_own_amount():
    prompt, late = (capture(range(20), noise=0, trigger_delay=delay)[1] for delay in (0, 30))
    shifts = [
        min(range(40), key=lambda shift: np.abs(a[:300] - b[shift : shift + 300].astype(int)).sum())
        for a, b in zip(prompt, late, strict=True)
    ]
    assert max(shifts) <= 30 and len(set(shifts)) > 8


@pytest.mark.parametrize("setting", [{"noise": -1}, {"noise": float("nan")}, {"jitter": 1e9}, {"gain": 3}])
def test_impossible_settings_are_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        open_bench("sim", **setting)


@pytest.mark.parametrize("end", [2**53, 2**63, 10**23, "9" * 5000], ids=lambda end: str(end)[:20])
def test_a_window_with_a_huge_end_runs_to_the_end(end):
    assert Experiment.plan(TARGET, {"window": f"3:{end}", "operation": "power"}).window == Window(start=3)


@pytest.mark.parametrize(
    "window", [f"{10**23}:", f"{10**23}:{10**24}", f"square#{10**23}", "-1:5", "1e3:", "0:0", (0, 5)]
)
def test_odd_windows_are_refused(window):
    with pytest.raises(UsageError, match="window"):
        Experiment.plan(TARGET, {"window": window, "operation": "power"})


def test_a_seed_is_any_whole_number():
    for seed in (np.uint64(7), -1, 10**30):
        stored = Experiment.plan(TARGET, {"seed": seed}).seed
        assert type(stored) is int and stored == seed
    for seed in (1.5, "7", float("nan"), 10**5000):
        with pytest.raises(UsageError, match="the seed"):
            Experiment.plan(TARGET, {"seed": seed})
