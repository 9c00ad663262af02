"""Profiled attacks: templates are learnt on traces whose secret is known, and tried on others."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.verdict import Doubt
from sidelab.campaigns.cpa.acquisition import (
    Acquisition,
    checked_parts,
    evidence_of,
    select_window,
    with_one_key,
)
from sidelab.campaigns.cpa.models import Models
from sidelab.campaigns.cpa.result import AttackResult
from sidelab.campaigns.cpa.scoring import Attempt, best_result, until_success
from sidelab.campaigns.snr.peaks import confirm
from sidelab.campaigns.template.classification import ClassificationResult, classified
from sidelab.campaigns.template.overlap import kept_apart
from sidelab.campaigns.template.profiles import TemplateEvidence, profiled
from sidelab.campaigns.traces.coverage import DRIFT, Scope, most_telling
from sidelab.campaigns.traces.labels import (
    ProfilingSet,
    check_label_options,
    labelled_by_attack,
    labelled_columns,
    resumed_plan,
    stored_labels,
    uses_attack,
)
from sidelab.campaigns.traces.recording import AnalysisOptions, Recording, Source, saved
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.registry import is_target

TemplateResult = AttackResult | ClassificationResult
DEFAULT_PROFILE_TRACES = 1024
_PROFILE_PART = "profile"
_WHOLE_SET = {"profile_traces": None, "attacked": None}


@checked
def template(
    source: Source,
    n: int | None = None,
    *,
    profile: Source | None = None,
    profile_data: Any = None,
    profile_traces: int | None = None,
    attack_labels: Any = None,
    model: str | None = None,
    parts: int | None = None,
    field: str | None = None,
    points: int | None = None,
    dimensions: int | None = None,
    **options: Unpack[AnalysisOptions],
) -> TemplateResult:
    """With an attack or `model` it recovers a key; with `labels` or a `field` it names each trace's class.

    The profile is a target's second device with another secret, or `profile`, or else the first four fifths
    of `source`. `labels` belong to the traces that are learnt from.
    """
    check_label_options(model, field, options)
    runner, fit = (
        Runner.of(options),
        {"points": points, "dimensions": dimensions, "profile_traces": profile_traces},
    )
    if is_target(source):
        if profile not in (None, source) or profile_data or attack_labels is not None:
            raise UsageError(
                "a target is profiled on a second device of its own; to mix sources, `capture` both"
            )
        if ProfilingSet.wanted(source, model, field, options):
            profiling = ProfilingSet.plan(source, field, options)
            return finish(profiling.create_run("template", n, options, runner, **fit), runner, profiling)
        acquisition = Acquisition.plan(source, model, parts, n, options)
        return finish(acquisition.create_run("template", options, runner, **fit), runner, acquisition)
    choice: dict[str, Any] = {"attack": model, "parts": parts, "field": field, "attacked": n, **fit}
    if profile is None:
        if profile_data or attack_labels is not None:
            raise UsageError("--profile-data and --attack-labels go with --profile")
        recording, learnt = Recording.open(source, None, options), None
    elif is_target(profile):
        raise UsageError("--profile takes a run folder or a trace file here; `capture` the target first")
    else:
        learnt = Recording.open(profile, profile_traces, {**options, "data": profile_data, "profiling": True})
        recording = Recording.open(source, n, {**options, "labels": attack_labels})
    result = _on_recordings(recording, learnt, choice)
    return saved(result, "template", recording, options, profile=learnt and learnt.to_json(), **choice)


def finish(run: RunFolder, runner: Runner, plan: Acquisition | ProfilingSet | None = None) -> TemplateResult:
    manifest = run.manifest
    with run.writing():
        if "recording" in manifest:
            learnt = manifest["profile"] and Recording.reopened(manifest["profile"])
            return _on_recordings(Recording.reopened(manifest["recording"]), learnt, manifest).saved_in(run)
        plan = plan or resumed_plan(run)
        if isinstance(plan, ProfilingSet):
            return _on_recordings(plan.captured(run, runner, manifest["count"]), None, manifest).saved_in(run)
        return _on_target(plan, run, runner).saved_in(run)


def _on_target(first: Acquisition, run: RunFolder, runner: Runner) -> AttackResult:
    count, models = run.manifest["profile_traces"] or DEFAULT_PROFILE_TRACES, first.models()
    trials = len(models.tried)

    def attempts(attack: CorrelationAttack) -> Iterator[Attempt]:
        plan = first.with_attack(attack)
        learnt = plan.clone().captured(run, runner, count, _PROFILE_PART).variants[-1]
        attempt = _attacker(learnt, plan.attack, plan.parts, run.manifest)
        return until_success(plan.rounds(run, runner), attempt, trials, plan.looks)

    facts = [("Profile", f"{count:,} traces of a second device, with another secret")]
    return best_result(models, attempts, facts)


def _on_recordings(recording: Recording, learnt: Recording | None, choice: dict[str, Any]) -> TemplateResult:
    recording = recording.checked
    if learnt is not None:
        learnt, attacked = kept_apart(replace(learnt, whose="profiling ").checked, recording)
        if attacked is None:
            recording, learnt, choice = replace(learnt, whose=""), None, choice | _WHOLE_SET
        else:
            recording = attacked
    if learnt is None:
        count = choice["profile_traces"] or recording.count * 4 // 5
        if not 0 < count < recording.count:
            raise UsageError(
                f"learning from {count:,} of {recording.count:,} traces leaves none to learn or attack"
            )
        learnt, recording = recording.split(count, choice.get("attacked"))
        origin = "that come before those attacked"
    else:
        origin = f"of {learnt.origin['source'] or 'another set'}"
    facts: list[tuple[str, object]] = [("Profile", f"{learnt.count:,} traces {origin}")]
    if not uses_attack(learnt, choice.get("attack"), choice["field"]):
        pairs = [(learnt.variants[at], recording.variants[at]) for at in (0, -1)]
        pairs = pairs[: max(len(learnt.variants), len(recording.variants))]
        return most_telling(_classified(*pair, choice, facts, len(pairs)) for pair in pairs)
    models, recording = Models.of_recording(recording, choice["attack"]), with_one_key(recording)
    trials = len(models.tried)

    def attempts(attack: CorrelationAttack) -> Iterator[Attempt]:
        parts, profiles = checked_parts(attack, choice["parts"]), learnt.variants
        for profile in profiles:
            attempt = _attacker(profile, attack, parts, choice)
            yield from until_success([recording], attempt, trials * len(profiles))

    return best_result(models, attempts, facts)


def _classified(
    learnt: Recording,
    recording: Recording,
    choice: dict[str, Any],
    facts: list[tuple[str, object]],
    trials: int,
) -> ClassificationResult:
    variables = labelled_columns(learnt, choice["field"])
    if all(len(variable.values) < 2 for variable in variables):
        raise SidelabError(
            f"{variables[0].name} is the same in all profiling traces, so there is nothing to learn"
        )
    recording = _comparable(recording, learnt)
    try:
        truth = stored_labels(recording, choice["field"])
    except UsageError:
        truth = {}
    profiles = profiled(learnt, variables, choice["points"], choice["dimensions"])
    found = [classified(profile, recording, truth) for profile in profiles]
    first, spans = recording.traces.sample_numbers.start, recording.shown_spans()
    facts, scope = recording.describe() + facts, recording.scope + learnt.scope
    tests = trials * sum(len(variable.samples) for variable in variables)
    seen = list(confirm(ColumnReader(learnt.traces), variables, [each.ratio for each in profiles], tests))
    if truth and any(each.suspected for each in seen):
        scope += Scope(
            doubts=[Doubt("Yet the profiling traces depend on their class.", "`snr` shows where.")]
        )
    if any(each.drifts for each in seen):
        scope += Scope(doubts=[DRIFT])
    return ClassificationResult(
        recording.name, found, first, spans, facts, recording.caveat, trials, recording.noise, scope
    )


def _attacker(
    learnt: Recording, attack: CorrelationAttack, parts: int, fit: dict[str, Any]
) -> partial[Attempt]:
    """Learns the templates, and returns the function that tries them on a recording."""
    learnt = select_window(learnt, attack)
    variables = labelled_by_attack(learnt, attack, parts)
    learned = profiled(learnt, list(variables.values()), fit["points"], fit["dimensions"])
    profiles = dict(zip(variables, learned, strict=True))
    return partial(_attempt, attack, parts, learnt, profiles)


def _attempt(
    attack: CorrelationAttack, parts: int, learnt: Recording, profiles: Any, recording: Recording
) -> Attempt:
    recording = _comparable(select_window(recording, attack), learnt)
    evidence = evidence_of(recording, TemplateEvidence, profiles=profiles)
    return replace(Attempt.made(attack, parts, recording, evidence), profile=learnt)


def _comparable(recording: Recording, learnt: Recording) -> Recording:
    """Aligned with the profile's first trace, and in the profile's units, filtered alike."""
    ours, theirs = recording.stored, learnt.stored
    gain, shift = ours.scale / theirs.scale, (ours.offset - theirs.offset) / theirs.scale
    preparation = replace(recording.preparation, filters=learnt.preparation.filters, gain=gain, shift=shift)
    return replace(recording, reference=learnt.traces.reference, preparation=preparation)
