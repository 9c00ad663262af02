"""The power spectrum of traces."""

from collections.abc import Sequence

import numpy as np

_LONGEST_SEGMENT, _SHORTEST_SEGMENT, _LEAST_SEGMENTS = 1 << 14, 64, 16


def mean_spectrum(traces: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Welch's estimate over all traces: frequencies as fractions of the sampling rate, and power density.

    The segments are as long as leaves enough of them to average the noise down.
    """
    lengths = np.array([len(trace) for trace in traces])
    size = int(min(_LONGEST_SEGMENT, np.median(lengths)))
    while size >= 2 * _SHORTEST_SEGMENT and (lengths // size).sum() < _LEAST_SEGMENTS:
        size //= 2
    window, power, count = np.hanning(size + 2)[1:-1], np.zeros(size // 2 + 1), 0
    for trace in (trace for trace in traces if len(trace) >= size):
        segments = np.lib.stride_tricks.sliding_window_view(trace, size)[:: max(1, size // 2)]
        centred = segments - segments.mean(axis=1, keepdims=True, dtype=np.float64)
        power += np.square(np.abs(np.fft.rfft(centred * window))).sum(axis=0)
        count += len(segments)
    return np.fft.rfftfreq(size), 2 * power / (count * (window @ window))
