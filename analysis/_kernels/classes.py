"""The loops of `ClassSums`. Its sums are blocks of samples × (variable, class) × the samples of a block."""

# Callers of an intrinsic leave out its first parameter, which mypy cannot know.
# mypy: disable-error-code="call-arg, var-annotated"

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from sidelab._jit import compiled
from sidelab.analysis._kernels import BIAS, BLOCK
from sidelab.analysis._kernels.sums import add_two_powers
from sidelab.analysis._kernels.tiles import add_rows, copy_row, pack_row, sum_powers

_PREFETCHED_ROWS = 24

_loop = compiled(error_model="numpy")


@_loop
def sort_by_class(labels: np.ndarray, height: int, order: np.ndarray, bounds: np.ndarray) -> None:
    """For each tile of `height` traces, lists the rows of each (variable, class) k, counted from its first:

    order[tile, bounds[tile, k] : bounds[tile, k + 1]]. `bounds` starts as 0, and has two entries to spare.
    """
    variables = labels.shape[1]
    classes = (bounds.shape[1] - 2) // variables
    for tile in range(len(order)):
        some, rows, edges = labels[tile * height : (tile + 1) * height], order[tile], bounds[tile]
        for variable in range(variables):
            sizes = edges[variable * classes + 2 :]
            for row in range(len(some)):
                sizes[some[row, variable]] += np.uint32(1)
        for key in range(2, len(edges)):
            edges[key] += edges[key - 1]
        for variable in range(variables):
            ends = edges[variable * classes + 1 :]
            for row in range(len(some)):
                label = some[row, variable]
                end = ends[label]
                rows[end], ends[label] = row, end + np.uint32(1)


@register_jitable
def _last_block(flat: np.ndarray, start: int, spare: np.ndarray) -> np.ndarray:
    for i in range(BLOCK):
        spare[i] = flat[start + i] if start + i < len(flat) else 0
    return spare


@register_jitable
def _pack(
    flat: np.ndarray, stride: int, count: int, unit: float, spare: np.ndarray, tile: np.ndarray
) -> bool:
    """Whether the first block of `count` traces fits. An empty row follows, to make pairs of all."""
    inside, scale = min(count, (len(flat) - BLOCK + stride) // stride), 1 / unit
    ahead = max(_PREFETCHED_ROWS, 2048 // stride) * stride
    for row in range(inside):
        if not pack_row(flat, row * stride, ahead, scale, tile, row):
            return False
    for row in range(max(inside, 0), count):
        if not pack_row(_last_block(flat, row * stride, spare), 0, 0, scale, tile, row):
            return False
    for i in range(BLOCK):
        tile[count, i] = BIAS
    return True


@register_jitable
def _add_classes(
    tile: np.ndarray, order: np.ndarray, bounds: np.ndarray, unit: float, centre: np.ndarray, sums: np.ndarray
) -> None:
    for key in range(len(sums)):
        if bounds[key] < bounds[key + 1]:
            add_rows(tile, order, bounds[key], bounds[key + 1], unit, centre, sums, key)


@_loop
def add_by_class(
    flat: np.ndarray,
    stride: int,
    count: int,
    order: np.ndarray,
    bounds: np.ndarray,
    unit: float,
    zero: float,
    pivot: np.ndarray,
    packed: np.ndarray,
    plain: np.ndarray,
    scratch: np.ndarray,
    totals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Copies one block of a tile's traces into `packed`, which stays in cache, and sums it by class.

    A packed 0 stands for the value `zero`. Floats that are no multiples of `unit` go through `plain` instead,
    whose last row is spare. The last block runs on into the next trace, and those sums are never read.
    """
    height, powers, centre = len(packed) - 1, scratch[:2], scratch[2]
    for block in range(len(sums)):
        own = pivot[block]
        first, second = totals[0, block], totals[1, block]
        for tile in range(len(order)):
            rows = min(height, count - tile * height)
            source = flat[tile * height * stride + block * BLOCK :]
            if _pack(source, stride, rows, unit, plain[-1], packed):
                sum_powers(packed, (rows + 1) // 2, powers)
                for i in range(BLOCK):
                    centre[i], shift = own[i] - zero, own[i] - (zero + BIAS * unit)
                    total = powers[0, i] * unit - rows * shift
                    first[i] += total
                    second[i] += powers[1, i] * unit * unit - shift * (powers[0, i] * unit + total)
                _add_classes(packed, order[tile], bounds[tile], unit, centre, sums[block])
            else:
                for row in range(rows):
                    if row * stride + BLOCK <= len(source):
                        copy_row(source, row * stride, _PREFETCHED_ROWS * stride, plain, row)
                    else:
                        _last_block(source, row * stride, plain[row])
                    for i in range(BLOCK):
                        x = plain[row, i] - own[i]
                        first[i] += x
                        second[i] += x * x
                _add_classes(plain, order[tile], bounds[tile], unit, own, sums[block])


@_loop
def add_class_after_class(
    flat: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    pivot: np.ndarray,
    totals: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """For one variable. The traces of class k begin at starts[ends[k] : ends[k + 1]], and are read once."""
    for key in range(len(ends) - 1):
        add_two_powers(flat, starts[ends[key] : ends[key + 1]], pivot, scratch)
        for block in range(len(sums)):
            found, line, total = scratch[0, block * BLOCK :], sums[block, key], totals[0, block]
            for i in range(BLOCK):
                line[i] += found[i]
                total[i] += found[i]
                found[i] = 0
    for block in range(len(sums)):
        for i in range(BLOCK):
            totals[1, block, i] += scratch[1, uint64(block * BLOCK + i)]


@_loop
def merge(theirs: np.ndarray, counts: np.ndarray, shift: np.ndarray, sums: np.ndarray) -> None:
    for block in range(len(sums)):
        for key in range(len(counts)):
            count = float(counts[key])
            for i in range(BLOCK):
                sums[block, key, i] += theirs[block, key, i] + count * shift[block, i]


@_loop
def add_signal(sums: np.ndarray, counts: np.ndarray, centre: np.ndarray, signal: np.ndarray) -> None:
    """signal[variable] += Σ (a class's sum about `centre`)² / its count."""
    variables, classes = counts.shape
    for block in range(len(sums)):
        for variable in range(variables):
            total, own = signal[variable, block], centre[block]
            for label in range(classes):
                count = np.float64(counts[variable, label])
                if count > 0:
                    line, weight = sums[block, variable * classes + label], 1 / count
                    for i in range(BLOCK):
                        x = line[i] - count * own[i]
                        total[i] += x * x * weight
