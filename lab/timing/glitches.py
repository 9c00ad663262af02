"""Clock and voltage glitches as cycles that are too short for the gates.

The clock's period is twice the design's longest path. Of the two cycles into which an extra edge cuts a
period, one is then always long enough, and the other can have any length up to that path.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sidelab.lab.netlist.graph import Netlist
from sidelab.lab.sim.simulation import ALL, Lanes, RecordedCycles, Snapshot
from sidelab.lab.timing.delays import Timing
from sidelab.lab.timing.simulation import GlitchSimulation

_HALF = 50.0


def cycle_lengths(width: float, offset: float, voltage: bool) -> tuple[float, ...]:
    """The cycles that the design sees in a glitched period, each as a share of its longest path.

    The short one comes first: it is the cycle that would have begun at the edge from which the offset counts.
    Width and offset are in percent of a period. A clock glitch is XORed onto the clock. A voltage glitch
    slows all gates alike for that period, by a factor of 1 / (1 - width / 50).
    """
    if voltage:
        return (2 * (1 - width / _HALF),)
    if offset < 0:
        # The pulse's start is the extra edge. A pulse that covers the clock's own edge delays that.
        return max(-offset, width) / _HALF, (100 + offset) / _HALF
    first = min(offset + width, _HALF)
    return first / _HALF, (100 - first) / _HALF


class ScheduledGlitches(GlitchSimulation):
    """Cuts each lane's cycles short as they come, whoever runs it. They count from the last `load`."""

    def __init__(self, netlist: Netlist, timing: Timing, lanes: int) -> None:
        super().__init__(netlist, timing, lanes)
        self.schedule([])

    def schedule(self, glitches: Sequence[tuple[int, Sequence[float]]]) -> None:
        """For each of the first lanes: a cycle, and `cycle_lengths` from that one on."""
        self._cycle = 0
        self._steps = defaultdict[int, np.ndarray](lambda: np.full(self.lanes, self.period))
        for lane, (first, lengths) in enumerate(glitches):
            for cycle, length in enumerate(lengths, first):
                if length < 1:
                    self._steps[cycle][lane] = self.steps_in(length)
        self._due = np.array([*sorted(self._steps), 1 << 62])

    def load(self, snapshot: Snapshot, lanes: Lanes = ALL) -> None:
        super().load(snapshot, lanes)
        self._cycle = 0

    def _whole_cycles(self, most: int) -> int:
        return min(most, int(self._due[self._due.searchsorted(self._cycle)]) - self._cycle)

    def run(
        self, cycles: int, *, until: str | None = None, record: Sequence[str] = (), toggles: bool = False
    ) -> RecordedCycles:
        parts, end = list[RecordedCycles](), self._cycle + cycles
        while not parts or (self._cycle < end and not (until and self.is_high(until))):
            if (whole := self._whole_cycles(end - self._cycle)) or not cycles:
                parts.append(super().run(whole, until=until, record=record))
            else:
                parts.append(self.run_short(self._steps[self._cycle], record)[0])
            self._cycle += parts[-1].cycles
        planes = np.concatenate([part.planes for part in parts])
        return RecordedCycles(len(planes), planes, np.empty((len(planes), 0, self.lanes), np.uint32))

    def run_until_any(self, cycles: int, planes: Sequence[int], lanes: np.ndarray) -> int:
        """It also stops around a short cycle."""
        if not (whole := self._whole_cycles(cycles)):
            return self.run(min(1, cycles)).cycles
        self._cycle += (done := super().run_until_any(whole, planes, lanes))
        return done
