"""The compiled loops of the accumulators. Import this only where it is used: Numba is slow to load.

Traces arrive as one flat array (see `flattened`). Each loop compiles on first use, for one sample type.
"""

# Callers of an intrinsic leave out its first parameter, which mypy cannot know.
# mypy: disable-error-code="call-arg, var-annotated"

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.extending import intrinsic, register_jitable

from sidelab._jit import compiled

#: Class sums are kept in blocks of this many samples, whose running totals fit in registers.
BLOCK = 64
# Samples whose sums stay in the second-level cache while traces stream past.
_SPAN = 8192
_TILE_WIDTH = 256
_PREFETCHED_ROWS = 24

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
    flat: np.ndarray, stride: int, pivot: np.ndarray, centred: np.ndarray, sums: np.ndarray
) -> None:
    """sums[k, i] += Σ centred[trace, k] × (flat[trace, i] - pivot[i]), where `centred` has few columns.

    A matrix product would spend its time turning the wide side into floats and packing it.
    """
    tile = np.zeros((8, _TILE_WIDTH))
    for left in range(0, len(pivot), _TILE_WIDTH):
        centre = pivot[left : left + _TILE_WIDTH]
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


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _block(builder: Any, address: Any, element: ir.Type) -> Any:
    return builder.bitcast(address, ir.VectorType(element, BLOCK).as_pointer())


@intrinsic
def _copy_block(typing_context: Any, source: Any, start: Any, ahead: Any, tile: Any, row: Any) -> Any:
    """tile[row] = source[start : start + BLOCK], and asks the cache for the block `ahead` samples later."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        element, word = context.get_data_type(source.dtype), ir.IntType(32)
        origin = _address(context, builder, source, arguments[0], arguments[1])
        offset = builder.mul(arguments[4], arguments[4].type(BLOCK))
        place = _block(builder, _address(context, builder, tile, arguments[3], offset), element)
        builder.store(builder.load(_block(builder, origin, element), align=1), place, align=1)
        later = builder.bitcast(builder.gep(origin, [arguments[2]]), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [later.type, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for line in range(0, BLOCK * source.dtype.bitwidth // 8 + 1, 64):
            builder.call(prefetch, [builder.gep(later, [word(line)]), word(0), word(3), word(1)])

    return types.void(source, types.intp, types.intp, tile, types.intp), generate


@intrinsic
def _add_rows(
    typing_context: Any, tile: Any, order: Any, first: Any, last: Any, pivot: Any, sums: Any, row: Any
) -> Any:
    """sums[row] += Σ (tile[i] - pivot) for i in order[first:last], with the total held in registers.

    There must be at least one row. Integers add up in 32 bits, which holds 32,768 rows of 16 bits.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile_value, order_value, start, stop, pivot_value, sums_value, sums_row = arguments
        index, double = start.type, ir.DoubleType()
        doubles, whole = ir.VectorType(double, BLOCK), isinstance(tile.dtype, types.Integer)
        totals = ir.VectorType(ir.IntType(32), BLOCK) if whole else doubles
        pivot_address = _block(builder, _address(context, builder, pivot, pivot_value, index(0)), double)
        centre = builder.load(pivot_address, align=1)
        entry, loop, end = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        position, running = builder.phi(index), builder.phi(totals)
        chosen = builder.load(_address(context, builder, order, order_value, position))
        offset = builder.mul(builder.zext(chosen, index), index(BLOCK))
        address = _address(context, builder, tile, tile_value, offset)
        values = builder.load(_block(builder, address, context.get_data_type(tile.dtype)), align=1)
        if whole:
            total = builder.add(
                running, (builder.sext if tile.dtype.signed else builder.zext)(values, totals)
            )
        else:
            total = builder.fadd(running, builder.fsub(builder.fpext(values, doubles), centre))
        following = builder.add(position, index(1))
        for phi, initial, carried in (position, start, following), (running, totals(None), total):
            phi.add_incoming(initial, entry)
            phi.add_incoming(carried, loop)
        builder.cbranch(builder.icmp_signed("<", following, stop), loop, end)
        builder.position_at_end(end)
        if whole:
            count = builder.sitofp(builder.sub(stop, start), double)
            counts = builder.insert_element(doubles(None), count, index(0))
            counts = builder.shuffle_vector(counts, counts, totals(None))
            total = builder.fsub(builder.sitofp(total, doubles), builder.fmul(counts, centre))
        offset = builder.mul(sums_row, index(BLOCK))
        place = _block(builder, _address(context, builder, sums, sums_value, offset), double)
        builder.store(builder.fadd(builder.load(place, align=1), total), place, align=1)

    return types.void(tile, order, types.intp, types.intp, pivot, sums, types.intp), generate


@_loop
def sort_by_class(labels: np.ndarray, order: np.ndarray, bounds: np.ndarray) -> None:
    """Lists the rows of each (variable, class): order[bounds[k] : bounds[k + 1]]. `bounds` starts as 0."""
    count, variables = labels.shape
    classes = (len(bounds) - 2) // variables
    for row in range(count):
        for variable in range(variables):
            bounds[variable * classes + labels[row, variable] + 2] += 1
    for key in range(2, len(bounds)):
        bounds[key] += bounds[key - 1]
    for variable in range(variables):
        for row in range(count):
            key = variable * classes + labels[row, variable] + 1
            order[bounds[key]] = row
            bounds[key] += 1


@_loop
def add_by_class(
    flat: np.ndarray,
    stride: int,
    order: np.ndarray,
    bounds: np.ndarray,
    pivot: np.ndarray,
    tile: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Copies one block of samples of all traces into `tile`, which stays in cache, and sums it by class.

    The last block runs on into the next trace. Those sums are never read.
    """
    for block in range(len(sums)):
        for row in range(len(tile)):
            start = row * stride + block * BLOCK
            if start + BLOCK <= len(flat):
                _copy_block(flat, start, _PREFETCHED_ROWS * stride, tile, row)
            else:
                for i in range(len(flat) - start):
                    tile[row, i] = flat[start + i]
        centre, block_sums = pivot[block * BLOCK :], sums[block]
        for key in range(len(block_sums)):
            if bounds[key] < bounds[key + 1]:
                _add_rows(tile, order, bounds[key], bounds[key + 1], centre, block_sums, key)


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


@compiled()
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
