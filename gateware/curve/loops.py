"""The scalar loops. Each emits the entry `loop`, and as much of `finish` as brings the result into Q."""

from collections.abc import Iterable

from sidelab.gateware.curve.formula import ZERO, Formula, for_each
from sidelab.gateware.curve.inversion import REGISTER as INVERSE
from sidelab.gateware.curve.listing import Listing
from sidelab.gateware.curve.model import Model
from sidelab.gateware.curve.recodings import FACTORS, RECODINGS

_SKIP_LEADING_ZEROS = ("loop:", "NEXTD", "BZ done", "CMPD 0", "BZ loop")
_NEXT_DIGIT = ("next:", "NEXTD", "BZ done")
_DONE = ("done:", "HALT")
_IDLE = "WAIT add"


def pair(coordinates: Iterable[str], first: str, second: str) -> dict[str, str]:
    """The registers of two points whose coordinates a formula calls X0, X1 and so on."""
    return {
        f"{name}{n}": f"R{name}[{index}]" for name in coordinates for n, index in enumerate((first, second))
    }


class Loops:
    def __init__(self, listing: Listing, model: Model, guarded: bool) -> None:
        """`guarded`: whether an addition may meet ±P or the neutral element."""
        self.listing, self.model, self.guarded = listing, model, guarded
        self.emit, self.compute = listing.emit, listing.compute
        self.copy = for_each("{0} = {0}", model.projective)

    def double_and_add(self) -> None:
        self.emit(*_SKIP_LEADING_ZEROS)
        self.compute(self.model.lift)
        self.emit(*_NEXT_DIGIT)
        self.compute(self.model.double)
        self.emit("CMPD 0", "BZ next")
        self._add({}, {})
        self.emit("JMP next", *_DONE, "finish:")

    def always_add(self) -> None:
        """Coron's: Q[0] = 2·Q[d], then Q[1] = Q[0] + P. The bit says which one is doubled next."""
        first, second, chosen, lifted = (self._named(form) for form in ("Q{}[0]", "Q{}[1]", "Q{}[d]", "P{}"))
        self.emit("loop:")
        self.compute(self.model.lift, {}, lifted)
        self.compute(self.copy, lifted, first)
        self.emit("next:")
        self.compute(self.model.double, chosen, first)
        self.emit("NEXTD")
        self._add(first, second)
        # Up to the first 1, the loop works on multiples that it throws away, and that 1 must give P.
        self.emit("TST started")
        self._store_if_zero(self.copy, lifted, second)
        self.emit("TST more", "BNZ next", "HALT", "finish:")
        self.compute(self.copy, chosen, {})

    def ladder(self) -> None:
        ladder = self.model.ladder
        assert ladder
        in_order = pair(ladder.coordinates, "0", "1")
        self.emit("loop:")
        self.compute(ladder.start, in_order)
        self.emit(*_NEXT_DIGIT)
        self.compute(ladder.step, pair(ladder.coordinates, "d", "1^d"))
        self.emit("JMP next", *_DONE, "finish:")
        self.compute(ladder.recover, in_order)
        # If k = -1, there is nothing to recover y from, and the result is -P.
        self.compute(self.model.negate)
        self.listing.test_zero(in_order["Z1"])
        self._store_if_zero(self.model.lift, {}, {})

    def unified(self) -> None:
        """Double and add, by Q = Q + S with S a copy of Q or of P. Idle cycles make all gaps equal."""
        unified = self.model.unified
        assert unified
        lifted, addend = self._named("P{}"), self._named("{}2")
        self.emit(*_SKIP_LEADING_ZEROS)
        self.compute(unified.lift, {}, lifted)
        self.compute(self.copy, lifted, {})
        self.emit(*_NEXT_DIGIT)
        self.compute(self.copy, {}, addend)
        self.emit("CALL sum", "CMPD 0", "BZ next", _IDLE, _IDLE, _IDLE)
        self.compute(self.copy, lifted, addend)
        self.emit("CALL sum", _IDLE, "JMP next", *_DONE)
        self._subroutine("sum", unified.add)
        self.emit("finish:")
        self.compute(unified.recover)

    def chain(self) -> None:
        """From R[0] = R[1] = P, each bit d of an addition chain adds R[d] to the other. R[0] ends as k·P."""
        chain = self.model.chain
        assert chain
        by_bit, in_order = pair(("X", "Y"), "d", "1^d"), pair(("X", "Y"), "0", "1")
        result = {"X": in_order["X0"], "Y": in_order["Y0"]}
        self.emit("loop:")
        self.compute(self.model.lift, {}, result)
        self.emit("NEXTD", "BZ done")
        self.compute(self.model.lift)
        self.compute(chain.start, by_bit)
        self.emit(*_NEXT_DIGIT)
        self.compute(chain.step, by_bit)
        self.emit("JMP next", *_DONE, "finish:")
        self.compute(self.copy, result, {})

    def signed_digits(self) -> None:
        model, recoding = self.model, RECODINGS[self.listing.config.recoding]
        factors = {digit: base for digit, base in FACTORS.items() if base in recoding.bases}
        self._precompute(recoding.table_size)
        self.emit(*_SKIP_LEADING_ZEROS, "CALL select")
        self.compute(model.lift)
        self.emit(*_NEXT_DIGIT)
        for digit, base in factors.items():
            self.emit(f"CMPD {digit}", f"BZ times{base}")
        self.emit("CALL double", "CMPD 0", "BZ next", "CALL select", "CALL add", "JMP next", *_DONE)
        for base in factors.values():
            self.emit(f"times{base}:")
            self.compute(model.multiples[base])
            self.emit("JMP next")

        self.emit("select:")
        self.compute(for_each("{0} = {0}", model.affine), self._table_entry("d"), {})
        self.emit("TST negative", "BZ selected")
        self.compute(model.negate)
        self.emit("selected:", "RET", "add:")
        self._add({}, {}, doubling="double")
        self.emit("RET")
        self._subroutine("double", model.double)
        self.emit("finish:")

    def _precompute(self, size: int) -> None:
        """P, 3P, 5P... in affine coordinates, with one inversion for all by Montgomery's trick."""
        model, listing = self.model, self.listing
        self.emit("precompute:")
        self.compute(for_each("{0} = {0}", model.affine), {}, self._table_entry(0))
        parked = {
            entry: dict(
                zip(model.projective, (*self._table_entry(entry).values(), f"Z_{entry}"), strict=True)
            )
            for entry in range(1, size)
        }
        for entry, place in parked.items():
            if entry == 1:
                self.compute(model.lift)
                self.emit("CALL double", "CALL add")
                listing.copy(INVERSE, "Z")
            else:
                self.emit("CALL add", "CALL add")
                listing.copy(f"Z_before_{entry}", INVERSE)
                listing.operate("mul0", INVERSE, INVERSE, "Z")
            self.compute(self.copy, {}, place)
        if parked and model.mirror:
            # One failed entry spoils all. With a scale of 0, the loop starts from a Z of 0 and stays there.
            self._unless_zero([INVERSE], {}, "sound")
            listing.copy("scale", ZERO)
            self.emit("sound:")
        if parked:
            self.emit("CALL invert")
        for entry, place in reversed(parked.items()):
            own = "Z" if entry > 1 else INVERSE
            if entry > 1:
                listing.operate("mul0", own, INVERSE, f"Z_before_{entry}")
                listing.operate("mul0", INVERSE, INVERSE, place["Z"])
            self.compute(model.normalise, {**place, INVERSE: own}, self._table_entry(entry))
        self.emit("HALT")

    def _table_entry(self, index: int | str) -> dict[str, str]:
        return {name: f"table_{name}[{index}]" for name in self.model.affine}

    def _named(self, form: str) -> dict[str, str]:
        return {name: form.format(name) for name in self.model.projective}

    def _subroutine(self, label: str, formula: Formula) -> None:
        self.emit(f"{label}:")
        self.compute(formula)
        self.emit("RET")

    def _store_if_zero(self, formula: Formula, reads: dict[str, str], writes: dict[str, str]) -> None:
        """Takes the same time whether or not the last test gave zero."""
        store, onward = self.listing.label("store"), self.listing.label("onward")
        self.emit(f"BZ {store}")
        self.compute(formula, reads, dict.fromkeys(formula.outputs, INVERSE))
        self.emit(f"JMP {onward}", f"{store}:")
        self.compute(formula, reads, writes)
        self.emit(f"JMP {onward}", f"{onward}:")

    def _add(self, source: dict[str, str], result: dict[str, str], doubling: str | None = None) -> None:
        """`doubling` is a subroutine that doubles `result`, if there is one.

        Where formulas can fail, Z = 0 stands for the neutral element only while the flag USER is set. Any
        other Z = 0 stays to the end, and is rejected there.
        """
        listing, model = self.listing, self.model
        if not self.guarded:
            self.compute(model.add, source, result)
            return
        neutral, onward = listing.label("neutral"), listing.label("onward")
        distinct = listing.label("distinct") if model.mirror else onward
        listing.copy("former_Z" if model.mirror else "t0", source.get("Z", "Z"))
        self.emit("TST value", f"BZ {neutral}")
        self.compute(model.add, source, result)
        self._unless_zero(["Z"], result, onward)
        self._unless_zero(model.witnesses, result, distinct)
        self.compute(model.lift, {}, result)
        if doubling:
            self.emit(f"CALL {doubling}")
        else:
            self.compute(model.double, result)
        self.emit(f"JMP {onward}")
        if model.mirror:
            # At a digit of 0 the sum is a dummy, and the flag goes on describing the operand.
            lift = listing.label("lift")
            self.emit(f"{distinct}:")
            self.compute(model.mirror)
            self._unless_zero(model.witnesses, result, onward)
            self.emit("CMPD 0", f"BZ {onward}", "SET user", f"JMP {onward}", f"{neutral}:")
            listing.copy(result.get("Z", "Z"), ZERO)
            self.emit("TST user", f"BZ {onward}", "CMPD 0", f"BZ {lift}", "CLR user", f"{lift}:")
        else:
            self.emit(f"{neutral}:")
        self.compute(model.lift, {}, result)
        self.emit(f"{onward}:")

    def _unless_zero(self, names: Iterable[str], registers: dict[str, str], label: str) -> None:
        """Branches unless all are 0."""
        for name in names:
            self.listing.test_zero(registers.get(name, name))
            self.emit(f"BNZ {label}")
