"""Examines each variant of a comparison in a folder of its own."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Unpack

from sidelab.campaigns.compare.evaluate_variant import TESTS, Examination
from sidelab.campaigns.compare.plan import Plan, is_same, name_designs, plan_variant, plan_variants
from sidelab.campaigns.compare.result import CSV, CompareResult
from sidelab.campaigns.compare.same_function import check_function
from sidelab.campaigns.compare.search import Stack, StackSearch
from sidelab.campaigns.compare.variant import EFFORTS, Variant
from sidelab.campaigns.core.campaign import Campaign
from sidelab.campaigns.core.experiment import Experiment, Options, target_for
from sidelab.campaigns.core.keywords import checked
from sidelab.lab.errors import FLAGS, SidelabError, UsageError, check_range, showing_flags, unknown
from sidelab.lab.progress import step
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.programmed import ProgrammedTarget
from sidelab.targets.target import Target

MAX_KEYS = 1000


@checked
def compare(
    target: str | Path | Target | Sequence[str | Path | Target],
    variants: Iterable[Sequence[str]] | None = None,
    *,
    sweep: Mapping[str, Sequence[object]] | None = None,
    effort: str = "quick",
    tests: Iterable[str] = TESTS,
    search: bool = False,
    keys: int | None = None,
    **options: Unpack[Options],
) -> CompareResult:
    """Measures the cost and the security of a target's variants, and names the one to ship.

    See docs/countermeasures.md.

    Parameters
    ----------
    target : str, Path or Target, or a list of them
        A built-in target's name, the path of a description, or a target. Several are compared as designs.
    variants : iterable of sequences of str, optional
        Stacks of protections, which follow the bare target. An entry `"NAME=VALUE"` is a setting of that
        variant. By default each protection alone, or none if there is a `sweep` or a second design.
    sweep : mapping, optional
        Values for settings. Every combination is taken with every variant.
    effort : {"quick", "full"}
        How deep the tests go.
    tests : iterable of str
        Some of `spa`, `cpa`, `tvla`, `probing`, `fault-attacks`, `flips` and `second-order`, by default
        all; or `"none"`.
    search : bool
        Also seek the cheapest stacks of protections that hold.
    keys : int, optional
        The keys on which each attack is made; 3 at the effort `quick`.
    **options
        `settings`, `operation`, `bench`, `seed`, `jobs`, `cluster` and `folder`, as in docs/runs.md.

    Returns
    -------
    CompareResult
        `recommended` is the name of the cheapest variant that withstood everything, or None.
        Each of its `rows` has a variant's `name`, `cost`, `overhead`, `security` and `unbeaten`.

    Examples
    --------
    >>> import sidelab as sl
    >>> core = sl.new("core", "mine").target
    >>> row = sl.compare(core, [], tests="none", seed=1, jobs=1).rows[0]
    >>> row["name"], row["cost"]["flip_flops"] > 0
    ('baseline', True)
    """
    if effort not in EFFORTS:
        raise unknown("effort", effort, EFFORTS)
    tests = list(tests)
    if stray := [test for test in tests if test not in TESTS]:
        raise unknown("test", stray[0], TESTS)
    if keys is not None:
        check_range("keys", keys, 1, MAX_KEYS)
    if any(options.get(name) for name in ("protect", "inputs", "window")):
        raise UsageError("compare takes its protections as variants, and chooses its own inputs and windows")
    sources: list[Any] = list(target) if isinstance(target, list | tuple) else [target]
    if not sources:
        raise UsageError("compare needs a target")
    bare: Any = {**options, "settings": {}}
    devices = [each if isinstance(each, Target) else target_for(each, bare) for each in sources]
    if programmed := [each.name for each in devices if isinstance(each, ProgrammedTarget)]:
        raise UsageError(
            f"compare weighs cycles and logic, and {programmed[0]} has no netlist; "
            "run `cpa` and `tvla` on each build instead"
        )
    if search and (sweep or devices[1:] or not tests or not devices[0].protections):
        raise UsageError("`search=` needs one design that has protections, some `tests=`, and no `sweep=`")
    plans, left_out = plan_variants(devices, variants, sweep or {}, options.get("settings") or {})
    experiments: list[Experiment] = []
    for number, device in enumerate(devices):
        first = type(device)(next(plan["settings"] for plan in plans if plan["design"] == number))
        experiments.append(Experiment.plan(first, bare))
        bare["seed"] = experiments[0].seed
    designs = [
        Design(name, each, each.bench != each.bench.without_default_noise())
        for name, each in zip(name_designs(devices), experiments, strict=True)
    ]
    return Comparison(experiments[0], effort, tests, plans, left_out, designs, search, keys).start(options)


@dataclass(frozen=True)
class Design:
    name: str
    #: On its first variant.
    experiment: Experiment
    #: Whether the bench's noise is the simulator's default, and not the user's choice.
    default_noise: bool

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"experiment": self.experiment.to_json()}

    @classmethod
    def resumed(cls, stored: Mapping[str, Any]) -> "Design":
        experiment = Experiment.from_json(stored["experiment"])
        if experiment.target.design.hashes() != stored["experiment"]["hashes"]:
            raise SidelabError(f"{experiment.target.source} has changed since this comparison was started")
        return cls(stored["name"], experiment, stored["default_noise"])


@dataclass(frozen=True)
class Comparison(Campaign[CompareResult]):
    name = "compare"

    #: That of the first design.
    experiment: Experiment
    effort: str
    tests: list[str]
    variants: list[Plan]
    left_out: list[str]
    designs: list[Design]
    search: bool
    keys: int | None

    @classmethod
    def restore(cls, name: str, run: RunFolder) -> Any:
        return (
            list(map(Design.resumed, run.manifest[name])) if name == "designs" else super().restore(name, run)
        )

    def execute(self, run: RunFolder, runner: Runner) -> CompareResult:
        # Variants go to workers whole, since most of their steps are a single pass. A cluster sees no files.
        side_by_side = not runner.cluster and len(self.variants) >= runner.workers
        outer, inner = (self.experiment.runner(runner), Runner(1)) if side_by_side else (Runner(1), runner)
        plans, rows, trials = [*self.variants], list[dict[str, Any]](), list[dict[str, Any]]()
        with step("Comparing", len(plans)) as advance:
            traces = Examination(self._variant(run, runner, plans, 0), self.tests).cpa_traces_for_others()
            variants = [self._variant(run, inner, plans, index, traces) for index in range(len(plans))]
            examined = outer.map(partial(_examine, self.tests, FLAGS.get()), variants)
            for plan, variant, found in zip(plans, variants, examined, strict=True):
                rows.append(plan | found | {"function": check_function(variant, variants[0])})
                advance(1)
        if self.search:
            with step("Searching for stacks"):
                more, trials = self._search(run, runner, traces)
            rows += more
        names = [each.name for each in self.designs]
        result = CompareResult(self.experiment, self.effort, rows, self.left_out, names, trials, self.search)
        run.write_once(CSV, result.csv_text)
        return result

    def _variant(
        self, run: RunFolder, runner: Runner, plans: Sequence[Plan], index: int, cpa_traces: int | None = None
    ) -> Variant:
        """The first gets all the traces that its CPA needs."""
        plan, effort = plans[index], EFFORTS[self.effort].with_keys(self.keys)
        design, folder = self.designs[plan["design"]], run.path.resolve() / f"{index:03}"
        choices = plan["settings"], plan["protect"], folder, cpa_traces if index else None
        return Variant(design.experiment, effort, runner, design.default_noise, *choices)

    def _search(
        self, run: RunFolder, runner: Runner, cpa_traces: int
    ) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """The rows of the stacks that it finds, and its trials. These follow from the seed, and so resume."""
        plans, device = [*self.variants], self.experiment.target
        # The settings of protections, which the bare target does not keep.
        settings = {
            name: value
            for plan in reversed(plans)
            if not plan["swept"]
            for name, value in plan["settings"].items()
        }

        @cache
        def plan_of(stack: Stack) -> Plan | None:
            try:
                return plan_variant(device, sorted(stack), settings) | {"swept": {}}
            except UsageError:
                return None

        @cache
        def index_of(stack: Stack) -> int:
            plan = plan_of(stack)
            assert plan
            if not any(is_same(plan, other) for other in plans):
                plans.append(plan)
            return next(index for index, other in enumerate(plans) if is_same(plan, other))

        @cache
        def examine(stack: Stack) -> Examination:
            return Examination(self._variant(run, runner, plans, index_of(stack), cpa_traces), self.tests)

        names = [each.name for each in device.protections if plan_of(frozenset([each.name]))]
        search = StackSearch(names, lambda stack: bool(plan_of(stack)), examine)
        new = [stack for stack in search.stacks() if index_of(stack) >= len(self.variants)]
        first = examine(frozenset()).variant
        rows = [
            plans[index_of(stack)]
            | _row_of(examine(stack))
            | {"function": check_function(examine(stack).variant, first)}
            for stack in new
        ]
        trials = [
            {"protect": plans[index_of(stack)]["protect"], "test": test, "runs": f"{index_of(stack):03}"}
            | {key: each.get(key) for key in ("status", "text", "run")}
            for (stack, test), each in search.trials.items()
            if index_of(stack) >= len(self.variants)
        ]
        return rows, trials


def _examine(tests: Sequence[str], flags: Mapping[str, str] | None, variant: Variant) -> dict[str, Any]:
    # A worker writes the variant's reports, which speak to the same user as the comparison's.
    with showing_flags(flags):
        return _row_of(Examination(variant, tests))


def _row_of(examination: Examination) -> dict[str, Any]:
    variant = examination.variant
    found = variant.costs | {"security": examination.security(), "runs": variant.folder.name}
    return json.loads(json.dumps(found))
