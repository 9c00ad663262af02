"""Bringing traces onto the time axis of a reference trace."""

import numpy as np

from sidelab.analysis.accumulator import checked_traces, require_finite

MAX_WARP_CELLS = 1 << 30
_BATCH_SAMPLES = 1 << 20


def best_shifts(traces: np.ndarray, reference: np.ndarray, window: slice, max_shift: int) -> np.ndarray:
    """How much later than the reference each trace shows the reference's `window`.

    It maximizes Pearson's correlation, so gain and offset may differ between traces. Of equal fits, the
    smallest shift wins.
    """
    traces = _checked(traces, reference)
    start, stop, _ = window.indices(traces.shape[1])
    if stop - start < 2 or max_shift < 0:
        raise ValueError("alignment needs a window of two samples or more, and a shift that is not negative")
    pattern = np.asarray(reference[start:stop], np.float64)
    if not np.ptp(pattern):
        raise ValueError(f"the reference trace is constant in samples {start}:{stop}: nothing to align on")
    left, right = max(0, start - max_shift), min(traces.shape[1], stop + max_shift)
    shifts = np.arange(left - start, right - stop + 1)
    best = np.empty(len(traces), np.int64)
    step = max(1, _BATCH_SAMPLES // (right - left))
    for top in range(0, len(traces), step):
        fit = sliding_correlation(traces[top : top + step, left:right], pattern)
        best[top : top + step] = shifts[np.argmax(fit - 1e-12 * np.abs(shifts), axis=1)]
    return best


def sliding_correlation(traces: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """Pearson's correlation of a pattern that varies with each trace, at every place where it fits whole."""
    from scipy import fft

    size, width = fft.next_fast_len(traces.shape[1], real=True), len(pattern)
    pattern = pattern - pattern.mean(dtype=np.float64)
    spectrum = np.conj(fft.rfft(pattern / np.linalg.norm(pattern), size))
    traces = traces - traces.mean(axis=1, keepdims=True, dtype=np.float64)
    products = fft.irfft(fft.rfft(traces, size) * spectrum, size)[:, : traces.shape[1] - width + 1]
    squares = _running_sums(traces * traces, width)
    spread = squares - _running_sums(traces, width) ** 2 / width
    return products / np.sqrt(np.maximum(spread, 1e-9 * squares.max(axis=1, keepdims=True) + 1e-300))


def shifted(traces: np.ndarray, shifts: np.ndarray, samples: slice = slice(None)) -> np.ndarray:
    """These samples of each trace moved earlier by its shift. Its edge value fills what is missing."""
    columns = np.arange(traces.shape[1])[samples]
    moved = np.empty((len(traces), len(columns)), traces.dtype)
    for trace, shift, row in zip(traces, shifts, moved, strict=True):
        trace.take(columns + shift, out=row, mode="clip")
    return moved


def warped(traces: np.ndarray, reference: np.ndarray, radius: int, smoothing: int = 1) -> np.ndarray:
    """Dynamic time warping, within `radius` samples of the diagonal, for random delays and clock drift.

    Each result is the mean of the samples matched with one of the reference. The match compares `smoothing`
    neighbouring samples at a time, or it would follow the noise and flatten the leak.
    """
    from sidelab.analysis._kernels.warping import warp

    traces = _checked(traces, reference)
    radius = min(radius, traces.shape[1])
    if radius < 1 or smoothing < 1:
        raise ValueError("the radius and the smoothing of a warp must be at least 1")
    if traces.shape[1] * (2 * radius + 1) > MAX_WARP_CELLS:
        raise ValueError(f"warping takes at most {MAX_WARP_CELLS:,} samples × (2 × radius + 1); use a window")
    result = np.empty(traces.shape)
    steps = np.empty((traces.shape[1], 2 * radius + 1), np.uint8)
    target = np.pad(np.asarray(reference, np.float64), smoothing, "edge")
    for trace, row in zip(traces, result, strict=True):
        warp(np.pad(trace.astype(np.float64), smoothing + radius, "edge"), target, smoothing, steps, row)
    return result


def _checked(traces: np.ndarray, reference: np.ndarray) -> np.ndarray:
    traces = checked_traces(traces, len(reference))
    require_finite(np.asarray(reference)[None])
    require_finite(traces)
    return traces


def _running_sums(values: np.ndarray, width: int) -> np.ndarray:
    totals = np.cumsum(values, axis=1)
    sums = totals[:, width - 1 :].copy()
    sums[:, 1:] -= totals[:, :-width]
    return sums
