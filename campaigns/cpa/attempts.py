"""Tries more traces, further models and at last the whole key search, until an attack succeeds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from sidelab.analysis.key_enumeration import MAX_CANDIDATES
from sidelab.campaigns.core.escalation import schedule
from sidelab.campaigns.cpa.acquisition import Acquisition
from sidelab.campaigns.cpa.evidence import reporting_errors
from sidelab.campaigns.cpa.models import Effort, Models
from sidelab.campaigns.cpa.result import RecoveryResult
from sidelab.campaigns.cpa.scoring import Recovery
from sidelab.campaigns.traces.coverage import Scope, most_telling
from sidelab.campaigns.traces.recording import Recording
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.attacks.block_cipher import CipherAttack

#: Once all models have failed, so many promising ones get the whole search. Without any, the best one does.
_SEARCHED_MODELS = 2
_DEFAULT = Effort()


def until_success(
    recordings: Iterable[Recording],
    attempt: Callable[[Recording], Recovery],
    trials: int,
    looks: int = 1,
    effort: Effort = _DEFAULT,
) -> Iterator[Recovery]:
    """The attempts on the first recording that gives the key, or on the last: with outliers and without."""
    failed_with, latest = 0, list[Recovery]()
    for recording in recordings:
        latest = []  # so that the traces that it holds go before the next are read
        for variant in (variants := recording.variants):
            tried = trials * len(variants)
            latest.append(replace(attempt(variant), failed_with=failed_with, trials=tried, looks=looks))
            if latest[-1].is_promising:
                latest[-1] = latest[-1].search(effort, quick=True)
            if latest[-1].judgement.succeeded:
                return iter(latest)
        failed_with = recording.count
    return iter(latest)


def until_captured_success(
    plan: Acquisition, run: RunFolder, runner: Runner, attempt: Callable[[Recording], Recovery], trials: int
) -> Iterator[Recovery]:
    """As `until_success`, with twice the traces each time."""
    counts = schedule(plan.first_traces, plan.count)
    return until_success(plan.capture(run, runner, counts), attempt, trials, len(counts), plan.effort)


@reporting_errors()
def best_result(
    models: Models,
    attempts: Callable[[CorrelationAttack], Iterator[Recovery]],
    more_facts: Iterable[tuple[str, object]] = (),
    effort: Effort = _DEFAULT,
) -> RecoveryResult:
    """Tries one attack after another, until one recovers the key."""
    unsearched: list[str] = []

    def noting(attack: CorrelationAttack) -> Iterator[Recovery]:
        """One model may leave out more pairs of samples than another."""
        for attempt in attempts(attack):
            unsearched.extend(attempt.distinguisher.coverage().not_covered)
            yield attempt

    best = most_telling(
        _with_last_search(models.trials(noting), effort),
        lambda attempt: attempt.judgement.succeeded,
        lambda attempt: attempt.significant * 16 * MAX_CANDIDATES + attempt.searched,
    )
    if best.judgement.succeeded:
        return best.result(models.scope(best.attack), more_facts, effort)
    return best.result(models.scope() + Scope(not_covered=unsearched), more_facts, effort)


def _with_last_search(attempts: Iterable[Recovery], effort: Effort) -> Iterator[Recovery]:
    """If none has given the key, then the likeliest of them again, after a whole key search."""
    likeliest: list[Recovery] = []
    for attempt in attempts:
        # That a value holds two blocks is too wild a guess to search on without a hint.
        is_guess = isinstance(attempt.attack, CipherAttack) and attempt.attack.blocks.layout == "joined"
        if attempt.is_promising or (attempt.search_chance is not None and not is_guess):
            ranked = sorted([*likeliest, attempt], key=lambda each: (-each.significant, each.search_chance))
            likeliest = [each for each in ranked if each.is_promising][:_SEARCHED_MODELS] or ranked[:1]
        yield attempt
    yield from (attempt.search(effort) for attempt in likeliest)
