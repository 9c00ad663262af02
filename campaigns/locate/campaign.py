"""Runs a leakage test's two groups, and sums every net's toggles apart."""

from functools import partial
from pathlib import Path
from typing import Unpack

import h5py
import numpy as np

from sidelab.analysis.counted import MIN_GROUP
from sidelab.campaigns.capture import check_count
from sidelab.campaigns.experiment import Experiment, Options
from sidelab.campaigns.fixed_inputs import never_ended
from sidelab.campaigns.keywords import checked
from sidelab.campaigns.locate.ranking import Sums
from sidelab.campaigns.locate.result import LocateResult, ranked
from sidelab.campaigns.tvla import Groups
from sidelab.lab import waveform
from sidelab.lab.activity import Activity
from sidelab.lab.batches import Executions
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runfolder import RunFolder
from sidelab.lab.runner import Runner, cut
from sidelab.lab.sim.kernel import widest_lanes
from sidelab.lab.watched import watched
from sidelab.targets.target import Target

DEFAULT_EXECUTIONS = 2048
_PART = "activity"
#: A shard's sums are large, so it takes as many passes as leave no worker idle, up to this.
_MAX_PASSES = 128


@checked
def locate(
    target: str | Path | Target,
    n: int | None = None,
    *,
    contrast: str | None = None,
    vcd: Path | str | None = None,
    **options: Unpack[Options],
) -> LocateResult:
    """Tests each net in each cycle, and each instruction, between the groups of `tvla`.

    `vcd` is a file for the waveform of execution 0, from the start of the window.
    """
    count, runner = check_count(DEFAULT_EXECUTIONS if n is None else n), Runner.of(options)
    if count < 4 * MIN_GROUP:
        raise UsageError(f"-n must be at least {4 * MIN_GROUP}, to fill two groups")
    if options.get("bench", "sim") != "sim":
        raise UsageError("locate looks inside the design, so it takes no bench and no noise")
    waveform.check_free(vcd)
    groups = Groups.plan(target, contrast, options)
    experiment = groups.experiment
    if not (view := watched(experiment.target.design)).tested:
        raise SidelabError("the design has no registers or gates between its inputs and outputs")
    view.booted()
    manifest = {"count": count, "contrast": groups.contrast.name, "experiment": experiment.to_json()}
    result = finish(RunFolder.create(options.get("folder"), "locate", manifest), runner, groups)
    if vcd is not None:
        _write_waveform(groups, vcd)
    return result


def finish(run: RunFolder, runner: Runner, groups: Groups | None = None) -> LocateResult:
    groups = groups or Groups.of(Experiment.resumed(run), run.manifest["contrast"])
    count, lanes = run.manifest["count"], widest_lanes()
    size = lanes * min(_MAX_PASSES, -(-count // (lanes * runner.workers)))
    with run.writing():
        total = Sums()
        for shard in runner.fill(run, _PART, count, size, partial(_sum_batch, groups), "Watching"):
            with shard.open() as file:
                total.add(file)
        if total.hung == count or not total.longest:
            raise never_ended(groups.experiment.operation.max_cycles)
        return ranked(groups.experiment, groups.contrast, total).saved_in(run)


def _sum_batch(groups: Groups, indices: range, shard: h5py.File) -> None:
    experiment = groups.free
    activity = Activity(experiment.target.design, experiment.window, experiment.operation.max_cycles)
    for batch in cut([indices], widest_lanes()):
        activity.add(_executions(groups, batch), groups.groups(batch))
    Sums.write(shard, activity, np.bincount(groups.groups(indices), minlength=2))


def _executions(groups: Groups, batch: range) -> Executions:
    return groups.free.executions(batch, groups.free.columns(batch, groups.chosen(batch)))


def _write_waveform(groups: Groups, path: Path | str) -> None:
    experiment, window = groups.free, groups.experiment.window
    first, end = (window.start, window.end) if window else (0, None)
    if window and window.phase is not None:
        visits = experiment.pilot.phases[experiment.pilot.phases[:, 0] == window.phase]
        first, end = first + int(visits[window.first_visit - 1, 1]), None
    cycles = range(first, end or experiment.operation.max_cycles)
    waveform.write_vcd(path, experiment.target.design, _executions(groups, range(1))[0], cycles)
