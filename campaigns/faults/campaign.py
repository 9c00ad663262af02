"""Runs a fault campaign into a run folder."""

from functools import partial
from typing import Unpack

import h5py
import numpy as np

from sidelab.campaigns.capture import check_count
from sidelab.campaigns.experiment import Experiment
from sidelab.campaigns.faults.attack import AttackResult, finish_attack
from sidelab.campaigns.faults.golden import GoldenRuns
from sidelab.campaigns.faults.plan import FaultOptions, Plan
from sidelab.campaigns.faults.records import EVIDENCE, PART, RECORD, summarize
from sidelab.campaigns.faults.result import FaultsResult
from sidelab.campaigns.keywords import checked
from sidelab.lab.errors import UsageError
from sidelab.lab.runfolder import RunFolder
from sidelab.lab.runner import Runner
from sidelab.targets.target import Target

DEFAULT_FAULTS = 10_000
#: Large batches keep lanes busy, and small ones lose less to an interruption.
_BATCH_SIZES = 8192, 65536
_BATCH_CYCLES = 1 << 32
#: Fewer than this many faults × cycles are done before a second process has started.
_WORTH_A_WORKER = 1 << 30


@checked
def faults(target: str | Target, n: int | None = None, **options: Unpack[FaultOptions]) -> FaultsResult:
    """Injects `n` faults, 10,000 by default, spread evenly over bits, cycles and up to 64 inputs."""
    if options.get("exhaustive") and n is not None:
        raise UsageError("--exhaustive takes every fault, so it does not go with -n")
    count, runner = check_count(DEFAULT_FAULTS if n is None else n), Runner.of(options)
    plan = Plan.of(target, options)
    count = plan.size if plan.choices.exhaustive else count
    manifest = {"count": count, **plan.to_json(), "experiment": plan.experiment.to_json()}
    return _finish(RunFolder.create(options.get("folder"), "faults", manifest), runner, plan)


def finish(run: RunFolder, runner: Runner) -> FaultsResult | AttackResult:
    return finish_attack(run) if "attack" in run.manifest else _finish(run, runner, None)


def _finish(run: RunFolder, runner: Runner, plan: Plan | None) -> FaultsResult:
    experiment, count = plan.experiment if plan else Experiment.resumed(run), run.manifest["count"]
    with run.writing():
        if missing := sum(map(len, run.missing(PART, count))):
            plan = plan or Plan.resumed(experiment, run.manifest)
            size = _batch_size(missing, int(plan.reference.ends.max()), runner.workers)
            runner.fill(run, PART, count, size, partial(_do_batch, plan), "Injecting faults")
        if "golden" in run.manifest:
            golden = GoldenRuns(**run.manifest["golden"])
        else:
            golden = (plan or Plan.resumed(experiment, run.manifest)).golden_runs()
        return FaultsResult(experiment, run, golden, *summarize(run)).saved_in(run)


def _batch_size(count: int, cycles: int, workers: int) -> int:
    """Equal batches, the same number for each worker."""
    workers = max(1, min(workers, count * cycles // _WORTH_A_WORKER))
    largest = int(np.clip(_BATCH_CYCLES // cycles, *_BATCH_SIZES))
    return -(-count // (workers * -(-count // (largest * workers))))


def _do_batch(plan: Plan, batch: range, shard: h5py.File) -> None:
    injections = plan.injections(batch)
    records = np.empty(len(batch), RECORD)
    records["outcome"], seen = plan.run(injections)
    for name in ("input", "cycle", "word", "bit"):
        records[name] = injections[name]
    records["storage"] = np.searchsorted(plan.space.sites, injections["site"])
    records["phase"], records["address"] = plan.phases(injections), seen.addresses
    records["detected"], records["cycles"] = seen.detected, seen.cycles
    shard["records"] = records
    shard["evidence"] = np.rec.fromarrays([seen.changed, seen.late, seen.unknown], EVIDENCE)
    shard.attrs["busy_lane_cycles"], shard.attrs["lane_cycles"] = seen.busy, seen.simulated
