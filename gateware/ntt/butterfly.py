"""One lane of the datapath, which serves every command."""

from dataclasses import dataclass

from migen import Mux

from sidelab.gateware.ntt.arithmetic import MULTIPLIER_LATENCY, Modular, Moduli, Multiplier, Value, gated
from sidelab.gateware.ntt.sequencer import Sequencer

#: Cycles from `y` to the results.
BUTTERFLY_LATENCY = MULTIPLIER_LATENCY + 2


@dataclass(frozen=True)
class Operands:
    """`w` and `twiddle` come a cycle before `y`. Outside transforms, `x` comes two cycles after it."""

    x: Value
    y: Value
    w: Value
    twiddle: tuple[Value, Value]
    #: Whether `x_result` is the difference. It comes a cycle before the results.
    negate: Value


class Butterfly(Modular):
    """Gives x ± y × w, or in an inverse transform x + y and (y - x) × w. One a cycle.

    A helper multiplier makes w: a twiddle from its two factors, or the Montgomery form of a stored
    operand. The inverse's last round has a constant twiddle, so there the helper scales the sum.
    """

    def __init__(self, name: str, moduli: Moduli, mode: Sequencer, operands: Operands) -> None:
        super().__init__(name, moduli)
        x, y = operands.x, operands.y
        scaling = self.wire("scaling", mode.inverse & mode.last_round)
        twiddled = mode.transform | mode.twist

        upper = self.register(
            "upper", Mux(mode.inverse, self.add("x_plus_y", x, y), gated(mode.transform, x)), len(x)
        )
        lower = self.register("lower", Mux(mode.inverse, self.subtract("y_minus_x", y, x), y), len(x))

        one = moduli.factor(lambda ring: 1)
        to_montgomery = moduli.factor(lambda ring: 1 << moduli.width)
        scale = moduli.factor(lambda ring: ring.scale)
        self.submodules.helper = helper = Multiplier(
            f"{name}_helper",
            moduli,
            Mux(scaling, upper, Mux(twiddled, operands.twiddle[0], gated(mode.busy, operands.w))),
            Mux(scaling, scale, Mux(twiddled, operands.twiddle[1], to_montgomery)),
        )
        scaled_twiddle = moduli.factor(lambda ring: ring.scale * ring.twiddle(1))
        factor = Mux(scaling, scaled_twiddle, Mux(twiddled | mode.uses_w, helper.result, one))
        self.submodules.multiplier = Multiplier(f"{name}_multiplier", moduli, lower, factor)
        product = self.multiplier.result

        waiting = self.delays("upper", upper, MULTIPLIER_LATENCY - 1)[-1]
        addend = self.register("addend", Mux(mode.transform, waiting, x))
        total = self.add("sum", addend, product)
        difference = self.subtract("difference", addend, product)
        self.x_result = self.register(
            "x_result",
            Mux(mode.inverse, Mux(scaling, helper.result, addend), Mux(operands.negate, difference, total)),
        )
        self.y_result = self.register(
            "y_result", gated(mode.transform, Mux(mode.inverse, product, difference))
        )
