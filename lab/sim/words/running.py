"""Runs a program on a simulation's buffer. Lanes that are alike are one run, and cost as much as one."""

from collections.abc import Iterable

import numpy as np

from sidelab.lab.sim.layout import lane_bits
from sidelab.lab.sim.words.interpreter import Runs, interpret
from sidelab.lab.sim.words.packing import WORD_BITS
from sidelab.lab.sim.words.program import LANES, Program

#: Multipliers' toggles are counted after this many cycles, for which their logs have room.
_LOGGED_CYCLES = 2047


class WordRunner:
    """Between calls the buffer is as a kernel of lanes leaves it. It is read again only after a `wake`."""

    def __init__(self, program: Program, buffer: np.ndarray, memories: Iterable[np.ndarray]) -> None:
        self.program, self.buffer, self.memories = program, buffer, list(memories)
        words, arrays = len(program.code.operations) - 1, len(program.arrays)
        self.all_flags = _as_words(np.arange(-(-words // WORD_BITS) * WORD_BITS)[None] < words)
        self.runs = Runs(
            np.zeros(1, np.uint32),
            np.zeros((1, words), np.uint64),
            self.all_flags.copy(),
            np.zeros((1, 2 * program.layout.counter_groups), np.uint64),
            np.zeros((1, arrays, 2), np.uint64),
            np.zeros((1, arrays), np.int64),
        )
        self.run_of_lane = np.zeros(LANES, np.intp)

    def forget(self) -> None:
        """Lets lanes with different pasts be one run. The next cycle's counts then mean nothing."""
        self.run_of_lane[:] = 0

    def run(
        self, stops: list[int], pending: int, recorded: list[int], record: np.ndarray, counts: np.ndarray
    ) -> int:
        """Fills `record` (cycle, plane) and `counts` (cycle, group, lane), and returns the cycles done.

        It stops as `interpret` does, on the planes `stops`.
        """
        if not len(record):
            return 0
        program, groups = self.program, self.program.layout.counter_groups
        given = self._load() if self.buffer[0] else np.zeros((0, 0), np.uint64)
        runs, watched, done, stopped = self.runs, program.places[stops + recorded], 0, False
        logs = np.empty((*runs.changes.shape, 1 + min(len(record), _LOGGED_CYCLES), 3), np.uint64)
        while done < len(record) and not stopped:
            block = record[done : done + _LOGGED_CYCLES]
            sums = np.empty((len(block), len(runs.lanes), groups), np.uint32)
            cycles, stopped = interpret(
                program.code, runs, given, self.buffer, logs, watched, len(stops), pending, block, sums
            )
            self._count_products(logs, sums if counts.size else None)
            if counts.size:
                counts[done : done + cycles] = sums[:cycles].transpose(0, 2, 1)[:, :, self.run_of_lane]
            done, given = done + cycles, np.zeros((0, 0), np.uint64)
        word, bit = program.places.T
        levels = (runs.words.take(word.view(np.int64), axis=1) >> bit & 1).astype(np.uint32)
        self.buffer[: len(word)] = (levels * runs.lanes[:, None]).sum(axis=0, dtype=np.uint32)
        return done

    def _load(self) -> np.ndarray:
        """Splits the runs whose lanes have come to differ, and returns the words of their state."""
        layout, state_bits = self.program.layout, self.program.state_bits
        bits = lane_bits(self.buffer[layout.first_state :][: layout.state_planes, None]).T
        leaders: dict[tuple[object, ...], int] = {}
        followed = [
            leaders.setdefault(
                (run, bits[lane].tobytes(), *(tables[:, :, lane].tobytes() for tables in self.memories)), lane
            )
            for lane, run in enumerate(self.run_of_lane)
        ]
        first, run_of_lane = np.unique(followed, return_inverse=True)
        self.runs = Runs(*(rows[self.run_of_lane[first]] for rows in self.runs))
        self.run_of_lane = run_of_lane
        self.runs.lanes[:] = np.bincount(run_of_lane, 2.0 ** np.arange(LANES))
        self.runs.flags[:] = self.all_flags
        given = np.zeros((len(first), (state_bits.max() // WORD_BITS + 1) * WORD_BITS), np.uint8)
        given[:, state_bits[:-1]], given[:, state_bits[-1]] = bits[first], 1
        return _as_words(given)

    def _count_products(self, logs: np.ndarray, sums: np.ndarray | None) -> None:
        runs = self.runs
        for run, index in zip(*np.nonzero(runs.changes), strict=True):
            log = logs[run, index, : runs.changes[run, index] + 1]
            log[0, :2], runs.operands[run, index] = runs.operands[run, index], log[-1, :2]
            if sums is not None:
                self.program.arrays[index].count_toggles(log[:, :2], log[1:, 2].view(np.int64), sums[:, run])
        runs.changes[:] = 0


def _as_words(bits: np.ndarray) -> np.ndarray:
    return np.packbits(bits, axis=1, bitorder="little").view(np.uint64)
