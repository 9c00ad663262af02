"""Templates learnt on profiling traces, and the evidence that ranks an attack's guesses with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelab.analysis.snr import chance_level, points_of_interest
from sidelab.analysis.templates import TemplateBuilder, Templates, class_of, guess_likelihoods
from sidelab.campaigns.leakage.columns import ColumnReader
from sidelab.campaigns.leakage.evidence import TraceEvidence, column_of, guesses_of, rows_at_once, spans
from sidelab.campaigns.leakage.labels import Labelled, ratios
from sidelab.campaigns.leakage.recording import Recording
from sidelab.lab.errors import SidelabError
from sidelab.lab.runner import Runner
from sidelab.targets.attacks import Leak, Part, Ranking
from sidelab.targets.predictions import predicted_rows

_MOST_POINTS = 64
#: A covariance estimated from fewer traces for each point mostly describes those traces.
_TRACES_PER_POINT = 10
#: The lead in log-likelihood at which the best guess is a thousand times as likely as the next, and more.
_SIGNIFICANT_LEAD = np.log(1000)


@dataclass(frozen=True)
class Profile:
    variable: Labelled
    points: np.ndarray
    templates: Templates
    ratio: np.ndarray

    def log_likelihoods(self, reader: ColumnReader, rows: range) -> np.ndarray:
        """Traces × classes."""
        if self.points[-1] >= reader.samples:
            raise SidelabError(
                f"the templates use sample {self.points[-1]}, but the traces have {reader.samples}"
            )
        return np.vstack(
            [self.templates.log_likelihoods(some) for _, some in reader.at_points(rows, self.points)]
        )


def profiled(
    recording: Recording, variables: Sequence[Labelled], points: int | None, dimensions: int | None
) -> list[Profile]:
    reader, profiles = ColumnReader(recording.traces), []
    for variable, ratio in zip(variables, ratios(recording, variables, Runner(1)), strict=True):
        chosen = variable.samples.start + points_of_interest(ratio, points or _useful_points(variable, ratio))
        builder = TemplateBuilder(len(variable.values), len(chosen))
        for rows, traces in reader.at_points(range(recording.count), chosen):
            builder.update(traces, variable.classes[rows])
        try:
            templates = builder.templates(dimensions) if len(variable.values) > 1 else _blind(len(chosen))
        except ValueError as error:
            raise SidelabError(f"{variable.name}: {error}") from None
        profiles.append(Profile(variable, chosen, templates, ratio))
    return profiles


def _useful_points(variable: Labelled, ratio: np.ndarray) -> int:
    """All of a narrow window, whose quiet samples cancel noise; of a wide one, the samples that leak."""
    traces, classes = len(variable.classes), len(variable.values)
    leaking = np.count_nonzero(ratio > chance_level(traces, classes, len(ratio), false_alarm=0.5))
    wanted = len(ratio) if len(ratio) <= 16 else leaking
    return int(max(1, min(wanted, _MOST_POINTS, (traces - classes) // _TRACES_PER_POINT)))


def _blind(samples: int) -> Templates:
    """For a value that never changed in profiling: it favours no guess."""
    return Templates(np.zeros(samples), np.zeros((samples, 1)), np.zeros((1, 1)), np.ones(1, bool))


class TemplateEvidence(TraceEvidence):
    """A guess scores the log-likelihood of its predictions, summed over traces and leaks."""

    method, score_name = "Template attack", "log-likelihood"

    def __init__(self, *arguments: Any, profiles: Mapping[int, Sequence[Profile]]) -> None:
        super().__init__(*arguments)
        self._profiles = profiles

    def scores(self, parts: Sequence[Part], counts: Sequence[int]) -> list[np.ndarray]:
        found = []
        for part in parts:
            total = np.zeros((len(counts), guesses_of(part.leaks[0])))
            for leak, profile in zip(part.leaks, self._profiles.get(part.index, ()), strict=False):
                total += np.cumsum([self._summed(leak, profile, span) for span in spans(counts)], axis=0)
            found.append(total - total.mean(axis=1, keepdims=True))
        return found

    def log_likelihoods(self, ranking: Ranking) -> np.ndarray:
        return ranking.scores.astype(np.float64)

    def settled_by(self, ranking: Ranking) -> int:
        return self.count

    def _rankings(self, parts: Sequence[Part]) -> list[Ranking]:
        rankings = []
        for part, (scores,) in zip(parts, self.scores(parts, [self.count]), strict=True):
            second, first = np.partition(scores, -2)[-2:]
            significant, cycle = False, 0
            if profiles := self._profiles.get(part.index):
                cycle = int(
                    (profiles[0].variable.samples.start + profiles[0].ratio.argmax()) / self.samples_per_cycle
                )
                significant = first - second > _SIGNIFICANT_LEAD and self._fits(part, int(scores.argmax()))
            rankings.append(Ranking(scores.astype(np.float32), bool(significant), cycle))
        return rankings

    def _fits(self, part: Part, guess: int) -> bool:
        """Whether the guess explains the traces better than none: noise has a likeliest guess too."""
        gain = 0.0
        for leak, profile in zip(part.leaks, self._profiles[part.index], strict=False):
            likelihoods = profile.log_likelihoods(self.reader, range(self.count))
            classes = class_of(profile.variable.values, column_of(leak, guess, self.count))
            prior = np.log(np.bincount(profile.variable.classes) / len(profile.variable.classes))
            gain += (
                likelihoods[np.arange(self.count), classes] - np.logaddexp.reduce(likelihoods + prior, 1)
            ).sum()
        return bool(gain > _SIGNIFICANT_LEAD + np.log(guesses_of(part.leaks[0])))

    def _summed(self, leak: Leak, profile: Profile, span: range) -> np.ndarray:
        total, size = np.zeros(guesses_of(leak)), rows_at_once(guesses_of(leak))
        for top in range(span.start, span.stop, size):
            rows = range(top, min(top + size, span.stop))
            predicted = predicted_rows(leak.predictions, slice(rows.start, rows.stop))
            likelihoods = profile.log_likelihoods(self.reader, rows)
            total += guess_likelihoods(likelihoods, profile.variable.values, predicted)
        return total
