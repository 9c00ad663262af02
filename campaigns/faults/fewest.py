"""Searches for the fewest faults that defeat a design: one, then two, and so on.

Each step is an ordinary campaign in a folder of its own, so it resumes and replays as any other.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations
from typing import Any, Unpack

import numpy as np

from sidelab.campaigns.core.campaign import NOT_STORED, Campaign, check_count
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.faults.campaign import DEFAULT_FAULTS, FaultSweep
from sidelab.campaigns.faults.fewest_result import FewestResult, Step
from sidelab.campaigns.faults.options import Choices, FaultOptions, Pairing, stored_choices
from sidelab.campaigns.faults.plan import MAX_EXHAUSTIVE, Plan
from sidelab.campaigns.faults.records import read_records
from sidelab.campaigns.faults.result import FaultsResult
from sidelab.lab.errors import UsageError
from sidelab.lab.runs.folder import MANIFEST, RESULT, RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.target import Target

DEFAULT_MOST = 4
#: By default a step has so many sets × cycles × gates, which is seconds of work, and at most so many sets.
_DEFAULT_WORK, _DEFAULT_SETS = 1 << 41, 2_000_000
#: So many failing sets are searched for a smaller one within them.
_REDUCED = 256


@checked
def fewest_faults(
    target: str | Target, n: int | None = None, **options: Unpack[FaultOptions]
) -> FewestResult:
    """Finds the fewest faults in one execution that give an undetected wrong output, or reach a state.

    Parameters
    ----------
    target : str or Target
        A built-in target's name, the path of a description, or a target.
    n : int, optional
        A number of faults is tried exhaustively if it has at most so many sets, and else by so many samples.
        By default 10,000 to 2,000,000, by the design's size.
    **options
        Those of `faults`. `at_once` is the most faults to try, 4 by default. `reach` names a state, such as
        `"state=5"`. With `exhaustive`, nothing is sampled, and a search that is too large is refused.

    Returns
    -------
    FewestResult
        With the number `fewest`, one such set as `faults`, and the `steps` that exclude smaller numbers.

    Examples
    --------
    >>> import sidelab as sl
    >>> core = sl.new("core", "mine").target
    >>> sl.fewest_faults(core, 500, scope="all", seed=1, jobs=1).fewest
    1
    """
    FaultSweep.check_options(n, options)
    if options.get("at_once") is None:
        options["at_once"] = DEFAULT_MOST
    plan = Plan.of(target, options, is_search=True)
    if plan.choices.exhaustive:
        n = MAX_EXHAUSTIVE
    elif n is None:
        work = int(plan.reference.ends.max()) * max(1, len(plan.machine.netlist.hardware.gates))
        n = int(np.clip(_DEFAULT_WORK // work, DEFAULT_FAULTS, _DEFAULT_SETS))
    return FewestSearch(plan.experiment, check_count(n), plan.choices, plan).start(options)


@dataclass(frozen=True)
class FewestSearch(Campaign[FewestResult]):
    name = "faults"

    experiment: Experiment
    #: The most in one step.
    sets: int
    #: `at_once` is the most faults.
    choices: Choices
    plan: Plan | None = field(default=None, metadata=NOT_STORED)

    def prepare(self, runner: Runner) -> dict[str, Any]:
        assert self.plan
        stored = self.plan.to_json()
        return {
            "pairing": stored["pairing"],
            "saboteurs": stored["saboteurs"],
            "steps": self._steps(self.plan),
        }

    @classmethod
    def restore(cls, name: str, run: RunFolder) -> Any:
        return super().restore(name, run) if name == "sets" else FaultSweep.restore(name, run)

    def _steps(self, plan: Plan) -> list[tuple[str, dict[str, Any]]]:
        """The folder and the choices of each."""
        steps: list[tuple[str, dict[str, Any]]] = []
        for size in range(1, self.choices.at_once + 1):
            whole = {"at_once": size, "spread": self.choices.spread if size > 1 else None, "exhaustive": True}
            together = whole | {"spread": 0}
            if not (sets := plan.count_sets(size, self.choices.spread)):
                break
            if sets <= min(self.sets, MAX_EXHAUSTIVE):
                steps.append((f"{size}-all", whole))
                continue
            if size > 1 and 0 < plan.count_sets(size, 0) <= min(self.sets, MAX_EXHAUSTIVE):
                steps.append((f"{size}-together", together))
            steps.append((f"{size}-sample", whole | {"exhaustive": False}))
        return steps

    def execute(self, run: RunFolder, runner: Runner) -> FewestResult:
        planned = cache(lambda: self.plan or Plan.resumed(Experiment.resumed(run), run.manifest))

        def take(name: str, choices: dict[str, Any], parent: FaultsResult | None = None) -> Step:
            if (run.path / name / MANIFEST).exists():
                nested = RunFolder(run.path / name)
                sweep = FaultSweep.resumed(nested)
            else:
                plan = planned().with_choices(self.sets, **choices)
                count = plan.size if plan.choices.exhaustive else self.sets
                if parent:
                    listed = _subsets(planned(), parent, plan.choices.at_once)
                    plan, count = replace(plan, listed=listed), len(listed)
                sweep = FaultSweep(plan.experiment, count, plan.choices, plan)
                nested = sweep.create_folder({"folder": run.path / name}, sweep.prepare(runner))
            return Step(name, sweep.finish(nested, runner))

        def search() -> Iterator[Step]:
            for name, choices in run.manifest["steps"]:
                yield (step := take(name, choices))
                if step.found:
                    return

        steps = list(search())
        if (last := steps[-1]).found:
            # A sample may have missed a smaller set that lies within one of those found.
            for size in range(1, last.size):
                if not any(step.size == size and step.name.endswith("all") for step in steps):
                    choices = {"at_once": size, "spread": None, "exhaustive": False}
                    steps.append(take(f"{size}-subsets", choices, last.result))
                    if steps[-1].found:
                        break
        return FewestResult(self.experiment, self.choices, steps)


def step_to_replay(run: RunFolder) -> RunFolder:
    """For a search, the step that found its smallest set. Any other run stands for itself."""
    if run.campaign != FewestSearch.name or "steps" not in run.manifest:
        return run
    if not (found := run.finished and json.loads((run.path / RESULT).read_bytes())["replay"]):
        raise UsageError(f"the search in {run.path} has found no set; name the folder of one of its steps")
    return RunFolder(run.path / found["run"])


def _subsets(plan: Plan, parent: FaultsResult, size: int) -> np.ndarray:
    """Those of one size, of the first sets that failed in a campaign."""
    failed = list(parent.next_operation.corrupting)
    for batch, _, evidence in read_records(parent.run):
        failed += (
            batch.start + np.flatnonzero(evidence["failed"])[: max(0, _REDUCED - len(failed))]
        ).tolist()
    choices = stored_choices(parent.run.manifest)
    larger = replace(plan, choices=choices, pairing=Pairing(**parent.run.manifest["pairing"]))
    sets = larger.injections_at(np.unique(failed))
    subsets = sets[:, list(combinations(range(choices.at_once), size))].reshape(-1, size)
    return subsets if size > 1 else subsets[:, 0]
