"""The traces as an attack sees them: it asks for rankings, and they are computed by correlation."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from types import MappingProxyType

import numpy as np

from sidelab.analysis import cpa
from sidelab.analysis.key_rank import correlation_log_likelihood
from sidelab.analysis.moments import PowerSums
from sidelab.analysis.public_data import PublicFit
from sidelab.analysis.significance import FALSE_ALARM, SUSPICION
from sidelab.campaigns.cpa.leaks import correlate_values, guesses_of, is_ghost, rows_at_once, without_public
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.attacks import Evidence, Leak, Part, Phases, Ranking
from sidelab.targets.predictions import Lookup, predicted_rows

#: Wider windows are taken a strip at a time, so that the sums fit in this.
SUM_BYTES = 256 << 20
_STRIP_SAMPLES = 1 << 14
#: A peak is checked against public data in as many traces as make it this many standard errors high.
_CHECKED_HEIGHT = 30
#: A log-likelihood ratio that leads at any number of parts and models.
_CLEAR_LEAD = -2 * math.log(FALSE_ALARM)


class BeyondTracesError(SidelabError):
    """An attack looks for a leak in cycles that were not captured."""


@dataclass(frozen=True)
class Peaked(Ranking):
    """With what the verdict needs, and an attack does not."""

    #: Where the best guess fits the first leak best, and its correlation there if that is known.
    sample: int = 0
    correlation: float = 0.0
    #: How many peaks noise would give that are as high as the highest positive one, and the negative one.
    expected: tuple[float, float] = (0.0, 0.0)
    #: A runner-up that is beyond chance too, and keeps the best guess from leading: its guess and its sample.
    rival: tuple[int, int] | None = None


class TraceEvidence(Evidence):
    """`ranked` keeps each part's last ranking, for the scorer and the report."""

    method, score_name = "Correlation attack", "peak correlation"
    #: Whether the leakage of public data can be taken out of the predictions.
    cleans = True

    def __init__(
        self,
        traces: TraceSet,
        public: Mapping[str, Sequence | np.ndarray],
        phases: Phases = MappingProxyType({}),
        samples_per_cycle: float = 1,
    ) -> None:
        self.reader = ColumnReader(traces)
        self.count, self.phases, self.samples_per_cycle = traces.count, phases, samples_per_cycle
        self.cycles = int(traces.samples / samples_per_cycle)
        self.ranked: dict[int, tuple[Part, Peaked]] = {}
        #: The parts ranked again without the leakage of public data, and those that it still explains.
        self.cleaned: set[int] = set()
        self.ghosts: set[int] = set()
        #: Those whose public bits leak with both signs.
        self.keyed: set[int] = set()
        #: The calls of `rank` so far, and who is told of each newly ranked part.
        self.stages = 0
        self.on_ranked: Callable[[float], None] = lambda parts: None
        self._public = public
        self._times_ranked = Counter[int]()
        #: For the cycles of each merged leak, the guesses of each part that was ranked on them.
        self._fitted: dict[range | None, dict[int, int]] = defaultdict(dict)

    def public(self, name: str) -> Sequence:
        if name not in self._public:
            known = ", ".join(self._public) or "none"
            raise UsageError(f"the attack needs each trace's {name}; the known values are: {known}")
        return self._public[name]  # type: ignore[return-value]

    def rank(self, parts: Sequence[Part]) -> list[Ranking]:
        parts, rankings = list(parts), self._rankings(parts)
        ghosts = self._ghost_peaks(parts, rankings, rivals=True)
        if ghosts and self.cleans:
            again = [replace(parts[at], leaks=list(map(without_public, parts[at].leaks))) for at in ghosts]
            for at, part, ranking in zip(ghosts, again, self._rankings(again), strict=True):
                parts[at], rankings[at] = part, ranking
            self.cleaned |= {part.index for part in again}
            self._times_ranked.update(part.index for part in again)
            ghosts = [ghosts[at] for at in self._ghost_peaks(again, [rankings[at] for at in ghosts])]
        self.ghosts = self.ghosts - {part.index for part in parts} | {parts[at].index for at in ghosts}
        self.stages += 1
        self.on_ranked(sum(part.index not in self.ranked for part in parts))
        self.ranked |= {part.index: (part, ranking) for part, ranking in zip(parts, rankings, strict=True)}
        for part, ranking in zip(parts, rankings, strict=True):
            self._times_ranked[part.index] += 1
            if part.leaks[0].merged:
                self._fitted[part.leaks[0].cycles][part.index] = len(ranking.scores)
        return list(rankings)

    def beyond_chance(self, index: int, false_alarm: float = FALSE_ALARM) -> bool:
        """Whether a part's last ranking is significant, given all that the attack has tried.

        Each earlier ranking was another chance, and so was each guess of a part fitted to the same value.
        """
        part, ranking = self.ranked[index]
        together = self._fitted[part.leaks[0].cycles] if part.leaks[0].merged else {}
        tries = [
            self._times_ranked[index],
            *(guesses for other, guesses in together.items() if other != index),
        ]
        allowed = math.log(false_alarm) - sum(map(math.log, tries))
        return index not in self.ghosts and math.log(max(ranking.chance, 1e-300)) < allowed

    def leads(self, index: int, false_alarm: float) -> bool:
        """Whether the likelihood of a part's best guess leaves no more than that to all the others."""
        likelihoods = np.sort(self.log_likelihoods(self.ranked[index][1]))
        return bool(np.exp(likelihoods[:-1] - likelihoods[-1]).sum() < false_alarm)

    def joint_chance(self) -> float:
        """The p-value of all parts' best guesses together. One device leaks them all with one sign."""
        expected = [
            ranking.expected for index, (_, ranking) in self.ranked.items() if index not in self.ghosts
        ]
        return 2 * min(map(cpa.joint_chance, np.transpose(expected))) if expected else 1.0

    def correlate(self, known: np.ndarray, cycles: range | None = None) -> np.ndarray:
        return self._by_cycle(
            self.correlations(np.asarray(known)[:, None], self.samples_of(cycles))[0], cycles
        )

    def mean(self, cycles: range | None = None) -> np.ndarray:
        samples = self.samples_of(cycles)
        sums = PowerSums(len(samples))
        for _, traces in self.reader.batches(range(self.count), samples):
            sums.update(traces)
        return self._by_cycle(sums.mean(), cycles)

    def samples_of(self, cycles: range | None) -> range:
        if cycles is None:
            return range(self.reader.samples)
        start, stop = (
            int(cycles.start * self.samples_per_cycle),
            int(np.ceil(cycles.stop * self.samples_per_cycle)),
        )
        samples = range(max(start, 0), min(stop, self.reader.samples))
        if not samples:
            raise BeyondTracesError(
                f"the attack needs cycles {cycles.start}:{cycles.stop}, but the traces hold {self.cycles}"
            )
        return samples

    def places_of(self, leak: Leak) -> int:
        """How many chances noise has to fit a prediction."""
        return 1 if leak.merged else len(self.samples_of(leak.cycles))

    def correlations(self, predictions: np.ndarray, samples: range) -> np.ndarray:
        """A few guesses' correlations against time, in as many traces as they have predictions."""
        strips = []
        for start in range(0, len(samples), _STRIP_SAMPLES):
            strip = samples[start : start + _STRIP_SAMPLES]
            sums = cpa.Cpa(predictions.shape[1], len(strip))
            for rows, traces in self.reader.batches(range(len(predictions)), strip):
                sums.update(traces, predictions[rows])
            strips.append(sums.correlation())
        return np.hstack(strips)

    def scores(self, parts: Sequence[Part], counts: Sequence[int]) -> list[np.ndarray]:
        """For each part, counts × guesses: what the first traces alone would have given."""
        return [_combined(heights) for heights, _ in self._peaks(parts, counts)]

    def log_likelihoods(self, ranking: Ranking) -> np.ndarray:
        return correlation_log_likelihood(ranking.scores.astype(np.float64), self.count)

    def settled_by(self, ranking: Ranking) -> int:
        """Traces by which chance can hardly change the best guess any more: its lead is ten errors wide."""
        second, first = np.arctanh(np.minimum(np.partition(ranking.scores, -2)[-2:], 1 - 1e-6))
        return int(min(self.count, 50 + (10 / max(first - second, 1e-6)) ** 2))

    def _rankings(self, parts: Sequence[Part]) -> list[Peaked]:
        rankings = []
        for part, (heights, places) in zip(parts, self._peaks(parts, [self.count]), strict=True):
            scores = _combined(heights)[0]
            best = scores.argmax()
            widths = [self.places_of(leak) for leak in part.leaks]
            chance = cpa.chance_of(heights[:, 0, best], self.count, widths) * len(scores)
            expected = chance, chance
            if len(widths) == 1:
                up, down = (
                    cpa.chance_of(np.maximum(side.max(axis=1), 0), self.count, widths) * len(scores) / 2
                    for side in (heights[0], -heights[0])
                )
                expected = up, down
            sample = int(places[best])
            shown = scores.astype(np.float32), chance < SUSPICION, int(sample / self.samples_per_cycle)
            ranking = Peaked(*shown, chance, sample, float(heights[0, 0, best]), expected)
            if part.leaks[0].public is not None and ranking.significant:
                second, first = np.sort(self.log_likelihoods(ranking))[-2:]
                rival = ranking.likeliest(2)[1]
                high = cpa.chance_of(heights[:, 0, rival], self.count, widths) * len(scores) < SUSPICION
                if high and first - second < _CLEAR_LEAD:
                    ranking = replace(ranking, rival=(rival, int(places[rival])))
            rankings.append(ranking)
        return rankings

    def _ghost_peaks(
        self, parts: Sequence[Part], rankings: Sequence[Peaked], rivals: bool = False
    ) -> list[int]:
        """The positions of those parts whose best guess, or its rival, owes its peak to public data."""
        peaks = []
        for at, (part, ranking) in enumerate(zip(parts, rankings, strict=True)):
            if part.leaks[0].public is not None and ranking.chance < 1:
                count = min(
                    self.count, 1000 + int((_CHECKED_HEIGHT / max(abs(ranking.correlation), 1e-6)) ** 2)
                )
                peaks.append((at, ranking.best, ranking.sample, count, ranking.significant))
                if rivals and ranking.rival:
                    peaks.append((at, *ranking.rival, count, False))
        if not peaks:
            return []
        _, _, samples, counts, _ = zip(*peaks, strict=True)
        points = np.unique(samples)
        columns = dict(zip(points.tolist(), self.reader.columns(max(counts), points).T, strict=True))
        ghosts = set()
        for at, guess, sample, count, high in peaks:
            leak, values = parts[at].leaks[0], columns[sample][:count].astype(np.float64)
            if leak.public is not None and is_ghost(leak, guess, values, high):
                ghosts.add(at)
                if PublicFit(leak.public[:count]).has_both_signs(values - values.mean()):
                    self.keyed.add(parts[at].index)
        return sorted(ghosts)

    def _peaks(self, parts: Sequence[Part], counts: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each part, leaks × counts × guesses with signs, and where each peaks on the first leak."""
        passes: dict[tuple[range, int], list[_Peaks]] = defaultdict(list)
        found = [[_Peaks(leak, len(counts), self.count) for leak in part.leaks] for part in parts]
        for peaks in (each for of_part in found for each in of_part):
            if peaks.leak.merged:
                self._fill_merged(peaks, counts)
            else:
                passes[self.samples_of(peaks.leak.cycles), peaks.classes].append(peaks)
        for (samples, classes), together in passes.items():
            width = max(64, SUM_BYTES // (8 * sum(classes or peaks.guesses for peaks in together)))
            for start in range(0, len(samples), width):
                fill = self._fill_by_class if classes else self._fill_by_prediction
                fill(together, samples[start : start + width], counts)
        return [(np.array([peaks.heights for peaks in each]), each[0].places[-1]) for each in found]

    def merged_values(self, leak: Leak, count: int) -> np.ndarray:
        """The weighted sum of the leak's cycles in each of the first traces."""
        samples = self.samples_of(leak.cycles)
        weights = np.ones(len(samples))
        if leak.weights is not None:
            cycles = (np.array(samples) / self.samples_per_cycle).astype(int) - (leak.cycles or samples).start
            weights = np.take(np.array(leak.weights, np.float64), cycles, mode="clip")
        return np.concatenate([some @ weights for _, some in self.reader.batches(range(count), samples)])

    def _fill_merged(self, peaks: "_Peaks", counts: Sequence[int]) -> None:
        leak, values = peaks.leak, self.merged_values(peaks.leak, counts[-1])
        found = correlate_values(values, leak.predictions, counts)
        peaks.heights = np.abs(found) if leak.weights is None else np.maximum(found, 0)
        peaks.places[:] = self.samples_of(leak.cycles).start + int(np.abs(leak.weights or 0).argmax())

    def _fill_by_class(self, together: list["_Peaks"], samples: range, counts: Sequence[int]) -> None:
        lookups = [peaks.leak.predictions for peaks in together if isinstance(peaks.leak.predictions, Lookup)]
        sums = cpa.ClassCpa(together[0].classes, len(samples), len(together))
        for step, span in enumerate(spans(counts)):
            for rows, traces in self.reader.batches(span, samples):
                sums.update(traces, np.stack([lookup.known[rows] for lookup in lookups], axis=1))
            for variable, (peaks, lookup) in enumerate(zip(together, lookups, strict=True)):
                peaks.include(step, samples.start, *sums.peaks(np.asarray(lookup.table), variable, True))

    def _fill_by_prediction(self, together: list["_Peaks"], samples: range, counts: Sequence[int]) -> None:
        all_sums = [cpa.Cpa(peaks.guesses, len(samples)) for peaks in together]
        most_rows = rows_at_once(max(peaks.guesses for peaks in together))
        for step, span in enumerate(spans(counts)):
            for rows, traces in self.reader.batches(span, samples, most_rows):
                for peaks, sums in zip(together, all_sums, strict=True):
                    sums.update(traces, predicted_rows(peaks.leak.predictions, rows))
            for peaks, sums in zip(together, all_sums, strict=True):
                peaks.include(step, samples.start, *cpa.peaks(sums.correlation(), True))

    def _by_cycle(self, values: np.ndarray, cycles: range | None) -> np.ndarray:
        """Of each cycle's samples, the one of the largest magnitude; 0 for cycles outside the traces."""
        wanted, start = np.array(cycles or range(self.cycles)), self.samples_of(cycles).start
        columns = (wanted[:, None] * self.samples_per_cycle).astype(int) - start
        columns = columns + np.arange(max(1, int(self.samples_per_cycle)))
        inside = np.where((columns >= 0) & (columns < len(values)), values.take(columns, mode="clip"), 0)
        return inside[np.arange(len(inside)), np.abs(inside).argmax(axis=1)]


class _Peaks:
    """Each guess's highest correlation with one leak so far, at each count of traces."""

    def __init__(self, leak: Leak, steps: int, traces: int) -> None:
        predictions = leak.predictions
        if isinstance(predictions, np.ndarray) and (predictions.ndim != 2 or len(predictions) != traces):
            raise SidelabError(f"predictions must be {traces} traces × guesses, not {predictions.shape}")
        self.leak, self.guesses = leak, guesses_of(leak)
        table = predictions.table if isinstance(predictions, Lookup) else None
        self.classes = len(table) if isinstance(table, np.ndarray) else 0
        self.heights = np.zeros((steps, self.guesses))
        self.places = np.full((steps, self.guesses), -1)

    def include(self, step: int, start: int, heights: np.ndarray, places: np.ndarray) -> None:
        higher = (np.abs(heights) > np.abs(self.heights[step])) | (self.places[step] < 0)
        self.places[step] = np.where(higher, places + start, self.places[step])
        self.heights[step] = np.where(higher, heights, self.heights[step])


def spans(counts: Sequence[int]) -> Iterator[range]:
    """The traces that each of the rising counts adds."""
    return (range(*pair) for pair in pairwise([0, *counts]))


def _combined(heights: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(heights).mean(axis=0))
