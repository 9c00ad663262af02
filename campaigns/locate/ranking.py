"""From the sums of all batches to signals, blocks, cycles and source lines, each with its largest |t|."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import h5py
import numpy as np

from sidelab.analysis.counted import pooled_t
from sidelab.lab.activity import Activity
from sidelab.lab.retired import KINDS, VISITS
from sidelab.lab.source_lines import SourceLines
from sidelab.lab.watched import Signal

_CHUNK_CELLS = 1 << 16


@dataclass
class Sums:
    """Those of `Activity`. They are integers, so the batches and their order make no difference."""

    toggles: np.ndarray = field(default_factory=lambda: np.zeros((0, 2, 1), np.uint32))
    present: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    sizes: np.ndarray = field(default_factory=lambda: np.zeros(2, np.int64))
    #: By address.
    instructions: dict[int, np.ndarray] = field(default_factory=dict)
    longest: int = 0
    hung: int = 0

    @staticmethod
    def write(shard: h5py.File, activity: Activity, sizes: np.ndarray) -> None:
        cycles = max(1, activity.longest)
        toggles = activity.toggles[:cycles].astype(np.min_scalar_type(sizes.max()))
        shard.create_dataset("toggles", data=toggles, compression="lzf")
        shard["present"], shard["sizes"] = activity.present[:cycles], sizes
        shard.attrs.update(longest=activity.longest, hung=activity.hung)
        if (instructions := activity.instructions) and instructions.seen.any():
            shard["addresses"] = instructions.base + 4 * np.flatnonzero(instructions.seen)
            shard.create_dataset("instructions", data=instructions.sums[instructions.seen], compression="lzf")

    def add(self, shard: h5py.File) -> None:
        self.toggles = _padded_sum(self.toggles, shard["toggles"][:])
        self.present = _padded_sum(self.present, shard["present"][:])
        self.sizes += shard["sizes"][:]
        self.longest = max(self.longest, int(shard.attrs["longest"]))
        self.hung += int(shard.attrs["hung"])
        if "addresses" in shard:
            for address, sums in zip(shard["addresses"][:].tolist(), shard["instructions"][:], strict=True):
                self.instructions[address] = self.instructions.get(address, 0) + sums

    @property
    def tests(self) -> int:
        compared = sum(int(sums[..., 0].all(axis=-1).sum()) for sums in self.instructions.values())
        return self.toggles[:, 0].size + compared


def _padded_sum(total: np.ndarray, more: np.ndarray) -> np.ndarray:
    if len(more) > len(total):
        total, more = more.astype(total.dtype), total
    total[: len(more)] += more
    return total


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


class LeakingLine(NamedTuple):
    function: str
    file: str
    line: int
    #: One of `retired.KINDS`.
    kind: str
    max_t: float
    #: The instruction with that |t|, and its visit, counted from 1.
    address: int
    visit: int


def signal_heights(sums: Sums, signals: Sequence[Signal], threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The largest |t| of each signal's bits, (cycle, signal), and the number of its bits that ever leak."""
    cycles, _, nets = sums.toggles.shape
    starts, rows = np.cumsum([0, *(signal.bits for signal in signals[:-1])]), max(1, _CHUNK_CELLS // nets)
    heights, leaking = np.zeros((cycles, len(signals)), np.float32), np.zeros(nets, bool)
    for first in range(0, cycles, rows):
        toggles = sums.toggles[first : first + rows].swapaxes(0, 1)
        # A toggle is its own square.
        t = pooled_t(sums.present[first : first + rows].T[..., None], toggles, toggles).astype(np.float32)
        heights[first : first + rows] = np.maximum.reduceat(t, starts, axis=1)
        leaking |= (t > threshold).any(axis=0)
    return heights, np.add.reduceat(leaking, starts, dtype=int)


def ranked_signals(
    signals: Sequence[Signal], heights: np.ndarray, leaking_bits: np.ndarray, threshold: float, start: int
) -> list[tuple[LeakingSignal, int]]:
    """Each with its column of `heights`. Storage that leaks comes before the logic around it."""
    rows = []
    for index, (signal, column) in enumerate(zip(signals, heights.T, strict=True)):
        cycles = np.flatnonzero(column > threshold)
        row = LeakingSignal(
            **signal._asdict(),
            cycle=start + int(column.argmax()),
            max_t=round(float(column.max()), 2),
            leaks=bool(len(cycles)),
            leaking_bits=int(leaking_bits[index]),
            leaking_cycles=len(cycles),
            first_cycle=start + int(cycles[0]) if len(cycles) else None,
        )
        rows.append((row, index))
    return sorted(rows, key=lambda row: (not row[0].leaks, row[0].leaks and is_logic(row[0]), -row[0].max_t))


def is_logic(signal: LeakingSignal) -> bool:
    return signal.kind in ("wire", "logic")


def leaking_lines(sums: Sums, elf: bytes, threshold: float) -> list[LeakingLine]:
    """One row for each line and kind. Branches come first, then addresses: time and caches show those."""
    lines, rows = SourceLines(elf), []
    for address, cells in sorted(sums.instructions.items()):
        t = pooled_t(*cells.transpose(3, 2, 0, 1))
        for kind in np.flatnonzero(t.max(axis=0) > threshold):
            slot = int(t[:, kind].argmax())
            height = round(float(t[slot, kind]), 2)
            rows.append(LeakingLine(*lines.at(address), KINDS[kind], height, address, VISITS[slot] + 1))
    rows.sort(key=lambda row: (min(KINDS.index(row.kind), 2), -row.max_t))
    distinct: dict[tuple[object, ...], LeakingLine] = {}
    for row in rows:
        distinct.setdefault(row[:4], row)
    return list(distinct.values())
