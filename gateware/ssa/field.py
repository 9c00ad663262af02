"""Arithmetic modulo p = 2^64 - 2^32 + 1, in which 2^96 = -1. Every input and every result is in 0..p-1."""

from collections.abc import Iterable
from functools import cache

from migen import C, Cat, Mux, Signal

from sidelab.gateware.ntt.arithmetic import Logic, Value, gated

P = 2**64 - 2**32 + 1
WIDTH = 64
#: 7 generates the multiplicative group.
_GENERATOR = 7


@cache
def root_of_unity(points: int) -> int:
    """One of order `points` whose power of order 64 is 8, so that short transforms only shift."""
    root = pow(_GENERATOR, (P - 1) // points, P)
    return next(pow(root, odd, P) for odd in range(1, 64, 2) if pow(root, odd * points // 64, P) == 8)


def shifted_up(value: Value, bits: int) -> Value:
    return Cat(C(0, bits), value) if bits else value


class Field(Logic):
    def add(self, name: str, left: Value, right: Value) -> Signal:
        return self.subtract(name, left, self.wire(f"{name}_opposite", P - right, WIDTH))

    def subtract(self, name: str, left: Value, right: Value) -> Signal:
        """`right` may also be p."""
        wrapped = self.wire(f"{name}_wrapped", left - right, WIDTH + 1)
        return self.wire(name, wrapped[:WIDTH] - gated(wrapped[WIDTH], C(2**32 - 1, 32)), WIDTH)

    def reduce(self, name: str, wide: Signal) -> Signal:
        """Of d + 2^64 c + 2^96 b, with b < p: d - b + (2^32 - 1) c."""
        excess = self.wire(f"{name}_excess", wide[:WIDTH] - P, WIDTH + 1)
        value = self.wire(f"{name}_low", Mux(excess[WIDTH], wide[:WIDTH], excess[:WIDTH]), WIDTH)
        if len(wide) > 96:
            value = self.subtract(f"{name}_outer", value, wide[96:])
        middle = wide[WIDTH : min(96, len(wide))]
        return self.add(name, value, self.wire(f"{name}_middle", shifted_up(middle, 32) - middle, WIDTH))

    def shift(self, name: str, value: Value, shifts: Iterable[tuple[Value, int]]) -> Value:
        """`value` times 2^bits for each (condition, bits) that holds. The bits add up to less than 96."""
        for level, (condition, bits) in enumerate(shift for shift in shifts if shift[1]):
            moved = Mux(condition, shifted_up(value, bits), value)
            value = self.wire(f"{name}_moved{level}", moved, len(value) + bits)
        return self.reduce(name, value) if len(value) > WIDTH else value
