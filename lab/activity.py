"""Counts, for two groups of executions, how often each net toggles in each cycle."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from sidelab.lab.batches import Executions
from sidelab.lab.bench import Window
from sidelab.lab.compiling import compiled
from sidelab.lab.design import Design
from sidelab.lab.follower import RUNNING, Follower
from sidelab.lab.retired import InstructionSums
from sidelab.lab.watched import WIRE, watched

#: Nets times cycles. The cycles of a window beyond this are left out.
MAX_CELLS = 1 << 24
_BLOCK_BYTES = 1 << 20


class Activity:
    """Cycles count from the start of the window."""

    def __init__(self, design: Design, window: Window | None, max_cycles: int) -> None:
        self.design, self.window, self.max_cycles = design, window or Window(), max_cycles
        self.watched = watched(design)
        cycles = min(max_cycles, max(1, MAX_CELLS // max(1, self.watched.tested)))
        #: (cycle, group, net)
        self.toggles = np.zeros((cycles, 2, self.watched.tested), np.uint32)
        #: (cycle, group): the executions that were in the window.
        self.present = np.zeros((cycles, 2), np.int64)
        self.instructions = InstructionSums(design) if InstructionSums.applies(design) else None
        #: The longest window of any execution, and how many of them never ended.
        self.longest = self.hung = 0

    def add(self, executions: Executions, groups: np.ndarray) -> None:
        """One pass, so no more executions than lanes."""
        simulation, design, instructions = self.watched.booted(), self.design, self.instructions
        layout, rows = simulation.layout, np.arange(simulation.lanes)
        design.driver.start(simulation, executions[rows * (rows < len(executions))])
        follower = Follower(design.probes, layout, len(executions), self.window)
        followed, commits = follower.wires, instructions.wires if instructions else []
        ends = np.cumsum([sum(len(layout.wires[wire]) for wire in wires) for wires in (followed, commits)])
        if instructions:
            instructions.start(groups)
        previous, counting = None, True
        while follower.cycle < self.max_cycles and follower.running.any():
            # Large enough to hide the cost of a call, and small enough to stay in the cache.
            block = (
                min(256, max(16, _BLOCK_BYTES * 8 // simulation.lanes // len(self.watched.nets)))
                if counting
                else 256
            )
            cycles, wires = (
                min(block, self.max_cycles - follower.cycle),
                [*followed, *commits, *[WIRE] * counting],
            )
            planes = simulation.run(cycles, until=design.probes.done, record=wires).planes
            spans = follower.advance(np.ascontiguousarray(planes[:, : ends[0]]))
            if instructions:
                instructions.advance(planes[:, ends[0] : ends[1]], spans)
            if counting:
                nets = planes.view(np.uint64)
                previous = nets[0] if previous is None else previous
                _count(nets, previous, ends[1], spans, groups, self.toggles, self.present)
                previous = nets[-1]
                counting = bool((follower.lanes["samples"][follower.running] < len(self.toggles)).any())
        self.longest = max(self.longest, int(follower.lanes["samples"].max()))
        self.hung += int((follower.lanes["state"] == RUNNING).sum())


@intrinsic
def _ones(typing_context: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, signature, given: builder.ctpop(given[0])


@compiled()
def _count(
    planes: np.ndarray,
    previous: np.ndarray,
    first_net: int,
    spans: np.ndarray,
    groups: np.ndarray,
    toggles: np.ndarray,
    present: np.ndarray,
) -> None:
    """Lanes whose windows began in the same cycle are counted together, by masks."""
    cycles, _, words = planes.shape
    shifts = spans[:, 3] - spans[:, 1]
    for shift in set(shifts):
        masks = np.zeros((cycles, 2, words), np.uint64)
        for span in range(len(spans)):
            if shifts[span] == shift:
                lane, first, end = spans[span, :3]
                bit, half_word = divmod(lane, 2 * words)
                for cycle in range(first, min(end, len(toggles) - shift)):
                    masks[cycle, groups[lane], half_word // 2] |= np.uint64(1) << np.uint64(
                        bit + half_word % 2 * 32
                    )
                    present[cycle + shift, groups[lane]] += 1
        for cycle in range(cycles):
            if not masks[cycle].any():
                continue
            now, before = planes[cycle, first_net:], (planes[cycle - 1] if cycle else previous)[first_net:]
            mask0, mask1, counts = masks[cycle, 0], masks[cycle, 1], toggles[cycle + shift]
            for net in range(counts.shape[1]):
                count0 = count1 = np.uint64(0)
                for word in range(words):
                    changed = now[net, word] ^ before[net, word]
                    count0 += _ones(changed & mask0[word])  # type: ignore[call-arg]
                    count1 += _ones(changed & mask1[word])
                counts[0, net] += count0
                counts[1, net] += count1
