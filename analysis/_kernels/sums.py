"""The compiled loops of the accumulators. `accumulator.LOOPS` runs them.

Traces arrive as one flat array (see `flattened`). Each loop compiles on first use, for one sample type.
"""

from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from sidelab._jit import compiled
from sidelab.analysis._kernels import TILE_WIDTH

# Samples whose sums stay in the second-level cache while traces stream past.
_SPAN = 8192

_loop = compiled(fastmath={"contract"}, error_model="numpy")


@register_jitable
def _first_eight(x: np.ndarray) -> tuple[Any, ...]:
    """As a tuple, which stays in registers. The last one is repeated if there are fewer."""
    last = min(7, len(x) - 1)
    return (
        x[0], x[min(1, last)], x[min(2, last)], x[min(3, last)],
        x[min(4, last)], x[min(5, last)], x[min(6, last)], x[last],
    )  # fmt: skip


@_loop
def add_two_powers(flat: np.ndarray, starts: np.ndarray, pivot: np.ndarray, sums: np.ndarray) -> None:
    """Eight traces at a time, so that the sums are rarely loaded and memory is read in many streams."""
    eights = len(starts) - len(starts) % 8
    for left in range(0, len(pivot), _SPAN):
        centre, first, second, part = pivot[left : left + _SPAN], sums[0, left:], sums[1, left:], flat[left:]
        for row in range(0, eights, 8):
            rows = _first_eight(starts[row:])
            for i in range(len(centre)):
                total, squares = first[i], second[i]
                for k in range(8):
                    x = part[uint64(rows[k] + i)] - centre[i]
                    total += x
                    squares += x * x
                first[i], second[i] = total, squares
        for row in range(eights, len(starts)):
            trace = part[starts[row] :]
            for i in range(len(centre)):
                x = trace[i] - centre[i]
                first[i] += x
                second[i] += x * x


@_loop
def add_six_powers(flat: np.ndarray, starts: np.ndarray, pivot: np.ndarray, sums: np.ndarray) -> None:
    """Four traces at a time; the last one is repeated with the weight 0 to fill the last four."""
    for left in range(0, len(pivot), _SPAN):
        centre, part = pivot[left : left + _SPAN], flat[left:]
        first, second, third = sums[0, left:], sums[1, left:], sums[2, left:]
        fourth, fifth, sixth = sums[3, left:], sums[4, left:], sums[5, left:]
        for row in range(0, len(starts), 4):
            last = min(3, len(starts) - 1 - row)
            rows = starts[row], starts[row + min(1, last)], starts[row + min(2, last)], starts[row + last]
            weights = 1.0, 1.0 * (last > 0), 1.0 * (last > 1), 1.0 * (last > 2)
            for i in range(len(centre)):
                s1, s2, s3, s4, s5, s6 = first[i], second[i], third[i], fourth[i], fifth[i], sixth[i]
                for k in range(4):
                    x = (part[uint64(rows[k] + i)] - centre[i]) * weights[k]
                    square = x * x
                    cube = square * x
                    s1, s2, s3 = s1 + x, s2 + square, s3 + cube
                    s4, s5, s6 = s4 + square * square, s5 + square * cube, s6 + cube * cube
                first[i], second[i], third[i], fourth[i], fifth[i], sixth[i] = s1, s2, s3, s4, s5, s6


@_loop
def add_products(
    flat: np.ndarray, stride: int, pivot: np.ndarray, centred: np.ndarray, tile: np.ndarray, sums: np.ndarray
) -> None:
    """sums[k, i] += Σ centred[trace, k] × (flat[trace, i] - pivot[i]), where `centred` has few columns.

    A matrix product would spend its time turning the wide side into floats and packing it. `tile` is
    for eight rows of that.
    """
    for left in range(0, len(pivot), TILE_WIDTH):
        centre = pivot[left : left + TILE_WIDTH]
        for row in range(0, len(centred), 8):
            height = min(8, len(centred) - row)
            for k in range(height):
                values, line = flat[(row + k) * stride + left :], tile[k]
                for i in range(len(centre)):
                    line[i] = values[i] - centre[i]
            tile[height:] = 0
            for column in range(len(sums)):
                factors, products = _first_eight(centred[row:, column]), sums[column, left:]
                for i in range(len(centre)):
                    total = products[i]
                    for k in range(8):
                        total += tile[k, i] * factors[k]
                    products[i] = total


@_loop
def add_looked_up(tables: np.ndarray, indices: np.ndarray, total: np.ndarray) -> None:
    for row in range(len(tables)):
        for i in range(len(total)):
            total[i] += tables[row, indices[row, i]]


@_loop
def add_class_moments(
    table: np.ndarray, pivot: np.ndarray, counts: np.ndarray, sums: np.ndarray, moments: np.ndarray
) -> None:
    """By hypothesis: Σ count × p, Σ count × p² and Σ sum × p over 8 × k classes, with p = table - pivot."""
    first, second, products = moments[0], moments[1], moments[2]
    for row in range(0, len(table), 8):
        weights, totals = _first_eight(counts[row:]), _first_eight(sums[row:])
        for i in range(len(pivot)):
            a, b, c = first[i], second[i], products[i]
            for k in range(8):
                value = np.float32(table[uint64(row + k), i]) - pivot[i]
                weighted = weights[k] * value
                a, b, c = a + weighted, b + weighted * value, c + totals[k] * value
            first[i], second[i], products[i] = a, b, c


@_loop
def peak_deviations(traces: np.ndarray, centre: np.ndarray, weight: np.ndarray, found: np.ndarray) -> None:
    """found[row] = the largest |sample - centre| × weight."""
    for row in range(len(traces)):
        trace, peak = traces[row], np.uint32(0)
        for i in range(len(trace)):
            # Floats without a sign are ordered as their bits are, and a maximum of integers is vectorised.
            bits = np.float32((trace[i] - centre[i]) * weight[i]).view(np.uint32)
            peak = max(peak, np.uint32(bits & np.uint32(0x7FFFFFFF)))
        found[row] = np.uint32(peak).view(np.float32)


@_loop
def hash_rows(words: np.ndarray, found: np.ndarray) -> None:
    """Adds up each row's 64-bit words, each mixed with its place by the finaliser of SplitMix64."""
    for row in range(len(words)):
        line, total = words[row], uint64(0)
        for i in range(len(line)):
            x = line[i] + uint64(i + 1) * uint64(0x9E3779B97F4A7C15)
            x = (x ^ x >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
            x = (x ^ x >> uint64(27)) * uint64(0x94D049BB133111EB)
            total += x ^ x >> uint64(31)
        found[row] = total
