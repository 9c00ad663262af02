"""Scalar multiplication for any model of curve. A program has these entries, which are run in turn:

- `arrange` restores the address table, before the constants are loaded;
- `prepare` takes the point's coordinates, and `scale`, to Montgomery's form;
- `precompute`, for signed digits, fills the table of odd multiples;
- `loop` gives Q = k·P for the scalar in the key unit;
- `finish` puts Q's plain affine coordinates in place of the point's.
"""

from dataclasses import dataclass

from sidelab.gateware.curve import inversion
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.formula import ZERO, for_each
from sidelab.gateware.curve.listing import Listing
from sidelab.gateware.curve.loops import Loops
from sidelab.gateware.curve.model import Model
from sidelab.gateware.curve.recodings import RECODINGS

ALGORITHMS = ("double-and-add", "always-add", "ladder", "unified", "eac")
_ENTRIES = ("prepare", "precompute", "loop", "finish")


@dataclass(frozen=True)
class Method:
    algorithm: str = "double-and-add"
    #: Whether `prepare` sets the flag INVALID for a point that is not on the curve.
    check_point: bool = False
    #: Whether the scalar may exceed the point's order, so that additions may meet their exceptions.
    long_scalars: bool = False


class ScalarMultiplication:
    """The `program`, and the `constants` that its registers must hold."""

    def __init__(self, model: Model, config: Config, method: Method) -> None:
        self.model, self.config, self.method = model, config, method
        self.listing = listing = Listing(config)
        signed = config.recoding != "binary"
        if signed and method.algorithm != "double-and-add":
            raise ValueError(f"{method.algorithm} works on plain bits, not on the recoding {config.recoding}")
        if not model.supports(method.algorithm, RECODINGS[config.recoding].bases):
            raise ValueError(
                f"this kind of curve has no formulas for {method.algorithm} on {config.recoding}"
            )
        self._prepare()
        loops = Loops(listing, model, guarded=method.long_scalars or model.small_orders or signed)
        emitters = (loops.double_and_add, loops.always_add, loops.ladder, loops.unified, loops.chain)
        (loops.signed_digits if signed else emitters[ALGORITHMS.index(method.algorithm)])()
        self._finish()
        inversion.emit_inversion(listing, model.field)
        self._arrange()
        self.program = listing.assemble()
        self.entries = [entry for entry in _ENTRIES if entry in self.program.labels]

        plain = {**model.constants, ZERO: 0, "r_squared": config.to_montgomery(model.field, 1)}
        values = {name: config.to_montgomery(model.field, value) for name, value in plain.items()}
        values["plain_one"] = 1
        self.constants = {name: value for name, value in values.items() if name in self.program.registers}

    def _arrange(self) -> None:
        self.listing.emit("arrange:")
        if not self.config.random_addresses:
            self.listing.emit(
                *(f"SETADDR {name}, {slot}" for slot, name in enumerate(self.listing.registers))
            )
        self.listing.emit("HALT")

    def _prepare(self) -> None:
        listing = self.listing
        listing.emit("prepare:")
        listing.compute(for_each("{0} = r_squared * {0}", (*self.model.affine, "scale")))
        if self.method.check_point:
            listing.compute(self.model.equation)
            for residue in self.model.equation.outputs:
                listing.test_zero(residue)
                listing.emit("BNZ invalid")
        listing.emit("HALT", "invalid:", "SET invalid", "HALT")

    def _finish(self) -> None:
        """Follows on from the loop's own start of `finish`."""
        listing = self.listing
        listing.copy(inversion.REGISTER, "Z")
        if self.model.may_vanish:
            listing.emit("TST value", "BZ invalid")
        listing.emit("CALL invert")
        listing.compute(self.model.normalise)
        listing.compute(for_each("{0} = {0} * plain_one", self.model.affine))
        listing.emit("HALT")
