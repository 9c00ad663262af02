"""Scalar multiplication for any model of curve. A program has three entries, to be run in turn:

`prepare` takes the point's coordinates, and `scale`, to Montgomery's form; `loop` gives Q = k·P for the
scalar in the key unit; `finish` puts Q's plain affine coordinates in place of the point's.
"""

from dataclasses import dataclass

from sidelab.gateware.curve import inversion
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.formula import ZERO, Formula
from sidelab.gateware.curve.listing import Listing
from sidelab.gateware.curve.model import Model

ALGORITHMS = ("double-and-add", "always-add", "ladder")
ENTRIES = ("prepare", "loop", "finish")


@dataclass(frozen=True)
class Method:
    algorithm: str = "double-and-add"
    #: Whether `prepare` sets the flag INVALID for a point that is not on the curve.
    check_point: bool = False
    #: Whether an addition may meet ±P or the neutral element. With the bits of a k below the order it cannot.
    guarded: bool = False


class ScalarMultiplication:
    """The `program`, and the `constants` that its registers must hold."""

    def __init__(self, model: Model, config: Config, method: Method) -> None:
        self.model, self.config, self.method = model, config, method
        self.listing = listing = Listing(config)
        self._prepare()
        listing.emit("loop:")
        loops = dict(zip(ALGORITHMS, (self._double_and_add, self._always_add, self._ladder), strict=True))
        loops[method.algorithm]()
        self._finish()
        inversion.emit_inversion(listing, model.field)
        self.program = listing.assemble()

        field = model.field
        values = {name: config.to_montgomery(field, value) for name, value in model.constants.items()}
        values |= {
            ZERO: 0,
            "plain_one": 1,
            "r_squared": config.to_montgomery(field, config.to_montgomery(field, 1)),
        }
        self.constants = {name: value for name, value in values.items() if name in self.program.registers}

    def _each(self, line: str, names: tuple[str, ...]) -> Formula:
        return Formula("\n".join(line.format(name) for name in names), " ".join(names))

    def _prepare(self) -> None:
        listing = self.listing
        listing.emit("prepare:")
        listing.compute(self._each("{0} = r_squared * {0}", (*self.model.affine, "scale")))
        if self.method.check_point:
            listing.compute(self.model.equation)
            for residue in self.model.equation.outputs:
                listing.test_zero(residue)
                listing.emit("BNZ invalid")
            listing.emit("HALT", "invalid:", "SET invalid")
        listing.emit("HALT")

    def _double_and_add(self) -> None:
        listing = self.listing
        listing.emit("skip:", "NEXTD", "BZ done", "CMPD 0", "BZ skip")
        listing.compute(self.model.lift)
        listing.emit("next:", "NEXTD", "BZ done", "CALL double", "CMPD 0", "BZ next")
        self._add({}, {})
        listing.emit("JMP next", "done:", "HALT", "double:")
        listing.compute(self.model.double)
        listing.emit("RET", "finish:")

    def _always_add(self) -> None:
        """Coron's: Q[0] = 2·Q[d], then Q[1] = Q[0] + P. The bit says which one is doubled next."""
        listing, model = self.listing, self.model
        first, second, chosen = (self._in_family(index) for index in ("0", "1", "d"))
        lifted = {name: f"lifted_{name}" for name in model.projective}
        copy = self._each("{0} = {0}", model.projective)
        listing.compute(model.lift, {}, lifted)
        listing.compute(copy, lifted, first)
        listing.emit("next:")
        listing.compute(model.double, chosen, first)
        listing.emit("NEXTD")
        self._add(first, second)
        # Up to the first 1, the loop works on multiples that it throws away, and that 1 must give P.
        listing.emit("TST started")
        self._store_if_zero(copy, lifted, second)
        listing.emit("TST more", "BNZ next", "HALT", "finish:")
        listing.compute(copy, chosen, {})

    def _ladder(self) -> None:
        listing, ladder = self.listing, self.model.ladder
        if ladder is None:
            raise ValueError("this kind of curve has no ladder")
        pair, by_bit = self.ladder_registers("0", "1"), self.ladder_registers("d", "1^d")
        listing.compute(ladder.start, pair)
        listing.emit("next:", "NEXTD", "BZ done")
        listing.compute(ladder.step, by_bit)
        listing.emit("JMP next", "done:", "HALT", "finish:")
        listing.compute(ladder.recover, pair)
        # If k = -1, there is nothing to recover y from, and the result is -P.
        listing.compute(self.model.negate)
        listing.test_zero(pair["Z1"])
        self._store_if_zero(self.model.lift, {}, {})

    def ladder_registers(self, *indices: str) -> dict[str, str]:
        assert self.model.ladder
        names = self.model.ladder.coordinates
        return {f"{name}{side}": f"R{name}[{index}]" for name in names for side, index in enumerate(indices)}

    def _in_family(self, index: str) -> dict[str, str]:
        return {name: f"Q{name}[{index}]" for name in self.model.projective}

    def _store_if_zero(self, formula: Formula, reads: dict[str, str], writes: dict[str, str]) -> None:
        """Takes the same time whether or not the last test gave zero."""
        listing = self.listing
        store, onward = listing.label("store"), listing.label("onward")
        listing.emit(f"BZ {store}")
        listing.compute(formula, reads, dict.fromkeys(formula.outputs, inversion.REGISTER))
        listing.emit(f"JMP {onward}", f"{store}:")
        listing.compute(formula, reads, writes)
        listing.emit(f"JMP {onward}", f"{onward}:")

    def _add(self, source: dict[str, str], result: dict[str, str]) -> None:
        listing, model = self.listing, self.model
        if not self.method.guarded:
            listing.compute(model.add, source, result)
            return
        neutral, onward = listing.label("neutral"), listing.label("onward")
        listing.test_zero(source.get("Z", "Z"))
        listing.emit(f"BZ {neutral}")
        listing.compute(model.add, source, result)
        for name in ("Z", "X"):
            listing.test_zero(result.get(name, name))
            listing.emit(f"BNZ {onward}")
        listing.compute(model.lift, {}, result)
        listing.compute(model.double, result)
        listing.emit(f"JMP {onward}", f"{neutral}:")
        listing.compute(model.lift, {}, result)
        listing.emit(f"{onward}:")

    def _finish(self) -> None:
        listing = self.listing
        listing.copy(inversion.REGISTER, "Z")
        listing.emit("CALL invert")
        listing.compute(self.model.normalise)
        listing.compute(self._each("{0} = {0} * plain_one", self.model.affine))
        listing.emit("HALT")
