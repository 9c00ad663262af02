"""Proves that an execution never ends, because all that its end depends on has come round again.

The design is deterministic and its inputs stand still. Storage that cannot reach `done` or a trap is left
out: a data path beside its controller, a timer that nothing waits for, a source of fresh masks. A pass
compares every cycle with its first, and each pass is twice as long as the last, which is Brent's method.
"""

from typing import NamedTuple

import numpy as np

from sidelab.lab.faults.lanes import Map, subroutine
from sidelab.lab.faults.machine import Machine


class Mark(NamedTuple):
    """The storage on which the end depends, and what it held in each lane."""

    #: Offsets of planes. Their order changes, so that those which tell most come first.
    planes: np.ndarray
    #: The start of the simulation's buffer.
    bits: np.ndarray
    #: Places in `Map.rows`, and `States.words` with a column for each lane.
    rows: np.ndarray
    words: np.ndarray
    #: For each lane, the place in `rows` at which it last differed.
    witnesses: np.ndarray


def no_mark() -> Mark:
    nothing = np.zeros(0, np.int64)
    return Mark(nothing, np.zeros(0, np.uint32), nothing, np.zeros((0, 0), np.uint32), nothing)


def mark_state(machine: Machine, words: np.ndarray) -> Mark:
    """The machine's present state. `words` are its memories, as they were loaded."""
    at, (bits, rows) = machine.at, machine.deciding
    planes = at.state + bits * at.plane_words
    return Mark(planes, machine.buffer[: at.end].copy(), rows, words, np.zeros(machine.width, np.int64))


@subroutine
def planes_repeat(buffer: np.ndarray, mark: Mark, word: int, lanes: int) -> int:
    """Those of one word's `lanes` whose flip-flops hold what they held."""
    planes, same = mark.planes, np.int64(lanes)
    for place in range(len(planes) if same else 0):
        plane = planes[place]
        same &= ~np.int64(buffer[plane + word] ^ mark.bits[plane + word])
        if not same:
            planes[place], planes[place // 2] = planes[place // 2], plane
            break
    return same  # type: ignore[return-value]


@subroutine
def memories_repeat(buffer: np.ndarray, at: Map, mark: Mark, lane: int) -> bool:
    place = mark.witnesses[lane]
    for _ in range(len(mark.rows)):
        row = mark.rows[place]
        if buffer[at.rows[row] + lane] != mark.words[row, lane]:
            mark.witnesses[lane] = place
            return False
        place = place + 1 if place + 1 < len(mark.rows) else 0
    return True
