"""Signal-to-noise ratio: where, and how strongly, the traces depend on a known value."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

import numpy as np

from sidelab.analysis.distinguishers.classes import Labelled, confirm
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.plots import COLOURS, Axis, Bars, Level, Mark, Panel, Trace, mark_phases
from sidelab.campaigns.core.report import Plot, Report, Result, Table
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.campaigns.cpa.acquisition import Acquisition, ModelAnalysis, select_window
from sidelab.campaigns.cpa.evidence import reporting_errors
from sidelab.campaigns.cpa.models import Model, ModelChoice, Models
from sidelab.campaigns.snr.labels import label_by_attack, label_by_columns, measure_ratios
from sidelab.campaigns.traces.coverage import DRIFT, HIGHER_ORDERS, Scope, most_telling
from sidelab.campaigns.traces.recording import AnalysisOptions, Recording, Source, Span, clipped
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.campaigns.tvla.result import LARGEST
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.attacks.function import FunctionAttack
from sidelab.targets.registry import is_target

DEFAULT_TRACES = 512
#: Traces on which noise reaches this ratio are too few to say that there is no signal.
_CONCLUSIVE_RATIO = 0.25


@checked
def snr(
    source: Source,
    n: int | None = None,
    *,
    model: Model = None,
    parts: int | None = None,
    hypotheses: int | None = None,
    field: str | None = None,
    **options: Unpack[AnalysisOptions],
) -> "SnrResult":
    """Finds where, and how strongly, the traces depend on a known value: their signal-to-noise ratio.

    The classes are the `labels` if there are any, else those of each attack that applies, else the Hamming
    weight of a target's first secret byte.

    Parameters
    ----------
    source : str, Path, Target, TraceSet or array
        A target, a run folder, a trace file, or traces × samples.
    n : int, optional
        How many traces: by default all that exist, or on a target 512 (1,024 with a field).
    model : str, CorrelationAttack or function, optional
        As for `cpa`. The classes are what the right key hypotheses predict, so the key must be known.
        For a function, subkey i is byte i of that key.
    parts : int, optional
        How many subkeys: by default a quarter, and at least 16.
    hypotheses : int, default 256
        The key hypotheses of each subkey, if `model` is a function.
    field : str, optional
        The classes are the Hamming weight of this stored value, such as ``"plaintext:3"``.
    **options
        A target's options (`settings`, `protect`, `operation`, `inputs`, `window`, `bench`, `seed`, `jobs`,
        `folder`; docs/runs.md), a file's (`data`, `labels`, `channel`; docs/trace-files.md), and `align`,
        `warp` and `filters` (docs/leakage.md).

    Returns
    -------
    SnrResult
        With `curves`, their `peaks`, the `strongest` of those, `verdict` and `report()`.

    Examples
    --------
    >>> import numpy as np
    >>> import sidelab as sl
    >>> from sidelab.analysis.models import hamming_weight
    >>> rng = np.random.default_rng(1)
    >>> traces, labels = rng.normal(size=(500, 8)), hamming_weight(rng.integers(256, size=500))
    >>> traces[:, 5] += labels
    >>> sl.snr(traces, labels=labels).strongest.sample
    5
    """
    choice = ModelChoice(model, parts, hypotheses, field)
    choice.refuse_rivals(options.get("labels"))
    if is_target(source):
        return SnrOnTarget.plan(source, choice, n, options).start(options)
    return SnrOnTraces.plan(Recording.open(source, n, options), choice).start(options)


class SnrOnTarget(Acquisition["SnrResult"]):
    name, sampled, default_traces = "snr", True, DEFAULT_TRACES

    def execute(self, run: RunFolder, runner: Runner) -> "SnrResult":
        if self.field:
            return _by_labels(next(self.capture(run, runner)), self.field)

        def capture(attack: CorrelationAttack) -> tuple[Recording, int]:
            plan = self.with_attack(attack)
            return next(plan.capture(run, runner)), plan.parts

        return _by_models(self.models(), capture)


class SnrOnTraces(ModelAnalysis["SnrResult"]):
    name, sampled = "snr", True

    def analyse(self, runner: Runner) -> "SnrResult":
        if not self.uses_attack(self.recording):
            return _by_labels(self.recording, self.field)
        models = Models.of_recording(self.recording, self.attack)
        return _by_models(models, lambda each: (self.recording, self.count_subkeys(each)))


@reporting_errors()
def _by_labels(recording: Recording, field: str | None) -> "SnrResult":
    variants = recording.variants
    return most_telling(
        _of_variables(each, label_by_columns(each, field), len(variants)) for each in variants
    )


@reporting_errors()
def _by_models(models: Models, recorded: Callable[[CorrelationAttack], tuple[Recording, int]]) -> "SnrResult":
    count = len(models.tried)

    def results(attack: CorrelationAttack) -> Iterator[SnrResult]:
        recording, parts = recorded(attack)
        for variant in (variants := recording.variants):
            shown = select_window(variant, attack)
            variables = list(label_by_attack(shown, attack, parts).values())
            yield replace(_of_variables(shown, variables, count * len(variants)), attack=attack)

    best = most_telling(models.trials(results))
    scope = models.scope(best.attack if best.verdict.found else None)
    if isinstance(best.attack, FunctionAttack):
        scope += Scope(["The subkeys were taken to be the bytes of the stored key."])
    return replace(best, scope=scope + best.scope)


def _of_variables(recording: Recording, variables: Sequence[Labelled], trials: int) -> "SnrResult":
    if all(not 1 < len(variable.values) < len(variable.classes) for variable in variables):
        raise SidelabError(
            f"{variables[0].name} has {len(variables[0].values):,} values in {recording.count:,} traces; "
            "a ratio needs at least two classes, and more traces than classes"
        )
    tests = trials * sum(len(variable.samples) for variable in variables)
    ratios, curves = list(measure_ratios(recording, variables)), []
    confirmations = list(confirm(ColumnReader(recording.traces), variables, ratios, tests))
    for each, ratio, seen in zip(variables, ratios, confirmations, strict=True):
        first = recording.traces.sample_numbers.start + each.samples.start
        threshold = min(each.level(tests), LARGEST)
        curves.append(Curve(each.name, len(each.values), first, ratio, threshold, seen.sample))
    scope = recording.scope
    if any(each.suspected for each in confirmations):
        reason = "A ratio passes the threshold, but a test that allows for spikes does not confirm it."
        scope += Scope(doubts=[Doubt(reason, "Take more traces.")])
    if any(each.drifts for each in confirmations):
        scope += Scope(doubts=[DRIFT])
    if any(each.public for each in confirmations):
        scope += Scope(["Public data leaks; the peaks that it explains were not counted."])
        repeated = [each.distinct for each in variables if each.inputs is not None and len(each.values) > 1]
        if any(each.level(tests) > _CONCLUSIVE_RATIO for each in repeated):
            reason = (
                f"The traces have only {len(repeated[0].classes):,} distinct inputs, and each counts once."
            )
            scope += Scope(doubts=[Doubt(reason, "Capture with random inputs.")])
    if fixed := [each.name for each in variables if len(each.values) < 2]:
        scope += Scope(doubts=[Doubt(f"These never vary: {', '.join(fixed[:16])}.", "Use inputs that do.")])
    shown = recording.shown_spans(), recording.describe(), recording.caveat
    return SnrResult(recording.name, recording.count, curves, *shown, recording.noise, scope)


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
        legend = "One colour for each value. The dashed line is what noise may reach."
        sections = (
            Plot("SNR against time", self._draw, legend),
            Table("Peaks", rows, columns, note, in_terminal=len(rows) <= 32),
            Table("Set-up", [*classes, *self.facts]),
        )
        return Report(f"Signal-to-noise ratio of {self.name}", self.verdict, sections, self.caveat)

    def _draw(self) -> Panel:
        colours = {peak.name: COLOURS[i % 6] for i, peak in enumerate(self.peaks)}
        top = max(float(curve.ratio[np.isfinite(curve.ratio)].max(initial=0)) for curve in self.curves) or 1
        marks: list[Mark] = []
        for curve in self.curves:
            ratio, name, colour = np.minimum(curve.ratio, 1.1 * top), curve.name, colours[curve.name]
            if len(ratio) < 16:
                marks.append(
                    Bars(curve.first_sample + np.arange(len(ratio)), ratio, name=name, colour=colour)
                )
            else:
                marks.append(Trace(ratio, curve.first_sample, name=name, colour=colour))
        if self.strongest.threshold < 10 * top:
            marks.append(Level(self.strongest.threshold))
        end = max(curve.first_sample + len(curve.ratio) for curve in self.curves)
        marks += mark_phases(
            clipped(self.spans, range(min(curve.first_sample for curve in self.curves), end))
        )
        return Panel(marks, Axis("Sample", whole=True), Axis("SNR", limits=(0, None)))


def _strength(peak: Peak) -> tuple[bool, float]:
    return peak.leaks, peak.max_snr
