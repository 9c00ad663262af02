"""The correlation of one value a trace with each of very many guesses, from sums by class."""

from collections.abc import Callable

import numpy as np
from numba import njit

from sidelab.analysis.accumulator import inverse_root

_PREDICTIONS_AT_ONCE = 1 << 19


def correlation_by_class(
    values: np.ndarray, classes: np.ndarray, predict: Callable[[slice], np.ndarray]
) -> np.ndarray:
    """One for each guess; 0 where either side is constant. `predict` gives rows of classes × guesses."""
    centred = values - np.mean(values, dtype=np.float64)
    counts, sums = np.bincount(classes).astype(np.float64), np.bincount(classes, centred)
    # Taking one prediction off leaves exactly 0 of a constant one.
    pivot = predict(slice(classes[0], classes[0] + 1))[0].astype(np.float32)
    moments, size = np.zeros((3, len(pivot))), max(8, _PREDICTIONS_AT_ONCE // len(pivot) // 8 * 8)
    for top in range(0, len(counts), size):
        rows = slice(top, min(top + size, len(counts)))
        _add_moments(np.ascontiguousarray(predict(rows)), pivot, counts[rows], sums[rows], moments)
    first, second, products = moments
    scale = inverse_root(second - first**2 / len(values)) * inverse_root(np.array([centred @ centred]))
    return np.clip(products * scale, -1, 1)


@njit(cache=True, nogil=True, fastmath=True)
def _add_moments(
    table: np.ndarray, pivot: np.ndarray, counts: np.ndarray, sums: np.ndarray, moments: np.ndarray
) -> None:
    """Single precision within a few rows, which doubles the speed."""
    first = np.zeros(len(pivot), np.float32)
    second, products = first.copy(), first.copy()
    for row in range(len(table)):
        predicted, count, total = table[row], np.float32(counts[row]), np.float32(sums[row])
        for guess in range(len(pivot)):
            value = np.float32(predicted[guess]) - pivot[guess]
            first[guess] += count * value
            second[guess] += count * value * value
            products[guess] += total * value
    for guess in range(len(pivot)):
        moments[0, guess] += first[guess]
        moments[1, guess] += second[guess]
        moments[2, guess] += products[guess]
