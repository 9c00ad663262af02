"""The fit recovers what a model written here in plain NumPy put into traces, and refuses other traces."""

import numpy as np
import pytest

from sidelab.analysis.calibration.comparison import Mismatch, compare
from sidelab.analysis.calibration.parts import HISTORY

WEIGHTS = np.array([8, 256, 64, 120])
RESPONSE = np.array([1, 0.4, -0.3, -0.1, 0.05]) / 100
NOISE = 3


def draw_counts(rng, traces, cycles, period=None):
    """Each cycle has its own activity, the same in all traces and iterations."""
    activity = np.random.default_rng(0).uniform(2, 30, (len(WEIGHTS), period or HISTORY + cycles))
    means = activity[:, np.arange(HISTORY + cycles) % activity.shape[1]]
    return rng.poisson(means, (traces, *means.shape)).astype(np.float32)


def measure(rng, counts, offset=0, sign=1, rate=1, colour=(1,), weights=WEIGHTS):
    traces = []
    for toggles in counts:
        charge = sum(weight * row for weight, row in zip(weights, toggles, strict=True))
        current = np.convolve(charge, RESPONSE)[HISTORY : len(charge)]
        white = rng.normal(0, NOISE, len(current) + len(colour) - 1)
        samples = np.repeat(sign * current + np.convolve(white, colour, "valid"), rate)
        idle = rng.normal(samples.mean(), NOISE, max(0, offset))
        traces.append(500 + np.r_[idle, samples[max(0, -offset) :]])
    return np.array(traces)


def fit(counts, traces):
    return compare(counts, traces, np.full(len(WEIGHTS), 4), np.ones(1), 256)


@pytest.mark.parametrize(
    ("offset", "sign", "rate"), [(0, 1, 1), (37, -1, 1), (-9, 1, 1), (22, -1, 4), (7, 1, 5)]
)
@pytest.mark.parametrize(("traces", "cycles", "period"), [(60, 300, None), (1, 18_000, 150)])
def test_weights_response_and_timing_are_recovered(rng, offset, sign, rate, traces, cycles, period):
    counts = draw_counts(rng, traces, cycles, period)
    found = fit(counts, measure(rng, counts, offset, sign, rate))
    assert (found.offset, found.sign) == (pytest.approx(offset), sign)
    assert (found.sampling.samples_per_cycle, found.period) == (rate, period)
    assert found.fit.weights == pytest.approx(WEIGHTS, abs=3)
    assert sign * found.fit.response == pytest.approx(np.pad(RESPONSE, (0, 59)), abs=2e-4)
    assert found.noise.deviation == pytest.approx(NOISE, rel=0.1)
    assert found.correlation == pytest.approx(found.ceiling, abs=0.01)
    assert found.data_correlation == pytest.approx(found.data_ceiling, abs=0.01)


def test_a_scope_with_a_clock_of_its_own_is_followed(rng):
    counts, rate = draw_counts(rng, 40, 400), 6.37
    cycles, phases = np.divmod(np.arange(2500) / rate, 1)
    pulses = measure(rng, counts, offset=5)[:, cycles.astype(int)] * np.exp(-4 * (phases - 0.4) ** 2)
    found = fit(counts, pulses)
    assert found.sampling.samples_per_cycle == pytest.approx(rate, rel=1e-3)
    assert found.offset == pytest.approx(5 * rate, abs=rate)
    assert found.data_correlation > 0.85


def test_the_noise_keeps_its_spectrum(rng):
    counts, colour = draw_counts(rng, 100, 400), (0.8, 0.6)
    found = fit(counts, measure(rng, counts, colour=colour)).noise.response
    assert abs(np.fft.rfft(found, 128)) == pytest.approx(abs(np.fft.rfft(colour, 128)), abs=0.12)


def test_a_class_that_draws_nothing_still_has_a_weight(rng):
    counts = draw_counts(rng, 60, 300)
    assert fit(counts, measure(rng, counts, weights=[0, 256, -20, 64])).fit.weights[[0, 2]].tolist() == [1, 1]


def test_the_scored_half_does_not_shape_the_fit(rng):
    counts = draw_counts(rng, 60, 300)
    traces = measure(rng, counts)
    clean = fit(counts, traces)
    traces[30:] += rng.normal(0, 20, traces[30:].shape)
    spoiled = fit(counts, traces)
    assert np.array_equal(spoiled.fit.response, clean.fit.response)
    assert spoiled.correlation < clean.correlation - 0.1


@pytest.mark.parametrize(("traces", "cycles", "period"), [(40, 200, None), (1, 6000, 150), (1, 4000, None)])
def test_traces_of_something_else_are_refused(rng, traces, cycles, period):
    counts = draw_counts(rng, traces, cycles, period)
    others = [rng.normal(size=(traces, cycles)), rng.normal(size=(traces, cycles)).cumsum(axis=1)]
    if traces > 1 or period:  # Only rows that repeat tell other inputs from the right ones.
        others.append(measure(rng, draw_counts(rng, traces, cycles, period)))
    for other in others:
        with pytest.raises(Mismatch, match="not of this design"):
            fit(counts, other)


@pytest.mark.parametrize(("inputs", "cycles", "period"), [(2, 200, None), (8, 200, None), (1, 6000, 150)])
def test_repeating_an_input_does_not_make_other_traces_fit(rng, inputs, cycles, period):
    ours, others = (np.tile(draw_counts(rng, inputs, cycles, period), (30, 1, 1)) for _ in range(2))
    with pytest.raises(Mismatch, match=r"not of this design|count once"):
        fit(ours, measure(rng, others))


def test_an_input_is_either_fitted_or_scored(rng):
    """As in a fixed-versus-random set."""
    counts = draw_counts(rng, 80, 200)
    counts[::2] = counts[0]
    found = fit(counts, measure(rng, counts))
    assert (found.fitted_cycles, found.scored_cycles) == (60 * 200, 20 * 200)


def test_wrong_inputs_are_refused_when_the_first_half_has_only_one(rng):
    ours, others = draw_counts(rng, 40, 200), draw_counts(rng, 40, 200)
    ours[:20] = others[:20] = ours[0]
    with pytest.raises(Mismatch, match="not of this design"):
        fit(ours, measure(rng, others))
