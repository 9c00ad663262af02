"""The compiled loop of dynamic time warping (Sakoe and Chiba, 1978)."""

import numpy as np

from sidelab._jit import compiled

_BOTH, _REFERENCE_ONLY, _TRACE_ONLY = 0, 1, 2


@compiled(error_model="numpy")
def warp(
    trace: np.ndarray, reference: np.ndarray, smoothing: int, steps: np.ndarray, result: np.ndarray
) -> None:
    """Cell (i, k) matches sample i of the reference with sample i + k - radius of the trace.

    The reference is padded by `smoothing`, the trace by that and the radius. Both ends of the path are free.
    """
    samples, band = steps.shape
    ahead = smoothing + smoothing // 2
    distance, previous, current = np.zeros(band), np.zeros(band + 1), np.zeros(band + 1)
    previous[band] = current[band] = np.inf
    for padded in range(ahead - smoothing, ahead):
        for k in range(band):
            distance[k] += abs(trace[padded + k] - reference[padded])
    for i in range(samples):
        entering, leaving = trace[i + ahead :], trace[i + ahead - smoothing :]
        new, old, step = reference[i + ahead], reference[i + ahead - smoothing], steps[i]
        for k in range(band):
            distance[k] += abs(entering[k] - new) - abs(leaving[k] - old)
        before = np.inf
        for k in range(band):
            # Leaving the diagonal costs one distance more, so that the path bends only for a reason.
            best, bent = previous[k], min(previous[k + 1], before) + distance[k]
            step[k] = _BOTH if best <= bent else _REFERENCE_ONLY if previous[k + 1] <= before else _TRACE_ONLY
            before = current[k] = min(best, bent) + distance[k]
        previous, current = current, previous
    k = band // 2
    for other in range(band):
        if previous[other] < previous[k]:
            k = other
    for i in range(samples - 1, -1, -1):
        total, count = trace[i + k + smoothing], 1
        while steps[i, k] == _TRACE_ONLY:
            k -= 1
            total, count = total + trace[i + k + smoothing], count + 1
        result[i] = total / count
        k += steps[i, k] == _REFERENCE_ONLY
