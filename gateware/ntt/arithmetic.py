"""Modular arithmetic in hardware. Every input and every result is in 0..q-1."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

from migen import C, Module, Mux, Replicate, Signal

from sidelab.gateware.ntt.ring import Ring

#: A Migen expression.
Value = Any
MULTIPLIER_LATENCY = 2


def any_of(values: Sequence[Value]) -> Value:
    return reduce(or_, values)


def gated(enable: Value, value: Value) -> Value:
    """`value`, or zero without `enable`."""
    return value & Replicate(enable, len(value))


class Logic(Module):
    """A module whose signals carry its name, so that reports show where a register is."""

    def __init__(self, name: str) -> None:
        self.name = name

    def signal(self, name: str, width: int = 1, **options: Any) -> Signal:
        return Signal(width, name_override=f"{self.name}_{name}", **options)

    def wire(self, name: str, value: Value, width: int | None = None) -> Signal:
        wire = self.signal(name, width or len(value))
        self.comb += wire.eq(value)
        return wire

    def register(self, name: str, value: Value, width: int | None = None, *, reset: bool = False) -> Signal:
        register = self.signal(name, width or len(value), reset_less=not reset)
        self.sync += register.eq(value)
        return register

    def delays(self, name: str, value: Value, cycles: int, *, reset: bool = False) -> list[Value]:
        """`value` as it was 0, 1, ... `cycles` cycles ago."""
        taps = [value]
        for age in range(1, cycles + 1):
            taps.append(self.register(f"{name}_{age}", taps[-1], reset=reset))
        return taps


class Moduli(Logic):
    """The constants of the ring that `chosen` picks. With a single ring they cost no logic."""

    def __init__(self, rings: Sequence[Ring], chosen: Value) -> None:
        super().__init__("modulus")
        self.rings = rings
        self.chosen = chosen
        self.width = max(ring.q for ring in rings).bit_length()
        self.q = self.constant(lambda ring: ring.q)
        self.q_inverse = self.constant(lambda ring: pow(ring.q, -1, 1 << self.width))

    def constant(self, of: Callable[[Ring], int]) -> Value:
        value = C(of(self.rings[0]), self.width)
        for index, ring in enumerate(self.rings[1:], 1):
            value = Mux(self.chosen == index, C(of(ring), self.width), value)
        return value

    def montgomery(self, value: int, ring: Ring) -> int:
        """The form in which `Multiplier` multiplies by `value`."""
        return (value << self.width) % ring.q

    def factor(self, of: Callable[[Ring], int]) -> Value:
        return self.constant(lambda ring: self.montgomery(of(ring), ring))


class Modular(Logic):
    def __init__(self, name: str, moduli: Moduli) -> None:
        super().__init__(name)
        self.moduli = moduli

    def subtract(self, name: str, left: Value, right: Value) -> Signal:
        return self._lifted(name, left - right)

    def add(self, name: str, left: Value, right: Value) -> Signal:
        return self._lifted(name, left + right - self.moduli.q)

    def _lifted(self, name: str, value: Value) -> Signal:
        """From -q..q-1 to 0..q-1."""
        width = self.moduli.width
        signed = self.wire(f"{name}_signed", value, width + 1)
        return self.wire(name, signed[:width] + gated(signed[width], self.moduli.q), width)


class Multiplier(Modular):
    """Montgomery's product left × right / 2^width mod q. One a cycle, after MULTIPLIER_LATENCY cycles."""

    def __init__(self, name: str, moduli: Moduli, left: Value, right: Value) -> None:
        super().__init__(name, moduli)
        width = moduli.width
        operands = self.wire("left", left, width), self.wire("right", right, width)
        product = self.register("product", operands[0] * operands[1], 2 * width)
        quotient = self.wire("quotient", product[:width] * moduli.q_inverse, width)
        multiple = self.wire("multiple", quotient * moduli.q, 2 * width)
        # The low halves are equal, and both high halves are below q.
        self.result = self.register("result", self.subtract("reduced", product[width:], multiple[width:]))
