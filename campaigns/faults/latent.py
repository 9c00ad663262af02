"""Whether the faults that stayed in a bare core, unseen, corrupt its next operation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import h5py
import numpy as np

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.faults.plan import Plan
from sidelab.campaigns.faults.records import read_records
from sidelab.lab.faults.next_operation import CORRUPTED, SKIPPED, UNKNOWN, inject_before_next
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner

PART = "latent"
#: So many are followed at most, spread evenly over the campaign. Whole batches fill 256 or 512 lanes.
_MOST, _BATCH = 1 << 16, 1344


class NextOperation(NamedTuple):
    #: The latent faults that were followed into it.
    followed: int = 0
    #: The numbers of those that gave a wrong output there without alarm, and of those that gave no result.
    corrupting: tuple[int, ...] = ()
    unknown: tuple[int, ...] = ()


def follow_latent(run: RunFolder, planned: Callable[[], Plan]) -> None:
    """Only while they decide the verdict."""
    if run.finished or not run.manifest.get("follows_latent") or not run.missing(PART, 1):
        return
    found = []
    for batch, records, evidence in read_records(run):
        if evidence["failed"].any():
            return
        latent = (records["outcome"] == FaultClass.LAT) & ~records["detected"] & ~evidence["apart"]
        if latent.any():
            reference = planned().reference
            latent &= reference.triggers[records["input"]] + records["cycles"] <= reference.ends.max()
        found.append(batch.start + np.flatnonzero(latent))
    if len(indices := np.concatenate(found)):
        work = partial(_do_all, planned(), indices[:: -(-len(indices) // _MOST)])
        Runner(1).fill(run, PART, 1, 1, work, "Following latent faults into the next operation")


def _do_all(plan: Plan, indices: np.ndarray, _: range, shard: h5py.File) -> None:
    second, outcomes = plan.experiment.second_operation, np.full(len(indices), SKIPPED)
    for first in range(0, 0 if second.obstacle else len(indices), _BATCH):
        injections = plan.injections_at(indices[first : first + _BATCH])
        outcomes[first : first + _BATCH] = seen = inject_before_next(
            plan.machine, plan.reference, injections, second.pause, plan.choices.follow or 0
        )
        if np.isin(seen, (CORRUPTED, UNKNOWN)).any():
            break
    shard["indices"], shard["outcomes"] = indices, outcomes.astype(np.uint8)


def read_next_operation(run: RunFolder) -> NextOperation:
    if not (shards := run.shards(PART)):
        return NextOperation()
    with shards[0].open() as file:
        indices, outcomes = file["indices"][:], file["outcomes"][:]
    corrupting, unknown = (tuple(indices[outcomes == kind].tolist()) for kind in (CORRUPTED, UNKNOWN))
    return NextOperation(int((outcomes != SKIPPED).sum()), corrupting, unknown)
