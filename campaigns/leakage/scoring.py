"""Runs an attack on traces, and then judges it. Only the judging sees the secret."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sidelab.analysis import cpa
from sidelab.analysis.key_rank import MAX_KEY_BITS, checkpoints, guess_rank, key_rank
from sidelab.campaigns.leakage.attack_result import AttackResult, History, PartFinding, Timeline
from sidelab.campaigns.leakage.attacking import victim_of
from sidelab.campaigns.leakage.disclosure import disclosure, leads
from sidelab.campaigns.leakage.evidence import TraceEvidence, column_of
from sidelab.campaigns.leakage.recording import Recording, clipped
from sidelab.lab.progress import step
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.fields import Values, format_fields

_PLOTTED_PARTS = 16
_PLOTTED_TRACES = 20_000


@dataclass(frozen=True)
class Attempt:
    attack: CorrelationAttack
    parts: int
    recording: Recording
    evidence: TraceEvidence
    victim: Values | None
    secret: Values | None
    verified: bool | None
    #: The most traces with which an earlier attempt failed.
    failed_with: int = 0

    @classmethod
    def made(
        cls, attack: CorrelationAttack, parts: int, recording: Recording, evidence: TraceEvidence
    ) -> "Attempt":
        victim = victim_of(recording)
        with step(f"Attacking with {evidence.count:,} traces", parts) as advance:
            evidence.on_ranked = advance
            secret = attack.recover(evidence, parts)
        unfinished = False if parts == attack.parts else None
        verified = unfinished if secret is None else attack.verify(secret, evidence)
        return cls(attack, parts, recording, evidence, victim, secret, verified)

    @cached_property
    def right(self) -> Mapping[int, int] | None:
        """The right guess of each part that was ranked, if it is known."""
        if self.verified and self.secret:
            guesses = self.attack.true_guesses({**(self.victim or {}), **self.secret})
        elif self.victim:
            guesses = self.attack.true_guesses(self.victim)
        else:
            return None
        return {index: int(guesses[index]) for index in self.evidence.ranked}

    @cached_property
    def findings(self) -> list[PartFinding]:
        found, start, rate = [], self.recording.traces.window.start, self.evidence.samples_per_cycle
        for index, (_, ranking) in sorted(self.evidence.ranked.items()):
            runner_up, score = np.partition(ranking.scores, -2)[-2:].tolist()
            rank = None if self.right is None else guess_rank(ranking.scores, self.right[index])
            sample, guesses = start + round(ranking.cycle * rate), len(ranking.scores)
            significant = self.evidence.beyond_chance(index)
            found.append(
                PartFinding(index, guesses, ranking.best, score, runner_up, sample, significant, rank)
            )
        return found

    @property
    def succeeded(self) -> bool:
        """Verified; or, where nothing can be, every part is right, or failing that beyond chance."""
        if self.verified is not None:
            return self.verified
        sound = (
            found.significant if self.right is None else found.right_rank == 1 for found in self.findings
        )
        return len(self.findings) >= self.parts and all(sound)

    def result(self, more_facts: Iterable[tuple[str, object]] = ()) -> AttackResult:
        evidence, attack = self.evidence, self.attack
        chosen = self.right or {found.index: found.best for found in self.findings}
        history = timeline = to_disclosure = None
        widest = 1
        if chosen:
            with step("Looking back over fewer traces", None):
                weakest = min(
                    chosen, key=lambda index: leads(evidence.ranked[index][1].scores, chosen[index])
                )
                history, timeline = self._history(weakest, chosen[weakest]), self._timeline(chosen)
                if self.succeeded and attack.revises:
                    to_disclosure = evidence.count
                elif self.succeeded:
                    beyond = next(count for count in history.counts if count > self.failed_with)
                    to_disclosure = disclosure(evidence, chosen, max(beyond, history.disclosed() or 0))
            widest = max(
                len(ranking.scores) * evidence.places_of(part.leaks[0])
                for part, ranking in evidence.ranked.values()
            )
        return AttackResult(
            title=f"{evidence.method} on {self.recording.name}",
            model=attack.name,
            part_name=attack.part_name,
            score_name=evidence.score_name,
            parts=self.parts,
            whole=self.parts == attack.parts,
            key=self._key(),
            verified=self.verified,
            succeeded=self.succeeded,
            traces=evidence.count,
            traces_to_disclosure=to_disclosure,
            detectable_correlation=cpa.detectable_correlation(evidence.count, widest),
            key_rank_log2=self._key_rank(),
            findings=self.findings,
            history=history,
            timeline=timeline,
            spans=self.recording.shown_spans(),
            facts=[("Attack", f"{attack.name}: {attack.summary}"), *self.recording.describe(), *more_facts],
            caveat=self.recording.caveat,
        )

    def _key(self) -> object:
        """In its JSON form; an object of fields if it has several."""
        if self.secret is None:
            return None
        if experiment := self.recording.experiment:
            written = format_fields(experiment.operation.inputs, self.secret)
        else:
            written = {name: value.hex() for name, value in self.secret.items()}
        return next(iter(written.values())) if len(written) == 1 else written

    def _key_rank(self) -> tuple[float, float] | None:
        """Only for parts ranked at once: a later stage's scores hold only if the earlier ones are right."""
        rankings = {index: ranking for index, (_, ranking) in self.evidence.ranked.items()}
        bits = sum(np.log2(len(ranking.scores)) for ranking in rankings.values())
        if not self.right or self.evidence.stages > 1 or bits > MAX_KEY_BITS:
            return None
        likelihoods = [self.evidence.log_likelihoods(ranking) for ranking in rankings.values()]
        return key_rank(likelihoods, [self.right[index] for index in rankings])

    @cached_property
    def _enough(self) -> int:
        """Traces for the plots: long after the key is out, reading more of them would show nothing new."""
        settled = max(self.evidence.settled_by(ranking) for _, ranking in self.evidence.ranked.values())
        return min(self.evidence.count, max(2 * settled, _PLOTTED_TRACES))

    def _history(self, index: int, guess: int) -> History:
        (part, ranking), total = self.evidence.ranked[index], self.evidence.count
        counts = [count for count in checkpoints(total) if count <= self._enough]
        (scores,) = self.evidence.scores([part], counts)
        if counts[-1] < total:
            counts, scores = [*counts, total], np.vstack([scores, ranking.scores])
        others = np.delete(scores, guess, axis=1)
        return History(index, counts, scores[:, guess], others.min(axis=1), others.max(axis=1))

    def _timeline(self, chosen: Mapping[int, int]) -> Timeline:
        evidence, shown = self.evidence, sorted(chosen)[:_PLOTTED_PARTS]
        leaks = [evidence.ranked[index][0].leaks[0] for index in shown]
        if leaks[0].merged and (averaged := self._averaged_timeline(chosen, shown)):
            return averaged
        windows = [evidence.samples_of(leak.cycles) for leak in leaks]
        first, end = min(window.start for window in windows), max(window.stop for window in windows)
        margin = (end - first) // 10 + 10
        samples = range(max(0, first - margin), min(evidence.reader.samples, end + margin))
        columns = [
            column_of(leak, chosen[index], evidence.count) for leak, index in zip(leaks, shown, strict=True)
        ]
        curves = evidence.correlations(np.stack(columns, axis=1)[: self._enough], samples).astype(np.float32)
        placed = self.recording.traces.window[samples.start : samples.stop]
        return Timeline(shown, self._enough, placed.start, curves, clipped(self.recording.spans, placed))

    def _averaged_timeline(self, chosen: Mapping[int, int], shown: list[int]) -> Timeline | None:
        """A leak whose cycles must be summed is lost in noise by itself, so many are laid over each other."""
        evidence, curves = self.evidence, list[np.ndarray]()
        first = evidence.ranked[shown[0]][0].leaks[0]
        margin = len(evidence.samples_of(first.cycles)) + 8
        for index in shown:
            for leak in evidence.ranked[index][0].leaks[:_PLOTTED_PARTS]:
                start = evidence.samples_of(leak.cycles).start
                samples = range(start - margin, start + 2 * margin)
                if (
                    leak.weights == first.weights
                    and samples.start >= 0
                    and samples.stop <= evidence.reader.samples
                ):
                    column = column_of(leak, chosen[index], evidence.count)[: self._enough, None]
                    curves.append(evidence.correlations(column, samples))
        return (
            Timeline(shown, self._enough, -margin, np.mean(curves, axis=0), [], len(curves))
            if curves
            else None
        )


def until_success(recordings: Iterable[Recording], attempt: Callable[[Recording], Attempt]) -> Attempt:
    """The first attempt that succeeds, or the last."""
    failed_with = 0
    for recording in recordings:
        latest = None  # so that the traces that it holds go before the next are read
        if (latest := attempt(recording)).succeeded:
            return replace(latest, failed_with=failed_with)
        failed_with = recording.count
    assert latest
    return latest
