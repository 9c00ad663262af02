"""Clock recovery, resampling and pattern matching, on signals whose timing is known."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidelab.analysis import filters, patterns
from sidelab.analysis.clock import Clock, find_frequency
from sidelab.analysis.spectrum import mean_spectrum
from support.clocked import clocked


@pytest.mark.parametrize("period", [2.7, 4.0, 9.37, 31.4, 250.0])
@pytest.mark.parametrize("wander", [0, 0.03])
def test_every_cycle_is_found_again(rng, period, wander):
    heights = rng.normal(4, 0.7, (6, 400))
    traces = [clocked(row, period, wander, rng) + 1000 for row in heights]
    clock = Clock.find(traces)
    assert 1 / clock.frequency == pytest.approx(period, rel=0.03)
    lags = set()
    for trace, true in zip(traces, heights, strict=True):
        edges, faded = clock.divide(trace, 1)
        found = filters.means_between(trace, edges)
        fit, lag = max((np.corrcoef(found[:395], true[lag:][:395])[0, 1], lag) for lag in range(3))
        assert fit > 0.85 and not faded
        lags.add(lag)
    assert len(lags) == 1


def test_a_weak_clock_is_followed_with_more_smoothing(rng):
    traces = [clocked(np.ones(3000), 10.3, 0.002, rng, noise=1.0) for _ in range(8)]
    clock = Clock.find(traces)
    assert clock.smoothing >= 8
    assert all(abs(len(clock.divide(trace, 1)[0]) - 3000) <= 2 for trace in traces)


def test_the_clock_is_not_mistaken_for_its_stronger_harmonic(rng):
    turns = 2 * np.pi * 0.07 * np.arange(20_000)
    trace = np.cos(turns) + 2 * np.cos(2 * turns) + 1.5 * np.cos(3 * turns) + rng.normal(size=len(turns))
    assert find_frequency([trace]) == pytest.approx(0.07, rel=0.01)
    assert find_frequency([trace], near=0.135) == pytest.approx(0.14, rel=0.01)


@pytest.mark.parametrize("loop", [2, 3, 5, 12, 30])
def test_a_loop_through_the_whole_trace_is_not_taken_for_the_clock(rng, loop):
    heights = np.resize(rng.permutation(np.linspace(0.5, 1.5, loop)), 2000)
    traces = [clocked(heights, 8.3, 0.01, rng, noise=0.1) for _ in range(4)]
    assert 1 / find_frequency(traces) == pytest.approx(8.3, rel=0.02)


def test_a_weak_clock_above_a_strong_loop_is_found_and_a_spur_is_not(rng):
    turns = 2 * np.pi * np.arange(20_000) / 8.3
    loop = 3 * np.sin(turns / 11) + np.sin(2 * turns / 11) + rng.normal(0, 0.5, len(turns))
    assert 1 / find_frequency([loop + np.sin(turns)]) == pytest.approx(8.3, rel=0.01)
    with pytest.raises(ValueError, match="a loop or a spur"):
        find_frequency([loop + np.sin(turns * 1.04)])


def test_the_ringing_of_a_supply_is_not_taken_for_the_clock(rng):
    phase = np.arange(40_000) / 60.3 % 1
    trace = np.exp(-6 * phase) * np.sin(2 * np.pi * 5.3 * phase) + rng.normal(0, 0.03, len(phase))
    assert 1 / find_frequency([trace]) == pytest.approx(60.3, rel=0.01)


@pytest.mark.parametrize("shape", [(1, 2000), (1, 100_000), (32, 300), (32, 5000)])
def test_noise_has_no_clock(rng, shape):
    for _ in range(5):
        white = rng.normal(size=shape)
        for noise in (
            white,
            white.cumsum(axis=1),
            filters.band_pass(white, None, 0.1) + 0.01 * white,
            0 * white,
        ):
            with pytest.raises(ValueError, match="no line"):
                Clock.find(list(noise))


def test_a_clock_that_stops_is_reported(rng):
    trace = clocked(np.ones(500), 8.2, 0, rng)
    clock = Clock.find([trace])
    trace[2000:2400] = trace.mean()
    assert clock.divide(trace, 1)[1]


def test_the_spectrum_is_that_of_scipy(rng):
    from scipy import signal

    trace = rng.normal(size=1 << 19)
    theirs = signal.welch(trace, window=np.hanning((1 << 14) + 2)[1:-1])
    assert np.allclose(np.array(mean_spectrum([trace]))[:, 1:-1], np.array(theirs)[:, 1:-1])


@pytest.mark.parametrize("ratio", [Fraction(1, 4), Fraction(2, 5), Fraction(3)])
def test_resampling_keeps_the_timing_and_the_level_and_lets_nothing_alias(ratio):
    time = np.arange(4000)
    trace = 30_000 + np.sin(0.05 * time) + (np.sin(2.5 * time) if ratio < 1 else 0)
    (made,) = filters.resampled(trace[None], ratio)
    expected = 30_000 + np.sin(0.05 * np.arange(len(made)) / float(ratio))
    assert len(made) == 4000 * ratio and np.abs(made - expected)[50:-50].max() < 0.01


@given(st.lists(st.integers(-128, 127), min_size=1, max_size=20), st.integers(1, 9))
def test_means_between_edges_are_those_of_a_finer_trace(samples, width):
    fine = np.repeat(samples, 4)[: 4 * len(samples) // width * width]
    found = filters.means_between(np.int8(samples), np.arange(0, len(fine) + 1, width) / 4)
    assert np.allclose(found, fine.reshape(-1, width).mean(axis=1))


def test_matches_are_found_at_the_ends_and_across_strips(rng, monkeypatch):
    monkeypatch.setattr(patterns, "_STRIP_SAMPLES", 500)
    pattern, trace, places = rng.normal(size=100), rng.normal(size=3000), [0, 450, 550, 1499, 2900]
    for place in places:
        trace[place : place + 100] += 3 * pattern
    found, scores = patterns.find_matches(trace, pattern, patterns.chance_correlation(100, 3000))
    assert found.tolist() == places
    assert scores[1] == pytest.approx(np.corrcoef(pattern, trace[450:550])[0, 1], abs=1e-6)


def test_the_threshold_parts_two_kinds_of_match_and_not_one(rng):
    for count in 5, 20, 1000:
        true, alike = rng.normal(0.95, 0.01, count), rng.normal(0.8, 0.01, 9 * count)
        assert alike.max() < patterns.choose_threshold(np.r_[true, alike], 0.3) < true.min()
        spread = rng.normal(0.8, 0.04, count)
        assert patterns.choose_threshold(spread, 0.3) < spread.min()
