"""Measures every instruction between two runs of NOPs."""

from dataclasses import replace
from functools import partial
from typing import Unpack

import h5py
import numpy as np

from sidelab.analysis.levels import reference_lengths, three_levels
from sidelab.campaigns.capture import create_run
from sidelab.campaigns.core.experiment import Experiment, Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.storing import store_traces
from sidelab.campaigns.instructions.result import CSV, InstructionsResult, Processor
from sidelab.gateware.memory_map import CPUS
from sidelab.lab.batches import Outcomes
from sidelab.lab.bench import as_bench
from sidelab.lab.design import Status
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.lab.traces.stored import PART
from sidelab.targets.cpu import CpuTarget
from sidelab.targets.fields import Values

DEFAULT_REPEATS, FEWEST_REPEATS, MOST_REPEATS = 64, 4, 100_000


@checked
def instructions(n: int | None = None, **options: Unpack[Options]) -> InstructionsResult:
    """Takes `n` traces of each instruction and class of operands. `cpu` may be set to a list, or `all`."""
    # A virtual scope takes its traces one at a time, and would need most of an hour.
    default = FEWEST_REPEATS if as_bench(options.get("bench", "sim")).virtual else DEFAULT_REPEATS
    repeats = default if n is None else n
    if not FEWEST_REPEATS <= repeats <= MOST_REPEATS:
        raise UsageError(f"-n must be between {FEWEST_REPEATS} and {MOST_REPEATS:,}, not {repeats:,}")
    settings = dict(options.get("settings", {}))
    named = str(settings.pop("cpu", "lite"))
    cpus = list(CPUS) if named == "all" else list(dict.fromkeys(named.split(",")))
    targets = [CpuTarget({**settings, "cpu": cpu}) for cpu in cpus]
    experiment = Experiment.plan(targets[0], {**options, "settings": {}})
    runner = Runner.of(options)
    run = create_run(
        "instructions", experiment, options, runner, len(targets[0].kernels), repeats=repeats, cpus=cpus
    )
    return finish(run, runner, experiment)


def finish(run: RunFolder, runner: Runner, experiment: Experiment | None = None) -> InstructionsResult:
    experiment = experiment or Experiment.resumed(run)
    with run.writing():
        processors = [_characterize(run, runner, experiment, cpu) for cpu in run.manifest["cpus"]]
        result = InstructionsResult(experiment, processors, run.manifest["calibration"]["unit"])
        run.write_once(CSV, result.csv_text)
        return result.saved_in(run)


def _characterize(run: RunFolder, runner: Runner, experiment: Experiment, cpu: str) -> Processor:
    """One stored trace of each kernel shows where the levels lie. Of the rest, only the levels are kept."""
    first = cpu == run.manifest["cpus"][0]
    target = CpuTarget({"cpu": cpu})
    experiment, kernels, repeats = replace(experiment, target=target), target.kernels, run.manifest["repeats"]
    profiling = store_traces(
        run, runner, experiment, len(kernels), partial(_kernel, 1), PART if first else f"traces-{cpu}"
    )
    _require_finished(profiling.column("status"))
    traces = [row[:length] for row, length in zip(profiling.read(), profiling.lengths, strict=True)]
    lengths = reference_lengths(traces)

    runner, count = experiment.runner(runner), len(kernels) * repeats
    size = experiment.bench.batch_size(count, runner.workers)
    experiment.bench.prepare(target.design, size, traces=True)
    work = partial(
        _measure, replace(experiment, seed=int(experiment.rng("levels").integers(1 << 53))), repeats, lengths
    )
    parts = []
    for shard in runner.fill(run, f"levels-{cpu}", count, size, work, f"Measuring {cpu}"):
        with shard.open() as file:
            parts.append(file["levels"][:])
    levels = np.concatenate(parts).reshape(len(kernels), repeats, -1)
    scale, offset, _, interval = experiment.bench.calibration(target.design)
    cycles = levels[..., 3] * interval * target.design.clock_hz
    currents = levels[..., :3] * scale + offset
    shown = int(np.argmax((currents[..., 1] - currents[..., 0]).mean(axis=1)))
    return Processor(cpu, kernels, currents, cycles, shown, traces[shown] * scale + offset, lengths)


def _kernel(repeats: int, index: int) -> Values:
    return {"kernel": index // repeats}


def _measure(
    experiment: Experiment, repeats: int, lengths: tuple[int, int], batch: range, shard: h5py.File
) -> None:
    executions = experiment.executions(batch, experiment.columns(batch, [_kernel(repeats, i) for i in batch]))
    ended, traces = experiment.bench.capture(
        experiment.target.design, executions, experiment.operation.max_cycles
    )
    outcomes = Outcomes.of(ended, executions[0].output_bytes)
    _require_finished(outcomes.statuses)
    shard["levels"] = three_levels(traces, outcomes.samples, *lengths)


def _require_finished(statuses: np.ndarray) -> None:
    for status in set(statuses.astype(str).tolist()) - {Status.OK}:
        raise SidelabError(f"an execution ended as {status}, so its trace is not that of its instruction")
