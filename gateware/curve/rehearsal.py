"""Follows a program's loop in Python, for the values and the cycles that the accelerator would have."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any, NamedTuple

from sidelab.gateware.curve.formula import Formula, Operand
from sidelab.gateware.curve.listing import Block, Listing
from sidelab.gateware.curve.scheduler import Timeline

#: A stream's first word is on its bus this many cycles after the instruction issues.
_BUS_DELAY = 2


class Issue(NamedTuple):
    """The LAUNCH or the WRITE of a formula's step."""

    cycle: int
    launch: bool
    unit: str
    operands: tuple[Any, Any]
    formula: Formula


class Rehearsal:
    """Takes plain bits, which never run out, and assumes that no addition meets an exception.

    `arithmetic` has a function for each kind of step, so values may be numbers, arrays or nothing at all.
    Cycles count from the first instruction of `loop`.
    """

    def __init__(
        self,
        listing: Listing,
        arithmetic: Mapping[str, Callable[[Any, Any], Any]],
        registers: Mapping[str, Any],
    ) -> None:
        self.listing, self.arithmetic, self.registers = listing, arithmetic, dict(registers)
        self.timeline = Timeline(listing.config)
        self._labels = {
            item[:-1]: at
            for at, item in enumerate(listing.items)
            if isinstance(item, str) and item.endswith(":")
        }
        self._place, self._returns = self._labels["loop"], tuple[int, ...]()
        self._bit: int | None = 0
        self._started = self._zero = False
        #: Those before any bit is used.
        self.issues = list(self._run())

    def after(self, bit: int) -> "Rehearsal":
        """A copy that has taken `bit` and run until it needs the next, with the `issues` in between."""
        onward = copy(self)
        onward.registers, onward.timeline = dict(self.registers), copy(self.timeline)
        onward.timeline.done = dict(self.timeline.done)
        onward._bit = bit
        onward.issues = list(onward._run())
        return onward

    def _run(self) -> Iterator[Issue]:
        while True:
            item = self.listing.items[self._place]
            if isinstance(item, Block):
                uses_bit = any("d]" in name for name in (*item.reads.values(), *item.writes.values()))
            else:
                uses_bit = item.startswith("CMPD")
            if uses_bit and self._bit is None:
                return
            self._place += 1
            if isinstance(item, Block):
                yield from self._compute(item)
            elif not item.endswith(":"):
                self._execute(*re.split(",? ", item))

    def _execute(self, mnemonic: str, *operands: str) -> None:
        timeline = self.timeline
        if mnemonic == "TST":
            timeline.now = max(timeline.now, timeline.write_free + _BUS_DELAY)
        # Outside formulas, a loop moves values only to test them. The timeline counts a READ with its LAUNCH.
        if mnemonic in ("LAUNCH", "WRITE"):
            timeline.issue(mnemonic == "LAUNCH", operands[0])
        elif mnemonic != "READ":
            timeline.now += 2 if mnemonic == "NEXTD" else 1

        if mnemonic == "NEXTD":
            self._started, self._bit, self._zero = self._started or self._bit == 1, None, False
        elif mnemonic == "CMPD":
            self._zero = self._bit == int(operands[0])
        elif mnemonic == "TST":
            self._zero = operands[0] == "started" and not self._started
        elif mnemonic == "RET":
            self._place, self._returns = self._returns[-1], self._returns[:-1]
        elif mnemonic in ("CALL", "JMP", "BZ" if self._zero else "BNZ"):
            self._returns += (self._place,) * (mnemonic == "CALL")
            self._place = self._labels[operands[0]]

    def _compute(self, block: Block) -> Iterator[Issue]:
        formula = block.formula
        values: dict[Operand, Any] = {
            name: self.registers.get(self._indexed(block.reads.get(name, name))) for name in formula.inputs
        }
        for number, step in enumerate(formula.steps):
            values[number] = self.arithmetic[step.kind](values[step.a], values[step.b])
        for name, number in formula.outputs.items():
            self.registers[self._indexed(block.writes.get(name, name))] = values[number]
        for action in self.listing.schedule_of(formula).actions:
            step, cycle = formula.steps[action.step], self.timeline.issue(action.launch, action.unit)
            yield Issue(cycle, action.launch, action.unit, (values[step.a], values[step.b]), formula)

    def _indexed(self, register: str) -> str:
        bit = self._bit or 0
        return register.replace("[d]", f"[{bit}]").replace("[1^d]", f"[{1 - bit}]")
