"""Traces split by block: what each draws, without the floor and without noise."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import h5py
import numpy as np

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.plots import Panel, Trace
from sidelab.campaigns.core.report import Plot, Section, Table
from sidelab.lab.bench import Window
from sidelab.lab.errors import UsageError, unknown
from sidelab.lab.power.model import PowerModel
from sidelab.lab.power.simulated_bench import SimulatedBench
from sidelab.lab.power.splitting import HISTORY, REST, ByBlock, choose_blocks, count_groups
from sidelab.lab.runs.folder import RunFolder, Shard
from sidelab.lab.runs.runner import Runner
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.support.lists import listed

PART = "blocks"
_BATCH_VALUES = 1 << 25


def plan_blocks(experiment: Experiment, wanted: Any) -> list[str] | None:
    """None for no split. `wanted` is True or "auto" for the heaviest blocks, or their names."""
    if not wanted:
        return None
    if not experiment.bench.splits_by_group:
        raise UsageError(f"`by_block=` is for the simulated bench, not for {experiment.bench.name}")
    named = [] if wanted in (True, "auto") else listed(wanted)
    return list(choose_blocks(loaded(experiment.target.design).netlist, _model(experiment), named))


def _model(experiment: Experiment) -> PowerModel:
    assert isinstance(experiment.bench, SimulatedBench)
    return experiment.bench.power


def store_blocks(
    run: RunFolder, runner: Runner, experiment: Experiment, count: int, samples: int, blocks: list[str]
) -> "BlockTraces":
    most = max(1, _BATCH_VALUES // ((len(blocks) + 1) * (HISTORY + samples)))
    size = min(most, experiment.batch_size(count, runner.workers))
    work = partial(_split_batch, experiment, ByBlock(_model(experiment), tuple(blocks)))
    shards = runner.fill(run, PART, count, size, work, "Splitting by block")
    return BlockTraces([*blocks, REST], shards, samples, _model(experiment).unit)


def _split_batch(experiment: Experiment, split: ByBlock, batch: range, shard: h5py.File) -> None:
    from scipy.signal import lfilter

    design, window, model = experiment.target.design, experiment.window or Window(), split.model
    executions, groups = experiment.executions(batch), len(split.blocks) + 1
    counts, cycles, _ = count_groups(
        design, executions, experiment.operation.max_cycles, window, split, groups
    )
    taps = np.array(model.supply_response, np.float32) * np.float32(model.ma_per_weight)
    currents = lfilter(taps, np.ones(1, np.float32), counts)[:, :, HISTORY:]
    shard["currents"] = currents * (np.arange(currents.shape[2]) < cycles[:, None, None])
    charges = counts[:, :, HISTORY:].sum(axis=2, dtype=float) * model.ma_per_weight
    shard["lengths"], shard["charges"] = cycles, charges


@dataclass(frozen=True)
class BlockTraces:
    names: list[str]
    shards: list[Shard]
    samples: int
    unit: str

    def read(self, block: str) -> np.ndarray:
        """(trace, sample) of one of `names`."""
        if block not in self.names:
            raise unknown("block", block, self.names)
        traces = np.zeros((self.shards[-1].batch.stop, self.samples), np.float32)
        for shard in self.shards:
            with shard.open() as file:
                rows = file["currents"][:, self.names.index(block)]
            traces[shard.batch.start : shard.batch.stop, : rows.shape[1]] = rows
        return traces

    @cached_property
    def summary(self) -> list[dict[str, Any]]:
        """For each block its share of the charge, and how far its samples differ between traces."""
        sums = np.zeros((2, len(self.names), self.samples))
        charges, reached = np.zeros(len(self.names)), np.zeros(self.samples)
        for shard in self.shards:
            with shard.open() as file:
                currents, lengths = file["currents"][:].astype(float), file["lengths"][:]
                charges += file["charges"][:].sum(axis=0)
            sums[:, :, : currents.shape[2]] += currents.sum(axis=0), np.square(currents).sum(axis=0)
            reached += len(lengths) - np.bincount(lengths, minlength=self.samples + 1).cumsum()[:-1]
        squares = np.maximum(sums[1] - sums[0] ** 2 / np.maximum(reached, 1), 0).sum(axis=1)
        freedom = np.maximum(reached - 1, 0).sum()
        return [
            {
                "block": name,
                "share": charge / (charges.sum() or 1),
                "mean": total / (reached.sum() or 1),
                "deviation": (square / freedom) ** 0.5 if freedom else None,
            }
            for name, charge, total, square in zip(
                self.names, charges.tolist(), sums[0].sum(axis=1).tolist(), squares.tolist(), strict=True
            )
        ]

    def sections(self) -> list[Section]:
        ranked = sorted(self.summary, key=lambda row: -row["share"])
        rows = [(row["block"], f"{row['share']:.1%}", row["mean"], row["deviation"]) for row in ranked]
        columns = ("Block", "Share", f"Mean ({self.unit})", f"Deviation between traces ({self.unit})")
        note = (
            "Above the floor and without noise. A net counts for the innermost listed block that drives it."
        )

        def draw() -> Panel:
            with self.shards[0].open() as file:
                first = dict(zip(self.names, file["currents"][0, :, : file["lengths"][0]], strict=True))
            return Panel([Trace(first[row["block"]], name=row["block"]) for row in ranked], y=self.unit)

        return [
            Table("Current by block", rows, columns, note),
            Plot("The first trace, by block", draw, height=400),
        ]
