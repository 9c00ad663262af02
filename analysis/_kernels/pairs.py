"""Second-order CPA on all pairs of two blocks of samples, for tables of the form model[known ^ hypothesis].

The products of 4 × 16 pairs are summed by class in registers, and the Walsh-Hadamard transform turns those
sums into every hypothesis's covariance while they are in the cache. Only the peaks are kept.
"""

import numpy as np
from numba.extending import register_jitable

from sidelab._jit import compiled
from sidelab.analysis._kernels.lanes import LANES, any_above, broadcast, load, store, zeros

#: Traces whose samples stay in the first cache together.
_ROWS = 32


@register_jitable(_nrt=False)
def _sum_products(
    left: np.ndarray, first: int, right: np.ndarray, bounds: np.ndarray, sums: np.ndarray
) -> None:
    row = sums.shape[1]
    for label in range(len(bounds) - 1):
        a = b = c = d = zeros()
        for at in range(bounds[label] * LANES, bounds[label + 1] * LANES, LANES):
            values = load(right, at)
            a = a + broadcast(left, at + first) * values
            b = b + broadcast(left, at + first + 1) * values
            c = c + broadcast(left, at + first + 2) * values
            d = d + broadcast(left, at + first + 3) * values
        store(sums, label * LANES, a)
        store(sums, label * LANES + row, b)
        store(sums, label * LANES + 2 * row, c)
        store(sums, label * LANES + 3 * row, d)


@compiled()
def sum_by_class(
    left: np.ndarray,
    right: np.ndarray,
    triangle: bool,
    order: np.ndarray,
    bounds: np.ndarray,
    summed: np.ndarray,
) -> None:
    """Fills classes × left × right from traces × samples. Class v has the rows `order[bounds[v]:...]`."""
    classes, lefts, rights = summed.shape
    ours, theirs = np.empty(_ROWS * lefts, np.float32), np.empty(_ROWS * rights, np.float32)
    summed[:] = 0
    for label in range(classes):
        for top in range(bounds[label], bounds[label + 1], _ROWS):
            rows = min(_ROWS, bounds[label + 1] - top)
            _gather(left, order, top, rows, ours)
            _gather(right, order, top, rows, theirs)
            for second in range(0, rights, LANES):
                for first in range(0, second + LANES if triangle else lefts, 4):
                    at = (label * lefts + first) * rights + second
                    a, b = load(summed, at), load(summed, at + rights)
                    c, d = load(summed, at + 2 * rights), load(summed, at + 3 * rights)
                    for row in range(rows):
                        values, place = load(theirs, row * rights + second), row * lefts + first
                        a = a + broadcast(ours, place) * values
                        b = b + broadcast(ours, place + 1) * values
                        c = c + broadcast(ours, place + 2) * values
                        d = d + broadcast(ours, place + 3) * values
                    store(summed, at, a)
                    store(summed, at + rights, b)
                    store(summed, at + 2 * rights, c)
                    store(summed, at + 3 * rights, d)


@register_jitable(_nrt=False)
def _gather(values: np.ndarray, order: np.ndarray, top: int, rows: int, gathered: np.ndarray) -> None:
    width = values.shape[1]
    for row in range(rows):
        for sample in range(0, width, LANES):
            store(gathered, row * width + sample, load(values, order[top + row] * width + sample))


@register_jitable(_nrt=False)
def _copy_sums(summed: np.ndarray, first: int, second: int, sums: np.ndarray) -> None:
    classes, lefts, rights = summed.shape
    for label in range(classes):
        for row in range(4):
            values = load(summed, (label * lefts + first + row) * rights + second)
            store(sums, (row * classes + label) * LANES, values)


@register_jitable(_nrt=False)
def _transform(sums: np.ndarray) -> None:
    span = LANES
    while span < len(sums):
        for start in range(0, len(sums), 4 * span):
            for at in range(start, start + span, LANES):
                a, b = load(sums, at), load(sums, at + span)
                c, d = load(sums, at + 2 * span), load(sums, at + 3 * span)
                a, b, c, d = a + b, a - b, c + d, c - d
                store(sums, at, a + c)
                store(sums, at + span, b + d)
                store(sums, at + 2 * span, a - c)
                store(sums, at + 3 * span, b - d)
        span *= 4


@compiled(error_model="numpy")
def raise_peaks(
    left: np.ndarray,
    right: np.ndarray,
    summed: np.ndarray,
    squares: np.ndarray,
    triangle: bool,
    bounds: np.ndarray,
    model: np.ndarray,
    ceiling: float,
    work: np.ndarray,
    peaks: np.ndarray,
    places: np.ndarray,
) -> None:
    """Raises each hypothesis's peak r², and notes in `places` its two samples and whether it was lowered.

    `left` and `right` are panels × traces × LANES, sorted by class; class v starts at `bounds[v]`. They are
    4^k. Or else `summed` holds classes × left × right sums of products. `squares` holds each pair's
    Σ product². The rows of `model` are its spectrum, 1 / the size of each class, and each hypothesis's mean
    and 1 / norm. No r² exceeds `ceiling` × that of class means.
    """
    classes, count = len(bounds) - 1, bounds[-1]
    spectrum, by_class, means, scales = model[0], model[1], model[2], model[3]
    totals, between, weights, heights = np.zeros((4, LANES), np.float32)
    for panel in range(squares.shape[1] // LANES):
        for first in range(0, (panel + 1) * LANES if triangle else len(squares), 4):
            if len(summed):
                _copy_sums(summed, first, panel * LANES, work)
            else:
                _sum_products(left[first // LANES], first % LANES, right[panel], bounds, work)
            for row in range(4):
                sums, total, energy = work[row], zeros(), zeros()
                for label in range(classes):
                    values = load(sums, label * LANES)
                    total, energy = total + values, energy + values * values * broadcast(by_class, label)
                store(totals, 0, total)
                store(between, 0, energy)
                for lane in range(LANES):
                    raw, mean = squares[first + row, panel * LANES + lane], totals[lane] ** 2 / count
                    between[lane] = (between[lane] - mean) / ceiling / (raw - mean)
                    # What is left of a constant product is rounding.
                    weights[lane] = 1 / (raw - mean) / max(between[lane], 1) if raw > 1.001 * mean else 0
                _transform(sums)
                for label in range(classes):
                    store(sums, label * LANES, load(sums, label * LANES) * broadcast(spectrum, label))
                _transform(sums)
                weight = load(weights, 0)
                for guess in range(len(peaks)):
                    fit = (load(sums, guess * LANES) - broadcast(means, guess) * total) * broadcast(
                        scales, guess
                    )
                    height = fit * fit * weight
                    if any_above(height, broadcast(peaks, guess)):
                        store(heights, 0, height)
                        for lane in range(LANES):
                            if heights[lane] > peaks[guess]:
                                peaks[guess] = heights[lane]
                                places[guess, 0], places[guess, 1] = first + row, panel * LANES + lane
                                places[guess, 2] = between[lane] > 1
