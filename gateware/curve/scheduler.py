"""Orders a formula's steps for any set of units, and gives its temporaries their registers."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.formula import Formula, Operand

#: The search stops after about this many steps have been placed.
_EFFORT = 1200


@dataclass(frozen=True)
class Action:
    """A step's READ and LAUNCH, or its WRITE."""

    launch: bool
    step: int
    unit: str


class Timeline:
    """The cycle in which each instruction issues, by the core's interlocks."""

    def __init__(self, config: Config) -> None:
        self.words = config.words
        self.latency = {unit: config.latency(unit) for unit in config.units}
        #: The first cycle in which the next instruction could issue.
        self.now = 0
        self.read_free = self.write_free = 0
        self.done = dict.fromkeys(config.units, 0)

    def earliest(self, launch: bool, unit: str) -> int:
        if launch:
            return max(self.now + 1, self.read_free, self.done[unit])
        return max(self.now, self.write_free, self.done[unit])

    def issue(self, launch: bool, unit: str) -> int:
        cycle = self.earliest(launch, unit)
        self.now = cycle + 1
        if launch:
            self.read_free, self.done[unit] = cycle + self.words, cycle + self.latency[unit]
        else:
            self.write_free = cycle + self.words
        return cycle


@dataclass(frozen=True)
class Schedule:
    formula: Formula
    actions: tuple[Action, ...]
    #: The temporary register of each step that is not an output, counted from 0.
    temporaries: Mapping[int, int]
    cycles: int

    def lines(self, reads: Mapping[str, str], writes: Mapping[str, str]) -> list[str]:
        """The assembly. An input or output is in the register of its own name, unless it is mapped."""
        places: dict[Operand, str] = {name: reads.get(name, name) for name in self.formula.inputs}
        places.update({step: f"t{number}" for step, number in self.temporaries.items()})
        places.update({step: writes.get(name, name) for name, step in self.formula.outputs.items()})
        lines = []
        for action in self.actions:
            step = self.formula.steps[action.step]
            if action.launch:
                mode = ", sub" if step.kind == "subtract" else ""
                lines += [f"READ {places[step.a]}, {places[step.b]}", f"LAUNCH {action.unit}{mode}"]
            else:
                lines.append(f"WRITE {action.unit}, {places[action.step]}")
        return lines


@cache
def schedule(formula: Formula, config: Config, temporaries: int) -> Schedule:
    """The fastest of several list schedules that fit in `temporaries` registers, always the same one."""
    graph = _Graph(formula, config)
    rng = random.Random(0)
    count = len(formula.steps)
    # A narrow look-ahead keeps to the order of the text, which needs few registers.
    reaches = [1, count] + [rng.randint(2, count + 2) for _ in range(min(count**2 // 4, _EFFORT // count))]
    candidates = [graph.list_schedule(reach, rng) for reach in reaches]
    needs = [len(set(candidate.temporaries.values())) for candidate in candidates]
    if min(needs) > temporaries:
        raise ValueError(f"a formula needs {min(needs)} temporary registers, and {temporaries} are left")
    fitting = (candidate for candidate, need in zip(candidates, needs, strict=True) if need <= temporaries)
    return min(fitting, key=lambda candidate: candidate.cycles)


class _Graph:
    def __init__(self, formula: Formula, config: Config) -> None:
        self.formula, self.config = formula, config
        steps = formula.steps
        self.units = [config.units_for(step.kind, step.a == step.b) for step in steps]
        self.sources = [{x for x in (step.a, step.b) if isinstance(x, int)} for step in steps]
        self.readers: dict[Operand, set[int]] = {}
        for number, step in enumerate(steps):
            for operand in (step.a, step.b):
                self.readers.setdefault(operand, set()).add(number)
        # An output may overwrite the input of the same name, so that input's readers go first.
        self.after = {step: self.readers.get(name, set()) - {step} for name, step in formula.outputs.items()}
        self.remaining_path = [0] * len(steps)
        for number in reversed(range(len(steps))):
            onward = max((self.remaining_path[reader] for reader in self.readers.get(number, ())), default=0)
            self.remaining_path[number] = config.latency(self.units[number][0]) + 2 + onward

    def list_schedule(self, reach: int, rng: random.Random) -> Schedule:
        """Always takes the action that can issue first, with a head start for long paths and slow units."""
        timeline, words = Timeline(self.config), self.config.words
        longest, slow_bonus = max(self.remaining_path), rng.uniform(0, 2 * words)
        head_start = [
            words * (path / longest + rng.random() / 2) + (slow_bonus if units[0] == "mul0" else 0)
            for path, units in zip(self.remaining_path, self.units, strict=True)
        ]
        waiting = list(range(len(head_start)))
        running: dict[str, int] = {}
        launched: set[int] = set()
        written: set[int] = set()
        actions = []
        while waiting or running:
            options = [(False, step, unit) for unit, step in running.items()]
            for step in waiting[:reach]:
                if self.sources[step] <= written and self.after.get(step, launched) <= launched:
                    options += [(True, step, unit) for unit in self.units[step] if unit not in running][:1]
            launch, step, unit = min(options, key=lambda o: timeline.earliest(o[0], o[2]) - head_start[o[1]])
            timeline.issue(launch, unit)
            actions.append(Action(launch, step, unit))
            if launch:
                waiting.remove(step)
                launched.add(step)
                running[unit] = step
            else:
                written.add(running.pop(unit))
        return Schedule(self.formula, tuple(actions), self._allocate(actions), timeline.now)

    def _allocate(self, actions: list[Action]) -> dict[int, int]:
        temporaries: dict[int, int] = {}
        unread: dict[int, set[int]] = {}
        for action in actions:
            if action.launch:
                for readers in unread.values():
                    readers.discard(action.step)
            elif action.step not in self.after:
                unread = {number: readers for number, readers in unread.items() if readers}
                temporaries[action.step] = number = min(set(range(len(unread) + 1)) - unread.keys())
                unread[number] = set(self.readers.get(action.step, ()))
        return temporaries
