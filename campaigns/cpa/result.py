"""The result and the report of a correlation or template attack."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from sidelab.analysis.key_rank import traces_to_disclosure
from sidelab.campaigns.core.plots import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    Axis,
    Band,
    Level,
    Line,
    Mark,
    Panel,
    Points,
    Trace,
    mark_phases,
)
from sidelab.campaigns.core.report import Plot, Report, Result, Section, Table
from sidelab.campaigns.cpa.verdict import Judgement
from sidelab.campaigns.traces.recording import Span

_LISTED_SUBKEYS = 32
_COLUMNS = "runner-up", "sample", "beyond chance", "right one's rank"
_SHOWN = attrgetter("score", "runner_up", "sample", "significant", "right_rank")


@dataclass(frozen=True)
class History:
    """One subkey against the count of traces: its right hypothesis's score, and the range of the others'."""

    index: int
    counts: Sequence[int]
    chosen: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def disclosed(self) -> int | None:
        return traces_to_disclosure(self.counts, (self.chosen > self.highest).tolist())


@dataclass(frozen=True)
class Timeline:
    """The correlation of some subkeys' right hypotheses against time."""

    indices: Sequence[int]
    traces: int
    first_sample: int
    curves: np.ndarray
    spans: Sequence[Span]
    #: If not 0, the one curve is the mean of this many leaks, and samples count from the start of each.
    averaged: int = 0


@dataclass(frozen=True)
class RecoveryResult(Judgement, Result):
    title: str
    score_name: str
    #: The best hypothesis, in its JSON form.
    best_guess: Any
    key_rank_log2: tuple[float, float] | None
    history: History | None
    timeline: Timeline | None
    spans: Sequence[Span]
    facts: Sequence[tuple[str, object]]
    caveat: str

    @property
    def key(self) -> Any:
        """The best hypothesis, unless a leak is found without the key: it would pass for what was found."""
        return None if self.verdict.found and not self.succeeded else self.best_guess

    def values(self) -> dict[str, Any]:
        return {
            "key": self.key,
            "best_guess": self.best_guess,
            "recovered": self.succeeded,
            "verified": self.verified,
            "traces": self.traces,
            "traces_to_disclosure": self.traces_to_disclosure,
            "model": self.model,
            "parts_total": self.parts,
            "parts_correct": self.parts_correct,
            "key_rank_log2": self.key_rank_log2,
            "detectable_correlation": self.detectable_correlation,
            "parts": [asdict(found) for found in self.findings],
        }

    def report(self) -> Report:
        which = "best" if self.parts_correct is None else "right"
        sections: list[Section] = [Table("Result", self._result_rows())]
        if self.timeline and self.history:
            shown = f"The {which} guess of each of the first {len(self.timeline.indices)} {self.part_name}s"
            shown += f", in {self.timeline.traces:,} traces."
            if self.timeline.averaged:
                shown += f" The mean of {self.timeline.averaged} predicted values."
            weakest = (
                f"The {self.part_name} whose {which} guess leads by the least, number {self.history.index}."
            )
            sections += [
                Plot("Correlation against time", self._draw_timeline, shown),
                Plot(f"{self.score_name.capitalize()} against traces", self._draw_history, weakest),
            ]
        if len(self.findings) > _LISTED_SUBKEYS:
            sections.append(Plot(f"Every {self.part_name} against time", self._draw_subkeys, height=350))
        if self.findings:
            sections.append(self._subkeys_table())
        return Report(self.title, self.verdict, [*sections, Table("Set-up", self.facts)], self.caveat)

    def _result_rows(self) -> list[tuple[str, object]]:
        rows: list[tuple[str, object]] = []
        if self.best_guess is not None:
            key = str(self.best_guess)
            key = key if len(key) <= 132 else f"{key[:64]}… (whole in result.json)"
            rows.append(("Key" if self.succeeded else "Best guess", key))
        rows += [
            ("Model", self.model),
            ("Verified", self.verified),
            ("Traces to disclosure", self.traces_to_disclosure),
        ]
        if self.parts_correct is not None:
            ranked = len(self.findings)
            gave_up = f"; the attack gave up after {ranked:,}" if ranked < self.parts else ""
            rows.append((f"Right {self.part_name}s", f"{self.parts_correct:,} of {self.parts:,}{gave_up}"))
        if self.key_rank_log2 and self.key_rank_log2[1]:
            rows.append(("Key rank", "2^{:.1f} to 2^{:.1f}".format(*self.key_rank_log2)))
        return rows

    def _subkeys_table(self) -> Table:
        columns = self.part_name, "best guess", self.score_name, *_COLUMNS
        rows = [
            (f.index, f"0x{f.best:02x}" if f.guesses == 256 else f.best, *_SHOWN(f))
            for f in self.findings[:_LISTED_SUBKEYS]
        ]
        some = len(rows) < len(self.findings)
        title = f"The first {len(rows)} {self.part_name}s" if some else f"Each {self.part_name}"
        return Table(title, rows, [name[0].upper() + name[1:] for name in columns], in_terminal=not some)

    def _draw_timeline(self) -> Panel:
        timeline = self.timeline
        assert timeline
        names = [f"{self.part_name.capitalize()} {index}" for index in timeline.indices]
        curves = [
            Trace(curve, timeline.first_sample, name="" if timeline.averaged else name, colour=COLOURS[i % 6])
            for i, (name, curve) in enumerate(zip(names, timeline.curves, strict=False))
        ]
        label = "Samples from where a value is sought" if timeline.averaged else "Sample"
        return Panel([*curves, *mark_phases(timeline.spans)], label, "Correlation")

    def _draw_history(self) -> Panel:
        history = self.history
        assert history
        label = "Best guess" if self.parts_correct is None else "Right guess"
        marks = [
            Band(history.counts, history.lowest, history.highest, colour="#bbbbbb", name="Other guesses"),
            Line(history.counts, history.chosen, colour=RED, dots=True, name=label),
        ]
        if self.traces_to_disclosure:
            marks.append(Level(x=self.traces_to_disclosure, dash="dot", name="Disclosure"))
        return Panel(marks, Axis("Traces", log=self.traces > 200), self.score_name.capitalize())

    def _draw_subkeys(self) -> Panel:
        table = np.array([(f.sample, f.score, f.runner_up, (f.right_rank or 1) > 1) for f in self.findings])
        (samples, scores, runners_up), wrong = table[:, :3].T, table[:, 3] > 0
        marks: list[Mark] = [
            Points(samples, runners_up, colour=GREY, size=4, name="Runner-up"),
            Points(samples[~wrong], scores[~wrong], colour=BLUE, size=4, name="Best guess"),
        ]
        if wrong.any():
            marks.append(
                Points(samples[wrong], scores[wrong], symbol="x", colour=RED, name="Best guess, wrong")
            )
        return Panel([*marks, *mark_phases(self.spans)], y=self.score_name.capitalize())
