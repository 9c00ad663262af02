"""What `calibrate` reports."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from sidelab.analysis.calibration.comparison import Comparison
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.plots import BLUE, GREY, Axis, Bars, Line, Panel, Trace
from sidelab.campaigns.core.report import Plot, Report, Result, Section, Table, counted
from sidelab.campaigns.core.verdict import Verdict
from sidelab.lab.power.model import MODEL_FILE, PowerModel
from sidelab.lab.power.net_classes import CLASSES

_FIRST_SHOWN = 500


@dataclass(frozen=True)
class CalibrationResult(Result):
    experiment: Experiment
    comparison: Comparison
    #: The one that was fitted, or checked.
    model: PowerModel
    traces: int
    #: False if the traces are of a simulated or virtual bench.
    measured: bool
    #: The classes that were fitted as one with their parents.
    merged: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        found = self.comparison
        scored = f"{found.scored_cycles:,} cycles" + (" that were not fitted" if found.fitted_cycles else "")
        summary = (
            f"{'The fitted' if found.fitted_cycles else 'With no new fit, the'} model correlates with the "
            f"traces at {found.correlation:.3f}, on {scored}."
        )
        left_out = ["other designs and set-ups", "glitches within a cycle", "any test for leakage"]
        if unsure := [*compress(CLASSES, found.fit.unsure), *self.merged]:
            left_out.insert(0, f"the weights of {', '.join(unsure)}, which these traces do not settle")
        if found.data_correlation is None:
            left_out.insert(0, "the data-dependent part, which takes a loop or four traces with other inputs")
        else:
            summary += (
                f" For the data-dependent part it is {found.data_correlation:.3f}. Noise would allow at "
                f"least {found.ceiling:.2f} and {found.data_ceiling:.2f}."
            )
        return Verdict(
            summary, covered=[f"{scored}, in {counted(self.traces, 'trace')}"], not_covered=left_out
        )

    def values(self) -> dict[str, Any]:
        found = self.comparison
        scores = ("correlation", "data_correlation", "ceiling", "data_ceiling", "correlation_before")
        return {
            "traces": self.traces,
            **{name: getattr(found, name) for name in (*scores, "fitted_cycles", "scored_cycles", "period")},
            "offset": found.offset,
            "sign": found.sign,
            "samples_per_cycle": found.sampling.samples_per_cycle,
            "noise": found.noise.deviation,
            "power": self.model.to_json(),
        }

    def report(self) -> Report:
        found, fits = self.comparison, bool(self.comparison.fitted_cycles)
        repeats = f"the loop of {found.period:,} cycles" if found.period else "the traces"
        scores: list[tuple[object, ...]] = [
            ("Whole trace", f"{found.correlation:.3f}", _bound(found.ceiling))
        ]
        if found.data_correlation is not None:
            scores.append(
                ("Data-dependent part", f"{found.data_correlation:.3f}", _bound(found.data_ceiling))
            )
        note = (
            f"The data-dependent part is what is left without the mean of {repeats}. " if scores[1:] else ""
        )
        if fits:
            note += (
                f"The default model, with no fit, reaches {found.correlation_before:.3f} on the whole trace."
            )
        facts: list[tuple[str, object]] = [
            ("Samples per cycle", found.sampling.samples_per_cycle),
            ("Offset (samples)", round(found.offset)),
            ("More current gives", "higher samples" if found.sign > 0 else "lower samples"),
            ("Noise in a cycle's mean, at most", found.noise.deviation),
        ]
        sections: list[Section] = [
            Table("Scores", scores, ("", "Correlation", "Ceiling set by noise"), note),
            Plot("Simulation and measurement", lambda: _overlay(found.overlay, "Scored cycle"), _ZOOM),
        ]
        if (data := found.data_overlay) is not None:
            sections.append(Plot("Their data-dependent parts", lambda: _overlay(data, "Cycle"), _ZOOM))
        sections += [
            Table("The measurement", facts),
            self._weights(),
            Plot("The supply's response, and the noise's spectrum", self._draw_filters),
            self.experiment.set_up(without=("Bench", "Seed")),
        ]
        if fits and self.folder:
            sections.insert(1, Table("To use the model", [("Option", f"--power {self.folder / MODEL_FILE}")]))
        caveat = "A model is checked only for the design and the set-up that these traces are of."
        if not self.measured:
            caveat = "These traces are simulated themselves, so the scores say nothing about silicon."
        return Report(f"Power model of {self.experiment.target.name}", self.verdict, sections, caveat)

    def _weights(self) -> Table:
        rows = [
            (name, self.model.weight(name), f"{error:.1f}" if error >= 0 else None, f"{share:.1%}")
            for name, error, share in zip(
                CLASSES, self.comparison.fit.errors, self.comparison.shares, strict=True
            )
            if share
        ]
        note = "Classes that never toggled are left out. The errors are lower bounds."
        if self.merged:
            note += f" Counted with their parent classes: {', '.join(self.merged)}."
        return Table(
            "Weights", rows, ("Class of net", "Weight", "Standard error", "Share of the charge"), note
        )

    def _draw_filters(self) -> list[Panel]:
        taps, noise = np.array(self.model.supply_response), self.comparison.noise
        gains = np.abs(np.fft.rfft(noise.response, 512))
        spectrum = Line(np.fft.rfftfreq(512), gains * noise.deviation, colour=BLUE)
        return [
            Panel([Bars(np.arange(len(taps)), taps, colour=BLUE)], "Cycles after a toggle", "Response"),
            Panel([spectrum], "Frequency / clock", Axis("Noise amplitude", limits=(0, None))),
        ]


_ZOOM = "Double-click to see more."


def _bound(ceiling: float | None) -> str | None:
    return None if ceiling is None else f"{ceiling:.3f}"


def _overlay(pair: np.ndarray, x: str) -> Panel:
    marks = [Trace(pair[1], name="Measured", colour=GREY), Trace(pair[0], name="Simulated", colour=BLUE)]
    return Panel(marks, Axis(x, limits=(0, min(_FIRST_SHOWN, pair.shape[1]))), "Mean of the cycle's samples")
