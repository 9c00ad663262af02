"""What a fault campaign can be asked for, and how its manifest keeps that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelab.campaigns.core.experiment import Options
from sidelab.lab.errors import UsageError, check_range
from sidelab.lab.faults import engine, space
from sidelab.lab.faults.goal import parse_goal
from sidelab.lab.faults.golden_run import MAX_CYCLES, MAX_INPUTS
from sidelab.lab.faults.lanes import MAX_AT_ONCE
from sidelab.lab.faults.models import Fault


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
    #: The faults in each execution, and the most cycles from the first to the last of them.
    at_once: int | None
    spread: int | None
    #: A state to reach, as `NAME=VALUE,NAME!=VALUE`, in place of an undetected wrong output.
    reach: str | None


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
    at_once: int = 1
    spread: int | None = None
    reach: str | None = None
    #: The gates that the default scope leaves out, as they are too many.
    gates_left_out: int = 0

    def __post_init__(self) -> None:
        engine.check_follow(self.follow)
        space.check_model(self.model, self.width)
        check_range("at_once", self.at_once, 1, MAX_AT_ONCE)
        if self.spread is not None:
            check_range("spread", self.spread, 0, MAX_CYCLES)
            if self.at_once == 1:
                raise UsageError(
                    "`spread=` is the time between the faults of one execution, so it needs `at_once=`"
                )
        if self.reach is not None:
            parse_goal(self.reach)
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


def stored_choices(manifest: Mapping[str, Any]) -> Choices:
    """A run that does not say how far it followed overdue executions stopped at their budget."""
    return Choices(**{"follow": 0, **manifest["choices"]})
