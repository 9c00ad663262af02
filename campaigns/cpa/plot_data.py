"""What the report of an attack plots: the scores against the number of traces, and against time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sidelab.analysis.distinguishers.base import Distinguisher
from sidelab.analysis.key_rank import checkpoints
from sidelab.analysis.single_sample import centre_groups
from sidelab.campaigns.cpa.result import History, Timeline
from sidelab.campaigns.traces.recording import Recording, clipped

_PLOTTED_SUBKEYS = 16
_PLOTTED_TRACES = 20_000


@dataclass(frozen=True)
class PlotData:
    distinguisher: Distinguisher
    recording: Recording

    @cached_property
    def _enough(self) -> int:
        """Traces for the plots: long after the key is out, reading more of them would show nothing new."""
        settled = max(map(self.distinguisher.settled_by, self.distinguisher.rankings.values()))
        return min(self.distinguisher.count, max(2 * settled, _PLOTTED_TRACES))

    def history(self, index: int, hypothesis: int) -> History:
        total = self.distinguisher.count
        counts = [count for count in checkpoints(total) if count <= self._enough]
        (scores,) = self.distinguisher.scores([self.distinguisher.subkeys[index]], counts)
        if counts[-1] < total:
            counts, scores = [*counts, total], np.vstack([scores, self.distinguisher.rankings[index].scores])
        others = np.delete(scores, hypothesis, axis=1)
        return History(index, counts, scores[:, hypothesis], others.min(axis=1), others.max(axis=1))

    def timeline(self, chosen: Mapping[int, int]) -> Timeline:
        distinguisher, shown = self.distinguisher, sorted(chosen)[:_PLOTTED_SUBKEYS]
        leaks = [distinguisher.subkeys[index].leaks[0] for index in shown]
        if leaks[0].merged and (averaged := self._averaged_timeline(chosen, shown)):
            return averaged
        windows = [distinguisher.samples_of(leak.cycles) for leak in leaks]
        first, end = min(window.start for window in windows), max(window.stop for window in windows)
        margin = (end - first) // 10 + 10
        samples = range(max(0, first - margin), min(distinguisher.reader.samples, end + margin))
        curves = distinguisher.time_courses({at: chosen[at] for at in shown}, self._enough, samples)
        curves = curves.astype(np.float32)
        placed = self.recording.traces.sample_numbers[samples.start : samples.stop]
        return Timeline(
            shown, self._enough, placed.start, curves, clipped(self.recording.shown_spans(), placed)
        )

    def _averaged_timeline(self, chosen: Mapping[int, int], shown: list[int]) -> Timeline | None:
        """A leak whose cycles must be summed is lost in noise by itself, so many are laid over each other."""
        distinguisher, curves = self.distinguisher, list[np.ndarray]()
        first = distinguisher.subkeys[shown[0]].leaks[0]
        margin = len(distinguisher.samples_of(first.cycles)) + 8
        for index in shown:
            for leak in distinguisher.subkeys[index].leaks[:_PLOTTED_SUBKEYS]:
                start = distinguisher.samples_of(leak.cycles).start
                samples = range(start - margin, start + 2 * margin)
                inside = samples.start >= 0 and samples.stop <= distinguisher.reader.samples
                if inside and leak.weights == first.weights:
                    column = centre_groups(leak.predict(chosen[index], self._enough), leak.groups)
                    if leak.partner is not None:
                        column *= distinguisher.partner_values(leak, self._enough)
                    curves.append(distinguisher.correlations(column[:, None], samples))
        if not curves:
            return None
        return Timeline(shown, self._enough, -margin, np.mean(curves, axis=0), [], len(curves))
