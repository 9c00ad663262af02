"""What a t-test keeps of a target's traces: their sums, which leave the bench block by block."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

import h5py
import numpy as np

from sidelab.analysis.ragged import RaggedHalves
from sidelab.analysis.ttest import Halves
from sidelab.campaigns.core.groups import Groups
from sidelab.campaigns.core.preconditions import status_counts
from sidelab.campaigns.locate.counting import STRETCH
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.campaigns.tvla.result import OUTCOMES, outcome_rows
from sidelab.lab.batches import Outcomes
from sidelab.lab.runs.folder import RunFolder, Shard
from sidelab.lab.runs.runner import Runner, cut
from sidelab.lab.traces.stored import StoredTraces
from sidelab.lab.traces.traceset import TraceSet, as_slice

#: A shard's sums are as large as a hundred traces, so a long run puts several batches into each.
_SHARDS_PER_WORKER = 16
#: A kill loses no more than this many for each worker.
_SHARD_BATCHES = 256
_READ_SAMPLES = 1 << 24
_WINDOW = 1 << 17


@dataclass
class Sums:
    power: RaggedHalves
    outcomes: Halves
    #: The executions by `Status`.
    statuses: np.ndarray
    #: The most cycles that one took.
    cycles: int
    #: Those of the first.
    phases: np.ndarray

    @classmethod
    def of(
        cls,
        power: RaggedHalves,
        cells: np.ndarray,
        cycles: np.ndarray,
        statuses: np.ndarray,
        phases: np.ndarray,
    ) -> Self:
        outcomes = Halves(len(OUTCOMES), 2).update(outcome_rows(cycles, statuses), cells)
        return cls(power, outcomes, status_counts(statuses), int(cycles.max()), phases)

    @property
    def group_sizes(self) -> tuple[int, int]:
        even, odd = self.outcomes.even.counts, self.outcomes.odd.counts
        return even[0] + odd[0], even[1] + odd[1]

    def merge(self, other: Self) -> Self:
        self.power.merge(other.power)
        self.outcomes.merge(other.outcomes)
        self.statuses += other.statuses
        self.cycles = max(self.cycles, other.cycles)
        return self

    def write(self, shard: h5py.File) -> None:
        shard.create_group("power").update(self.power.to_arrays())
        shard.create_group("outcomes").update(self.outcomes.to_arrays())
        shard.update(statuses=self.statuses, cycles=self.cycles, phases=self.phases)

    @classmethod
    def read(cls, shard: Shard) -> Self:
        with shard.open() as file:
            power, outcomes = RaggedHalves.from_arrays(file["power"]), Halves.from_arrays(file["outcomes"])
            return cls(power, outcomes, file["statuses"][:], int(file["cycles"][()]), file["phases"][:])


def sum_on_bench(run: RunFolder, runner: Runner, groups: Groups, number: int, count: int, order: int) -> Sums:
    """Of the first `count` traces of a run's t-test `number`. Call it again for more."""
    experiment = groups.experiment
    runner = experiment.runner(runner)
    size = experiment.batch_size(count, runner.workers)
    per_shard = size * int(np.clip(count // (size * runner.workers * _SHARDS_PER_WORKER), 1, _SHARD_BATCHES))
    # The search of the nets takes the stretches from the first upwards.
    first = (STRETCH // 4096 - number) * STRETCH if number else 0
    work = partial(_sum_batches, groups, order, size, first)
    shards = runner.fill(run, f"sums-{number}" if number else "sums", count, per_shard, work, "Capturing")
    return reduce(Sums.merge, map(Sums.read, shards))


def sum_halves(traces: TraceSet, cells: np.ndarray, order: int) -> Halves:
    """In strips, so that traces of millions of samples need no more memory than their result."""
    reader, new = ColumnReader(traces), partial(Halves, order=order)
    table = np.empty((*new(1).to_table().shape[:2], traces.samples))
    for window in cut([range(traces.samples)], _WINDOW):
        (table[..., as_slice(window)],) = reader.statistic(
            new, cells, window, lambda sums, _: sums.to_table()
        )
    return Halves.from_table(table, cells, traces.dtype.kind != "f")


def sum_stored(traces: StoredTraces, groups: Groups, order: int) -> Sums:
    return reduce(Sums.merge, (_sum_shard(groups, order, shard) for shard in traces.shards))


def _sum_shard(groups: Groups, order: int, shard: Shard) -> Sums:
    with shard.open() as file:
        cells, stored = _cells(groups, shard.batch), file["traces"]
        columns = cut([range(stored.shape[1])], max(1, _READ_SAMPLES // len(cells)))
        blocks = [RaggedHalves.of_block(stored[:, some.start : some.stop], cells, order) for some in columns]
        power = RaggedHalves.joined(blocks, file["lengths"][:], cells, order)
        return Sums.of(power, cells, file["cycles"][:], file["status"][:], file["phases"][:])


def _cells(groups: Groups, batch: range) -> np.ndarray:
    return groups.groups(batch) + 2 * (np.arange(batch.start, batch.stop) & 1)


def _sum_batches(groups: Groups, order: int, size: int, first: int, indices: range, shard: h5py.File) -> None:
    batches = cut([range(first + indices.start, first + indices.stop)], size)
    reduce(Sums.merge, (_sum_batch(groups, order, batch) for batch in batches)).write(shard)


def _sum_batch(groups: Groups, order: int, batch: range) -> Sums:
    """No trace is ever held whole."""
    experiment, cells, executions = groups.free, _cells(groups, batch), groups.executions(batch)
    blocks: list[RaggedHalves] = []
    outcomes = experiment.bench.execute(
        experiment.target.design,
        executions,
        experiment.operation.max_cycles,
        experiment.window,
        lambda traces: blocks.append(RaggedHalves.of_block(traces, cells, order)),
    )
    ended = Outcomes.of(outcomes, int(executions.output_bytes[0]))
    power = RaggedHalves.joined(blocks, ended.samples, cells, order)
    return Sums.of(power, cells, ended.cycles, ended.statuses, ended.phases(0))
