"""Signal-to-noise ratio: where, and how strongly, the traces depend on a known value."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

import numpy as np

from sidelab.analysis.snr import chance_level
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.plots import draw_trace, mark_phases
from sidelab.campaigns.core.report import Plot, Report, Result, Table
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.campaigns.cpa.acquisition import Acquisition, checked_parts, select_window
from sidelab.campaigns.cpa.models import Models
from sidelab.campaigns.snr.peaks import confirm
from sidelab.campaigns.traces.coverage import DRIFT, HIGHER_ORDERS, Scope, most_telling
from sidelab.campaigns.traces.labels import (
    Labelled,
    ProfilingSet,
    check_label_options,
    labelled_by_attack,
    labelled_columns,
    ratios,
    resumed_plan,
    uses_attack,
)
from sidelab.campaigns.traces.recording import AnalysisOptions, Recording, Source, Span, clipped, saved
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.campaigns.tvla.result import LARGEST
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.registry import is_target

DEFAULT_TRACES = 512
#: Traces on which noise reaches this ratio are too few to say that there is no signal.
_CONCLUSIVE_RATIO = 0.25


@checked
def snr(
    source: Source,
    n: int | None = None,
    *,
    model: str | None = None,
    parts: int | None = None,
    field: str | None = None,
    **options: Unpack[AnalysisOptions],
) -> "SnrResult":
    """The classes are a file's `labels`, the weight of a `field`, or what an attack's right guesses predict.

    By default they are the labels if there are any, and else the attack's first parts: a quarter, or 16.
    """
    check_label_options(model, field, options)
    runner = Runner.of(options)
    if not is_target(source):
        recording, choice = (
            Recording.open(source, n, options),
            {"attack": model, "parts": parts, "field": field},
        )
        return saved(_measured(recording, choice, runner), "snr", recording, options, **choice)
    if ProfilingSet.wanted(source, model, field, options):
        profiling = ProfilingSet.plan(source, field, options)
        return finish(profiling.create_run("snr", n, options, runner), runner, profiling)
    acquisition = Acquisition.plan(
        source, model, parts, DEFAULT_TRACES if n is None else n, options, sampled=True
    )
    return finish(acquisition.create_run("snr", options, runner), runner, acquisition)


def finish(run: RunFolder, runner: Runner, plan: Acquisition | ProfilingSet | None = None) -> "SnrResult":
    manifest = run.manifest
    with run.writing():
        if "recording" in manifest:
            return _measured(Recording.reopened(manifest["recording"]), manifest, runner).saved_in(run)
        plan = plan or resumed_plan(run)
        if isinstance(plan, ProfilingSet):
            return _measured(plan.captured(run, runner, manifest["count"]), manifest, Runner(1)).saved_in(run)
        first = plan

        def captured(attack: CorrelationAttack) -> tuple[Recording, int]:
            acquisition = first.with_attack(attack, sampled=True)
            return acquisition.captured(run, runner, acquisition.limit), acquisition.parts

        return _by_models(first.models(), captured, Runner(1)).saved_in(run)


def _measured(recording: Recording, choice: dict[str, Any], runner: Runner) -> "SnrResult":
    if uses_attack(recording, choice.get("attack"), choice.get("field")):
        models, parts = Models.of_recording(recording, choice["attack"]), choice["parts"]
        return _by_models(models, lambda attack: (recording, checked_parts(attack, parts, True)), runner)
    variants = recording.variants
    return most_telling(
        _of_variables(each, labelled_columns(each, choice.get("field")), len(variants), runner)
        for each in variants
    )


def _by_models(
    models: Models, recorded: Callable[[CorrelationAttack], tuple[Recording, int]], runner: Runner
) -> "SnrResult":
    count = len(models.tried)

    def results(attack: CorrelationAttack) -> Iterator[SnrResult]:
        recording, parts = recorded(attack)
        for variant in (variants := recording.variants):
            shown = select_window(variant, attack)
            variables = list(labelled_by_attack(shown, attack, parts).values())
            yield replace(_of_variables(shown, variables, count * len(variants), runner), attack=attack)

    best = most_telling(models.trials(results))
    return replace(best, scope=models.scope(best.attack if best.verdict.found else None) + best.scope)


def _of_variables(
    recording: Recording, variables: Sequence[Labelled], trials: int, runner: Runner
) -> "SnrResult":
    if all(not 1 < len(variable.values) < len(variable.classes) for variable in variables):
        raise SidelabError(
            f"{variables[0].name} has {len(variables[0].values):,} values in {recording.count:,} traces; "
            "a ratio needs at least two classes, and more traces than classes"
        )
    tests, first = (
        trials * sum(len(variable.samples) for variable in variables),
        recording.traces.sample_numbers.start,
    )
    found = list(ratios(recording, variables, runner))
    confirmations = list(confirm(ColumnReader(recording.traces), variables, found, tests))
    curves = [
        Curve(
            each.name,
            len(each.values),
            first + each.samples.start,
            ratio,
            _threshold(each, tests),
            seen.sample,
        )
        for each, ratio, seen in zip(variables, found, confirmations, strict=True)
    ]
    scope = recording.scope
    if any(each.suspected for each in confirmations):
        reason = "A ratio passes the threshold, but a test that allows for spikes does not confirm it."
        scope += Scope(doubts=[Doubt(reason, "Take more traces.")])
    if any(each.drifts for each in confirmations):
        scope += Scope(doubts=[DRIFT])
    if any(each.public for each in confirmations):
        scope += Scope(["Public data leaks; the peaks that it explains were not counted."])
    if fixed := [each.name for each in variables if len(each.values) < 2]:
        scope += Scope(doubts=[Doubt(f"These never vary: {', '.join(fixed[:16])}.", "Use inputs that do.")])
    facts, name = recording.describe(), recording.name
    return SnrResult(
        name,
        recording.count,
        curves,
        recording.shown_spans(),
        facts,
        recording.caveat,
        recording.noise,
        scope,
    )


def _threshold(variable: Labelled, tests: int) -> float:
    return min(chance_level(len(variable.classes), len(variable.values), tests), LARGEST)


@dataclass(frozen=True)
class Peak:
    name: str
    classes: int
    max_snr: float
    sample: int
    threshold: float
    leaks: bool


@dataclass(frozen=True)
class Curve:
    name: str
    classes: int
    first_sample: int
    ratio: np.ndarray
    #: What noise reaches, over all variables and samples, at the false-alarm rate.
    threshold: float
    #: The highest sample above that which a second look confirms.
    leaking: int | None

    def peak(self) -> Peak:
        at = int(self.ratio.argmax()) if self.leaking is None else self.leaking
        height, leaks = min(float(self.ratio[at]), LARGEST), self.leaking is not None
        return Peak(self.name, self.classes, height, self.first_sample + at, self.threshold, leaks)


@dataclass(frozen=True)
class SnrResult(Result):
    name: str
    traces: int
    curves: Sequence[Curve]
    spans: Sequence[Span]
    facts: Sequence[tuple[str, object]]
    caveat: str
    #: A clause that names simulated noise.
    noise: str
    scope: Scope
    #: The attack whose predictions are the classes, if any.
    attack: CorrelationAttack | None = None

    @property
    def peaks(self) -> list[Peak]:
        """The strongest of each variable."""
        best: dict[str, Peak] = {}
        for peak in (curve.peak() for curve in self.curves):
            best[peak.name] = max(best.get(peak.name, peak), peak, key=_strength)
        return list(best.values())

    @property
    def strongest(self) -> Peak:
        return max(self.peaks, key=_strength)

    @property
    def verdict(self) -> Verdict:
        peaks, best, traces = self.peaks, self.strongest, f"{self.traces:,} traces{self.noise}"
        if best.leaks:
            summary = (
                f"The SNR reaches {best.max_snr:.3g} at sample {best.sample:,}, for {best.name}, in {traces}."
            )
            if len(peaks) > 1:
                summary += f" {sum(peak.leaks for peak in peaks):,} of {len(peaks):,} values leak."
        else:
            summary = (
                f"No signal stands out in {traces}, on which noise alone may reach {best.threshold:.2g}."
            )
        doubts = []
        if max(peak.threshold for peak in peaks if peak.classes > 1) > _CONCLUSIVE_RATIO:
            doubts.append(Doubt("That is too high a ratio to rule out a leak.", "Take more traces."))
        values = best.name if len(peaks) == 1 else f"{len(peaks):,} values"
        covered = f"the class means of {values}, at single samples of {traces}"
        return (Scope((), doubts, [covered], [HIGHER_ORDERS]) + self.scope).verdict(summary, best.leaks)

    def values(self) -> dict[str, Any]:
        best = {key: getattr(self.strongest, key) for key in ("max_snr", "sample", "threshold", "leaks")}
        variables = [asdict(peak) for peak in self.peaks]
        return {**best, "traces": self.traces, "variables": variables}

    def report(self) -> Report:
        peaks = self.peaks
        classes = [("Classes", f"{self.attack.name}: {self.attack.summary}")] if self.attack else []
        columns = "Value", "Classes", "Highest SNR", "At sample", "Noise may reach", "Leaks"
        rows = [list(asdict(peak).values()) for peak in peaks]
        note = "Without any signal, the ratio is about (classes − 1) / (traces − classes)."
        sections = (
            Plot(
                "SNR against time",
                self._draw,
                "One colour for each value. The dashed line is what noise may reach.",
            ),
            Table("Peaks", rows, columns, note, in_terminal=len(rows) <= 32),
            Table("Set-up", [*classes, *self.facts]),
        )
        return Report(f"Signal-to-noise ratio of {self.name}", self.verdict, sections, self.caveat)

    def _draw(self, figure: Any) -> None:
        axes, colours = figure.subplots(), {peak.name: f"C{i % 6}" for i, peak in enumerate(self.peaks)}
        top = max(float(curve.ratio[np.isfinite(curve.ratio)].max(initial=0)) for curve in self.curves) or 1
        for curve in self.curves:
            ratio = np.minimum(curve.ratio, 1.1 * top)
            if len(ratio) < 16:
                axes.vlines(curve.first_sample + np.arange(len(ratio)), 0, ratio, colours[curve.name])
            else:
                draw_trace(axes, ratio, curve.first_sample, colours[curve.name])
        if self.strongest.threshold < 10 * top:
            axes.axhline(self.strongest.threshold, color="C7", linestyle="--", linewidth=1)
        end = max(curve.first_sample + len(curve.ratio) for curve in self.curves)
        mark_phases(axes, clipped(self.spans, range(min(curve.first_sample for curve in self.curves), end)))
        axes.set(xlabel="Sample", ylabel="SNR", ylim=(0, None))


def _strength(peak: Peak) -> tuple[bool, float]:
    return peak.leaks, peak.max_snr
