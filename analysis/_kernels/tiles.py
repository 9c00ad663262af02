"""The vector steps of the class sums, on a tile: one block of samples of many traces.

Samples that are whole multiples of a unit are packed as 16 bits without a sign, offset by `BIAS`. That
halves the memory of floats, and lets one 32-bit addition sum two samples.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sidelab.analysis._kernels import BIAS, BLOCK
from sidelab.analysis._kernels.vectors import DOUBLE, I16, I32, I64, Code, constant

_HALF = BLOCK // 2
_AHEAD = 12


@intrinsic
def pack_row(
    typing_context: Any, source: Any, start: Any, ahead: Any, scale: Any, tile: Any, row: Any
) -> Any:
    """tile[row] = source[start : start + BLOCK] × scale, packed, and whether that has lost nothing.

    It asks the cache for the block `ahead` samples later. Integers take no scale, and `uint16` no offset.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code, bits = Code(context, builder, signature, arguments), source.dtype.bitwidth
        flat, first, distance, factor, rows, index = code.values
        origin, packed = code.at(flat, first), ir.VectorType(I16, BLOCK)
        values, exact = code.load(origin, context.get_data_type(source.dtype), BLOCK), ir.IntType(1)(1)
        code.prefetch(code.at(origin, distance), BLOCK * bits // 8 + 1)
        if isinstance(source.dtype, types.Float):
            factor = builder.fptrunc(factor, values.type.element)
            scaled, words = (
                builder.fmul(values, code.spread(factor, BLOCK)),
                ir.VectorType(ir.IntType(bits), BLOCK),
            )
            # This sum rounds to a whole number, which is then in its low bits.
            magic = constant(values.type, 1.5 * 2.0 ** (23 if bits == 32 else 52) + BIAS)
            rounded = builder.fadd(scaled, magic)
            lost = builder.sext(builder.fcmp_unordered("!=", builder.fsub(rounded, magic), scaled), words)
            rounded = builder.bitcast(rounded, words)
            high = builder.and_(
                builder.xor(rounded, builder.bitcast(magic, words)), constant(words, -1 << 16)
            )
            wrong = builder.or_(lost, high)
            while (count := wrong.type.count // 2) >= 1:
                halves = (code.pick(wrong, wrong, range(at, at + count)) for at in (0, count))
                wrong = builder.or_(*halves)
            exact = builder.icmp_unsigned("==", builder.extract_element(wrong, I32(0)), words.element(0))
            values = builder.trunc(rounded, packed)
        elif source.dtype != types.uint16:
            if bits == 8:
                values = (builder.sext if source.dtype.signed else builder.zext)(values, packed)
            values = builder.xor(values, constant(packed, -BIAS))
        code.store(values, code.at(rows, index, BLOCK))
        return exact

    return types.boolean(source, types.intp, types.intp, types.float64, tile, types.intp), generate


@intrinsic
def copy_row(typing_context: Any, source: Any, start: Any, ahead: Any, tile: Any, row: Any) -> Any:
    """As `pack_row`, for a tile of the source's type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Code(context, builder, signature, arguments)
        flat, first, distance, rows, index = code.values
        origin = code.at(flat, first)
        code.store(code.load(origin, context.get_data_type(source.dtype), BLOCK), code.at(rows, index, BLOCK))
        code.prefetch(code.at(origin, distance), BLOCK * source.dtype.bitwidth // 8 + 1)

    return types.void(source, types.intp, types.intp, tile, types.intp), generate


@intrinsic
def sum_powers(typing_context: Any, tile: Any, pairs: Any, powers: Any) -> Any:
    """powers[k] = Σ (x - BIAS)^(k + 1) over the first `pairs` pairs of rows of a packed tile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Code(context, builder, signature, arguments)
        rows, count, found = code.values
        wide, words = ir.VectorType(I32, BLOCK), ir.VectorType(I64, _HALF // 2)
        # The order in which a processor interleaves two vectors: within each 128 bits.
        order = [16 * (at // 16) + at % 4 + at // 4 % 2 * 8 + at // 8 % 2 * 4 for at in range(_HALF)]

        def add_neighbours(values: Any) -> Any:
            return builder.add(*(code.pick(values, values, range(at, BLOCK, 2)) for at in (0, 1)))

        for left in 0, _HALF:

            def add(pair: Any, total: Any, *squares: Any, left: int = left) -> Any:
                start = code.at(code.at(rows, pair, 2 * BLOCK), left)
                first, second = (code.load(code.at(start, at), I16, _HALF) for at in (0, BLOCK))
                both = code.pick(first, second, [at + row for at in order for row in (0, _HALF)])
                both = builder.sext(builder.xor(both, constant(both.type, -BIAS)), wide)
                squared = builder.bitcast(add_neighbours(builder.mul(both, both)), words)
                return builder.add(total, add_neighbours(both)), *code.add_pairs(squared, *squares)

            total, *squares = code.fold(I64(0), count, [ir.VectorType(I32, _HALF), words, words], add)
            for power, sums in enumerate([total, code.part_pairs(*squares)]):
                sums = builder.sitofp(code.pick(sums, sums, order), ir.VectorType(DOUBLE, _HALF))
                code.store(sums, code.at(found, power * BLOCK + left))

    return types.void(tile, types.intp, powers), generate


@intrinsic
def add_rows(
    typing_context: Any,
    tile: Any,
    order: Any,
    first: Any,
    last: Any,
    unit: Any,
    centre: Any,
    sums: Any,
    row: Any,
) -> Any:
    """sums[row] += Σ (tile[i] × unit - centre) for i in order[first:last]. Only a packed tile takes a unit.

    There must be 1 to 32,768 rows, and `order` must go on for some more, which the cache is asked for.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code, element = Code(context, builder, signature, arguments), context.get_data_type(tile.dtype)
        rows, numbers, start, stop, factor, centres, totals, index = code.values
        place = code.at(totals, index, BLOCK)

        def row_at(position: Any) -> Any:
            return code.at(rows, builder.zext(builder.load(code.at(numbers, position)), I64), BLOCK)

        def prefetch(position: Any) -> None:
            code.prefetch(row_at(builder.add(position, I64(_AHEAD))), BLOCK * tile.dtype.bitwidth // 8)

        def add_packed(position: Any, *sums: Any) -> Any:
            prefetch(position)
            return code.add_pairs(code.load(row_at(position), I32, _HALF), *sums)

        def add_floats(left: int, centre: Any, position: Any, total: Any) -> Any:
            if not left:
                prefetch(position)
            values = builder.fpext(code.load(code.at(row_at(position), left), element, _HALF), total.type)
            return [builder.fadd(total, builder.fsub(values, centre))]

        if isinstance(tile.dtype, types.Float):
            for left in 0, _HALF:
                add = partial(add_floats, left, code.load(code.at(centres, left), DOUBLE, _HALF))
                code.add_to(
                    code.at(place, left), *code.fold(start, stop, [ir.VectorType(DOUBLE, _HALF)], add)
                )
            return
        code.prefetch(code.at(place, 2 * BLOCK), 8 * BLOCK)
        total = code.part_pairs(*code.fold(start, stop, [ir.VectorType(I32, _HALF)] * 2, add_packed))
        count = builder.sitofp(builder.sub(stop, start), DOUBLE)
        for left in range(0, BLOCK, 8):
            some = builder.sitofp(code.pick(total, total, range(left, left + 8)), ir.VectorType(DOUBLE, 8))
            offset = builder.fmul(code.spread(count, 8), code.load(code.at(centres, left), DOUBLE, 8))
            code.add_to(
                code.at(place, left), builder.fsub(builder.fmul(some, code.spread(factor, 8)), offset)
            )

    return types.void(tile, order, types.intp, types.intp, types.float64, centre, sums, types.intp), generate
