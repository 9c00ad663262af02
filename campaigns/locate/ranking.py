"""From the |t| of bits to signals, cycles and source lines, each with its largest."""

from collections.abc import Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from sidelab.campaigns.locate.counting import CountedTest
from sidelab.lab.design import Status
from sidelab.lab.inspect.instruction_leakage import KINDS, VISITS
from sidelab.lab.support.source_lines import SourceLines, file_and_line


class LeakingSignal(NamedTuple):
    name: str
    #: Where its |t| is largest.
    cycle: int
    max_t: float
    leaks: bool
    kind: str
    block: str
    source: str
    bits: int
    leaking_bits: int
    leaking_cycles: int
    #: The first of those.
    first_cycle: int | None
    #: Which of "toggles" and "values" leak.
    leaks_in: Sequence[str]


class LeakingLine(NamedTuple):
    function: str
    file: str
    line: int
    #: One of `instruction_leakage.KINDS`.
    kind: str
    max_t: float
    #: The instruction with that |t|, and its visit, counted from 1.
    address: int
    visit: int

    @property
    def source(self) -> str:
        return file_and_line(self.file, self.line)


def first_cycle(test: CountedTest) -> int:
    """That of its first row, counted as `--window` does."""
    window = test.groups.experiment.window
    return (window.start if window else 0) + test.cycles.start


def ranked_signals(test: CountedTest) -> tuple[list[LeakingSignal], np.ndarray]:
    """Storage that leaks comes before the logic around it. With the |t| of each: (cycle, signal)."""
    view, start = test.groups.view, first_cycle(test)
    signals, count = view.signals, sum(signal.bits for signal in view.signals)
    starts = np.cumsum([0, *(signal.bits for signal in signals[:-1])])
    nets = view.by_net(test.nets if len(test.nets) else np.zeros((1, test.nets.shape[1])))
    # Toggles come first, and then values, which the last signals do not have.
    bounds, tested = np.append(starts, count + starts), nets.shape[1]
    heights, values = np.split(np.maximum.reduceat(nets, bounds[bounds < tested], axis=1), [len(starts)], 1)
    heights[:, : values.shape[1]] = np.maximum(heights[:, : values.shape[1]], values)
    leaking = np.pad(nets.max(axis=0) > test.threshold, (0, 2 * count - tested)).reshape(2, -1)
    bits = np.add.reduceat(leaking.any(axis=0), starts, dtype=int)
    ways = np.logical_or.reduceat(leaking, starts, axis=1)
    rows = []
    for index, (signal, column) in enumerate(zip(signals, heights.T, strict=True)):
        cycles = np.flatnonzero(column > test.threshold)
        row = LeakingSignal(
            **signal._asdict(),
            cycle=start + int(column.argmax()),
            max_t=round(float(column.max()), 2),
            leaks=bool(len(cycles)),
            leaking_bits=int(bits[index]),
            leaking_cycles=len(cycles),
            first_cycle=start + int(cycles[0]) if len(cycles) else None,
            leaks_in=list(compress(("toggles", "values"), ways[:, index])),
        )
        rows.append(row)
    order = sorted(
        range(len(rows)),
        key=lambda i: (not rows[i].leaks, rows[i].leaks and is_logic(rows[i]), -rows[i].max_t),
    )
    return [rows[index] for index in order], heights[:, order]


def is_logic(signal: LeakingSignal) -> bool:
    return signal.kind in ("wire", "cell", "logic")


def leaking_lines(test: CountedTest) -> list[LeakingLine]:
    """One row for each line and kind. Branches come first, then addresses: time and caches show those."""
    heights = test.instructions.reshape(-1, len(KINDS), 32).max(axis=2)
    if not len(leaking := np.argwhere(heights > test.threshold)):
        return []
    elf = test.groups.experiment.target.design.elf
    assert elf
    at, rows = cache(SourceLines(elf).at), []
    for row, kind in leaking.tolist():
        address, slot = divmod(int(test.counts.keys[row]), len(VISITS))
        height = round(float(heights[row, kind]), 2)
        rows.append(LeakingLine(*at(address), KINDS[kind], height, address, VISITS[slot] + 1))
    rows.sort(key=lambda row: (min(KINDS.index(row.kind), 2), -row.max_t))
    distinct: dict[tuple[object, ...], LeakingLine] = {}
    for line in rows:
        distinct.setdefault(line[:4], line)
    return list(distinct.values())


def leaking_outcomes(test: CountedTest) -> list[str]:
    """Named as `tvla` names them."""
    statuses, reached = np.split(test.outcomes[:, 0] > test.threshold, [len(Status)])
    return [
        *(["duration"] if reached.any() else []),
        *(f"status {status}" for status in compress(Status, statuses)),
    ]


def name_strongest(test: CountedTest) -> str:
    """A sentence on the first thing that leaks."""
    cause, signal = f"the {test.groups.contrast.name}", ranked_signals(test)[0][0]
    if signal.leaks:
        way = "switching" if "toggles" in signal.leaks_in else "value"
        what, height = f"The {way} of {signal.name} in cycle {signal.cycle:,}", signal.max_t
    elif lines := leaking_lines(test):
        what, height = f"The {lines[0].kind} at {lines[0].source}", lines[0].max_t
    else:
        what, height = f"The {leaking_outcomes(test)[0]}", test.max_t
    return f"{what} depends on {cause}, with |t| = {height:,.1f} in {test.executions:,} executions."
