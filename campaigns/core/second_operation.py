"""Finds out whether a device takes a second operation without a reset, and how soon after the first."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sidelab.campaigns.core.input_source import InputSource
from sidelab.lab.batches import Executions, Outcomes
from sidelab.lab.bench import Bench, open_bench
from sidelab.lab.design import RepeatingDriver, Status

_TRIALS = range(16)
#: The idle cycles that a bare core is given between two operations. The fewest that will do are taken.
_PAUSES = [1 << power for power in range(11)]
_NEEDS_RESET = "the design needs a reset between operations: a second one"


class SecondOperation(NamedTuple):
    #: Why there can be none.
    obstacle: str | None = None
    pause: int = 1
    #: Whether its outputs differ from those after a reset, as a counter's or a chained mode's do.
    stateful: bool = False


def find_second_operation(source: InputSource, bench: Bench) -> SecondOperation:
    if not bench.runs_second_operations:
        return SecondOperation(f"the bench {bench.name} cannot run one")
    driver = source.target.design.driver
    if not isinstance(driver, RepeatingDriver):
        return SecondOperation("the target's own driver starts only one operation")
    if driver.allows_second is False:
        return SecondOperation("the description says that the core needs a reset between operations")
    trial = _Trial(source, driver.allows_second)
    if not trial.ran.any():
        return SecondOperation("no first operation ended normally")
    attempt = cache(trial.attempt)
    soonest = attempt(_PAUSES[0])
    # Firmware asks for its next command when it is ready.
    if soonest == SecondOperation() or source.target.whole_chip:
        return soonest
    latest = attempt(_PAUSES[-1])
    if latest.obstacle:
        return soonest
    return next(found for found in map(attempt, _PAUSES) if found._replace(pause=latest.pause) == latest)


class _Trial:
    """A few operations on the same secret as the one before them, compared with the same from reset."""

    def __init__(self, source: InputSource, declared: bool | None) -> None:
        self.source, self.declared = source, declared
        columns = source.columns(_TRIALS)
        self.pairs = source.consecutive(_TRIALS, columns, source.columns_before(_TRIALS, columns))
        assert self.pairs.before is not None
        alone = self._run(Executions.of([*self.pairs.before, *replace(self.pairs, before=None)]), None)
        self.first_outputs, self.outputs = np.split(alone.outputs, 2)
        self.statuses, self.cycles = alone.statuses[len(_TRIALS) :], alone.cycles[len(_TRIALS) :]
        ended = ~np.isin(alone.statuses, [Status.HANG.encode(), Status.TRAP.encode()])
        self.ran = ended.reshape(2, -1).all(axis=0)
        self.longest = int(alone.cycles[ended].max(initial=0))

    def _run(self, executions: Executions, limit: int | None) -> Outcomes:
        most, design = self.source.operation.max_cycles, self.source.target.design
        outcomes = open_bench("sim").execute(design, executions, min(most, limit or most))
        return Outcomes.of(outcomes, int(executions.output_bytes[0]))

    def attempt(self, pause: int) -> SecondOperation:
        source, ran = self.source, self.ran
        # Firmware also works before its trigger.
        limit = None if source.target.whole_chip else 16 * self.longest + 10_000
        second = self._run(replace(self.pairs, pause=pause), limit)
        changed = second.statuses[ran & (second.statuses != self.statuses)]
        if Status.HANG.encode() in changed:
            return SecondOperation(f"{_NEEDS_RESET} never ends")
        if Status.TRAP.encode() in changed:
            return SecondOperation(f"{_NEEDS_RESET} traps")
        if not len(changed) and np.array_equal(second.outputs[ran], self.outputs[ran]):
            return SecondOperation(pause=pause)
        if not self.declared and (sign := self._sign_of_failure(second, changed)):
            return SecondOperation(f"{_NEEDS_RESET} {sign}")
        return SecondOperation(pause=pause, stateful=True)

    def _sign_of_failure(self, second: Outcomes, changed: np.ndarray) -> str | None:
        """What tells a failed operation from one of a design that is meant to keep a state."""
        ran = self.ran
        if len(changed):
            return f"ends as {changed[0].decode()}"
        if self.source.operation.reference:
            return "gives wrong outputs"
        # A C function can always be called again.
        if self.source.target.whole_chip:
            return None
        if np.array_equal(second.outputs[ran], self.first_outputs[ran]):
            return "repeats the outputs of the first"
        if not np.array_equal(second.cycles[ran], self.cycles[ran]):
            return "gives other outputs, after another number of cycles"
        return None
