"""Runs a fault campaign into a run folder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Unpack

import h5py
import numpy as np

from sidelab.campaigns.core.campaign import NOT_STORED, Campaign, check_count
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.faults.dependence import follow_detected
from sidelab.campaigns.faults.golden import GoldenRuns
from sidelab.campaigns.faults.latent import follow_latent
from sidelab.campaigns.faults.options import Choices, FaultOptions, stored_choices
from sidelab.campaigns.faults.plan import Plan
from sidelab.campaigns.faults.records import (
    EVIDENCE,
    FOLLOWED,
    KEPT_OUTPUT_BYTES,
    PART,
    is_undetected_sdc,
    read_first_records,
    read_shard,
)
from sidelab.campaigns.faults.result import FaultsResult
from sidelab.lab.errors import UsageError
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.target import Target

DEFAULT_FAULTS = 10_000
#: Large batches keep lanes busy, and small ones lose less to an interruption.
_BATCH_SIZES = 8192, 131072
_BATCH_CYCLES = 1 << 33
#: Fewer than this many faults × cycles are done before a second process has started.
_WORTH_A_WORKER = 1 << 30
#: Executions are followed further in so many batches at most, of this size.
_FOLLOWED_BATCHES, _FOLLOWED_SIZE = 16, 512


@checked
def faults(target: str | Target, n: int | None = None, **options: Unpack[FaultOptions]) -> FaultsResult:
    """Injects faults into a target's storage and gates, and classifies their outcomes.

    They are spread over bits, gates, cycles and up to 64 inputs. See docs/faults.md.

    Parameters
    ----------
    target : str or Target
        A built-in target's name, the path of a description, or a target.
    n : int, optional
        How many executions; 10,000 by default.
    **options
        `scope` (blocks or patterns), `model` (`flip` by default), `width` (adjacent bits), `exhaustive`
        (every fault, in place of `n`), `at_once` (faults in each execution), `spread` (the most cycles
        between those), `reach` (a state that counts in place of a wrong output), `budget` (golden runs
        until an execution is overdue) and `follow` (the cycle up to which that is followed). Also
        `settings`, `protect`, `operation`, `inputs`, `window`, `seed`, `generator`, `jobs`, `cluster` and
        `folder`, as in docs/runs.md.

    Returns
    -------
    FaultsResult
        With `counts` by class, `undetected_sdc`, `rankings`, `records()`, `verdict` and `report()`.

    Raises
    ------
    SidelabError
        If a golden run fails, or disagrees with the reference model.

    Examples
    --------
    >>> import sidelab as sl
    >>> core = sl.new("core", "mine").target
    >>> result = sl.faults(core, 500, seed=1, jobs=1)
    >>> result.faults, result.undetected_sdc > 0
    (500, True)
    """
    FaultSweep.check_options(n, options)
    plan = Plan.of(target, options)
    count = plan.size if plan.choices.exhaustive else n or DEFAULT_FAULTS
    return FaultSweep(plan.experiment, count, plan.choices, plan, seeks_leaks=not plan.choices.reach).start(
        options
    )


@dataclass(frozen=True)
class FaultSweep(Campaign[FaultsResult]):
    name = "faults"

    experiment: Experiment
    count: int
    choices: Choices
    #: A resumed run makes it again only if there is something left to simulate.
    plan: Plan | None = field(default=None, metadata=NOT_STORED)
    #: Whether it asks what the detected faults give away. The steps of a search do not.
    seeks_leaks: bool = False

    @staticmethod
    def check_options(n: int | None, options: FaultOptions) -> None:
        """Wrong ones fail before the golden runs."""
        if n is not None:
            if options.get("exhaustive"):
                raise UsageError("`exhaustive=` takes every fault, so it does not go with `n=`")
            check_count(n)
        Runner.of(options)

    def prepare(self, runner: Runner) -> dict[str, Any]:
        assert self.plan
        return self.plan.to_json()

    @classmethod
    def restore(cls, name: str, run: RunFolder) -> Any:
        # Records can be read even if the design has changed since.
        if name == "experiment":
            return Experiment.from_json(run.manifest[name])
        return stored_choices(run.manifest) if name == "choices" else super().restore(name, run)

    def execute(self, run: RunFolder, runner: Runner) -> FaultsResult:
        planned = cache(lambda: self.plan or Plan.resumed(Experiment.resumed(run), run.manifest))
        if missing := sum(map(len, run.missing(PART, self.count))):
            size = _batch_size(missing, int(planned().reference.ends.max()), runner.workers)
            runner.fill(run, PART, self.count, size, partial(_do_batch, planned()), "Injecting faults")
        if further := self.choices.follow_further:
            _follow_further(run, lambda: planned().following(further))
        follow_latent(run, planned)
        if self.seeks_leaks:
            follow_detected(run, self.experiment.target, planned)
        if "golden" in run.manifest:
            golden = GoldenRuns(**run.manifest["golden"])
        elif self.experiment.has_design_of(run):
            golden = planned().golden_runs()
        else:
            golden = GoldenRuns.lost(run.manifest["cycles"])
        return FaultsResult.read(self.experiment, run, golden)


def _follow_further(run: RunFolder, planned: Callable[[], Plan]) -> None:
    """Goes on with the unknown outcomes for as long as they decide the verdict."""
    unknown = list[int]()
    for batch, _, evidence in read_first_records(run):
        if evidence["failed"].any():
            return
        places = np.flatnonzero(evidence["unknown"])[: _FOLLOWED_BATCHES * _FOLLOWED_SIZE - len(unknown)]
        unknown += (batch.start + places).tolist()
    for first in range(0, len(unknown), _FOLLOWED_SIZE):
        end = min(first + _FOLLOWED_SIZE, len(unknown))
        if run.missing(FOLLOWED, end):
            work = partial(_do_followed, planned(), unknown)
            Runner(1).fill(
                run, FOLLOWED, end, _FOLLOWED_SIZE, work, "Following the executions that still run"
            )
        with run.shards(FOLLOWED)[first // _FOLLOWED_SIZE].open() as file:
            _, evidence = read_shard(run, file)
        if evidence["failed"].any() or evidence["unknown"].any():
            return


def _batch_size(count: int, cycles: int, workers: int) -> int:
    """Equal batches, the same number for each worker."""
    workers = max(1, min(workers, count * cycles // _WORTH_A_WORKER))
    largest = int(np.clip(_BATCH_CYCLES // cycles, *_BATCH_SIZES))
    return -(-count // (workers * -(-count // (largest * workers))))


def _do_batch(plan: Plan, batch: range, shard: h5py.File) -> None:
    _record(plan, np.arange(batch.start, batch.stop), plan.injections(batch), shard)


def _do_followed(plan: Plan, unknown: list[int], batch: range, shard: h5py.File) -> None:
    shard["indices"] = indices = unknown[batch.start : batch.stop]
    _record(plan, np.array(indices), plan.injections_at(np.array(indices)), shard)


def _record(plan: Plan, indices: np.ndarray, injections: np.ndarray, shard: h5py.File) -> None:
    records, seen = plan.records(injections)
    shard["records"] = records
    if injections.ndim > 1:
        shard["further"] = plan.places(injections[:, 1:])
    if (apart := plan.find_apart(injections, is_undetected_sdc(records), seen.cycles)).any():
        shard["apart"] = apart
    if plan.choices.reach:
        shard["reached"] = seen.reached
    shard["evidence"] = np.rec.fromarrays([seen.changed, seen.late, seen.unknown], EVIDENCE)
    kept = indices[seen.corrupting] * seen.wrong_outputs.shape[1] < KEPT_OUTPUT_BYTES
    shard["wrong_indices"], shard["wrong_outputs"] = indices[seen.corrupting][kept], seen.wrong_outputs[kept]
    if not indices[0]:
        shard["golden_outputs"] = plan.reference.replies.outputs
    shard.attrs["busy_lane_cycles"], shard.attrs["lane_cycles"] = seen.busy, seen.simulated
