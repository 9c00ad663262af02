"""Ends the executions of a pass that are overdue, or that repeat a state and so will never finish."""

import numpy as np

from sidelab.lab.faults.lanes import (
    Map,
    level,
    subroutine,
    wake,
)
from sidelab.lab.faults.passes import (
    HUNG,
    NEVER,
    UNKNOWN,
    Pass,
    is_pending,
    release,
)
from sidelab.lab.faults.repeats import memories_repeat, planes_repeat

#: Loops of any length up to 8 come round in this many cycles.
LOOP_CYCLES = 840
#: An overdue lane is checked for its alarm this often.
_ALARM_CHECKS = 256


@subroutine
def end_overdue(buffer: np.ndarray, at: Map, run: Pass) -> None:
    """Looks at fixed cycles, so that how a lane ends does not depend on the others in its pass."""
    clock = run.clock[0]
    clock.deadline = NEVER
    for index in range(len(run.lanes)):
        lane = run.lanes[index]
        if lane.fault < 0:
            continue
        deadline, limit = run.deadlines[lane.input], run.limits[lane.input]
        is_due = clock.cycle in (deadline, limit) or (
            clock.cycle > deadline and clock.cycle % _ALARM_CHECKS == 0
        )
        if is_due and level(buffer, at, at.alarmed, index):
            release(buffer, at, run, index, HUNG)
        elif clock.cycle >= limit:
            release(buffer, at, run, index, UNKNOWN)
        else:
            later = clock.cycle - clock.cycle % _ALARM_CHECKS + _ALARM_CHECKS
            clock.deadline = min(clock.deadline, deadline if clock.cycle < deadline else min(later, limit))


@subroutine
def end_repeats(buffer: np.ndarray, at: Map, run: Pass) -> None:
    for word in range(at.plane_words):
        same = planes_repeat(buffer, run.mark, word, run.busy[word] & ~buffer[at.ended + word])
        for shift in range(32 if same else 0):
            index = shift * at.plane_words + word
            if same >> shift & 1 and memories_repeat(buffer, at, run.mark, index):
                release(buffer, at, run, index, HUNG)


@subroutine
def end_loops(buffer: np.ndarray, at: Map, run: Pass) -> None:
    """A lane that has come back to an earlier state, and written no memory on the way, will never finish."""
    clock = run.clock[0]
    for word in range(at.plane_words):
        moved = 0
        for offset in range(word, at.watchers - at.state, at.plane_words):
            moved |= buffer[at.state + offset] ^ run.earlier[offset]
            run.earlier[offset] = buffer[at.state + offset]
        for plane in at.wrote:
            moved |= buffer[plane + word]
            buffer[plane + word] = 0
        for shift in range(32):
            index = shift * at.plane_words + word
            repeats = (run.busy[word] & ~moved) >> shift & 1 and run.lanes[index].injected < clock.marked
            if repeats and not is_pending(run, index):
                release(buffer, at, run, index, HUNG)
    clock.marked = clock.cycle
    wake(buffer, at)
