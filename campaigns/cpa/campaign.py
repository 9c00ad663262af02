"""Correlation power analysis, on a target or on traces that exist."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Unpack

from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.verdict import Finding
from sidelab.campaigns.cpa.acquisition import (
    Acquisition,
    checked_parts,
    evidence_of,
    select_window,
    with_one_key,
)
from sidelab.campaigns.cpa.evidence import TraceEvidence
from sidelab.campaigns.cpa.models import Models
from sidelab.campaigns.cpa.result import AttackResult
from sidelab.campaigns.cpa.scoring import Attempt, best_result, until_success
from sidelab.campaigns.traces.pairing import doubt_pairing
from sidelab.campaigns.traces.recording import AnalysisOptions, Recording, Source, saved
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.registry import is_target

#: These are enough to see whether the known values belong to other rows.
_PAIRED_PARTS = 2


@checked
def cpa(
    source: Source,
    n: int | None = None,
    *,
    model: str | None = None,
    parts: int | None = None,
    **options: Unpack[AnalysisOptions],
) -> AttackResult:
    """Attacks the first `parts` parts of the secret, by default all, with at most `n` traces.

    On a target it captures more and more of them, until the key verifies. `model` is one of the target's
    attacks, or of `targets.aes.MODELS`; without it, all that apply are tried until one gives the key.
    """
    runner = Runner.of(options)
    if is_target(source):
        acquisition = Acquisition.plan(source, model, parts, n, options)
        return finish(acquisition.create_run("cpa", options, runner), runner, acquisition)
    recording = Recording.open(source, n, options)
    result = _on_recording(recording, model, parts)
    return saved(result, "cpa", recording, options, attack=model, parts=parts)


def finish(run: RunFolder, runner: Runner, acquisition: Acquisition | None = None) -> AttackResult:
    with run.writing():
        if stored := run.manifest.get("recording"):
            return _on_recording(
                Recording.reopened(stored), run.manifest["attack"], run.manifest["parts"]
            ).saved_in(run)
        first = acquisition or Acquisition.resumed(run)
        models = first.models()
        trials = len(models.tried)

        def attempts(attack: CorrelationAttack) -> Iterator[Attempt]:
            plan = first.with_attack(attack)
            attempt = partial(_attempt, plan.attack, plan.parts)
            return until_success(plan.rounds(run, runner), attempt, trials, plan.looks)

        return best_result(models, attempts).saved_in(run)


def _on_recording(recording: Recording, model: str | None, parts: int | None) -> AttackResult:
    models, recording = Models.of_recording(recording, model), with_one_key(recording)
    trials = len(models.tried)

    def attempts(attack: CorrelationAttack) -> Iterator[Attempt]:
        return until_success([recording], partial(_attempt, attack, checked_parts(attack, parts)), trials)

    def leaks(paired: Recording) -> bool:
        tried = (
            _attempt(attack, min(_PAIRED_PARTS, checked_parts(attack, parts)), paired)
            for attack in models.tried
        )
        return any(found.significant for attempt in tried for found in attempt.judgement.findings)

    result = best_result(models, attempts)
    if result.finding is not Finding.NONE:
        return result
    scope = result.judgement.scope + doubt_pairing(recording, leaks)
    return replace(result, judgement=replace(result.judgement, scope=scope))


def _attempt(attack: CorrelationAttack, parts: int, recording: Recording) -> Attempt:
    recording = select_window(recording, attack)
    return Attempt.made(attack, parts, recording, evidence_of(recording, TraceEvidence))
