"""A campaign's faults: fault number `index` depends on the plan and on nothing else."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from sidelab.analysis.faults import classify
from sidelab.campaigns.core.experiment import Experiment, Options
from sidelab.campaigns.faults.golden import GoldenRuns, check_golden_runs
from sidelab.campaigns.faults.records import RECORD
from sidelab.lab.design import HARNESS
from sidelab.lab.errors import UsageError
from sidelab.lab.faults import engine, space
from sidelab.lab.faults.golden_run import MAX_INPUTS, Reference, run_reference
from sidelab.lab.faults.machine import Machine, machine_for, matches
from sidelab.lab.faults.models import Fault, Storage
from sidelab.lab.progress import step
from sidelab.targets.fields import Values
from sidelab.targets.target import Target

MAX_EXHAUSTIVE = 10_000_000
#: Without given inputs, an exhaustive campaign repeats its faults up to this many, and this many × cycles.
_REPEATED_FAULTS, _REPEATED_CYCLES = 1 << 18, 1 << 27
_DRAWN_TOGETHER = 4096
#: A plot can show only the longest visits to phases.
_PLOTTED_VISITS = 2000


class FaultOptions(Options, total=False):
    #: Scopes, blocks and patterns, separated by commas. By default the logic that does the target's work.
    scope: str | None
    #: One of `MODELS`, and the number of adjacent bits that it covers.
    model: str
    width: int
    #: Every bit in every cycle of the window, on every given input, in place of a sample.
    exhaustive: bool
    #: An execution is overdue after this many times its golden run's cycles.
    budget: float
    #: If it has raised no alarm, it is then followed up to this cycle.
    follow: int | None


@dataclass(frozen=True)
class Choices:
    scope: str
    model: str = "flip"
    width: int = 1
    exhaustive: bool = False
    budget: float = engine.DEFAULT_BUDGET
    #: None until the golden runs have shown what the default is.
    follow: int | None = None
    #: If nothing is found, the executions that are still running are then followed up to this cycle.
    follow_further: int = 0

    def __post_init__(self) -> None:
        engine.check_follow(self.follow)
        space.check_model(self.model, self.width)
        if not 1 <= self.budget <= engine.MAX_BUDGET:
            raise UsageError(f"`budget=` must be between 1 and {engine.MAX_BUDGET:g}, not {self.budget}")

    def fault(self, storage: str, row: np.void) -> Fault:
        """That of an injection, or of a record."""
        return Fault(int(row["cycle"]), storage, int(row["bit"]), int(row["word"]), self.model, self.width)


@dataclass(frozen=True)
class Pairing:
    """Which inputs the faults meet. The defaults are those of a manifest that does not say."""

    #: The golden runs. They take the given inputs in turn.
    runs: int = MAX_INPUTS
    #: An exhaustive campaign parts them into groups, in turn, and injects each fault into `repeats` of each.
    groups: int = 1
    repeats: int = 1


def plan_experiment(target: str | Target, options: Options) -> Experiment:
    """Checks what it can before anything is built; the window is left for later."""
    experiment = Experiment.plan(target, {**options, "window": None})
    if not experiment.bench.injects_faults:
        raise UsageError(
            f"only the simulated bench flips bits, not {experiment.bench.name}; see `sidelab glitch`"
        )
    if len(experiment.given) > MAX_INPUTS:
        raise UsageError(f"a fault campaign takes at most {MAX_INPUTS} inputs, not {len(experiment.given)}")
    return experiment


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    choices: Choices
    pairing: Pairing
    reference: Reference
    storage: list[Storage]

    @classmethod
    def of(cls, target: str | Target, options: FaultOptions) -> "Plan":
        experiment = plan_experiment(target, options)
        given: Mapping[str, Any] = options
        chosen = {f.name: given[f.name] for f in fields(Choices) if given.get(f.name) is not None}
        skips = chosen.get("model") == "skip"
        if skips and "scope" in chosen:
            raise UsageError("the model skip always hits an instruction, so it has no `scope=`")
        default = _skipped(experiment) if skips else experiment.target.fault_scope()
        choices = Choices(**{"scope": default, **chosen})
        storage = _storage(experiment, choices)
        groups = len(experiment.given) or 1
        pairing = Pairing(MAX_INPUTS - MAX_INPUTS % groups, groups)
        plan = cls._measured(experiment.narrowed(options.get("window")), choices, pairing, storage)
        if choices.follow is None:
            follow = engine.default_follow(plan.reference)
            further = engine.FURTHER_CYCLES if follow < engine.FURTHER_CYCLES else 0
            plan = replace(plan, choices=replace(choices, follow=follow, follow_further=further))
        return plan._sized() if choices.exhaustive else plan

    @classmethod
    def resumed(cls, experiment: Experiment, manifest: Mapping[str, Any]) -> "Plan":
        choices, pairing = stored_choices(manifest), Pairing(**manifest.get("pairing", {}))
        return cls._measured(experiment, choices, pairing, _storage(experiment, choices))

    @classmethod
    def _measured(
        cls, experiment: Experiment, choices: Choices, pairing: Pairing, storage: list[Storage]
    ) -> "Plan":
        machine, inputs = machine_for(experiment.target.design), golden_inputs(experiment, pairing.runs)
        executions = [experiment.execution(index, values) for index, values in enumerate(inputs)]
        with step("Running without faults"):
            in_memories = any(each.is_memory for each in storage)
            reference = run_reference(machine, executions, experiment.operation.max_cycles, in_memories)
        check_golden_runs(experiment.operation, inputs, reference)
        used = [space.in_use(machine, reference, each) for each in storage]
        plan = cls(experiment, choices, pairing, reference, used)
        if not plan.space.moments:
            raise UsageError("the window is outside the run, on every one of its inputs")
        return plan

    def _sized(self) -> "Plan":
        """An exhaustive plan within the limit, and on as many drawn inputs as come cheap."""
        given = len(self.experiment.given)
        if self.size > MAX_EXHAUSTIVE:
            inputs, fewer = (f", on {given} inputs", ", or give fewer `inputs=`") if given > 1 else ("", "")
            raise UsageError(
                f"an exhaustive campaign would take {self.size:,} faults ({self.space.places:,} places in "
                f"{self.lengths.max():,} cycles{inputs}), and the limit is {MAX_EXHAUSTIVE:,}; "
                f"narrow the `window=` or the `scope=`{fewer}"
            )
        affordable = min(_REPEATED_FAULTS, _REPEATED_CYCLES // int(self.reference.ends.max())) // self.size
        repeats = 1 if given else int(np.clip(affordable, 1, np.count_nonzero(self.lengths)))
        return replace(self, pairing=replace(self.pairing, repeats=repeats))

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.experiment, self.choices, self.pairing, self.reference, self.storage)

    @property
    def machine(self) -> Machine:
        return machine_for(self.experiment.target.design)

    @cached_property
    def space(self) -> space.FaultSpace:
        spans = space.window_spans(self.reference, self.experiment.window)
        design, choices = self.experiment.target.design, self.choices
        return space.FaultSpace(design, self.storage, spans, choices.model, choices.width)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The cycles in each input's window."""
        inputs, firsts, ends = self.space.spans.T
        return np.bincount(inputs, ends - firsts, self.pairing.runs).astype(np.int64)

    @property
    def _group_lengths(self) -> np.ndarray:
        return self.lengths.reshape(-1, self.pairing.groups).max(axis=0)

    @property
    def size(self) -> int:
        """The faults of an exhaustive campaign."""
        return self.space.places * int(self._group_lengths.sum()) * self.pairing.repeats

    def injections(self, batch: range) -> np.ndarray:
        if self.choices.exhaustive:
            return self._enumerated(batch)
        first, second = self._draws(batch).T
        return self.space.injections(first % self.space.places, second % self.space.moments)

    def injections_at(self, indices: np.ndarray) -> np.ndarray:
        """`indices` ascend."""
        parts = np.split(indices, np.flatnonzero(np.diff(indices // _DRAWN_TOGETHER)) + 1)
        return np.concatenate([self.injections(range(int(p[0]), int(p[-1]) + 1))[p - p[0]] for p in parts])

    def _draws(self, batch: range) -> np.ndarray:
        draws = np.ascontiguousarray(self.experiment.stream("faults", batch, 16)).view("<u8") >> np.uint64(1)
        return draws.astype(np.int64)

    def _enumerated(self, batch: range) -> np.ndarray:
        """Each place and cycle in each group, on runs of that group whose window is long enough."""
        faults, repeat = np.divmod(np.arange(batch.start, batch.stop), self.pairing.repeats)
        turns = self._draws(range(int(faults[0]), int(faults[-1]) + 1))[faults - faults[0], 0]
        moments, places = np.divmod(faults, self.space.places)
        groups, cycles = space.split(moments, self._group_lengths)
        inputs = np.empty_like(groups)
        for group in np.unique(groups):
            runs, mine = np.arange(group, self.pairing.runs, self.pairing.groups), groups == group
            runs = runs[np.argsort(-self.lengths[runs], kind="stable")]
            long_enough = np.searchsorted(-self.lengths[runs], -cycles[mine])
            inputs[mine] = runs[(turns[mine] % long_enough + repeat[mine]) % long_enough]
        return self.space.injections(places, (np.cumsum(self.lengths) - self.lengths)[inputs] + cycles)

    def fault(self, injection: np.void) -> Fault:
        return self.choices.fault(self.machine.storage[injection["site"]].name, injection)

    def run(self, injections: np.ndarray) -> tuple[np.ndarray, engine.Observations]:
        """Each fault's class, and what was seen of it."""
        machine, choices = self.machine, self.choices
        seen = engine.inject(machine, self.reference, injections, choices.budget, choices.follow or 0)
        visible = np.array([matches(s.name, machine.design.architecture.visible) for s in machine.storage])
        classes = classify(
            trapped=seen.trapped,
            hung=seen.hung,
            wrong=seen.wrong,
            effects_differ=seen.effects_differ,
            state_differs=seen.state_differs,
            hit_visible=seen.changed & visible[injections["site"]],
        )
        return classes, seen

    def following(self, follow: int) -> "Plan":
        return replace(self, choices=replace(self.choices, follow=follow, follow_further=0))

    def records(self, injections: np.ndarray) -> tuple[np.ndarray, engine.Observations]:
        """Runs the faults, and gives their `RECORD`s."""
        records = np.empty(len(injections), RECORD)
        records["outcome"], seen = self.run(injections)
        for name in ("input", "cycle", "word", "bit"):
            records[name] = injections[name]
        records["storage"] = np.searchsorted(self.space.sites, injections["site"])
        records["phase"], records["address"] = self.phases(injections), seen.addresses
        records["detected"], records["cycles"] = seen.detected, seen.cycles
        return records, seen

    def phases(self, injections: np.ndarray) -> np.ndarray:
        """The number of the phase in which each fault is injected, or 0."""
        rows = [(0, -1, -1)]
        for index, visits in enumerate(self.reference.phases):
            rows += (visits + np.array([0, index << 32, index << 32])).tolist()
        numbers, firsts, ends = np.array(rows).T
        moments = (injections["input"].astype(np.int64) << 32) + injections["cycle"]
        visit = np.searchsorted(firsts, moments, side="right") - 1
        return np.where(moments < ends[visit], numbers[visit], 0)

    def golden_runs(self) -> GoldenRuns:
        return GoldenRuns.of(self.machine, self.reference, self.lengths)

    def to_json(self) -> dict[str, Any]:
        """All that the result needs beside the records, so that reading a run simulates nothing."""
        blocks, spans = space.blocks_of(self.experiment.target.design), self.space.spans
        visits = self.reference.phases[0]
        longest = np.argsort(visits[:, 1] - visits[:, 2], kind="stable")[:_PLOTTED_VISITS]
        storage = [
            {"name": each.name, "block": blocks[each.name], "bits": each.size, "places": places}
            for each, places in zip(self.storage, self.space.sizes.tolist(), strict=True)
        ]
        return {
            "choices": asdict(self.choices),
            "pairing": asdict(self.pairing),
            "golden": asdict(self.golden_runs()),
            "follows_latent": not self.experiment.target.whole_chip,
            "storage": storage,
            "cycles": float((self._group_lengths if self.choices.exhaustive else self.lengths).mean()),
            "span": [int(spans[:, 1].min()), int(spans[:, 2].max())],
            "phases": visits[np.sort(longest)].tolist(),
        }


def stored_choices(manifest: Mapping[str, Any]) -> Choices:
    """A run that does not say how far it followed overdue executions stopped at their budget."""
    return Choices(**{"follow": 0, **manifest["choices"]})


def _skipped(experiment: Experiment) -> str:
    in_harness = any(name.startswith(HARNESS) for name in experiment.target.design.architecture.instruction)
    return "the next instruction fetched" if in_harness else "the instruction in decode"


def _storage(experiment: Experiment, choices: Choices) -> list[Storage]:
    design = experiment.target.design
    if choices.model == "skip":
        return space.instruction_registers(design)
    return space.in_scope(design, choices.scope)


def golden_inputs(experiment: Experiment, count: int) -> list[Values]:
    def fixed(index: int) -> Values | None:
        rng = experiment.rng("fault inputs", index)
        return None if experiment.given else experiment.target.fault_inputs(experiment.operation, rng, index)

    return [experiment.values(index, fixed(index)) for index in range(count)]
