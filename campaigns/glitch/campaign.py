"""Clock and voltage glitch sweeps on a ChipWhisperer."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Unpack

import h5py
import numpy as np

from sidelab.campaigns.core.campaign import check_count
from sidelab.campaigns.core.experiment import Experiment, Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.glitch.result import Attempt, GlitchResult
from sidelab.campaigns.glitch.space import Range, Space, Written, parse_range
from sidelab.lab.bench import Outcome, as_bench
from sidelab.lab.chipwhisperer.bench import ChipWhispererBench
from sidelab.lab.chipwhisperer.glitcher import Glitch, Pulses, glitching
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident
from sidelab.lab.chipwhisperer.rig import Reply, Rig
from sidelab.lab.design import Execution, Status
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.target import Target

MAX_ATTEMPTS = 1_000_000
_DEFAULT_ATTEMPTS = 1000
#: On a virtual scope, the default sweep is as long as this many simulated cycles allow.
_VIRTUAL_CYCLES, _VIRTUAL_ATTEMPTS = 12_000_000, (30, 200)
_SWEEP, _REFINEMENT = "sweep", "refinement"
_BATCH = 16


@checked
def glitch(
    target: str | Target,
    n: int | None = None,
    *,
    kind: str = "clock",
    width: Written = (2, 48),
    offset: Written = (-48, 48),
    cycle: Written | None = None,
    search: str = "random",
    refine: int | None = None,
    repeat: int = 1,
    crowbar: str = "lp",
    **options: Unpack[Options],
) -> GlitchResult:
    """Tries `n` glitches across the ranges, then `refine` more (by default n/2) near those that worked.

    Widths and offsets are percentages of a clock period. Cycles count from the trigger; by default they are
    those of the window. The bench is `virtual-husky` unless another is named.
    """
    pulses, space = Pulses(kind, crowbar, repeat), Space.parse(width, offset, (0, 0), search)
    if refine is not None and not 0 <= refine <= MAX_ATTEMPTS:
        raise UsageError(f"--refine must be between 0 and {MAX_ATTEMPTS:,}, not {refine:,}")
    if cycle is not None and options.get("window"):
        raise UsageError("give --cycle or --window, not both")
    check_count(1 if n is None else n, MAX_ATTEMPTS)
    bench = as_bench(options.get("bench", "virtual-husky"))
    if not isinstance(bench, ChipWhispererBench):
        raise UsageError(
            f"glitches need --bench chipwhisperer or a virtual scope; on {bench.name}, use `sidelab faults`"
        )
    # No trace is kept, so there is no gain to find.
    experiment = Experiment.plan(target, {**options, "bench": replace(bench, gain=bench.gain or 0.0)})
    pulses.require_safe(bench.clock or experiment.target.design.clock_hz)
    cycles = _clean_outcomes(experiment)[0].cycles
    space = replace(space, cycle=_cycles(experiment, cycle, cycles))
    affordable = int(np.clip(_VIRTUAL_CYCLES // (cycles + 50_000), *_VIRTUAL_ATTEMPTS))
    count = n or (affordable if bench.virtual else _DEFAULT_ATTEMPTS)
    if search == "grid":
        # Whole passes over the grid, so that every point is tried equally often.
        count -= count % math.prod(space.grid(count))
    manifest: dict[str, Any] = {"count": count, "refine": count // 2 if refine is None else refine}
    manifest |= {"pulses": asdict(pulses), "space": asdict(space), "experiment": experiment.to_json()}
    return finish(RunFolder.create(options.get("folder"), "glitch", manifest), Runner(1), experiment)


def _cycles(experiment: Experiment, written: Written | None, length: int) -> Range:
    if written is not None:
        return parse_range("cycle", written, 0, experiment.operation.max_cycles)
    if experiment.window is None:
        return 0, max(0, length - 1)
    spans = experiment.window.spans(experiment.pilot.phases if experiment.window.phase else None)
    return spans[0][0], max(spans[0][0], min(spans[-1][1], length) - 1)


def _executions(experiment: Experiment) -> list[Execution]:
    """One input, or each that was given, so that outcomes differ by the glitch alone."""
    return [
        experiment.execution(index, experiment.values(index)) for index in range(len(experiment.given) or 1)
    ]


def _clean_outcomes(experiment: Experiment) -> list[Outcome]:
    """What the board answers when it is left alone, checked against the reference model if there is one."""
    bench, limit = experiment.bench, experiment.operation.max_cycles
    assert isinstance(bench, ChipWhispererBench)
    outcomes = bench.execute(experiment.target.design, _executions(experiment), limit)
    # A trigger that is only a pulse does not show how long the operation is.
    least = (bench.samples or 0) // bench.samples_per_cycle
    return [replace(outcome, cycles=max(outcome.cycles, least)) for outcome in outcomes]


def finish(run: RunFolder, runner: Runner, experiment: Experiment | None = None) -> GlitchResult:
    experiment = experiment or Experiment.resumed(run)
    count, pulses = run.manifest["count"], Pulses(**run.manifest["pulses"])
    space = Space(**run.manifest["space"])
    grid = space.grid(count) if space.search == "grid" else None

    def across(index: int) -> Glitch:
        return space.on_grid(grid, index) if grid else space.drawn(experiment.rng(_SWEEP, index))

    def nearby(index: int) -> Glitch:
        return space.near(worked, experiment.rng(_REFINEMENT, index))

    with run.writing():
        attempts = _stage(run, experiment, pulses, _SWEEP, count, across)
        # Where no output was corrupted, the edge of the crashes is the likeliest place for one.
        worked = [a.glitch for a in attempts if a.outcome == "SDC"] or [
            a.glitch for a in attempts if a.outcome != "masked"
        ]
        if worked:
            attempts += _stage(run, experiment, pulses, _REFINEMENT, run.manifest["refine"], nearby)
        return GlitchResult(experiment, pulses, space, attempts).saved_in(run)


def _stage(
    run: RunFolder,
    experiment: Experiment,
    pulses: Pulses,
    part: str,
    count: int,
    choose: Callable[[int], Glitch],
) -> list[Attempt]:
    clean = _clean_outcomes(experiment) if run.missing(part, count) else []
    work = partial(_try_batch, experiment, pulses, clean, part, choose)
    attempts = []
    for shard in Runner(1).fill(run, part, count, _BATCH, work, f"Glitching ({part})"):
        with shard.open() as file:
            columns = (file[name][:] for name in ("glitches", "outcomes", "inputs", "outputs"))
            # Runs of release 0.1.0 have no such column.
            delays = file["delayed"][:].tolist() if "delayed" in file else [False] * len(shard.batch)
            for (width, offset, cycle), outcome, which, outputs, delayed in zip(
                *columns, delays, strict=True
            ):
                chosen, refined = Glitch(float(width), float(offset), int(cycle)), part == _REFINEMENT
                attempts.append(
                    Attempt(chosen, outcome.decode(), refined, int(which), outputs.tobytes(), delayed)
                )
    return attempts


def _try_batch(
    experiment: Experiment,
    pulses: Pulses,
    clean: list[Outcome],
    part: str,
    choose: Callable[[int], Glitch],
    batch: range,
    shard: h5py.File,
) -> None:
    bench, executions = experiment.bench, _executions(experiment)
    assert isinstance(bench, ChipWhispererBench)
    glitches, inputs = list(map(choose, batch)), [index % len(executions) for index in batch]
    outcomes, outputs = [], np.zeros((len(batch), executions[0].output_bytes), np.uint8)
    delayed = np.zeros(len(batch), bool)
    with bench.connected(experiment.target.design) as rig, glitching(rig, pulses) as glitcher:
        for row, (index, chosen, which) in enumerate(zip(batch, glitches, inputs, strict=True)):
            execution, right = executions[which], clean[which]
            # As in a simulated fault campaign, twice the fault-free time is a hang.
            budget = max(2 * right.cycles, chosen.cycle + pulses.repeat) + 1000
            bench.before(
                rig,
                replace(execution, noise_seed=int(experiment.rng(f"{part} noise", index).integers(1 << 62))),
            )
            outcome, reply = _fired(partial(glitcher.fire, chosen, execution, budget), right, bench.retries)
            if outcome == "masked":
                # Damage that only the next execution shows would pass for the next glitch's.
                outcome = classify(reply := _unglitched(rig, execution, budget), right)
                delayed[row] = outcome != "masked"
            outcomes.append(outcome)
            if reply and reply.outputs:
                outputs[row] = np.frombuffer(reply.outputs, np.uint8)
            if outcome != "masked":
                _restore(rig, execution, right, budget, crashed=outcome in ("UT", "H"))
    shard.update(
        glitches=glitches, outcomes=np.array(outcomes, "S8"), inputs=inputs, outputs=outputs, delayed=delayed
    )


def _fired(fire: Callable[[], Reply | None], right: Outcome, retries: int) -> tuple[str, Reply | None]:
    """A scope that misses the trigger sends no glitch, which must not pass for one without effect."""
    for _ in range(retries + 1):
        outcome = classify(reply := fire(), right)
        if outcome != "masked" or (reply and reply.captured):
            return outcome, reply
    raise SidelabError(
        f"the scope missed the trigger {retries + 1} times in a row. {Incident.MISSED_TRIGGER.remedy}"
    )


def _unglitched(rig: Rig, execution: Execution, budget: int) -> Reply | None:
    try:
        return rig.run_unarmed(execution, budget)
    except AttemptError:
        return None


def classify(reply: Reply | None, right: Outcome) -> str:
    if reply is None:
        return "H"
    if (reply.status, reply.outputs) == (right.status, right.outputs):
        return "masked"
    return {Status.OK: "SDC", Status.TRAP: "UT"}.get(reply.status, "detected")


def _restore(rig: Rig, execution: Execution, right: Outcome, budget: int, crashed: bool) -> None:
    """A glitch can damage the firmware or the FPGA's configuration, which would pass for later faults."""
    for recover in (rig.reset if crashed else rig.link.forget, rig.reprogram):
        recover()
        if classify(_unglitched(rig, execution, budget), right) == "masked":
            return
    raise SidelabError(
        "the target no longer computes rightly, even after programming; switch it off and on, and resume"
    )
