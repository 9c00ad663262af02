"""Templates learnt on profiling traces, and the evidence that ranks an attack's guesses with them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from sidelab.analysis.significance import SUSPICION
from sidelab.analysis.snr import chance_level, points_of_interest
from sidelab.analysis.templates import TemplateBuilder, Templates, guess_likelihoods
from sidelab.campaigns.cpa.evidence import Peaked, TraceEvidence, spans
from sidelab.campaigns.cpa.leaks import guesses_of, rows_at_once
from sidelab.campaigns.snr.peaks import unexplained
from sidelab.campaigns.traces.labels import Labelled, key_of, ratios
from sidelab.campaigns.traces.recording import Recording
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.runner import Runner, cut
from sidelab.targets.attacks import Leak, Part, Ranking
from sidelab.targets.predictions import Lookup, predicted_rows

_MOST_POINTS = 64
#: A covariance estimated from fewer traces for each point mostly describes those traces.
_TRACES_PER_POINT = 10
_SETTLED_LEAD = 100
_LIKELIHOODS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Profile:
    variable: Labelled
    points: np.ndarray
    templates: Templates
    ratio: np.ndarray

    @cached_property
    def shares(self) -> np.ndarray:
        """How often each class occurred in profiling."""
        return np.bincount(self.variable.classes) / len(self.variable.classes)

    def projected(self, reader: ColumnReader, rows: range) -> np.ndarray:
        """Traces × dimensions."""
        if self.points[-1] >= reader.samples:
            raise SidelabError(
                f"the templates use sample {self.points[-1]}, but the traces have {reader.samples}"
            )
        return np.vstack([self.templates.project(some) for _, some in reader.at_points(rows, self.points)])


def profiled(
    recording: Recording, variables: Sequence[Labelled], points: int | None, dimensions: int | None
) -> list[Profile]:
    shared, profiles = ColumnReader(recording.traces), []
    for variable, ratio in zip(variables, ratios(recording, variables, Runner(1)), strict=True):
        reader, samples = variable.located(shared)
        chosen = samples.start + _points(shared, variable, ratio, points or _useful_points(variable, ratio))
        if not len(chosen):
            profiles.append(
                Profile(variable, np.array([samples.start]), _blind(1, len(variable.values)), ratio)
            )
            continue
        builder = TemplateBuilder(len(variable.values), len(chosen))
        for rows, traces in reader.at_points(range(len(variable.classes)), chosen):
            builder.update(traces, variable.classes[rows])
        try:
            templates = builder.templates(dimensions) if len(variable.values) > 1 else _blind(len(chosen), 1)
        except ValueError as error:
            raise SidelabError(f"{variable.name}: {error}") from None
        profiles.append(Profile(variable, chosen, templates, ratio))
    return profiles


def _points(reader: ColumnReader, variable: Labelled, ratio: np.ndarray, count: int) -> np.ndarray:
    """Templates of public data under one key would fit that key best, on any device."""
    if variable.public is None:
        return points_of_interest(ratio, count)
    level = chance_level(len(variable.classes), len(variable.values), len(ratio), SUSPICION)
    usable = unexplained(reader, variable, np.argsort(-ratio, kind="stable"), level)
    return np.array(sorted(sample for sample, _ in islice(usable, count)), np.int64)


def _useful_points(variable: Labelled, ratio: np.ndarray) -> int:
    """All of a narrow window, whose quiet samples cancel noise; of a wide one, the samples that leak."""
    traces, classes = len(variable.classes), len(variable.values)
    leaking = np.count_nonzero(ratio > chance_level(traces, classes, len(ratio), false_alarm=0.5))
    wanted = len(ratio) if len(ratio) <= 16 else leaking
    return int(max(1, min(wanted, _MOST_POINTS, (traces - classes) // _TRACES_PER_POINT)))


def _blind(samples: int, classes: int) -> Templates:
    """For a value that never changed in profiling, or shows only as public data: it favours no guess."""
    return Templates(
        np.zeros(samples), np.zeros((samples, 1)), np.zeros((classes, 1)), np.ones(classes, bool)
    )


class TemplateEvidence(TraceEvidence):
    """A guess scores the log-likelihood of its predictions, summed over traces and leaks."""

    method, score_name = "Template attack", "log-likelihood"
    cleans = False

    def __init__(self, *arguments: Any, profiles: Mapping[Hashable, Profile]) -> None:
        super().__init__(*arguments)
        self._profiles = profiles
        #: For each part, the logarithm of its guesses' mean likelihood ratio against chance.
        self._support: dict[int, float] = {}

    def joint_chance(self) -> float:
        return float(
            np.exp(-max(0.0, sum(s for index, s in self._support.items() if index not in self.ghosts)))
        )

    def scores(self, parts: Sequence[Part], counts: Sequence[int]) -> list[np.ndarray]:
        totals = [self._gains(part, counts) for part in parts]
        return [total - total.mean(axis=1, keepdims=True) for total in totals]

    def log_likelihoods(self, ranking: Ranking) -> np.ndarray:
        return ranking.scores.astype(np.float64)

    def settled_by(self, ranking: Ranking) -> int:
        """A lead of d grows with the traces, and has an error of about √(2d)."""
        second, first = np.partition(ranking.scores, -2)[-2:]
        return int(min(self.count, 50 + self.count * _SETTLED_LEAD / max(first - second, 1e-6)))

    def _rankings(self, parts: Sequence[Part]) -> list[Peaked]:
        rankings = []
        for part in parts:
            (gains,), sample = self._gains(part, [self.count]), self.samples_of(part.leaks[0].cycles).start
            if profile := self._profiles.get(key_of(part, 0)):
                points = profile.points - (0 if profile.variable.stack else profile.variable.samples.start)
                sample += int(points[profile.ratio[points].argmax()])
            # Noise has a likeliest guess too, but that one explains the traces no better than none does.
            second, first = np.partition(gains, -2)[-2:]
            chance = len(gains) * float(np.exp(-max(first, 0))) if first > second else 1.0
            self._support[part.index] = float(first + np.log(np.exp(gains - first).mean()))
            scores, cycle = (gains - gains.mean()).astype(np.float32), int(sample / self.samples_per_cycle)
            rankings.append(Peaked(scores, chance < SUSPICION, cycle, chance, sample))
        return rankings

    def _gains(self, part: Part, counts: Sequence[int]) -> np.ndarray:
        """Counts × guesses: the log-likelihood above that of classes drawn by chance."""
        total = np.zeros((len(counts), guesses_of(part.leaks[0])))
        for position, leak in enumerate(part.leaks):
            if (profile := self._profiles.get(key_of(part, position))) and self._covers(leak, profile):
                projected = self._projected(leak, profile)
                total += np.cumsum([_gain(leak, profile, projected, span) for span in spans(counts)], axis=0)
        return total

    def _covers(self, leak: Leak, profile: Profile) -> bool:
        return not profile.variable.stack or len(self.samples_of(leak.cycles)) >= len(profile.ratio)

    def _projected(self, leak: Leak, profile: Profile) -> np.ndarray:
        if not profile.variable.stack:
            return profile.projected(self.reader, range(self.count))
        return profile.templates.project(
            self.reader.centred(self.count, self.samples_of(leak.cycles))[:, profile.points]
        )


def _gain(leak: Leak, profile: Profile, projected: np.ndarray, span: range) -> np.ndarray:
    predictions, templates, total = leak.predictions, profile.templates, np.zeros(guesses_of(leak))
    for traces in cut([span], max(1, _LIKELIHOODS_AT_ONCE // len(templates.means))):
        likelihoods = templates.of_projected(projected[traces.start : traces.stop])
        highest = likelihoods.max(axis=1, keepdims=True)
        likelihoods -= highest + np.log(np.exp(likelihoods - highest) @ profile.shares)[:, None]
        table, first = predictions, traces.start
        if (
            isinstance(predictions, Lookup)
            and len(traces) > (known := predictions.known[traces.start : traces.stop]).max()
        ):
            # Traces that share a known value share their predictions.
            likelihoods = np.stack([np.bincount(known, column) for column in likelihoods.T], axis=1)
            table, first = predictions.table, 0
        for rows in cut([range(len(likelihoods))], rows_at_once(len(total))):
            predicted = predicted_rows(table, slice(first + rows.start, first + rows.stop))
            total += guess_likelihoods(
                likelihoods[rows.start : rows.stop], profile.variable.values, predicted
            )
    return total
