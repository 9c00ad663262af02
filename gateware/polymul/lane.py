"""One multiplier, with its accumulator and its modular reduction."""

from typing import NamedTuple

from migen import If, Mux

from sidelab.gateware.ntt.arithmetic import Logic, Value, gated
from sidelab.gateware.polymul.basis import FRACTION_BITS, PIECE_BITS

#: Cycles from the last factors of a sum to its `result`.
LANE_LATENCY = 4


class Controls(NamedTuple):
    """What all lanes share. The numbers say how many cycles after the factors each is due."""

    #: 1: a sum that ends keeps all but its lowest piece for the next, or is the quotient of the way back.
    carries: Value
    is_quotient: Value
    #: Whether results are residues, or else the lowest pieces of their sums.
    modular: Value
    #: 2 and 3
    prime_inverse: Value
    prime: Value


class Lane(Logic):
    """Adds a product a cycle. `closes`, a cycle after its factors, says that it is the last of its sum.

    A modular result is below 2^16, though not always below the prime, and is the sum / 2^radix_bits.
    """

    def __init__(self, name: str, radix_bits: int, x: Value, y: Value, closes: Value, controls: Controls):
        super().__init__(name)
        width = radix_bits + PIECE_BITS
        product = self.register("product", x * y, 2 * PIECE_BITS)
        accumulator = self.signal("accumulator", width)
        total = self.signal("total", width, reset_less=True)
        self.quotient = self.signal("quotient", width - FRACTION_BITS, reset_less=True)
        running = self.wire("sum", accumulator + product, width)
        self.sync += [
            accumulator.eq(Mux(closes, gated(controls.carries, running[PIECE_BITS:]), running)),
            If(
                closes, total.eq(running), If(controls.is_quotient, self.quotient.eq(running[FRACTION_BITS:]))
            ),
        ]

        factor = self.register("factor", total[:radix_bits] * controls.prime_inverse, radix_bits)
        high = self.register("high", Mux(controls.modular, total[radix_bits:], total[:PIECE_BITS]))
        multiple = self.wire("multiple", factor * controls.prime, width)
        signed = self.wire("signed", high - multiple[radix_bits:], PIECE_BITS + 1)
        self.result = self.register(
            "result", signed[:PIECE_BITS] + gated(signed[-1], controls.prime), PIECE_BITS
        )
