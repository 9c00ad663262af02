"""Runs a few executions of each of many sets of fixed inputs, to find the sets that seem to leak most.

A leak may need a public condition, and may show only while the public inputs are held. So each set has its
own two groups, and each net's χ² is summed over the sets. A screening only chooses what to test.
"""

import math
from dataclasses import dataclass, fields
from typing import Self

import h5py
import numpy as np

from sidelab.analysis.permutation_test import StratifiedScores
from sidelab.campaigns.core.groups import Groups
from sidelab.campaigns.locate.aligning import EVEN_SHARE, Sampler, concatenated
from sidelab.campaigns.locate.counting import STRETCH, seconds
from sidelab.lab.design import Status
from sidelab.lab.inspect.instruction_leakage import VISITS
from sidelab.lab.inspect.toggle_counts import TABLE_RUN, ToggleCounter
from sidelab.lab.progress import step
from sidelab.lab.runs.runner import cut
from sidelab.lab.sim.kernel import widest_lanes

#: With half of them for first operations, a condition on three public bits is missed 3 times in a million.
SETS = 192
#: Two sets of inputs, each for a first and a second operation.
FEWEST_SETS = 4
#: In the seconds of `counting.seconds`: the sets of a small design grow until they take this.
QUICK = 0.8
_LARGEST_SET = 16 * TABLE_RUN
#: A score this far above what chance gives needs no more sets.
_PLAIN = 100


def screened_set(groups: Groups, index: int, seconds_too: bool) -> Groups:
    if not seconds_too:
        return groups.with_set(index)
    return groups.with_set(index // 4 * 2 + index % 2, second=index % 4 >= 2)


@dataclass(frozen=True)
class Screening:
    #: For each set that was screened, as `StratifiedScores.blame` gives it.
    scores: np.ndarray
    #: The places that varied.
    places: int
    #: The executions by `Status`.
    statuses: np.ndarray
    #: Of the instructions that were reached.
    addresses: np.ndarray
    #: The longest window of any execution.
    longest: int
    #: Whether the executions of some set differ much in that.
    uneven: bool

    def chance_score(self, probability: float) -> float:
        return 2 * math.log(max(self.places, 1) / probability)

    @classmethod
    def read(cls, shard: h5py.File) -> Self:
        return cls(*(shard[field.name][()] for field in fields(cls)))


@dataclass(frozen=True)
class Screener:
    groups: Groups
    #: Of the window.
    cycles: range
    seconds_too: bool
    #: The executions to take in all, if the sets are to be larger than QUICK allows.
    executions: int
    #: It takes fewer sets if they need more seconds than this.
    budget: float
    stretch: int

    def __call__(self, _: range, shard: h5py.File) -> None:
        experiment = self.groups.free
        given = len(self.groups.experiment.given)
        activity = ToggleCounter(
            self.groups.view, experiment.window, experiment.operation.max_cycles, self.cycles, 2
        )
        tables, statuses = [StratifiedScores() for _ in range(3)], np.zeros(len(Status), np.int64)
        fewest = max(FEWEST_SETS, 2 * given if self.seconds_too else given)
        most = max(SETS // 2 if self.groups.aligned else SETS, fewest)
        size, spent, longest, uneven = TABLE_RUN, 0.0, 0, False

        def so_far(sets: int) -> Screening:
            scores = np.zeros(sets)
            places = sum(table.blame(scores) for table in tables)
            return Screening(scores, places, statuses, np.unique(counts.keys // len(VISITS)), longest, uneven)

        with step("Screening fixed inputs", most) as advance:
            for first in range(0, most, 2):
                pair = [Sampler(screened_set(self.groups, first + i, self.seconds_too)) for i in (0, 1)]
                _run(activity, pair, self.stretch * STRETCH + first * _LARGEST_SET, size)
                for table, sampler in enumerate(pair):
                    counts = activity.counts(table)
                    for scores, counted in zip(tables, counts.tables(), strict=True):
                        scores.update(first + table, *counted)
                    statuses += counts.statuses.sum(axis=1)
                    longest = max(longest, counts.longest)
                    uneven |= counts.lengths.sum(axis=1).max() < EVEN_SHARE * size
                    spent += size * seconds(sampler.groups, counts.cycles, counts.hits[:, 0].size)
                    spent += sampler.candidates * seconds(sampler.groups, counts.cycles)
                activity.clear()
                advance(2)
                if (done := first + 2) % FEWEST_SETS:
                    continue
                if done >= fewest and spent > self.budget:
                    break
                now = so_far(done) if done.bit_count() == 1 else None
                if now and now.scores.max() > now.chance_score(1) + _PLAIN:
                    break
                affordable = max(QUICK / spent * statuses.sum(), self.executions) // (most * TABLE_RUN)
                size = int(np.clip(affordable * TABLE_RUN, TABLE_RUN, _LARGEST_SET))
        shard.update(vars(so_far(done)))


def _run(activity: ToggleCounter, pair: list[Sampler], first: int, size: int) -> None:
    """`size` executions of each set. A pass may hold some of both."""
    middle = first + size
    for batch in cut([range(first, middle + size)], widest_lanes()):
        parts = range(batch.start, min(batch.stop, middle)), range(max(batch.start, middle), batch.stop)
        executions = [sampler.executions(part) for sampler, part in zip(pair, parts, strict=True) if part]
        activity.add(concatenated(executions), np.arange(batch.start, batch.stop) >= middle)
