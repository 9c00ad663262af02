"""Plans the variants of a comparison, and examines each in a folder of its own."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Unpack

from sidelab.campaigns.compare.evaluate_variant import TESTS, Examination
from sidelab.campaigns.compare.result import CSV, CompareResult
from sidelab.campaigns.compare.variant import EFFORTS, Variant
from sidelab.campaigns.core.campaign import Campaign
from sidelab.campaigns.core.experiment import Experiment, Options, target_for
from sidelab.campaigns.core.keywords import checked
from sidelab.lab.errors import FLAGS, UsageError, showing_flags, unknown
from sidelab.lab.progress import step
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.target import Target

MAX_VARIANTS = 256


@checked
def compare(
    target: str | Target,
    variants: Iterable[Sequence[str]] | None = None,
    *,
    sweep: Mapping[str, Sequence[object]] | None = None,
    effort: str = "quick",
    tests: Iterable[str] = TESTS,
    **options: Unpack[Options],
) -> CompareResult:
    """Measures the cost and the security of a target's variants, and finds their Pareto front.

    See docs/countermeasures.md.

    Parameters
    ----------
    target : str or Target
        A built-in target's name, the path of a description, or a target.
    variants : iterable of sequences of str, optional
        Stacks of protections, which follow the bare target. By default each of the target's protections
        alone, or none if there is a `sweep`.
    sweep : mapping, optional
        Values for settings. Every combination is taken with every variant.
    effort : {"quick", "full"}
        How deep the tests go.
    tests : iterable of str
        Some of `spa`, `cpa`, `tvla`, `fault-attacks` and `flips`, by default all; or `"none"`.
    **options
        `settings`, `operation`, `bench`, `seed`, `jobs`, `cluster` and `folder`, as in docs/runs.md.

    Returns
    -------
    CompareResult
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
    if any(options.get(name) for name in ("protect", "inputs", "window")):
        raise UsageError("compare takes its protections as variants, and chooses its own inputs and windows")
    device = target if isinstance(target, Target) else target_for(target, {**options, "settings": {}})
    rows, left_out = _variants(device, variants, sweep or {}, options.get("settings") or {})
    first = type(device)(rows[0]["settings"])
    experiment = Experiment.plan(first, {**options, "settings": {}})
    default_noise = experiment.bench != experiment.bench.without_default_noise()
    return Comparison(experiment, effort, tests, rows, left_out, default_noise).start(options)


def _variants(
    device: Target,
    stacks: Iterable[Sequence[str]] | None,
    sweep: Mapping[str, Sequence[object]],
    settings: Mapping[str, object],
) -> tuple[list[dict[str, Any]], list[str]]:
    """The variants, and why any of those that the user did not name cannot be built."""
    if wrong := [name for name, values in sweep.items() if name in settings or not values]:
        raise UsageError(f"`sweep=` {wrong[0]} needs one or more values, and no `settings=` of the same name")
    named = stacks is not None
    if stacks is None:
        stacks = [] if sweep else [[protection.name] for protection in device.protections]
    chosen = list({frozenset(stack): list(stack) for stack in ((), *stacks)}.values())
    points = [
        dict(zip(sweep, values, strict=True)) for values in product(*map(dict.fromkeys, sweep.values()))
    ]
    if len(points) * len(chosen) > MAX_VARIANTS:
        raise UsageError(f"compare takes at most {MAX_VARIANTS} variants, not {len(points) * len(chosen):,}")

    rows, left_out = [], []
    for point, stack in product(points, chosen):
        # A protection's own settings do not exist without it.
        foreign = {s.name for each in device.protections if each.name not in stack for s in each.settings}
        merged = {**device.values, **settings, **point}
        given = {name: value for name, value in merged.items() if name not in foreign}
        try:
            built = type(device)(given, stack)
        except UsageError as error:
            if named or not stack:
                raise
            left_out.append(f"{stack[0]}: {error}")
            continue
        swept = {name: built.values[name] for name in point if name in built.values}
        row = {"protect": [each.name for each in built.protect], "settings": built.values, "swept": swept}
        if row not in rows:
            rows.append(row)
    return rows, left_out


@dataclass(frozen=True)
class Comparison(Campaign[CompareResult]):
    name = "compare"

    #: On the first variant.
    experiment: Experiment
    effort: str
    tests: list[str]
    variants: list[dict[str, Any]]
    left_out: list[str]
    #: Whether the bench's noise is the simulator's default, and not the user's choice.
    default_noise: bool

    def execute(self, run: RunFolder, runner: Runner) -> CompareResult:
        # Variants go to workers whole, since most of their steps are a single pass. A cluster sees no files.
        side_by_side = not runner.cluster and len(self.variants) >= runner.workers
        outer, inner = (self.experiment.runner(runner), Runner(1)) if side_by_side else (Runner(1), runner)
        make = partial(Variant, self.experiment, EFFORTS[self.effort], inner, self.default_noise)
        variants = [
            make(row["settings"], row["protect"], run.path.resolve() / f"{index:03}")
            for index, row in enumerate(self.variants)
        ]
        rows = []
        with step("Comparing", len(variants)) as advance:
            if "cpa" in self.tests:
                traces = Examination(replace(variants[0], runner=runner)).cpa_traces_for_others()
                variants[1:] = [replace(variant, cpa_traces=traces) for variant in variants[1:]]
            examined = outer.map(partial(_examine, self.tests, FLAGS.get()), variants)
            for row, found in zip(self.variants, examined, strict=True):
                rows.append(row | found)
                advance(1)
        result = CompareResult(self.experiment, self.effort, rows, self.left_out)
        run.write_once(CSV, result.csv_text)
        return result


def _examine(tests: Sequence[str], flags: Mapping[str, str] | None, variant: Variant) -> dict[str, Any]:
    examination = Examination(variant)
    # A worker writes the variant's reports, which speak to the same user as the comparison's.
    with showing_flags(flags):
        found: dict[str, Any] = {"cost": examination.cost(), "time_ci": examination.time_ci()}
        found |= {"security": examination.security(tests), "runs": variant.folder.name}
    return json.loads(json.dumps(found))
