"""Correlation power analysis of a scalar that stays the same while the point varies, one bit at a time.

With the earlier bits known, each guess of the next gives every product that the accelerator forms until it
needs another bit, and its cycles. Through each row of a product, a multiplier holds one word of the second
operand and one of Montgomery's quotient. It draws more for each 1 in them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sidelab.gateware.curve.formula import ZERO
from sidelab.gateware.curve.rehearsal import Issue, Rehearsal
from sidelab.targets.attacks import CorrelationAttack, Evidence, Leak, Part, Phases, Ranking
from sidelab.targets.ecc.attacks.long_term_key import LATEST_START, ScalarAttack
from sidelab.targets.fields import Values

if TYPE_CHECKING:
    from sidelab.targets.ecc.accelerated import AcceleratedTarget
    from sidelab.targets.ecc.attacks.columns import Columns

#: The rows that decide each bit. More would need fewer traces, and more time for each.
_LEAKS = 64
#: After a wrong bit nothing correlates any more, so this many such bits in a row end an attempt.
_PATIENCE = 8


class BitByBit(ScalarAttack, CorrelationAttack):
    name = "bit-by-bit"
    summary = "the multiplier's operands, predicted from the point for each next bit of the scalar"
    part_name = "bit"
    first_traces = 128
    max_traces = 1024

    def __init__(self, target: "AcceleratedTarget") -> None:
        super().__init__(target)
        self.phase, self.config = self.loop.phase, target.config
        # Nothing in the loop depends on always-add's last bit, and an irregular loop's first is a 1.
        self.parts = max(1, self.loop.bits - (self.loop.algorithm != "ladder"))
        self._first_bits = "" if self.loop.regular else "1"

    def true_guesses(self, victim: Values) -> Sequence[int]:
        """Of a blinded scalar, those that it has with the generator off."""
        scalar = victim[self.loop.secret] + self.target.least_blinding
        bits = f"{scalar:0{self.loop.bits if self.loop.regular else 1}b}".removeprefix(self._first_bits)
        return [int(bit) for bit in bits.ljust(self.parts, "0")]

    def cycles_needed(self, parts: int, phases: Phases) -> int | None:
        if parts == self.parts:
            return None
        rehearsal = self._timing()
        for _ in range(parts + 2):
            rehearsal = rehearsal.after(1)
        return self._latest_start() + rehearsal.timeline.now

    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        rehearsal, bits = self._rehearsal(evidence), self._first_bits
        if bits:
            rehearsal = rehearsal.after(1)
        opening = [rehearsal] if bits else [rehearsal, rehearsal.after(0), rehearsal.after(1)]
        start = self._find_start(evidence, [issue for stretch in opening for issue in stretch.issues])
        doubts = 0
        for index in range(parts):
            guesses = [rehearsal.after(0), rehearsal.after(1)]
            if start + guesses[0].timeline.now > evidence.cycles + self.config.latency("mul0"):
                break
            ranking, at_neutral = self._rank(evidence, index, guesses, start)
            rehearsal, bits = guesses[ranking.best], bits + str(ranking.best)
            doubts = 0 if ranking.significant or at_neutral else doubts + 1
            if doubts == _PATIENCE and parts == self.parts:
                return None
        if parts < self.parts:
            return None
        endings = (int(f"0{bits}{last}", 2) for last in ("", "0", "1"))
        return self._first_match(endings, self._public_key(evidence))

    def verify(self, secret: Values, evidence: Evidence) -> bool:
        return self._matches(secret[self.loop.secret], self._public_key(evidence))

    def _public_key(self, evidence: Evidence) -> list[int]:
        return [evidence.public(name)[0] for name in self.published]

    @cached_property
    def _columns(self) -> "Columns":
        from sidelab.targets.ecc.attacks.columns import Columns  # Numba is slow to import

        return Columns(self.loop.group.field, self.config)

    def _rehearsal(self, evidence: Evidence) -> Rehearsal:
        """On all traces' points at once, with Z = 1."""
        model, columns = self.target.model, self._columns
        arithmetic = {"add": columns.add, "subtract": columns.subtract, "multiply": columns.multiply}
        constants = {**model.constants, ZERO: 0, "scale": 1}
        registers = {name: columns.of([value]) for name, value in constants.items()}
        registers |= {name: columns.of(evidence.public(name)) for name in model.affine}
        return Rehearsal(self.target.multiplication.listing, arithmetic, registers)

    def _latest_start(self) -> int:
        """An irregular loop first skips the leading zeros."""
        timing = self._timing()
        skipped_zero = 0 if self.loop.regular else timing.after(0).timeline.now - timing.timeline.now
        return LATEST_START + skipped_zero * self.loop.bits

    def _find_start(self, evidence: Evidence, issues: list[Issue]) -> int:
        """The delay at which the first products correlate best. Those of a wrong guess add only noise."""
        delays = self._latest_start()
        fit = np.zeros(delays)
        for issue in issues:
            if (rows := self._rows(issue)) and len(
                ones := self._columns.ones(*issue.operands)
            ) == evidence.count:
                for row, known in zip(rows, ones.T, strict=True):
                    if row.start < evidence.cycles:
                        correlations = evidence.correlate(known, range(row.start, row.stop + delays - 1))
                        fit += np.convolve(correlations, np.ones(len(row)), "valid")
        return int(np.argmax(fit))

    def _rows(self, issue: Issue) -> list[range]:
        return self.config.rows(issue.cycle) if issue.launch and issue.unit.startswith("mul") else []

    def _rank(
        self, evidence: Evidence, index: int, guesses: list[Rehearsal], start: int
    ) -> tuple[Ranking, bool]:
        """Also returns whether the bit was taken for one of a ladder's leading zeros."""
        rows = [row for issue in guesses[0].issues for row in self._rows(issue)]
        rows = [row for row in rows if start + row.stop <= evidence.cycles]
        predictions = np.stack(
            [self._weights(guess.issues, rows, evidence.count) for guess in guesses], axis=2
        )
        varies = (predictions != predictions[:, :1]).any(axis=1)
        differs = (predictions[..., 0] != predictions[..., 1]).any(axis=1)

        def rank(telling: np.ndarray) -> Ranking:
            leaks = [
                Leak(predictions[at], range(start + rows[at].start, start + rows[at].stop), summed=True)
                for at in np.flatnonzero(telling)[:_LEAKS].tolist() or [0]
            ]
            return evidence.rank([Part(index, leaks)])[0]

        only_one = varies[:, 1] & ~varies[:, 0]
        if only_one.sum() <= (contested := differs & varies.all(axis=1)).sum():
            return rank(contested), False
        # A ladder's neutral element is the same for every point, and predicts next to nothing.
        # So the bit is a 0 unless a 1 shows, and is then scored on that little alone.
        if (ranking := rank(only_one)).significant:
            return ranking, False
        predictions[..., 1] = 0
        return rank(varies[:, 0]), True

    def _weights(self, issues: list[Issue], spans: list[range], count: int) -> np.ndarray:
        """Spans × traces: the ones that the multipliers hold, on average over each span."""
        from scipy.sparse import csr_array  # SciPy is slow to import

        products = [issue for issue in issues if self._rows(issue) and issue.cycle < spans[-1].stop]
        held = np.hstack(
            [np.broadcast_to(self._columns.ones(*i.operands), (count, self.config.words)) for i in products]
        )
        row_starts, row_stops = np.array([(row.start, row.stop) for i in products for row in self._rows(i)]).T
        starts, stops = np.array([(span.start, span.stop) for span in spans]).T[..., None]
        shares = np.maximum(np.minimum(stops, row_stops) - np.maximum(starts, row_starts), 0) / (
            stops - starts
        )
        return np.rint(csr_array(shares) @ np.ascontiguousarray(held.T)).astype(np.uint16)
