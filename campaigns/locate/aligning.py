"""The executions whose nets are counted: any, or only those of about the most common duration.

A random wait spreads a leak over several cycles, and hides it among the masked toggles of each. Executions
that take equally long have mostly waited alike. Both groups are chosen by the same rule, so they still differ
only if the secret matters.
"""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from sidelab.campaigns.core.groups import Groups
from sidelab.lab.batches import Executions
from sidelab.lab.inspect.toggle_counts import TABLE_RUN, groups_in_runs
from sidelab.lab.runs.runner import cut

#: Durations are uneven if the most common one is that of a smaller share of the executions.
EVEN_SHARE = 0.6
#: Neighbouring durations are taken too, until they hold this share.
LEAST_SHARE = 1 / 16
_ROUND, _ROUNDS = 2 * TABLE_RUN, 64
#: Candidates have indices of their own, above those of all other executions.
_FIRST_CANDIDATE = 1 << 60


class Sampler:
    def __init__(self, groups: Groups) -> None:
        self.groups = groups
        #: The executions that were run only to see their durations.
        self.candidates = 0
        self._durations = self._common_durations() if groups.aligned else None

    def executions(self, batch: range) -> Executions:
        """Their groups are `groups_in_runs`. `batch` starts at a multiple of TABLE_RUN."""
        if self._durations is None:
            return self._any(batch)
        return concatenated([self._aligned(run.start)[: len(run)] for run in cut([batch], TABLE_RUN)])

    def _any(self, batch: range) -> Executions:
        return self.groups.executions(batch, self.groups.chosen(batch, groups_in_runs(batch)))

    def _timed(self, first: int) -> tuple[Executions, np.ndarray]:
        experiment, executions = self.groups.free, self._any(range(first, first + _ROUND))
        self.candidates += _ROUND
        return executions, experiment.execute(executions, experiment.window).samples

    def _common_durations(self) -> np.ndarray | None:
        durations, counts = np.unique(self._timed(_FIRST_CANDIDATE - _ROUND)[1], return_counts=True)
        if counts.max() >= EVEN_SHARE * _ROUND:
            return None
        nearest = np.argsort(np.abs(durations - durations[counts.argmax()]), kind="stable")
        return durations[nearest[: 1 + np.searchsorted(np.cumsum(counts[nearest]), LEAST_SHARE * _ROUND)]]

    def _aligned(self, first: int) -> Executions:
        """A group that hardly ever takes so long is filled up with others."""
        assert self._durations is not None
        parts, fits, start = [], np.zeros(0, bool), _FIRST_CANDIDATE + first // TABLE_RUN * _ROUND * _ROUNDS
        for number in range(_ROUNDS):
            executions, durations = self._timed(start + number * _ROUND)
            parts.append(executions)
            fits = np.append(fits, np.isin(durations, self._durations))
            labels = groups_in_runs(range(len(fits)))
            if np.bincount(labels[fits], minlength=2).min() >= TABLE_RUN // 2:
                break
        order, rows = np.argsort(~fits, kind="stable"), np.zeros(TABLE_RUN, int)
        for group in (0, 1):
            rows[groups_in_runs(range(TABLE_RUN)) == group] = order[labels[order] == group][: TABLE_RUN // 2]
        return concatenated(parts)[rows]


def concatenated(parts: Sequence[Executions]) -> Executions:
    first = parts[0]
    if len(parts) == 1:
        return first
    arrays = [field.name for field in fields(first) if isinstance(getattr(first, field.name), np.ndarray)]
    before = [part.before for part in parts if part.before is not None]
    joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays}
    return replace(first, **joined, before=concatenated(before) if before else None)  # type: ignore[arg-type]
