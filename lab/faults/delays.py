"""Finds the lanes whose fault has died out and left only a delay, as a needless cache miss does.

The design is deterministic and its inputs stand still. So a lane whose whole state is the one that its golden
lane had some cycles ago ends as that one does, so many cycles later.
"""

from typing import NamedTuple

import numpy as np

from sidelab.lab.faults.lanes import Map, level, number, subroutine


class Snapshots(NamedTuple):
    """An earlier state of each golden lane."""

    #: When it was taken, and the address of the last instruction that had retired.
    cycles: np.ndarray
    retired: np.ndarray
    #: (golden lane, plane), with the probes' planes too, and (golden lane, place in `varied`).
    bits: np.ndarray
    words: np.ndarray
    #: The places in `Map.rows` in which golden lanes may differ, from each other or in time. They ascend.
    varied: np.ndarray


def empty_snapshots(at: Map, golden_lanes: int, varied: np.ndarray) -> Snapshots:
    return Snapshots(
        np.full(golden_lanes, -1),
        np.zeros(golden_lanes, np.int64),
        np.empty((golden_lanes, (at.end - at.state) // at.plane_words), np.uint8),
        np.empty((golden_lanes, len(varied)), np.uint32),
        varied,
    )


@subroutine
def take_snapshot(buffer: np.ndarray, at: Map, kept: Snapshots, golden: int, cycle: int) -> None:
    if kept.cycles[golden] != cycle:
        kept.cycles[golden], kept.retired[golden] = cycle, number(buffer, at, at.retired, golden)
        word, shift = golden % at.plane_words, golden // at.plane_words
        for plane in range(kept.bits.shape[1]):
            kept.bits[golden, plane] = buffer[at.state + plane * at.plane_words + word] >> shift & 1
        for place in range(len(kept.varied)):
            kept.words[golden, place] = buffer[at.rows[kept.varied[place]] + golden]


@subroutine
def equals_snapshot(buffer: np.ndarray, at: Map, kept: Snapshots, lane: int, golden: int) -> bool:
    if number(buffer, at, at.retired, lane) != kept.retired[golden]:
        return False
    word, shift = lane % at.plane_words, lane // at.plane_words
    for plane in range((at.watchers - at.state) // at.plane_words):
        if buffer[at.state + plane * at.plane_words + word] >> shift & 1 != kept.bits[golden, plane]:
            return False
    for place in range(len(kept.varied)):
        if buffer[at.rows[kept.varied[place]] + lane] != kept.words[golden, place]:
            return False
    place = 0
    for index in range(len(at.rows)):
        if place < len(kept.varied) and kept.varied[place] == index:
            place += 1
        elif buffer[at.rows[index] + lane] != buffer[at.rows[index] + golden]:
            return False
    return True


@subroutine
def effects_differ(buffer: np.ndarray, at: Map, kept: Snapshots, lane: int, golden: int) -> bool:
    for plane in at.effects:
        if level(buffer, at, plane, lane) != kept.bits[golden, (plane - at.state) // at.plane_words]:
            return True
    return False
