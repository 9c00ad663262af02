"""Filters along time, which keep a trace's length and timing, and two ways of resampling."""

from fractions import Fraction

import numpy as np

from sidelab.analysis.accumulator import checked_traces, require_finite

_BUTTERWORTH_ORDER = 4
_STRIP_SAMPLES = 1 << 16


def band_pass(traces: np.ndarray, low: float | None, high: float | None) -> np.ndarray:
    """A Butterworth filter run both ways. Edges are fractions of the sampling rate; None is an open one."""
    from scipy import signal

    edges = [edge for edge in (low, high) if edge is not None]
    if not edges or not all(0 < edge < 0.5 for edge in edges) or edges != sorted(set(edges)):
        raise ValueError(f"a filter's edges must rise, between 0 and 0.5 of the sampling rate; got {edges}")
    kind = "lowpass" if low is None else "highpass" if high is None else "bandpass"
    sections = signal.butter(_BUTTERWORTH_ORDER, np.squeeze(edges), kind, fs=1, output="sos")
    traces = _floats(traces)
    return signal.sosfiltfilt(sections, traces, padlen=min(traces.shape[1] - 1, round(3 / edges[0])))


def moving_average(traces: np.ndarray, width: int) -> np.ndarray:
    from scipy import ndimage

    if not 1 <= width <= np.shape(traces)[-1]:
        raise ValueError(f"the width of an average must be in 1..{np.shape(traces)[-1]}, not {width}")
    return ndimage.uniform_filter1d(_floats(traces), width, mode="nearest")


def centred(traces: np.ndarray) -> np.ndarray:
    """Each trace less its own mean, against a drifting offset."""
    traces = _floats(traces)
    return traces - traces.mean(axis=1, keepdims=True)


def rectified(traces: np.ndarray) -> np.ndarray:
    """The distance from each trace's own mean. With an average after it, the envelope of an EM trace."""
    return np.abs(centred(traces))


def standardized(traces: np.ndarray) -> np.ndarray:
    """Each trace with mean 0 and variance 1, against drifting gain and offset."""
    traces = _floats(traces)
    deviation = traces.std(axis=1, keepdims=True)
    return (traces - traces.mean(axis=1, keepdims=True)) / np.where(deviation > 0, deviation, 1)


def resampled(traces: np.ndarray, ratio: Fraction) -> np.ndarray:
    """At `ratio` times the rate, without what would alias. New sample i lies at old sample i / ratio."""
    from scipy import signal

    traces = _floats(traces)
    # The filter's ripple would turn a large offset into a pattern.
    level = traces.mean(axis=1, keepdims=True)
    return signal.resample_poly(traces - level, ratio.numerator, ratio.denominator, 1, padtype="edge") + level


def means_between(trace: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The mean from each rising edge to the next. Sample i lasts from i to i + 1, and the outer two go on."""
    means = np.empty(len(edges) - 1)
    for first in range(0, len(means), _STRIP_SAMPLES):
        some = edges[first : first + _STRIP_SAMPLES + 1]
        whole = np.clip(some.astype(np.int64), 0, len(trace) - 1)
        strip = trace[whole[0] : whole[-1] + 1].astype(np.float64)
        strip -= (level := strip.mean())
        inside = whole - whole[0]
        areas = strip.cumsum()[inside] + (some - whole - 1) * strip[inside]
        means[first : first + _STRIP_SAMPLES] = np.diff(areas) / np.maximum(np.diff(some), 1e-9) + level
    return means


def _floats(traces: np.ndarray) -> np.ndarray:
    traces = checked_traces(traces)
    require_finite(traces)
    return traces.astype(np.float64, copy=False)
