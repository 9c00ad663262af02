"""Histograms of samples by class, and each key hypothesis's mutual information from them.

Counts are laid out as groups of samples × classes × (the samples of a group × bins), in `float32`.
"""

import numpy as np
from numba import uint64

from sidelab._jit import compiled
from sidelab.analysis._kernels.lanes import LANES, load, store, zeros

#: The bins of a group of samples, which four registers hold.
ROW = 4 * LANES


@compiled()
def find_cells(traces: np.ndarray, edges: np.ndarray, cells: np.ndarray) -> None:
    """Each value's place in its group's row. `edges` is (bins - 1) × samples."""
    bins = len(edges) + 1
    firsts = (np.arange(traces.shape[1]) * bins % ROW).astype(np.uint8)
    for trace in range(len(traces)):
        values, line = traces[trace], cells[trace]
        for sample in range(len(values)):
            line[sample] = firsts[sample]
        for edge in edges:
            for sample in range(len(values)):
                line[sample] += np.uint8(values[sample] >= edge[sample])


@compiled()
def count_cells(cells: np.ndarray, bins: int, labels: np.ndarray, counts: np.ndarray) -> None:
    """`labels` is variables × traces, and `counts` variables × groups × classes × ROW."""
    size = ROW // bins
    tile = np.empty((len(cells), size), np.uint8)
    for group in range(counts.shape[1]):
        width = min(size, cells.shape[1] - group * size)
        for trace in range(len(cells)):
            for sample in range(width):
                tile[trace, sample] = cells[trace, uint64(group * size + sample)]
        for variable in range(len(labels)):
            histograms, classes = counts[variable, group], labels[variable]
            for trace in range(len(cells)):
                label = classes[trace]
                for sample in range(width):
                    histograms[label, tile[trace, sample]] += 1


@compiled(fastmath=True)
def sum_entropies(
    counts: np.ndarray, order: np.ndarray, bounds: np.ndarray, terms: np.ndarray, bins: int, sums: np.ndarray
) -> None:
    """Σ n log n over each hypothesis's joint histograms: hypotheses × samples. `terms` holds n log n.

    Under hypothesis h, the classes order[h, bounds[h, k] : bounds[h, k + 1]] have the prediction k.
    """
    joint, total, size = np.empty(ROW, np.float32), np.empty(ROW), ROW // bins
    for group in range(len(counts)):
        histograms = counts[group]
        for guess in range(len(order)):
            total[:] = 0
            for level in range(bounds.shape[1] - 1):
                a = b = c = d = zeros()
                for place in range(bounds[guess, level], bounds[guess, level + 1]):
                    at = order[guess, uint64(place)] * ROW
                    a, b = a + load(histograms, at), b + load(histograms, at + LANES)
                    c, d = c + load(histograms, at + 2 * LANES), d + load(histograms, at + 3 * LANES)
                store(joint, 0, a)
                store(joint, LANES, b)
                store(joint, 2 * LANES, c)
                store(joint, 3 * LANES, d)
                for cell in range(ROW):
                    total[cell] += terms[np.uint32(np.int32(joint[cell]))]
            for sample in range(size):
                summed = 0.0
                for cell in range(sample * bins, sample * bins + bins):
                    summed += total[uint64(cell)]
                sums[guess, group * size + sample] = summed
