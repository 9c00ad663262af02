"""Correlation of one value a trace with each hypothesis, after each of several rising counts of traces.

The correlations are counts × hypotheses, and 0 where either side is constant.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from sidelab.analysis.accumulator import LOOPS, inverse_root

_PREDICTIONS_AT_ONCE = 1 << 19
# Single precision doubles the speed, and is exact enough for sums over this few classes.
_MOST_ROWS = 256


def running_correlations(values: np.ndarray, predictions: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """`predictions` is traces × hypotheses."""
    x = (values[: counts[-1]] - values[0])[:, None]
    p = np.subtract(predictions[: counts[-1]], predictions[0], dtype=np.float64)
    moments = np.add.reduceat(np.stack([p, p * p, p * x]), [0, *counts[:-1]], axis=1).cumsum(axis=1)
    return _pearson(x[:, 0], moments, counts)


def correlations_by_class(
    values: np.ndarray, classes: np.ndarray, predict: Callable[[slice], np.ndarray], counts: Sequence[int]
) -> np.ndarray:
    """For very many hypotheses. `predict` gives rows of classes × hypotheses, which are never held whole."""
    x, known = values[: counts[-1]] - np.mean(values[: counts[0]]), classes[: counts[-1]]
    total = int(known.max()) + 1
    # Padded with empty classes, as the kernel takes eight at a time.
    padded = total + -total % 8
    sizes = np.array([np.bincount(known[:count], minlength=padded) for count in counts], np.float32)
    sums = np.array([np.bincount(known[:count], x[:count], padded) for count in counts], np.float32)
    pivot = predict(slice(int(known[0]), int(known[0]) + 1))[0].astype(np.float32)
    moments = np.zeros((3, len(counts), len(pivot)))
    step = min(_MOST_ROWS, max(8, _PREDICTIONS_AT_ONCE // len(pivot) // 8 * 8))
    for top in range(0, total, step):
        table = np.ascontiguousarray(predict(slice(top, min(top + step, total))))
        table = np.pad(table, ((0, -len(table) % 8), (0, 0))) if len(table) % 8 else table
        for index in range(len(counts)):
            part = np.zeros((3, len(pivot)), np.float32)
            LOOPS.add_class_moments(table, pivot, sizes[index, top:], sums[index, top:], part)
            moments[:, index] += part
    return _pearson(x, moments, counts)


def correlations_of_products(
    values: np.ndarray, known: np.ndarray, table: np.ndarray, powers: np.ndarray, counts: Sequence[int]
) -> np.ndarray:
    """For the predictions table[hypothesis × known mod q], with the `generator_powers` of q.

    Between logarithms a product is a sum, so one cyclic correlation serves all hypotheses.
    """
    x, modulus = values[: counts[-1]] - np.mean(values[: counts[0]]), len(table)
    model = table[powers] - np.float64(table[0])
    spectra, moments = np.fft.rfft([model, model**2, model]), np.zeros((3, len(counts), modulus))
    for index, count in enumerate(counts):
        sizes, sums = (np.bincount(known[:count], each, modulus)[powers] for each in (None, x[:count]))
        moments[:, index, powers] = np.fft.irfft(
            np.fft.rfft([sizes, sizes, sums]).conj() * spectra, len(powers)
        )
    # The sums of whole numbers are whole again, so that a constant prediction has no variance at all.
    moments[:2] = moments[:2].round()
    return _pearson(x, moments, counts)


@cache
def generator_powers(modulus: int) -> np.ndarray | None:
    """Every residue but 0, as the powers of one of them. None unless the modulus is a prime."""
    if any(modulus % divisor == 0 for divisor in range(2, int(modulus**0.5) + 1)):
        return None
    for generator in range(1, modulus):
        powers = [1]
        while (following := powers[-1] * generator % modulus) != 1:
            powers.append(following)
        if len(powers) == modulus - 1:
            break
    return np.array(powers)


def centre_groups(values: np.ndarray, groups: np.ndarray | None, scale: bool = False) -> np.ndarray:
    """One value a trace, less the mean of its group; with `scale`, over that group's deviation too."""
    groups = np.zeros(len(values), np.intp) if groups is None else groups[: len(values)].astype(np.intp)
    sizes = np.maximum(np.bincount(groups), 1)
    centred = values - (np.bincount(groups, values) / sizes)[groups]
    return centred * inverse_root(np.bincount(groups, centred**2) / sizes)[groups] if scale else centred


def _pearson(x: np.ndarray, moments: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """From Σ p, Σ p² and Σ p x at each count."""
    (first, second, products), sizes = moments, np.array(counts)[:, None]
    total, squares = np.add.reduceat([x, x * x], [0, *counts[:-1]], axis=1).cumsum(axis=1)[..., None]
    spread = squares - total**2 / sizes
    scale = inverse_root(second - first**2 / sizes) * inverse_root(spread * (spread > 1e-12 * squares))
    return np.clip((products - first * total / sizes) * scale, -1, 1)
