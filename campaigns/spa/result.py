"""The result of an attack on a scalar loop, and its report."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from sidelab.campaigns.experiment import Experiment
from sidelab.campaigns.report import Report, Result, Section, Table
from sidelab.campaigns.spa import plots
from sidelab.campaigns.spa.trial import Trial
from sidelab.campaigns.verdict import Finding

_KEYS_IN_TERMINAL = 12
#: Of 64 bits each. The JSON has all.
_SHOWN_ROWS = 16
#: With more doubt than this share of its bits, a reading is no better than a guess.
_GUESSWORK = 0.25


def counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count:,} {noun}s"


@dataclass(frozen=True)
class SpaResult(Result):
    #: One for each key. The plots, and the plain keys of the JSON form, are of the first.
    trials: list[Trial]
    trace: np.ndarray
    unit: str
    experiment: Experiment | None
    source: str | None

    @property
    def verified(self) -> bool | None:
        return self.trials[0].verified

    @property
    def key(self) -> str | None:
        return self.trials[0].key

    @property
    def keys_verified(self) -> int:
        return sum(bool(trial.verified) for trial in self.trials)

    @property
    def finding(self) -> Finding:
        if any(trial.shows_key for trial in self.trials):
            return Finding.FOUND
        judged = all(trial.verified is False or trial.score for trial in self.trials)
        return Finding.NONE if judged and not self._beyond_methods else Finding.INCONCLUSIVE

    @property
    def _beyond_methods(self) -> bool:
        """Whether the loop has more kinds of operation than the two that the methods tell apart."""
        loop = self.experiment and self.experiment.target.scalar_loop()
        return bool(loop and loop.recoding.bases)

    def values(self) -> dict[str, Any]:
        first = self.trials[0]
        reading = first.attempt.reading
        values = first.values() | {
            "bits_read": reading.bits,
            "confidence": reading.confidence.round(6),
            "assumption": reading.assumption or None,
            "finding": self.finding,
            "keys": len(self.trials),
            "keys_verified": self.keys_verified,
        }
        return values | (
            {"trials": [trial.values() for trial in self.trials]} if len(self.trials) > 1 else {}
        )

    def report(self) -> Report:
        first, experiment = self.trials[0], self.experiment
        sections: list[Section] = [
            Table("The first key" if self.trials[1:] else "Result", self._facts(first))
        ]
        sections += plots.of_trial(first, self.trace, self.unit)
        if len(first.attempt.tried) > 1:
            sections.append(self._methods(first))
        if self.trials[1:]:
            sections.append(self._keys())
        setup = [*(experiment.describe() if experiment else ()), ("Samples", len(self.trace))]
        sections.append(Table("Set-up", [("Source", self.source)] * bool(self.source) + setup))
        name = experiment.target.name if experiment else Path(self.source or "traces").name
        caveat = experiment.bench.caveat if experiment else ""
        return Report(f"Simple power analysis of {name}", self._verdict(first), sections, caveat)

    def _verdict(self, first: Trial) -> str:
        traces = "one trace" if first.traces == 1 else f"the mean of {first.traces:,} traces"
        if self._beyond_methods and not self.keys_verified:
            return "Inconclusive: this recoding also triples, and the methods tell only two operations apart."
        if self.trials[1:] and first.verified is not None:
            share = f"{self.keys_verified:,} of {len(self.trials):,}"
            verdict = f"{share} keys were recovered and verified, each from {traces}."
            near = sum(trial.shows_key and not trial.verified for trial in self.trials)
            return verdict + f" Most of the bits show in {near:,} of the others." * bool(near)
        if first.verified:
            return f"The key was recovered from {traces}, and verified against the public result."
        reading, marks, digits = first.attempt.reading, first.score, first.loop.digits
        if digits and first.shows_key:
            return (
                f"The operations in {traces} give away {digits.known(reading.bits):,} of "
                f"{len(reading.bits):,} digits. They leave {digits.entropy(reading.bits):.0f} bits of "
                "entropy, and no key was verified."
            )
        if marks and first.shows_key:
            ending = (
                "No key was verified." if first.verified is False else "There are no public values to check."
            )
            return (
                f"The reading of {traces} is {counted(marks.edit_distance, 'edit')} away from the secret's "
                f"{marks.bits_total:,} bits. {ending}"
            )
        if not marks and reading.doubt(first.loop.bits) < _GUESSWORK * first.loop.bits:
            ending = "No key was verified." if first.verified is False else "Give --public to verify them."
            return f"{len(reading.bits):,} bits were read from {traces}. {ending}"
        return (
            f"No key was found in {traces}: no method that was tried tells the bits apart. "
            "More traces of one key (-n) or templates may show what this does not."
        )

    def _facts(self, trial: Trial) -> list[tuple[str, object]]:
        reading, found, marks = trial.attempt.reading, trial.attempt.found, trial.score
        facts: list[tuple[str, object]] = [("Key", trial.key)] if trial.key else []
        facts.append(("Method", reading.method + f"; {reading.assumption}" * bool(reading.assumption)))
        doubtful = int((reading.confidence < 0.99).sum()) or "none"
        doubt = f", {doubtful} of them with under 99% confidence" * bool(reading.bits)
        facts.append(("Bits read", f"{len(reading.bits):,}{doubt}"))
        if reading.bits and not trial.key:
            rows = (reading.bits[first : first + 64] for first in range(0, len(reading.bits), 64))
            facts.append(("In their order", "\n".join(islice(rows, _SHOWN_ROWS))))
        if marks:
            right = "{:,} of {:,} bits right, edit distance {:,}".format(*marks[:3])
            facts.append(("As read", right + f", if {trial.scored_as}" * bool(trial.scored_as)))
        if digits := trial.loop.digits:
            facts.append(("Digits known", digits.known(reading.bits)))
            facts.append(("Entropy left", f"{digits.entropy(reading.bits):.0f} bits"))
        if trial.verified is not None:
            mended = f", {counted(len(found.edits), 'correction')}" * bool(found.edits)
            facts.append(("Search", counted(found.candidates, "candidate") + mended))
        return facts

    def _methods(self, trial: Trial) -> Table:
        best = (readings[0] for readings in trial.attempt.tried.values())
        rows = [(each.method, len(each.bits), round(each.doubt(trial.loop.bits))) for each in best]
        note = (
            "Doubt is the entropy that a method sees in its own reading, plus the bits missing or in excess."
        )
        return Table("Methods tried", rows, ("Method", "Bits read", "Doubt (bits)"), note, in_terminal=False)

    def _keys(self) -> Table:
        names = ("method", "verified", "bits_correct", "edit_distance", "searched")
        rows = [(number, *map(trial.values().get, names)) for number, trial in enumerate(self.trials, 1)]
        columns = ("Key", "Method", "Verified", "Bits right", "Edit distance", "Candidates")
        return Table("Each key", rows, columns, in_terminal=len(rows) <= _KEYS_IN_TERMINAL)
