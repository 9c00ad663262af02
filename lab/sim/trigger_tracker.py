"""Follows every lane's trigger and phase, and says which cycles fall in a capture's window."""

from itertools import pairwise

import numpy as np
from numba.extending import register_jitable

from sidelab._jit import compiled
from sidelab.lab.bench import Window
from sidelab.lab.design import Probes
from sidelab.lab.sim.layout import BufferLayout

#: A lane is HUNG from the start if the operation before its own never ended.
RUNNING, DONE, TRAPPED, STOPPED, HUNG = range(5)
_NEVER = 1 << 62
_LANE = np.dtype(
    [(name, np.int64) for name in ("state", "levels", "since", "cycles", "visits", "selected", "samples")]
)


class TriggerTracker:
    def __init__(self, probes: Probes, layout: BufferLayout, lanes: int, window: Window) -> None:
        #: To record, in this order.
        self.wires = [probes.trigger, probes.done, *probes.traps, *filter(None, [probes.phase])]
        self.traps = len(probes.traps)
        self.lanes = np.zeros(lanes, _LANE)
        self.cycle = 0
        self._levels = np.zeros(
            (sum(len(layout.wires[wire]) for wire in self.wires), layout.plane_words), np.uint32
        )
        last_visit, end = (_NEVER if limit is None else limit for limit in (window.last_visit, window.end))
        phase = -1 if window.phase is None else window.phase
        self._window = phase, window.first_visit, last_visit, window.start, end
        self._visits = [np.zeros((0, 3), np.int64)]

    @property
    def running(self) -> np.ndarray:
        return self.lanes["state"] == RUNNING

    def advance(self, planes: np.ndarray) -> np.ndarray:
        """Takes the next block's recording, and returns its spans in the window, for `Probe.sample`."""
        spans, visits = _follow(planes, self._levels, self.lanes, self.traps, self._window)
        self._visits.append(visits.copy())
        self.cycle += len(planes)
        return spans

    def would_sample(self, planes: np.ndarray) -> bool:
        """Whether the window has opened by the end of `planes`, were they the next block."""
        lanes = self.lanes.copy()
        _follow(planes, self._levels.copy(), lanes, self.traps, self._window)
        return bool(lanes["samples"].any())

    def phases(self) -> list[np.ndarray]:
        """For each lane, rows of (phase, first cycle, end cycle)."""
        visits = np.concatenate(self._visits)
        visits = visits[np.argsort(visits[:, 0], kind="stable")]
        lane = visits[:, 0]
        last = np.append(lane[1:] != lane[:-1], True)[: len(lane)]
        ends = np.where(last, self.lanes["cycles"][lane], np.roll(visits[:, 2], -1))
        named = visits[:, 1] > 0
        rows = np.column_stack([visits[:, 1:], ends])[named]
        bounds = np.searchsorted(lane[named], np.arange(len(self.lanes) + 1)).tolist()
        return [rows[first:end] for first, end in pairwise(bounds)]


@register_jitable
def _set_row(table: np.ndarray, row: int, values: tuple[int, ...]) -> None:
    """Numba takes seconds to compile `table[row] = values`."""
    for column in range(len(values)):
        table[row, column] = values[column]


@register_jitable
def _changes(planes: np.ndarray, levels: np.ndarray, lanes: int) -> list[tuple[int, int, int]]:
    """(cycle, lane, its new levels as one number) for each change, and for each lane at the block's end."""
    cycles, wires, words = planes.shape
    events = []
    flat_planes, flat_levels = planes.reshape(cycles, wires * words), levels.reshape(-1)
    for cycle in range(cycles):
        # Most cycles change nothing, which this loop finds by whole vectors.
        moved = np.uint32(0)
        for place in range(wires * words):
            moved = np.uint32(moved | flat_planes[cycle, place] ^ flat_levels[place])
        for word in range(words if moved else 0):
            changed = 0
            for wire in range(wires):
                changed |= planes[cycle, wire, word] ^ levels[wire, word]
                levels[wire, word] = planes[cycle, wire, word]
            for bit in range(32 if changed else 0):
                if changed >> bit & 1 and bit * words + word < lanes:
                    number = 0
                    for wire in range(wires):
                        number |= (levels[wire, word] >> bit & 1) << wire
                    events.append((cycle, bit * words + word, number))
    for lane in range(lanes):
        events.append((cycles, lane, -1))
    return events


@compiled()
def _follow(
    planes: np.ndarray,
    last_levels: np.ndarray,
    lanes: np.ndarray,
    traps: int,
    window: tuple[int, int, int, int, int],
) -> tuple[np.ndarray, np.ndarray]:
    phase, first_visit, last_visit, start, end = window
    cycles, events = len(planes), _changes(planes, last_levels, len(lanes))
    spans, visits = np.empty((len(events), 5), np.int64), np.empty((len(events), 3), np.int64)
    span_count = visit_count = 0
    for event in range(len(events)):
        cycle, index, levels = events[event]
        lane = lanes[index]
        if lane.state != RUNNING:
            continue
        triggered, current = lane.levels & 1, lane.levels >> 2 + traps
        length = (cycle - lane.since) * triggered
        if phase < 0 or (current == phase and lane.visits >= first_visit):
            length = min(length, end - lane.selected)
            skipped = max(0, start - lane.selected)
            if skipped < length:
                first, last = lane.since + skipped, lane.since + length
                _set_row(spans, span_count, (index, first, last, lane.samples, lane.cycles + skipped))
                span_count += 1
                lane.samples += length - skipped
            lane.selected += length
        lane.cycles += length
        lane.since = cycle % cycles
        if lane.selected == end:
            lane.state = STOPPED
        elif levels >= 0:
            following = levels >> 2 + traps
            if levels >> 2 & (1 << traps) - 1:
                lane.state = TRAPPED
            elif levels & 2:
                lane.state = DONE
            elif triggered and current == phase != following and lane.visits >= last_visit:
                lane.state = STOPPED
            elif levels & 1 and (following != current or not triggered):
                lane.visits += following == phase
                _set_row(visits, visit_count, (index, following, lane.cycles))
                visit_count += 1
            lane.levels = levels
    return spans[:span_count], visits[:visit_count]
