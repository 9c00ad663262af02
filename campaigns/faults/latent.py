"""Whether the faults that stayed in a bare core, unseen, corrupt its next operation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import h5py
import numpy as np

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.faults.plan import Plan, shield
from sidelab.campaigns.faults.records import is_undetected_sdc, read_records
from sidelab.campaigns.faults.sampling import OUTPUT_CONE
from sidelab.lab.faults.next_operation import CORRUPTED, SKIPPED, UNKNOWN, inject_before_next
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner

PART = "latent"
#: So many are followed at most, spread evenly over the campaign. Whole batches fill 256 or 512 lanes.
_MOST, _BATCH = 1 << 16, 1344
#: An exhaustive campaign follows more, up to so many faults × cycles.
_EXHAUSTIVE_CYCLES = 1 << 28


class NextOperation(NamedTuple):
    #: The latent faults that were followed into it.
    followed: int = 0
    #: The numbers of those that gave a wrong output there without alarm, and of those that gave no result.
    corrupting: tuple[int, ...] = ()
    unknown: tuple[int, ...] = ()
    #: Those of `followed` that are listed in the output cone, and the latent faults that were too many.
    apart: int = 0
    left_out: int = 0


def follow_latent(run: RunFolder, planned: Callable[[], Plan]) -> None:
    """Only while they decide the verdict."""
    if run.finished or not run.manifest.get("follows_latent") or not run.missing(PART, 1):
        return
    if any(evidence["failed"].any() for _, _, evidence in read_records(run)):
        return
    storing, found = np.array([each.get("kind") != OUTPUT_CONE for each in run.manifest["storage"]]), []
    for batch, records, evidence in read_records(run):
        apart, cycles = evidence["apart"], records["cycles"].copy()
        latent = (records["outcome"] == FaultClass.LAT) & ~records["detected"] & ~apart
        if len(rows := np.flatnonzero(apart & is_undetected_sdc(records) & storing[records["storage"]])):
            latent[rows], cycles[rows] = find_latent_apart(
                planned(), planned().injections_at(batch.start + rows)
            )
        found.append((batch.start + np.flatnonzero(latent), cycles[latent], apart[latent]))
    indices, cycles, apart = map(np.concatenate, zip(*found, strict=True))
    if len(indices):
        work = partial(_do_all, planned(), indices, cycles, apart)
        Runner(1).fill(run, PART, 1, 1, work, "Following latent faults into the next operation")


def find_latent_apart(plan: Plan, injections: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A gate that spoils an output may have left its fault in storage too. Whether so, and when it ends."""
    classes, seen = plan.run(shield(injections))
    return (classes == FaultClass.LAT) & ~seen.detected, seen.cycles


def run_next(plan: Plan, injections: np.ndarray, cycles: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """As `inject_before_next`."""
    if (second := plan.experiment.second_operation).obstacle:
        return np.full(len(injections), SKIPPED)
    follow, injections = plan.choices.follow or 0, shield(injections, apart)
    return inject_before_next(plan.machine, plan.reference, injections, cycles, second.pause, follow)


def _do_all(
    plan: Plan, indices: np.ndarray, cycles: np.ndarray, apart: np.ndarray, _: range, shard: h5py.File
) -> None:
    count, runs_next = len(indices), not plan.experiment.second_operation.obstacle
    most = max(_MOST, plan.choices.exhaustive * _EXHAUSTIVE_CYCLES // int(plan.reference.ends.max()))
    indices, cycles, apart = (each[:: -(-count // most)] for each in (indices, cycles, apart))
    outcomes = np.full(len(indices), SKIPPED, np.uint8)
    for first in range(0, len(indices) * runs_next, _BATCH):
        part = slice(first, first + _BATCH)
        outcomes[part] = run_next(plan, plan.injections_at(indices[part]), cycles[part], apart[part])
        if np.isin(outcomes[part], (CORRUPTED, UNKNOWN)).any():
            break
    shard["indices"], shard["outcomes"] = indices, outcomes
    shard.attrs["apart"] = np.count_nonzero(apart & (outcomes != SKIPPED))
    shard.attrs["left_out"] = (count - len(indices)) * runs_next


def read_next_operation(run: RunFolder) -> NextOperation:
    if not (shards := run.shards(PART)):
        return NextOperation()
    with shards[0].open() as file:
        indices, outcomes = file["indices"][:], file["outcomes"][:]
        apart, left_out = (int(file.attrs.get(name, 0)) for name in ("apart", "left_out"))
    corrupting, unknown = (tuple(indices[outcomes == kind].tolist()) for kind in (CORRUPTED, UNKNOWN))
    return NextOperation(int((outcomes != SKIPPED).sum()), corrupting, unknown, apart, left_out)
