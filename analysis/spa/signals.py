"""Operations on one long trace that the methods share."""

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d, uniform_filter1d

#: The loop fills at least this share of a trace, and the count of its bits is at most this much too high.
LEAST_SHARE, MOST_SHARE = 0.25, 1.15
#: Beyond this many standard deviations a sample is a spike, and must not decide anything alone.
_CLIP = 5.0
_FEWEST_SAMPLES_PER_BIT, _MOST_SAMPLES_PER_BIT = 8, 4096
#: Noise counts as at least this share of a trace's deviation, so that a noiseless trace is no special case.
_QUIETEST = 0.03


def checked(trace: np.ndarray) -> np.ndarray:
    trace = np.asarray(trace, np.float64)
    if trace.ndim != 1:
        raise ValueError(f"expected one trace, got an array of shape {trace.shape}")
    if not np.isfinite(trace).all():
        raise ValueError(f"sample {np.flatnonzero(~np.isfinite(trace))[0]:,} of the trace is NaN or infinite")
    return trace


def manageable(trace: np.ndarray, bits: int, factor: int | None = None) -> tuple[np.ndarray, int]:
    """The checked trace, averaged down if it is much finer than any operation's shape; and by how much."""
    factor = factor or max(1, -(-len(trace) // (bits * _MOST_SAMPLES_PER_BIT)))
    return decimated(checked(trace), factor), factor


def has_room(trace: np.ndarray, bits: int) -> bool:
    """Whether operations could be seen in the trace at all."""
    return len(trace) >= max(512, _FEWEST_SAMPLES_PER_BIT * bits) and bool(np.ptp(trace))


def decimated(trace: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each `factor` samples."""
    return trace[: len(trace) // factor * factor].reshape(-1, factor).mean(axis=1) if factor > 1 else trace


def moving_sums(values: np.ndarray, width: int) -> np.ndarray:
    """The sum of each `width` neighbours, by the first of them."""
    totals = np.r_[0, np.cumsum(values, dtype=np.float64)]
    return totals[width:] - totals[:-width]


def autocorrelation(trace: np.ndarray, lags: int) -> np.ndarray:
    """From lag 0, at which it is 1, to `lags`."""
    size = fft.next_fast_len(len(trace) + lags + 1, real=True)
    spectrum = fft.rfft((trace - trace.mean()).astype(np.float32), size)
    products = fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[: lags + 1].astype(np.float64)
    return products / products[0] if products[0] > 0 else products


def whitened(trace: np.ndarray, order: int, noise: np.ndarray | None = None) -> np.ndarray:
    """The trace through the filter that makes `noise` white with unit variance; by default, the trace itself.

    The filter takes away what the `order` samples before each one predict, such as drift and clock harmonics.
    """
    trace = trace - trace.mean()
    noise = trace if noise is None else noise
    deviation = max(float(noise.std()), _QUIETEST * float(trace.std()))
    if not deviation:
        return trace.astype(np.float32)
    trace = (trace / deviation).astype(np.float32)
    if order and noise.any():
        correlation = autocorrelation(noise / deviation, order)
        steps = np.arange(order)
        covariance = correlation[np.abs(steps[:, None] - steps)] + _QUIETEST**2 * np.eye(order)
        weights = np.linalg.solve(covariance, correlation[1:])
        taps = (np.r_[1, -weights] / np.sqrt(1 - weights @ correlation[1:])).astype(np.float32)
        size = fft.next_fast_len(len(trace) + order, real=True)
        trace = fft.irfft(fft.rfft(trace, size) * fft.rfft(taps, size), size)[: len(trace)]
    return np.clip(trace, -_CLIP * trace.std(), _CLIP * trace.std())


def moving_average(values: np.ndarray, width: int) -> np.ndarray:
    return uniform_filter1d(values, max(1, width), axis=0, mode="reflect")


def local_maxima(values: np.ndarray, radius: int) -> np.ndarray:
    """The indices of the values that none within `radius` exceeds; of equal neighbours, the first."""
    peaks = np.flatnonzero(values == maximum_filter1d(values, 2 * radius + 1, mode="nearest"))
    return peaks[np.diff(peaks, prepend=-radius - 1) > radius]


def rows(trace: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """A copy of the `length` samples from each start."""
    return np.lib.stride_tricks.sliding_window_view(trace, length)[starts]


def levelled(trace: np.ndarray, width: float) -> np.ndarray:
    """The trace less its slow changes, with unit variance."""
    return whitened(trace - moving_average(trace, int(width)), 0)
