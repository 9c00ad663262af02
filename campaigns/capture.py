"""Captures traces into a run folder."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import h5py
import numpy as np

from sidelab.campaigns.core.campaign import Measurement
from sidelab.campaigns.core.experiment import Experiment, Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.plots import draw_trace, mark_phases
from sidelab.campaigns.core.report import Plot, Report, Result, Table, counted
from sidelab.campaigns.core.verdict import Verdict
from sidelab.lab.batches import Outcomes
from sidelab.lab.bench import Outcome
from sidelab.lab.design import Status
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.lab.traces.stored import PART, StoredTraces, TraceWriter
from sidelab.targets.fields import Role, Values, field_columns
from sidelab.targets.target import Target

DEFAULT_TRACES = 100
MAX_TRACES = 100_000_000
#: Chooses inputs for an execution by its index. Keys that name no field are stored as public data.
Chooser = Callable[[int], Values]


@checked
def capture(
    target: str | Target, n: int | None = None, *, fresh_secrets: bool = False, **options: Unpack[Options]
) -> "CaptureResult":
    """Stores `n` traces: by default one for each given input, or else 100.

    If the operation has public inputs, they vary and the secret stays, unless `fresh_secrets` is set.
    """
    experiment = plan_capture(target, options, fresh_secrets)
    count = check_count(n if n is not None else len(experiment.given) or DEFAULT_TRACES)
    return Capture(experiment, count).start(options)


class Capture(Measurement["CaptureResult"]):
    name = "capture"

    def execute(self, run: RunFolder, runner: Runner) -> "CaptureResult":
        traces = store_traces(run, runner, self.experiment, self.count)
        statuses, total = Counter[str](), 0
        for ended, cycles in zip(traces.blocks("status"), traces.blocks("cycles"), strict=True):
            for status, count in zip(*np.unique(ended, return_counts=True), strict=True):
                statuses[status.decode()] += int(count)
            total += int(cycles[ended != Status.STOPPED.encode()].sum())
        whole = traces.count - statuses[Status.STOPPED]
        mean = total / whole if whole else float(self.experiment.pilot.cycles)
        return CaptureResult(self.experiment, traces, mean, dict(sorted(statuses.items())))


def check_count(count: int, limit: int = MAX_TRACES) -> int:
    if not 1 <= count <= limit:
        raise UsageError(f"-n must be between 1 and {limit:,}, not {count:,}")
    return count


def plan_capture(target: str | Target, options: Options, fresh_secrets: bool = False) -> Experiment:
    experiment = Experiment.plan(target, {**options, "window": None})
    varies = any(field.role is Role.PUBLIC for field in experiment.operation.inputs)
    return replace(experiment, one_secret=varies and not fresh_secrets).narrowed(options.get("window"))


def create_run(
    campaign: str, experiment: Experiment, options: Options, runner: Runner, count: int, **settings: Any
) -> RunFolder:
    """Readies the bench for `count` traces, and only then makes the folder."""
    bench, design = experiment.bench, experiment.target.design
    bench.prepare(design, bench.batch_size(count, experiment.runner(runner).workers), traces=True)
    calibration = bench.calibration(design)._asdict()
    manifest = {"count": count, **settings, "experiment": experiment.to_json(), "calibration": calibration}
    return RunFolder.create(options.get("folder"), campaign, manifest)


def store_traces(
    run: RunFolder,
    runner: Runner,
    experiment: Experiment,
    count: int,
    choose: Chooser | None = None,
    part: str = PART,
) -> StoredTraces:
    """Captures those of the first `count` traces that the run lacks. Call it again for more."""
    if run.missing(part, count):
        _require_same_calibration(run, experiment)
    runner = experiment.runner(runner)
    size = experiment.batch_size(count, runner.workers)
    runner.fill(run, part, count, size, partial(_capture_batch, experiment, choose), "Capturing")
    return StoredTraces(run, part, count)


def _require_same_calibration(run: RunFolder, experiment: Experiment) -> None:
    """All of a run's samples are read with the scale and the interval in its manifest."""
    stored = run.manifest["calibration"]
    for name, value in experiment.bench.calibration(experiment.target.design)._asdict().items():
        if value != stored[name]:
            raise SidelabError(
                f"{run.path} was started with the {name} {stored[name]}, and the bench now has {value}; "
                "its finished batches can be read, but not continued"
            )


def _capture_batch(experiment: Experiment, choose: Chooser | None, batch: range, shard: h5py.File) -> None:
    operation, writer = experiment.operation, TraceWriter(shard)
    earlier = Counter(experiment.bench.incidents)
    chosen = list(map(choose, batch)) if choose else []
    inputs = experiment.columns(batch, chosen)
    executions, design = experiment.executions(batch, inputs), experiment.target.design
    outcomes = Outcomes.of(
        experiment.bench.execute(design, executions, operation.max_cycles, experiment.window, writer),
        executions[0].output_bytes,
    )

    outputs = field_columns(operation.outputs, outcomes.outputs)
    known = [field for field in operation.inputs + operation.published if field.name in inputs]
    columns = [(field, field.name, inputs[field.name]) for field in known]
    columns += [(field, f"output_{field.name}", outputs[field.name]) for field in operation.outputs]
    data: dict[str, np.ndarray] = {}
    hidden: dict[str, np.ndarray] = {}
    for field, name, column in columns:
        elements = np.ascontiguousarray(column).view(f"<u{field.encoding.element_bytes}")
        (data if field.role is Role.PUBLIC else hidden)[name] = elements
    for name in chosen[0].keys() - inputs.keys() if chosen else ():
        data[name] = np.array([given[name] for given in chosen])
    writer.finish(outcomes.samples, data, hidden)
    if retried := Counter(experiment.bench.incidents) - earlier:
        shard.create_group("retries").attrs.update({str(cause): count for cause, count in retried.items()})
    shard["cycles"], shard["status"], shard["phases"] = outcomes.cycles, outcomes.statuses, outcomes.phases(0)


def first_phases(experiment: Experiment, traces: StoredTraces) -> list[tuple[str, int, int]]:
    """Where the phases lie in a run's first trace."""
    with traces.shards[0].open() as shard:
        return experiment.phase_spans(Outcome(Status.OK, b"", 0, phases=shard["phases"][:]))


@dataclass(frozen=True)
class CaptureResult(Result):
    experiment: Experiment
    traces: StoredTraces
    #: The mean time with the trigger high.
    cycles: float
    statuses: dict[str, int]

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
        traces = self.traces
        return {
            "traces": traces.count,
            "samples": traces.samples,
            "cycles": self.cycles,
            "statuses": self.statuses,
            **({} if self.experiment.bench.parallel else {"retries": self.retries}),
        }

    def report(self) -> Report:
        traces = self.traces

        def draw(figure: Any) -> None:
            axes = figure.subplots()
            draw_trace(axes, traces.read(slice(1))[0, : traces.lengths[0]] * traces.scale + traces.offset)
            mark_phases(axes, first_phases(self.experiment, traces))
            axes.set(xlabel="Sample", ylabel=traces.unit)

        facts = [*self.experiment.describe(), ("Mean cycles", self.cycles)]
        sections = (Plot("The first trace", draw), Table("Set-up", facts))
        return Report(
            f"Capture of {self.experiment.target.name}", self.verdict, sections, self.experiment.bench.caveat
        )
