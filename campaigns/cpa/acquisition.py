"""Capturing the traces that an attack needs, and showing it no more of them than it may see."""

import math
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from sidelab.analysis.repeats import fingerprints
from sidelab.campaigns.capture import create_run
from sidelab.campaigns.core.campaign import check_count
from sidelab.campaigns.core.experiment import Experiment, target_for
from sidelab.campaigns.core.storing import store_traces
from sidelab.campaigns.cpa.evidence import TraceEvidence
from sidelab.campaigns.cpa.models import Models
from sidelab.campaigns.sources import refuse_reader_options
from sidelab.campaigns.traces.coverage import Scope
from sidelab.campaigns.traces.preparation import Preparation
from sidelab.campaigns.traces.recording import (
    AnalysisOptions,
    Recording,
    Span,
    rehearsal,
)
from sidelab.campaigns.traces.screening import name_rows
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runs.folder import RunFolder, resume_command
from sidelab.lab.runs.runner import Runner
from sidelab.lab.traces.stored import PART
from sidelab.targets.attacks import CorrelationAttack, Phases
from sidelab.targets.fields import Role, Values

_Evidence = TypeVar("_Evidence", bound=TraceEvidence)
#: Below a half, as the fixed group of a t-test may be.
_ONE_KEY_SHARE = 0.4


def checked_parts(attack: CorrelationAttack, parts: int | None, sampled: bool = False) -> int:
    """By default all, or if `sampled` enough to show how they leak."""
    if parts is not None and not 1 <= parts <= attack.parts:
        raise UsageError(f"--parts must be between 1 and {attack.parts}, not {parts}")
    return parts or (min(attack.parts, max(16, attack.parts // 4)) if sampled else attack.parts)


def select_window(recording: Recording, attack: CorrelationAttack) -> Recording:
    """The recording in the window that the attack counts its cycles in."""
    if attack.movable:
        return recording
    _refuse_window(attack, recording.window)
    recording = replace(recording, cut=True)
    captured = recording.experiment.window if recording.experiment else None
    if captured is None and attack.phase and attack.visits == 1:
        return replace(recording, window=f"{attack.phase}#1")
    phases = recording.experiment.target.phases if recording.experiment else ()
    wanted = phases.index(attack.phase) + 1 if attack.phase else None, 1, 0
    if wanted != ((captured.phase, captured.first_visit, captured.start) if captured else (None, 1, 0)):
        needed = f"with --window {attack.phase}" if attack.phase else "without --window"
        raise UsageError(f"the attack {attack.name} needs traces that were captured {needed}")
    return recording


def evidence_of(recording: Recording, kind: type[_Evidence], **more: Any) -> _Evidence:
    start, rate = recording.traces.sample_numbers.start, recording.samples_per_cycle
    spans = [(name, first - start, end - start) for name, first, end in recording.shown_spans()]
    return kind(recording.traces, recording.public, _phases(spans, rate), rate, **more)


def secret_names(recording: Recording) -> list[str]:
    """The stored values that make the secret."""
    if recording.experiment:
        return [field.name for field in recording.experiment.operation.inputs if field.role is Role.SECRET]
    return ["key"] if "key" in recording.stored.secrets else []


def require_varying_inputs(recording: Recording) -> None:
    inputs = recording.experiment.operation.inputs if recording.experiment else ()
    names = [field.name for field in inputs if field.role is Role.PUBLIC]
    if names and all(map(recording.public.is_constant, names)):
        raise UsageError(f"{', '.join(names)}: the same in all traces, and an attack needs inputs that vary")


def with_one_key(recording: Recording) -> Recording:
    """Of a file in which most traces have one stored key, those traces."""
    if recording.experiment or not secret_names(recording) or recording.secrets.is_constant("key"):
        return recording
    recording = recording.checked
    _, which, counts = np.unique(
        fingerprints(recording.secrets["key"]), return_inverse=True, return_counts=True
    )
    if (usual := which == counts.argmax()).all() or usual.mean() < _ONE_KEY_SHARE:
        return recording
    remark = f"Left out as having another key: {name_rows(recording.row_numbers[~usual])}."
    return replace(recording.select(np.flatnonzero(usual)), notes=recording.notes + Scope([remark]))


def victim_of(recording: Recording) -> Values | None:
    """The one secret of all traces, if it is stored with them. For the scorer alone."""
    names = secret_names(recording)
    for name in names:
        if not recording.secrets.is_constant(name):
            raise UsageError(
                f"{name} differs between the traces, and an attack needs one that stays the same"
            )
    return recording.first_values() if names else None


@dataclass(frozen=True)
class Acquisition:
    """An attack on a target whose traces are yet to be captured."""

    experiment: Experiment
    attack: CorrelationAttack
    parts: int
    limit: int
    preparation: Preparation
    #: A user's window for a movable attack. It is cut out afterwards: a stopped execution has no outputs.
    window: str | None = None
    #: The model, parts and traces that the user asked for. They also hold for the target's other attacks.
    asked: Mapping[str, Any] = field(default_factory=dict)
    #: Sets the traces of a further attack apart, in the run folder.
    suffix: str = ""

    @classmethod
    def plan(
        cls,
        target: Any,
        name: str | None,
        parts: int | None,
        n: int | None,
        options: AnalysisOptions,
        sampled: bool = False,
    ) -> "Acquisition":
        refuse_reader_options(options)
        device = target_for(target, options)
        attack = Models.of_target(device, name, options.get("operation")).tried[0]
        asked = {"model": name, "operation": options.get("operation"), "parts": parts, "n": n}
        parts, limit = (
            checked_parts(attack, parts, sampled),
            check_count(attack.max_traces if n is None else n),
        )
        preparation, window = Preparation.of(options), options.get("window")
        _refuse_window(attack, window)
        plain: Any = {**options, "settings": {}, "protect": (), "operation": attack.operation, "window": None}
        experiment = Experiment.plan(device, plain)
        if window:
            rehearsal(experiment).narrowed(window)
        return cls(_windowed(experiment, attack, parts), attack, parts, limit, preparation, window, asked)

    @classmethod
    def resumed(cls, run: RunFolder) -> "Acquisition":
        experiment, stored = Experiment.resumed(run), run.manifest
        attack = Models.of_target(experiment.target, stored["attack"], experiment.operation_name).tried[0]
        asked = stored.get("asked") or {"model": attack.name, "operation": experiment.operation_name}
        preparation = Preparation.of(stored["preparation"])
        return cls(experiment, attack, stored["parts"], stored["count"], preparation, stored["window"], asked)

    @property
    def looks(self) -> int:
        return 1 + max(0, math.ceil(math.log2(self.limit / self.attack.first_traces)))

    def models(self) -> Models:
        return Models.of_target(self.experiment.target, self.asked["model"], self.asked["operation"])

    def with_attack(self, attack: CorrelationAttack, sampled: bool = False) -> "Acquisition":
        """The same device and options under one of `models`."""
        if attack.name == self.attack.name:
            return self
        _refuse_window(attack, self.window)
        parts = checked_parts(attack, self.asked["parts"] and min(self.asked["parts"], attack.parts), sampled)
        operation = self.experiment.target.operation(attack.operation)
        names = {each.name for each in operation.inputs + operation.published}
        given = tuple({name: row[name] for name in row.keys() & names} for row in self.experiment.given)
        experiment = replace(self.experiment, operation_name=attack.operation, given=given, window=None)
        limit = self.asked["n"] or attack.max_traces
        experiment, suffix = _windowed(experiment, attack, parts), f"-{attack.name}"
        return replace(self, experiment=experiment, attack=attack, parts=parts, limit=limit, suffix=suffix)

    def create_run(self, campaign: str, options: AnalysisOptions, runner: Runner, **more: Any) -> RunFolder:
        more |= {"attack": self.attack.name, "parts": self.parts, "window": self.window, "asked": self.asked}
        preparation = asdict(self.preparation)
        return create_run(
            campaign, self.experiment, options, runner, self.limit, preparation=preparation, **more
        )

    def clone(self) -> "Acquisition":
        """The same on a device of the attacker's own, with another secret."""
        seed = int(self.experiment.rng("clone").integers(1 << 53))
        return replace(self, experiment=replace(self.experiment, seed=seed, given=()))

    def rounds(self, run: RunFolder, runner: Runner) -> Iterator[Recording]:
        """Twice the traces each time, up to the limit."""
        count = min(self.attack.first_traces, self.limit)
        while True:
            recording = self.captured(run, runner, count)
            yield recording
            if count == self.limit:
                return
            added = min(count, self.limit - count)
            _check_space(run, added * recording.stored.samples * recording.stored.dtype.itemsize)
            count += added

    def captured(self, run: RunFolder, runner: Runner, count: int, part: str = PART) -> Recording:
        experiment, operation = self.experiment, self.experiment.operation
        given = experiment.given[0] if experiment.given else {}
        secret = [field.name for field in operation.inputs if field.role is not Role.PUBLIC]
        held = [*secret, *(field.name for field in operation.published)]
        victim = self.attack.victim(experiment.rng("victim"), {n: given[n] for n in held if n in given})
        known = {name: value for name, value in victim.items() if name not in secret}
        choose = partial(_inputs, experiment, self.attack, victim, known)
        traces = store_traces(run, runner, experiment, count, choose, part + self.suffix)
        return Recording(traces, count, self.preparation, experiment, self.window)


def _inputs(
    experiment: Experiment, attack: CorrelationAttack, victim: Values, known: Values, index: int
) -> Values:
    if type(attack).query is CorrelationAttack.query:
        # One object for all executions lets a batch be drawn as arrays.
        return victim
    users = experiment.given[index % len(experiment.given)] if experiment.given else {}
    return {**attack.query(experiment.rng("query", index), known), **users, **victim}


def _windowed(experiment: Experiment, attack: CorrelationAttack, parts: int) -> Experiment:
    if attack.movable:
        return experiment
    trial = rehearsal(experiment)
    window = trial.narrowed(f"{attack.phase}#1" if attack.phase else ":").window
    assert window
    window = replace(window, last_visit=attack.visits) if attack.phase else window
    end = attack.cycles_needed(parts, _phases(replace(trial, window=window).phase_spans(trial.pilot), 1))
    return replace(experiment, window=replace(window, end=end) if attack.phase or end else None)


def _phases(spans: list[Span], samples_per_cycle: float) -> Phases:
    phases: dict[str, list[range]] = {}
    for name, first, end in spans:
        phases.setdefault(name, []).append(
            range(round(first / samples_per_cycle), round(end / samples_per_cycle))
        )
    return phases


def _refuse_window(attack: CorrelationAttack, window: str | None) -> None:
    if window and not attack.movable:
        raise UsageError(f"the attack {attack.name} chooses its own window; --parts narrows it")


def _check_space(run: RunFolder, needed: int) -> None:
    if needed > (free := shutil.disk_usage(run.path).free):
        raise SidelabError(
            f"the next traces need {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free; "
            f"make room, then {resume_command(run.path)}"
        )
