"""Templates that name the class of each single trace, and their report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sidelab.analysis.distinguishers.profiled import ValueTemplates, describe_profiles
from sidelab.analysis.significance import FALSE_ALARM, SUSPICION, binomial_chance, chance_accuracy
from sidelab.campaigns.core.plots import RED, Axis, Panel, Points, Trace, mark_phases
from sidelab.campaigns.core.report import Plot, Report, Result, Section, Table, counted
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.campaigns.traces.coverage import HIGHER_ORDERS, Scope
from sidelab.campaigns.traces.recording import Span

_CONCLUSIVE_TRACES = 100
_MORE = "Take more traces."


@dataclass(frozen=True)
class Classified:
    profile: ValueTemplates
    predicted: np.ndarray
    true: np.ndarray | None

    @property
    def accuracy(self) -> float | None:
        return None if self.true is None else float(np.mean(self.predicted == self.true))

    @property
    def chance(self) -> float | None:
        return None if self.true is None else chance_accuracy(self.predicted, self.true)

    def luck(self) -> float:
        """The probability of this accuracy by chance."""
        count = len(self.predicted)
        return binomial_chance(round((self.accuracy or 0) * count), count, self.chance or 0)

    def values(self) -> dict[str, Any]:
        return {
            "name": self.profile.variable.name,
            "classes": len(self.profile.variable.values),
            "points": len(self.profile.points),
            "dimensions": self.profile.templates.dimensions,
            "accuracy": self.accuracy,
            "chance": self.chance,
        }


@dataclass(frozen=True)
class ClassificationResult(Result):
    name: str
    variables: Sequence[Classified]
    first_sample: int
    spans: Sequence[Span]
    facts: Sequence[tuple[str, object]]
    caveat: str
    #: The sets of traces that the campaign tries.
    trials: int
    #: A clause that names simulated noise.
    noise: str
    scope: Scope
    method: str = "Gaussian templates"

    @property
    def traces(self) -> int:
        return len(self.variables[0].predicted)

    @property
    def labels(self) -> np.ndarray:
        """The likeliest label of each trace; traces × variables if there are several."""
        labels = np.stack([each.predicted for each in self.variables], axis=1)
        return labels if len(self.variables) > 1 else labels[:, 0]

    @property
    def accuracy(self) -> float | None:
        scored = [each.accuracy for each in self.variables if each.accuracy is not None]
        return float(np.mean(scored)) if scored else None

    @property
    def verdict(self) -> Verdict:
        best, traces = min(self.variables, key=Classified.luck), f"{self.traces:,} traces{self.noise}"
        luck, doubts = best.luck() * len(self.variables) * self.trials, []
        if best.accuracy is None:
            summary = f"Labelled {traces}; the labels are in result.json."
            doubts.append(Doubt("With no true labels, they are not scored.", "Give `attack_labels=`."))
        else:
            if luck < SUSPICION:
                doubts.append(Doubt("That is above chance, though not beyond all luck.", _MORE))
            if min(self.traces, len(best.profile.variable.classes)) < _CONCLUSIVE_TRACES:
                doubts.append(Doubt("The traces are too few to rule out a leak.", _MORE))
            opening = (
                "It leaks: one" if luck < FALSE_ALARM else "One" if doubts else "No better than chance: one"
            )
            summary = (
                f"{opening} trace gives the {best.profile.variable.name} in {best.accuracy:.1%} "
                f"of {traces}, where chance gives {best.chance:.1%}."
            )
        names = ", ".join(each.profile.variable.name for each in self.variables)
        covered = f"the {names} of {traces}, one trace at a time, with {self.method}"
        pairs, others, _ = describe_profiles(each.profile for each in self.variables)
        left = [*others, "leaks that need more than two samples together"] if pairs else [HIGHER_ORDERS]
        return (Scope((), doubts, [covered, *pairs], left) + self.scope).verdict(summary, luck < FALSE_ALARM)

    def values(self) -> dict[str, Any]:
        return {
            "traces": self.traces,
            "accuracy": self.accuracy,
            "variables": [each.values() for each in self.variables],
            "labels": self.labels,
        }

    def report(self) -> Report:
        best = min(self.variables, key=Classified.luck)
        columns = "Value", "Classes", "Points", "Dimensions", "Accuracy", "By chance"
        sections: list[Section] = [
            Table("Templates", [list(each.values().values()) for each in self.variables], columns),
            Plot(
                "SNR of the profiling traces",
                partial(self._draw_points, best.profile),
                "Dots mark the templates' points.",
            ),
        ]
        if best.true is not None:
            sections.append(Plot("True against found", partial(_draw_confusion, best), height=400))
        return Report(
            f"Templates on {self.name}", self.verdict, [*sections, Table("Set-up", self.facts)], self.caveat
        )

    def _draw_points(self, profile: ValueTemplates) -> Panel:
        ratio = np.minimum(profile.ratio, 1.1 * profile.ratio[np.isfinite(profile.ratio)].max(initial=1e-9))
        points = Points(self.first_sample + profile.points, ratio[profile.points], colour=RED)
        return Panel([Trace(ratio, self.first_sample), points, *mark_phases(self.spans)], y="SNR")


def _draw_confusion(variable: Classified) -> Panel:
    assert variable.true is not None
    pairs, counts = np.unique(np.stack([variable.true, variable.predicted]), axis=1, return_counts=True)
    largest = min(700, 70_000 / len(variable.profile.variable.values) ** 2 + 18)
    labels = [counted(count, "trace") for count in counts.tolist()]
    return Panel(
        [Points(pairs[0], pairs[1], size=np.sqrt(largest * counts / counts.max()), labels=labels)],
        Axis(f"True {variable.profile.variable.name}", whole=True),
        Axis("Found (area: traces)", whole=True),
    )
