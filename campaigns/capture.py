"""Captures traces into a run folder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from sidelab.campaigns.core.blocks import BlockTraces, plan_blocks, store_blocks
from sidelab.campaigns.core.campaign import Measurement, check_count
from sidelab.campaigns.core.experiment import Experiment, Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.plots import Panel, Trace, mark_phases
from sidelab.campaigns.core.report import Plot, Report, Result, counted
from sidelab.campaigns.core.storing import first_phases, store_traces
from sidelab.campaigns.core.verdict import Verdict
from sidelab.lab.design import Status
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.lab.traces.stored import StoredTraces
from sidelab.targets.fields import Role
from sidelab.targets.target import Target

DEFAULT_TRACES = 100


@checked
def capture(
    target: str | Target,
    n: int | None = None,
    *,
    fresh_secrets: bool = False,
    by_block: bool | str | Sequence[str] | None = None,
    **options: Unpack[Options],
) -> "CaptureResult":
    """Stores power traces of a target in a run folder, with their inputs and outputs.

    Parameters
    ----------
    target : str or Target
        A built-in target's name, the path of a description, or a target.
    n : int, optional
        How many traces: by default one for each of `inputs`, or else 100.
    fresh_secrets : bool
        Draws a new secret for every trace. Otherwise, if the operation has public inputs, only those vary.
    by_block : bool or names, optional
        Also stores what each block draws: with True the heaviest blocks, or else the named instances.
        The result's `blocks.read(name)` gives those traces.
    **options
        `settings`, `protect`, `operation`, `inputs`, `window`, `bench`, `seed`, `generator`, `jobs`,
        `cluster` and `folder`, as in docs/runs.md.

    Returns
    -------
    CaptureResult
        With the `traces`, and the `folder` that the analyses take as their source.

    Examples
    --------
    >>> import sidelab as sl
    >>> core = sl.new("core", "mine").target
    >>> sl.capture(core, 16, seed=1).traces.count
    16
    """
    experiment = plan_capture(target, options, fresh_secrets, n and check_count(n))
    count = check_count(n if n is not None else len(experiment.given) or DEFAULT_TRACES)
    return Capture(experiment, count, plan_blocks(experiment, by_block)).start(options)


@dataclass(frozen=True)
class Capture(Measurement["CaptureResult"]):
    name = "capture"

    blocks: list[str] | None = None

    def execute(self, run: RunFolder, runner: Runner) -> "CaptureResult":
        traces = store_traces(run, runner, self.experiment, self.count)
        statuses, total = Counter[str](), 0
        for ended, cycles in zip(traces.blocks("status"), traces.blocks("cycles"), strict=True):
            for status, count in zip(*np.unique(ended, return_counts=True), strict=True):
                statuses[status.decode()] += int(count)
            total += int(cycles[ended != Status.STOPPED.encode()].sum())
        whole = traces.count - statuses[Status.STOPPED]
        mean = total / whole if whole else float(self.experiment.pilot.cycles)
        blocks = None
        if self.blocks is not None:
            blocks = store_blocks(run, runner, self.experiment, self.count, traces.samples, self.blocks)
        return CaptureResult(self.experiment, traces, mean, dict(sorted(statuses.items())), blocks)


def plan_capture(
    target: str | Target, options: Options, fresh_secrets: bool = False, count: int | None = None
) -> Experiment:
    experiment = Experiment.plan(target, {**options, "window": None})
    varies = any(field.role is Role.PUBLIC for field in experiment.operation.inputs)
    return replace(experiment, one_secret=varies and not fresh_secrets).narrowed(options.get("window"), count)


@dataclass(frozen=True)
class CaptureResult(Result):
    experiment: Experiment
    traces: StoredTraces
    #: The mean time with the trigger high.
    cycles: float
    statuses: dict[str, int]
    blocks: BlockTraces | None = None

    @property
    def retries(self) -> dict[str, int]:
        """The attempts that were discarded on the way to the stored traces, by their cause."""
        counts: Counter[str] = Counter()
        for shard in self.traces.shards:
            with shard.open() as file:
                counts.update({cause: int(n) for cause, n in file.get("retries", file).attrs.items()})
        return dict(counts)

    @property
    def verdict(self) -> Verdict:
        traces = f"{counted(self.traces.count, 'trace')} of up to {self.traces.samples:,} samples"
        failed = [
            f"{count:,} ended as {status}."
            for status, count in self.statuses.items()
            if status not in (Status.OK, Status.STOPPED)
        ]
        summary = " ".join([f"Captured {traces}.", *failed])
        return Verdict(summary, covered=[traces], not_covered=["any test for leakage"])

    def values(self) -> dict[str, Any]:
        return {
            "traces": self.traces.count,
            "samples": self.traces.samples,
            "cycles": self.cycles,
            "statuses": self.statuses,
            **({} if self.experiment.bench.parallel else {"retries": self.retries}),
            **({"blocks": self.blocks.summary} if self.blocks else {}),
        }

    def report(self) -> Report:
        traces = self.traces

        def draw() -> Panel:
            trace = Trace(
                traces.read(slice(1))[0, : traces.lengths[0]], scale=traces.scale, offset=traces.offset
            )
            return Panel([trace, *mark_phases(first_phases(self.experiment, traces))], y=traces.unit)

        sections = (
            Plot("The first trace", draw),
            *(self.blocks.sections() if self.blocks else ()),
            self.experiment.set_up(("Mean cycles", self.cycles)),
        )
        return Report(
            f"Capture of {self.experiment.target.name}", self.verdict, sections, self.experiment.bench.caveat
        )
