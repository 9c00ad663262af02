"""Writing intrinsics on vectors, for loops whose totals the compiler would not keep in registers."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types

I16, I32, I64, DOUBLE = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.DoubleType()


class Code:
    """An intrinsic's builder, with its arguments in `values`: each array as the address of its data."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def at(self, address: Any, index: Any, step: int = 1) -> Any:
        index = I64(index) if isinstance(index, int) else index
        return self.builder.gep(address, [self.builder.mul(index, index.type(step))])

    def load(self, address: Any, element: ir.Type, count: int) -> Any:
        return self.builder.load(self._vector(address, ir.VectorType(element, count)), align=1)

    def store(self, values: Any, address: Any) -> None:
        self.builder.store(values, self._vector(address, values.type), align=1)

    def add_to(self, address: Any, values: Any) -> None:
        self.store(self.builder.fadd(self.load(address, DOUBLE, values.type.count), values), address)

    def pick(self, first: Any, second: Any, places: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(places))(list(places)))

    def spread(self, value: Any, count: int) -> Any:
        first = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
        return self.pick(first, first, [0] * count)

    def prefetch(self, address: Any, size: int) -> None:
        start = self.builder.bitcast(address, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [start.type, I32, I32, I32])
        function = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for line in range(0, size, 64):
            self.builder.call(function, [self.at(start, line), I32(0), I32(3), I32(1)])

    def fold(self, start: Any, stop: Any, kinds: Sequence[ir.Type], body: Callable[..., Any]) -> Any:
        """totals = body(index, *totals), from zeros and at least once, with the totals in registers."""
        builder = self.builder
        entry, loop, end = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        phis = [builder.phi(kind) for kind in (start.type, *kinds)]
        following, totals = builder.add(phis[0], start.type(1)), body(*phis)
        firsts = start, *(kind(None) for kind in kinds)
        for phi, first, carried in zip(phis, firsts, (following, *totals), strict=True):
            phi.add_incoming(first, entry)
            phi.add_incoming(carried, loop)
        builder.cbranch(builder.icmp_signed("<", following, stop), loop, end)
        builder.position_at_end(end)
        return totals

    def add_pairs(self, pairs: Any, words: Any, highs: Any) -> tuple[Any, Any]:
        """Sums words that hold two numbers each: as they are, which may wrap, and their high halves."""
        half = constant(pairs.type, pairs.type.element.width // 2)
        return self.builder.add(words, pairs), self.builder.add(highs, self.builder.lshr(pairs, half))

    def part_pairs(self, words: Any, highs: Any) -> Any:
        """The sums of all those numbers, in their order."""
        count, half = words.type.count, constant(words.type, words.type.element.width // 2)
        lows = self.builder.sub(words, self.builder.shl(highs, half))
        return self.pick(lows, highs, [at // 2 + at % 2 * count for at in range(2 * count)])

    def _vector(self, address: Any, kind: ir.Type) -> Any:
        return self.builder.bitcast(address, kind.as_pointer())


def constant(kind: ir.VectorType, value: float) -> Any:
    return kind([kind.element(value)] * kind.count)
