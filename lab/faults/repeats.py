"""Proves that an execution never ends, because all that its end depends on has come round again.

The design is deterministic and its inputs stand still. Storage that cannot reach `done` or a trap is left
out: a data path beside its controller, a timer that nothing waits for, a source of fresh masks. A pass
compares every cycle with its first, and each pass is twice as long as the last, which is Brent's method.
"""

from typing import NamedTuple

import numpy as np

from sidelab.lab.faults.lanes import Map, subroutine
from sidelab.lab.faults.machine import Machine


class Relevant(NamedTuple):
    """What the end of each of some executions still depends on, of `Machine.deciding`."""

    #: (bit, execution)
    bits: np.ndarray
    memories: np.ndarray

    @classmethod
    def everything(cls, machine: Machine, count: int) -> "Relevant":
        return cls(np.ones((len(machine.deciding[0]), count), bool), np.ones(count, bool))


class Mark(NamedTuple):
    """The storage on which the end depends, and what it held in each lane."""

    #: Offsets of planes. Their order changes, so that those which tell most come first.
    planes: np.ndarray
    #: The start of the simulation's buffer, and laid out like it, the bits that count.
    bits: np.ndarray
    counted: np.ndarray
    #: Places in `Map.rows`, and `States.words` with a column for each lane.
    rows: np.ndarray
    words: np.ndarray
    #: For each lane, the place in `rows` at which it last differed, or -1 if its memories do not count.
    witnesses: np.ndarray


def no_mark() -> Mark:
    places, bits = np.zeros(0, np.int64), np.zeros(0, np.uint32)
    return Mark(places, bits, bits, places, np.zeros((0, 0), np.uint32), places)


def mark_state(machine: Machine, words: np.ndarray, relevant: Relevant) -> Mark:
    """The present state of the first lanes. `words` are their memories, as they were loaded."""
    at, (bits, rows) = machine.at, machine.deciding
    planes, counted = at.state + bits * at.plane_words, np.zeros(at.end, np.uint32)
    for lane, column in enumerate(relevant.bits.T):
        counted[planes[column] + lane % at.plane_words] |= 1 << lane // at.plane_words
    witnesses = np.where(relevant.memories, 0, -1)
    return Mark(planes, machine.buffer[: at.end].copy(), counted, rows, words, witnesses)


@subroutine
def planes_repeat(buffer: np.ndarray, mark: Mark, word: int, lanes: int) -> int:
    """Those of one word's `lanes` whose flip-flops hold what they held."""
    planes, same = mark.planes, np.int64(lanes)
    for place in range(len(planes) if same else 0):
        plane = planes[place]
        same &= ~np.int64((buffer[plane + word] ^ mark.bits[plane + word]) & mark.counted[plane + word])
        if not same:
            planes[place], planes[place // 2] = planes[place // 2], plane
            break
    return same  # type: ignore[return-value]


@subroutine
def memories_repeat(buffer: np.ndarray, at: Map, mark: Mark, lane: int) -> bool:
    place = mark.witnesses[lane]
    for _ in range(len(mark.rows) if place >= 0 else 0):
        row = mark.rows[place]
        if buffer[at.rows[row] + lane] != mark.words[row, lane]:
            mark.witnesses[lane] = place
            return False
        place = place + 1 if place + 1 < len(mark.rows) else 0
    return True
