import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidelab.analysis import filters
from sidelab.analysis.alignment import best_shifts, shifted, warped


@given(st.integers(0, 999), st.integers(0, 60), st.integers(0, 70))
def test_shifts_maximize_the_correlation(seed, start, max_shift):
    reference, *traces = np.random.default_rng(seed).normal(1e6, 1, (4, 100))
    allowed = [shift for shift in range(-max_shift, max_shift + 1) if 0 <= start + shift <= 70]
    pattern = reference[start : start + 30]
    expected = [
        max(allowed, key=lambda shift: np.corrcoef(pattern, trace[start + shift :][:30])[0, 1])
        for trace in traces
    ]
    assert best_shifts(np.array(traces), reference, slice(start, start + 30), max_shift).tolist() == expected


def test_shifting_undoes_a_delay_whatever_the_gain(rng):
    signal, delays = rng.integers(-99, 99, 400, np.int16), np.array([0, 17, -30])
    traces = np.array([np.roll(signal, delay) for delay in delays])
    found = best_shifts(traces * [[1], [3], [2]] + 500, signal, slice(100, 200), 50)
    assert found.tolist() == delays.tolist()
    assert (shifted(traces, found, slice(40, 360)) == signal[40:360]).all()


def test_a_flat_trace_stays_and_a_flat_reference_is_refused(rng):
    assert best_shifts(np.ones((1, 50)), rng.normal(size=50), slice(20, 30), 9).tolist() == [0]
    with pytest.raises(ValueError, match="constant"):
        best_shifts(np.ones((1, 50)), np.ones(50), slice(20, 30), 9)


@pytest.mark.parametrize("smoothing", [1, 4, 5])
def test_warping_undoes_random_delays(rng, smoothing):
    signal = rng.normal(size=600)
    traces = np.array([np.repeat(signal, 1 + (rng.random(600) < 0.02))[:600] for _ in range(8)])
    assert np.mean(traces[:, :560] == signal[:560]) < 0.3
    assert np.mean(warped(traces, signal, 40, smoothing)[:, :560] == signal[:560]) > 0.93
    np.testing.assert_allclose(warped(signal[None], signal, 40, smoothing)[0], signal)


def test_filters_pass_their_band_without_delay():
    slow, middle, fast = (np.sin(2 * np.pi * rate * np.arange(2000))[None] for rate in (0.005, 0.08, 0.4))
    for edges, kept in ((None, 0.02), slow), ((0.03, 0.2), middle), ((0.25, None), fast):
        passed = filters.band_pass(slow + middle + fast, *edges)
        np.testing.assert_allclose(passed[:, 300:-300], kept[:, 300:-300], atol=0.01)
    with pytest.raises(ValueError, match="edges"):
        filters.band_pass(slow, 0.3, 0.1)


def test_simple_filters():
    traces = np.array([[0, 3, 6, 3], [2, 2, 2, 2]], np.uint8)
    assert filters.moving_average(traces, 3).tolist() == [[1, 3, 4, 4], [2, 2, 2, 2]]
    assert filters.rectified(traces).tolist() == [[3, 0, 3, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(filters.standardized(traces).std(axis=1), [1, 0])
