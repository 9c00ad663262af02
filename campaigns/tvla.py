"""Leakage assessment: Welch's t-test between two groups of traces, confirmed on two halves of them."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Unpack

import h5py
import numpy as np

from sidelab.analysis.ttest import Halves
from sidelab.campaigns.capture import check_count, create_run, store_traces
from sidelab.campaigns.experiment import Experiment, Options
from sidelab.campaigns.fixed_inputs import with_telling_inputs
from sidelab.campaigns.keywords import checked
from sidelab.campaigns.leakage.preparation import Preparation
from sidelab.campaigns.leakage.recording import (
    AnalysisOptions,
    Recording,
    Source,
    clipped,
    refuse_reader_options,
    saved,
)
from sidelab.campaigns.leakage.tvla_result import OUTCOMES, TvlaResult, judged, outcome_rows
from sidelab.campaigns.leakage.tvla_traces import t_test_on_traces
from sidelab.lab.batches import Outcomes
from sidelab.lab.bench import Outcome
from sidelab.lab.design import Status
from sidelab.lab.errors import SidelabError, UsageError, unknown
from sidelab.lab.runfolder import RunFolder
from sidelab.lab.runner import Runner, cut
from sidelab.targets.contrasts import FIXED, RANDOM, Contrast
from sidelab.targets.fields import Values
from sidelab.targets.registry import is_target

DEFAULT_TRACES = 1024
MIN_TRACES = 32
#: A shard's sums are as large as a hundred traces, so a long run puts several batches into each.
_SHARDS_PER_WORKER = 16
#: A kill loses no more than this many for each worker.
_SHARD_BATCHES = 256
_PART = "sums"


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
    settings: dict[str, Any] = {
        "order": order,
        "contrast": groups.contrast.name,
        "preparation": asdict(preparation),
    }
    settings["keep_traces"] = keep_traces or bool(preparation)
    return finish(create_run("tvla", groups.experiment, options, runner, count, **settings), runner, groups)


def finish(run: RunFolder, runner: Runner, groups: "Groups | None" = None) -> TvlaResult:
    manifest, order = run.manifest, run.manifest["order"]
    with run.writing():
        if "recording" in manifest:
            return t_test_on_traces(Recording.reopened(manifest["recording"]), order, runner).saved_in(run)
        groups = groups or Groups.of(Experiment.resumed(run), manifest["contrast"])
        if manifest["keep_traces"]:
            experiment = groups.free
            traces = store_traces(run, runner, experiment, manifest["count"], groups.choose)
            recording = Recording(traces, traces.count, Preparation.of(manifest["preparation"]), experiment)
            result = t_test_on_traces(recording, order, Runner(1))
        else:
            result = _on_bench(run, runner, groups, order)
        return replace(result, facts=[("Groups", groups.contrast.summary), *result.facts]).saved_in(run)


@dataclass(frozen=True)
class Groups:
    """Fixed and random inputs, interleaved at random. An execution's group follows from its index."""

    experiment: Experiment
    contrast: Contrast

    @classmethod
    def plan(cls, target: Any, contrast: str | None, options: Options) -> "Groups":
        experiment = Experiment.plan(target, {**options, "window": None})
        if len(experiment.given) > 1:
            raise UsageError(
                f"--inputs gives the fixed group's values: one object, not {len(experiment.given)}"
            )
        chosen = cls.of(experiment, contrast).contrast
        experiment = experiment.narrowed(options.get("window") or chosen.phase)
        return cls(with_telling_inputs(experiment, chosen), chosen)

    @classmethod
    def of(cls, experiment: Experiment, contrast: str | None) -> "Groups":
        contrasts = experiment.target.contrasts(experiment.operation)
        for offered in contrasts:
            if contrast in (None, offered.name):
                return cls(experiment, offered)
        if contrast is None:
            raise UsageError(
                f"the operation {experiment.operation_name} has no input that could differ between groups"
            )
        raise unknown(f"contrast of {experiment.operation_name}", contrast, (c.name for c in contrasts))

    @cached_property
    def fixed(self) -> Values:
        experiment = self.experiment
        return experiment.operation.draw(
            experiment.rng("fixed"), experiment.given[0] if experiment.given else {}
        )

    def groups(self, batch: range) -> np.ndarray:
        return self.experiment.stream("group", batch, 1)[:, 0] & 1

    def chosen(self, batch: range) -> list[Values]:
        """The inputs that each execution's group settles, and the group itself."""

        def inputs(index: int, group: int) -> Values:
            return {
                **self.contrast.inputs(self.experiment.rng("contrast", index), self.fixed, group),
                "group": group,
            }

        groups = self.groups(batch).tolist()
        if self.contrast.draws:
            return list(map(inputs, batch, groups))
        both = inputs(0, FIXED), inputs(0, RANDOM)
        return [both[group] for group in groups]

    def choose(self, index: int) -> Values:
        return self.chosen(range(index, index + 1))[0]

    @cached_property
    def free(self) -> Experiment:
        """Without the user's inputs, which hold for the fixed group only."""
        return replace(self.experiment, given=())


def _on_bench(run: RunFolder, runner: Runner, groups: Groups, order: int) -> TvlaResult:
    experiment, count = groups.experiment, run.manifest["count"]
    runner = experiment.runner(runner)
    size = experiment.batch_size(count, runner.workers)
    per_shard = size * int(np.clip(count // (size * runner.workers * _SHARDS_PER_WORKER), 1, _SHARD_BATCHES))
    shards = runner.fill(
        run, _PART, count, per_shard, partial(_sum_batches, groups, order, size), "Capturing"
    )
    power, outcomes, longest = None, Halves(len(OUTCOMES), 2), 0
    for shard in shards:
        with shard.open() as file:
            outcomes.merge(Halves.from_arrays(file["outcomes"]))
            power = _merged(power, Halves.from_arrays(file["power"]))
            longest = max(longest, int(file.attrs["longest"]))
    assert power
    samples = f"0:{power.samples}" + (f" of {longest}" if power.samples < longest else "")
    facts = [*experiment.describe(), ("Traces", count), ("Samples", samples)]
    with shards[0].open() as file:
        spans = experiment.phase_spans(Outcome(Status.OK, b"", 0, phases=file["phases"][:]))
    spans = clipped(spans, range(power.samples))
    return judged(experiment.target.name, power, outcomes, order, 0, spans, facts, experiment.bench.caveat)


def _sum_batches(groups: Groups, order: int, size: int, indices: range, shard: h5py.File) -> None:
    """Sums each block of time as it leaves the bench, so that no trace is ever held whole."""
    experiment = groups.free
    power, outcomes, longest = None, Halves(len(OUTCOMES), 2), 0
    for batch in cut([indices], size):
        cells = groups.groups(batch) + 2 * (np.arange(batch.start, batch.stop) & 1)
        executions = experiment.executions(batch, experiment.columns(batch, groups.chosen(batch)))
        blocks: list[Halves] = []
        sink = partial(_sum_block, blocks, cells, order)
        design, budget = experiment.target.design, experiment.operation.max_cycles
        ended = Outcomes.of(
            experiment.bench.execute(design, executions, budget, experiment.window, sink),
            executions[0].output_bytes,
        )
        if not (shortest := int(ended.samples.min())):
            empty = int(ended.samples.argmin())
            raise SidelabError(f"execution {batch[empty]} ended as {ended[empty].status} before the window")
        outcomes.update(outcome_rows(ended.cycles, ended.statuses), cells)
        power, longest = (
            _merged(power, Halves.joined(blocks, shortest)),
            max(longest, int(ended.samples.max())),
        )
        if "phases" not in shard:
            shard["phases"] = ended.phases(0)
    assert power
    shard.create_group("power").update(power.to_arrays())
    shard.create_group("outcomes").update(outcomes.to_arrays())
    shard.attrs["longest"] = longest


def _sum_block(blocks: list[Halves], cells: np.ndarray, order: int, traces: np.ndarray) -> None:
    blocks.append(Halves(traces.shape[1], order).update(traces, cells))


def _merged(total: Halves | None, more: Halves) -> Halves:
    """Up to the end of the shortest trace: padding would pass for a leak."""
    if total is None:
        return more
    samples = min(total.samples, more.samples)
    total, more = (
        each if each.samples == samples else Halves.joined([each], samples) for each in (total, more)
    )
    return total.merge(more)
