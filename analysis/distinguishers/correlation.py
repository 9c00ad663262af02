"""Correlation power analysis: a key hypothesis scores its peak correlation with the traces."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sidelab.analysis import cpa
from sidelab.analysis.distinguishers.base import Distinguisher, spans
from sidelab.analysis.distinguishers.leaks import correlate_values
from sidelab.analysis.distinguishers.subkeys import Leak, Part, Ranking, rows_at_once
from sidelab.analysis.key_rank import correlation_log_likelihood
from sidelab.analysis.models import Lookup, predicted_rows
from sidelab.analysis.significance import FALSE_ALARM, SUSPICION

#: Wider windows are taken a strip at a time, so that the sums fit in this.
SUM_BYTES = 256 << 20
#: A log-likelihood ratio that leads at any number of subkeys and models.
_CLEAR_LEAD = -2 * math.log(FALSE_ALARM)


class Correlation(Distinguisher):
    method, score_name = "Correlation attack", "peak correlation"
    cleans = True

    def joint_chance(self) -> float:
        """One device leaks all subkeys with one sign."""
        expected = [ranking.expected for index, ranking in self.rankings.items() if index not in self.ghosts]
        return 2 * min(map(cpa.joint_chance, np.transpose(expected))) if expected else 1.0

    def scores(self, subkeys: Sequence[Part], counts: Sequence[int]) -> list[np.ndarray]:
        return [_combined(heights) for heights, _ in self._peaks(subkeys, counts)]

    def log_likelihoods(self, ranking: Ranking) -> np.ndarray:
        return correlation_log_likelihood(ranking.scores.astype(np.float64), self.count)

    def settled_by(self, ranking: Ranking) -> int:
        """Its lead is ten errors wide."""
        second, first = np.arctanh(np.minimum(np.partition(ranking.scores, -2)[-2:], 1 - 1e-6))
        return int(min(self.count, 50 + (10 / max(first - second, 1e-6)) ** 2))

    def _rankings(self, subkeys: Sequence[Part]) -> list[Ranking]:
        peaks = self._peaks(subkeys, [self.count])
        return [self._ranking(subkey, *found) for subkey, found in zip(subkeys, peaks, strict=True)]

    def _ranking(self, subkey: Part, heights: np.ndarray, places: np.ndarray) -> Ranking:
        (scores,), widths = _combined(heights), [self.places_of(leak) for leak in subkey.leaks]

        def chance_of(peaks: np.ndarray) -> float:
            return cpa.chance_of(peaks, self.count, widths) * len(scores)

        best = scores.argmax()
        up = down = chance = chance_of(heights[:, 0, best])
        if len(widths) == 1:
            up, down = (chance_of(np.maximum(side.max(axis=1), 0)) / 2 for side in (heights[0], -heights[0]))
        sample = int(places[best])
        shown = scores.astype(np.float32), chance < SUSPICION, int(sample / self.samples_per_cycle)
        ranking = Ranking(*shown, chance, sample, float(heights[0, 0, best]), (up, down))
        if subkey.leaks[0].public is not None and ranking.significant:
            second, first = np.sort(self.log_likelihoods(ranking))[-2:]
            rival = ranking.likeliest(2)[1]
            if chance_of(heights[:, 0, rival]) < SUSPICION and first - second < _CLEAR_LEAD:
                return replace(ranking, rival=(rival, int(places[rival])))
        return ranking

    def _peaks(self, subkeys: Sequence[Part], counts: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each subkey, leaks × counts × hypotheses with signs, and where each peaks on the first leak."""
        passes: dict[tuple[range, int], list[_Peaks]] = defaultdict(list)
        found = [[_Peaks(leak, len(counts)) for leak in subkey.leaks] for subkey in subkeys]
        for peaks in (each for of_subkey in found for each in of_subkey):
            if peaks.leak.merged:
                self._fill_merged(peaks, counts)
            else:
                passes[self.samples_of(peaks.leak.cycles), peaks.classes].append(peaks)
        for (samples, classes), together in passes.items():
            width = max(64, SUM_BYTES // (8 * sum(classes or peaks.hypotheses for peaks in together)))
            for start in range(0, len(samples), width):
                fill = self._fill_by_class if classes else self._fill_by_prediction
                fill(together, samples[start : start + width], counts)
        return [(np.array([peaks.heights for peaks in each]), each[0].places[-1]) for each in found]

    def _merged_values(self, leak: Leak, count: int) -> np.ndarray:
        """The weighted sum of the leak's cycles in each of the first traces."""
        samples = self.samples_of(leak.cycles)
        weights = np.ones(len(samples))
        if leak.weights is not None:
            cycles = (np.array(samples) / self.samples_per_cycle).astype(int) - (leak.cycles or samples).start
            weights = np.take(np.array(leak.weights, np.float64), cycles, mode="clip")
        return np.concatenate([some @ weights for _, some in self.reader.batches(range(count), samples)])

    def _fill_merged(self, peaks: "_Peaks", counts: Sequence[int]) -> None:
        leak, values = peaks.leak, self._merged_values(peaks.leak, counts[-1])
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
                peaks.include(step, samples.start, *sums.peaks(np.asarray(lookup.table), variable))

    def _fill_by_prediction(self, together: list["_Peaks"], samples: range, counts: Sequence[int]) -> None:
        all_sums = [cpa.Cpa(peaks.hypotheses, len(samples)) for peaks in together]
        most_rows = rows_at_once(max(peaks.hypotheses for peaks in together))
        for step, span in enumerate(spans(counts)):
            for rows, traces in self.reader.batches(span, samples, most_rows):
                for peaks, sums in zip(together, all_sums, strict=True):
                    sums.update(traces, predicted_rows(peaks.leak.predictions, rows))
            for peaks, sums in zip(together, all_sums, strict=True):
                peaks.include(step, samples.start, *cpa.peaks(sums.correlation()))


class _Peaks:
    """Each hypothesis's highest correlation with one leak so far, at each count of traces."""

    def __init__(self, leak: Leak, steps: int) -> None:
        predictions = leak.predictions
        self.leak, self.hypotheses = leak, leak.hypotheses
        table = predictions.table if isinstance(predictions, Lookup) else None
        self.classes = len(table) if isinstance(table, np.ndarray) else 0
        self.heights = np.zeros((steps, self.hypotheses))
        self.places = np.full((steps, self.hypotheses), -1)

    def include(self, step: int, start: int, heights: np.ndarray, places: np.ndarray) -> None:
        higher = (np.abs(heights) > np.abs(self.heights[step])) | (self.places[step] < 0)
        self.places[step] = np.where(higher, places + start, self.places[step])
        self.heights[step] = np.where(higher, heights, self.heights[step])


def _combined(heights: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(heights).mean(axis=0))
