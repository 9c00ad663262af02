"""Intrinsics on bit planes: rows of 64-bit words, with one bit for each simulation."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sidelab.analysis._kernels import PARITY_LANES, PLANE_WORDS, VALUE_BITS
from sidelab.analysis._kernels.vectors import I64, Code, constant

#: The words of each plane that `transpose` takes at a time.
STEP = 4


def _transpose(_: Any, planes: Any, values: Any, step: Any) -> Any:
    """Turns STEP words of VALUE_BITS planes into a uint32 for each simulation, in a fixed, shuffled order."""

    def generate(*arguments: Any) -> None:
        code = Code(*arguments)
        builder, (source, target, at) = code.builder, code.values
        source, target = code.at(source, at, STEP), code.at(target, at, 64 * STEP)
        rows = [code.load(code.at(source, row * PLANE_WORDS), I64, STEP) for row in range(VALUE_BITS)]

        def swap(low: int, span: int) -> None:
            shift = constant(rows[0].type, span)
            mask = constant(rows[0].type, sum(1 << bit for bit in range(64) if not bit & span))
            moved = builder.and_(builder.xor(builder.lshr(rows[low], shift), rows[low + span]), mask)
            rows[low + span] = builder.xor(rows[low + span], moved)
            rows[low] = builder.xor(rows[low], builder.shl(moved, shift))

        def transpose_block(first: int, size: int) -> None:
            """Depth first, so that the rows in use stay in registers."""
            if half := size // 2:
                transpose_block(first, half)
                transpose_block(first + half, half)
                for low in range(first, first + half):
                    swap(low, half)

        transpose_block(0, VALUE_BITS)
        for row, words in enumerate(rows):
            code.store(words, code.at(target, 2 * STEP * row))

    return types.void(planes, values, types.int64), generate


def _count_lanes(_: Any, parity: Any, tiles: Any, tile: Any, words: Any, counts: Any) -> Any:
    """The ones of `parity` XOR each of a tile's PARITY_LANES rows: in the first `words`, and in the next."""

    def generate(*arguments: Any) -> None:
        code = Code(*arguments)
        builder, (common, rows, which, length, target) = code.builder, code.values
        kind = ir.VectorType(I64, PARITY_LANES)
        name = f"llvm.ctpop.v{PARITY_LANES}i64"
        count_ones = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(kind, [kind]))
        rows = code.at(rows, builder.mul(which, length), 2 * PARITY_LANES)

        def add_word(word: Any, *totals: Any) -> list[Any]:
            sums = []
            for at, total in zip((word, builder.add(word, length)), totals, strict=True):
                lanes = code.load(code.at(rows, at, PARITY_LANES), I64, PARITY_LANES)
                lanes = builder.xor(lanes, code.spread(builder.load(code.at(common, at)), PARITY_LANES))
                sums.append(builder.add(total, builder.call(count_ones, [lanes])))
            return sums

        for group, total in enumerate(code.fold(I64(0), length, [kind, kind], add_word)):
            code.store(total, code.at(target, group * PARITY_LANES))

    return types.void(parity, tiles, types.int64, types.int64, counts), generate


transpose: Any = intrinsic(_transpose)
count_lanes: Any = intrinsic(_count_lanes)
