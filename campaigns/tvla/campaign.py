"""Leakage assessment: Welch's t-test between two groups of traces, confirmed on two halves of them."""

from dataclasses import asdict, replace
from typing import Any, Unpack

from sidelab.campaigns.capture import create_run
from sidelab.campaigns.core.campaign import check_count
from sidelab.campaigns.core.earlier_runs import METHOD, earlier_result
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.groups import Groups
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.report import Result
from sidelab.campaigns.sources import refuse_reader_options
from sidelab.campaigns.traces.preparation import Preparation
from sidelab.campaigns.traces.recording import (
    AnalysisOptions,
    Recording,
    Source,
    saved,
)
from sidelab.campaigns.tvla.fixed_vector import with_telling_inputs
from sidelab.campaigns.tvla.on_targets import DEFAULT_TRACES, assess_target
from sidelab.campaigns.tvla.on_traces import t_test_on_traces
from sidelab.campaigns.tvla.result import TvlaResult
from sidelab.lab.errors import UsageError
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.fields import format_fields, parse_fields
from sidelab.targets.registry import is_target

MIN_TRACES = 32


@checked
def tvla(
    source: Source,
    n: int | None = None,
    *,
    order: int = 1,
    contrast: str | None = None,
    keep_traces: bool = False,
    **options: Unpack[AnalysisOptions],
) -> TvlaResult:
    """Tests each order up to `order`.

    On a target, `contrast` chooses what differs between the groups, and `inputs` may give the fixed values.
    Each t-test takes `n` traces; without `n` it starts with 1,024 and takes more near the threshold.
    Only sums are stored, unless `keep_traces` is set or the traces are to be aligned or filtered.
    """
    if order not in (1, 2, 3):
        raise UsageError(f"--order must be 1, 2 or 3, not {order}")
    runner = Runner.of(options)
    if not is_target(source):
        if contrast or keep_traces:
            raise UsageError(
                "--contrast and --keep-traces are for a target; a file's groups come from --groups"
            )
        recording = Recording.open(source, n, options)
        return saved(t_test_on_traces(recording, order, runner), "tvla", recording, options, order=order)
    refuse_reader_options(options)
    count, preparation = check_count(DEFAULT_TRACES if n is None else n), Preparation.of(options)
    if count < MIN_TRACES:
        raise UsageError(f"-n must be at least {MIN_TRACES}, to fill two halves of two groups")
    groups = Groups.plan(source, contrast, options)
    experiment = groups.experiment
    if preparation and experiment.given[1:] and not experiment.bench.sees_netlist:
        raise UsageError("traces are aligned or filtered for one object of --inputs at a time")
    groups = with_telling_inputs(groups)
    settings: dict[str, Any] = {
        "method": METHOD,
        "order": order,
        "contrast": groups.contrast.name,
        "preparation": asdict(preparation),
        "keep_traces": keep_traces or bool(preparation),
        "grows": n is None,
        "fixed": groups.preset and format_fields(experiment.operation.inputs, groups.preset),
    }
    run = create_run("tvla", experiment, options, runner, count, **settings)
    with run.writing():
        return assess_target(run, runner, groups).saved_in(run)


def finish(run: RunFolder, runner: Runner) -> Result:
    manifest = run.manifest
    with run.writing():
        if "recording" in manifest:
            recording = Recording.reopened(manifest["recording"])
            return t_test_on_traces(recording, manifest["order"], runner).saved_in(run)
        if earlier := earlier_result(run):
            return earlier
        groups = Groups.of(Experiment.resumed(run), manifest["contrast"])
        preset = manifest["fixed"] and parse_fields(groups.experiment.operation.inputs, manifest["fixed"])
        return assess_target(run, runner, replace(groups, preset=preset)).saved_in(run)
