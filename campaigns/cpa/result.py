"""The result and the report of a correlation or template attack."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from operator import attrgetter
from typing import Any, Self

import numpy as np

from sidelab.analysis.guessing_entropy import SuccessCurves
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
from sidelab.campaigns.cpa.curves import LazyCurves
from sidelab.campaigns.cpa.verdict import Judgement
from sidelab.campaigns.traces.recording import Span
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.support.files import written_atomically
from sidelab.targets.attacks.correlation import RoundKey

_LISTED_SUBKEYS = 48
#: More scores than this are only in `SCORES`, and not in the JSON too.
_SCORES_IN_JSON = 1 << 16
SCORES = "scores.npz"
_TINTS = {BLUE: "#bfdcec", RED: "#f4d0b3"}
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
    #: As in `Guess`.
    whole_if: str | None
    key_rank_log2: tuple[float, float] | None
    cipher: str | None
    direction: str | None
    cipher_key: bytes | None
    round_keys: Sequence[RoundKey]
    #: By subkey, the score of each hypothesis.
    scores: Mapping[int, np.ndarray]
    measure_curves: LazyCurves
    history: History | None
    timeline: Timeline | None
    spans: Sequence[Span]
    facts: Sequence[tuple[str, object]]
    caveat: str

    @property
    def key(self) -> Any:
        """The best hypothesis, unless a leak is found without the key: it would pass for what was found."""
        return None if self.verdict.found and not self.succeeded else self.best_guess

    @property
    def curves(self) -> SuccessCurves | None:
        """Rank, guessing entropy and success rate against traces, if the right key is known."""
        return self.measure_curves()

    def saved_in(self, run: RunFolder) -> Self:
        if not (run.path / SCORES).exists():
            with written_atomically(run.path / SCORES) as temporary, temporary.open("wb") as file:
                named: dict[str, Any] = {str(index): each for index, each in self.scores.items()}
                np.savez(file, **named)
        return super().saved_in(run)

    def values(self) -> dict[str, Any]:
        few = sum(map(len, self.scores.values())) <= _SCORES_IN_JSON
        return {
            "key": self.key,
            "best_guess": self.best_guess,
            "recovered": self.succeeded and not (self.round_keys and self.best_guess is None),
            "verified": self.verified,
            "traces": self.traces,
            "traces_to_disclosure": self.traces_to_disclosure,
            "model": self.model,
            "cipher": self.cipher,
            "whole_if": self.whole_if if self.succeeded else None,
            "direction": self.direction,
            "cipher_key": self.cipher_key.hex() if self.cipher_key and self.succeeded else None,
            "round_keys": [{"name": name, "value": value.hex()} for name, value in self.round_keys],
            "order": self.order,
            "candidates_tried": self.candidates_tried,
            "parts_total": self.parts,
            "parts_correct": self.parts_correct,
            "key_rank_log2": self.key_rank_log2,
            "detectable_correlation": self.detectable_correlation,
            "parts": [asdict(found) for found in self.findings],
            "scores": [_as_json(each) for each in self.scores.values()] if few else None,
            "curves": self.curves and {name: _as_json(each) for name, each in vars(self.curves).items()},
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
        if curves := self.curves:
            how = (
                f"Over {curves.orderings} orderings of {curves.traces[-1]:,} traces, at {curves.samples}. "
                "The bands are 95% intervals. They narrow to the right, where orderings share most traces."
            )
            sections += [
                Plot("Key rank and guessing entropy against traces", self._draw_ranks, how),
                Plot(
                    "Success rate against traces", self._draw_success, "How often the whole key ranks first."
                ),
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
            is_round_key = (
                self.cipher_key
                and self.round_keys
                and key == self.round_keys[0].value.hex() != self.cipher_key.hex()
            )
            key = self.cipher_key.hex() if is_round_key and self.cipher_key else key
            label = f"Key, if it is {self.whole_if}" if self.whole_if else "Key"
            rows.append((label if self.succeeded else "Best guess", key))
        sure = "" if self.succeeded else ", best guess"
        rows += [(name[0].upper() + name[1:] + sure, value.hex()) for name, value in self.round_keys]
        if self.cipher and self.succeeded and not self.whole_if:
            rows.append(("Cipher", f"{self.cipher}, {self.direction}" if self.direction else self.cipher))
        rows += [
            ("Model", self.model),
            ("Verified", self.verified),
            ("Traces to disclosure", self.traces_to_disclosure),
        ]
        if self.parts_correct is not None:
            ranked = len(self.findings)
            gave_up = f"; the attack gave up after {ranked:,}" if ranked < self.parts else ""
            rows.append((f"Right {self.part_name}s", f"{self.parts_correct:,} of {self.parts:,}{gave_up}"))
        if self.candidates_tried:
            rows.append(("Keys tried", self.candidates_tried))
        if self.key_rank_log2 and self.key_rank_log2[1]:
            rows.append(("Key rank", "2^{:.1f} to 2^{:.1f}".format(*self.key_rank_log2)))
        return rows

    def _subkeys_table(self) -> Table:
        columns: tuple[str, ...] = self.part_name, "best guess", self.score_name, *_COLUMNS
        rows = [
            (f.index, f"0x{f.best:02x}" if f.guesses in (64, 256) else f.best, *_SHOWN(f))
            for f in self.findings[:_LISTED_SUBKEYS]
        ]
        if any(f.second_sample is not None for f in self.findings):
            columns = (*columns, "second sample")
            rows = [(*row, f.second_sample) for row, f in zip(rows, self.findings, strict=False)]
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

    def _draw_ranks(self) -> Panel:
        curves = self.curves
        assert curves
        marks = [
            *_with_interval(
                curves.traces, curves.rank_log2, "Median rank", "Ranks of 95% of the orderings", BLUE
            ),
            *_with_interval(
                curves.traces,
                curves.guessing_entropy_log2,
                "Guessing entropy",
                "Interval of the guessing entropy",
                RED,
            ),
        ]
        return Panel(marks[::2] + marks[1::2], Axis("Traces", log=True), "Bits: log₂ of the key's rank")

    def _draw_success(self) -> Panel:
        curves = self.curves
        assert curves
        marks = _with_interval(curves.traces, curves.success_rate, "Success rate", "Its interval", BLUE)
        return Panel(marks, Axis("Traces", log=True), Axis("Success rate", limits=(-0.03, 1.03)))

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


def _with_interval(traces: np.ndarray, curve: np.ndarray, name: str, band: str, colour: str) -> list[Mark]:
    return [
        Band(traces, curve[1], curve[2], colour=_TINTS[colour], name=band),
        Line(traces, curve[0], colour=colour, dots=True, name=name),
    ]


def _as_json(value: Any) -> Any:
    """Arrays as lists, without the digits that a `float32` gains as a `float`."""
    if not isinstance(value, np.ndarray):
        return value
    return (value.astype(np.float64).round(7) if value.dtype.kind == "f" else value).tolist()
