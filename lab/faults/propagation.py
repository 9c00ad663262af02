"""Follows one execution closely: the values of its signals, and where a fault makes it diverge."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sidelab.lab.design import Commit, Execution
from sidelab.lab.errors import UsageError, unknown
from sidelab.lab.faults import lanes
from sidelab.lab.faults.lanes import Map, compiled
from sidelab.lab.faults.machine import Machine
from sidelab.lab.faults.monitors import RETIRED
from sidelab.lab.sim.codegen.stepping import run_cycle, run_cycles
from sidelab.lab.sim.simulation import as_integers

_BLOCK = 4096
_GOOD, _FAULTY = 0, 1


class Event(NamedTuple):
    """A step in a fault's course."""

    #: From the moment that the input is handed over.
    cycle: int
    #: A register, a memory, or the name of a commit.
    name: str
    what: str
    #: Of the last instruction that had retired.
    address: int


def _run_to(machine: Machine, execution: Execution, cycle: int) -> None:
    machine.start([execution], np.zeros(machine.width, int))
    machine.simulation.run(cycle)


def watch(machine: Machine, execution: Execution, name: str, cycles: range, word: int = 0) -> np.ndarray:
    """A register, wire or word of a memory in each of `cycles`, counted from the handing over."""
    layout, simulation = machine.layout, machine.simulation
    if name in machine.slices:
        (memory, shift), storage = machine.slices[name], next(s for s in machine.storage if s.name == name)
        if word not in storage.words:
            raise UsageError(f"the memory {name} has no word {word}")
        tables, shifts = np.divmod(shift + np.array(storage.bits), 32)
        offsets = layout.table_offset(layout.memories[memory], tables) + word * layout.row_words
        masks = 1 << shifts
    elif planes := layout.registers.get(name) or layout.wires.get(name):
        offsets, masks = np.maximum(planes, 0) * layout.plane_words, np.array(planes) >= 0
    else:
        raise unknown("signal", name, [*layout.registers, *machine.slices, *machine.netlist.wires])
    # A wire shows the cycle that was simulated last, and storage the one that comes next.
    is_wire = name not in layout.registers and name not in machine.slices
    _run_to(machine, execution, cycles.start + is_wire)
    values = [np.zeros(0, np.int64)]
    for first in range(cycles.start, cycles.stop, _BLOCK):
        record = np.empty((1 + min(_BLOCK, cycles.stop - first), len(offsets), 1), np.uint32)
        record[0, :, 0], no_counts = machine.buffer[offsets], np.empty((0, 0), np.uint32)
        run_cycles(simulation.kernel.address, machine.buffer, -1, offsets, record[1:], 0, no_counts)
        values.append(as_integers(record[:-1, :, 0] & masks != 0))
    return np.concatenate(values)[:: cycles.step]


def diverge(
    machine: Machine, execution: Execution, fault: np.ndarray, ends: Sequence[int]
) -> tuple[Event | None, Event | None]:
    """The first other storage to differ, and the first commit that does.

    `fault` is a set of INJECTIONs in the order of time. `ends` has the good and the faulty run's cycles.
    """
    commits, first = machine.design.probes.commits, int(fault["cycle"][0])
    _run_to(machine, execution, first)
    spread, streams = None, [_Stream(machine, commit) for commit in commits]
    for cycle, record, found in _blocks(machine, fault, range(first, max(ends)), min(ends)):
        spread = spread or found
        for stream in streams:
            stream.extend(cycle, record, ends)
        if spread and (not streams or any(stream.first_difference(False) for stream in streams)):
            break
    whole = cycle + len(record) >= max(ends)
    effects = filter(None, (stream.first_difference(whole) for stream in streams))
    return spread, min(effects, key=lambda effect: effect.cycle, default=None)


def _recorded(machine: Machine) -> dict[str, list[int]]:
    wires = (wire for commit in machine.design.probes.commits for wire in commit.valid + commit.data)
    return {RETIRED: machine.layout.registers.get(RETIRED, [])} | {w: machine.layout.wires[w] for w in wires}


def _blocks(
    machine: Machine, fault: np.ndarray, cycles: range, both_run: int
) -> Iterator[tuple[int, np.ndarray, Event | None]]:
    """(first cycle, the recorded bits as (cycle, lane, bit), the spread if it is in this block)."""
    at, layout = machine.at, machine.layout
    offsets = np.array([plane for planes in _recorded(machine).values() for plane in planes], np.int64)
    targets = {machine.storage[site].name for site in fault["site"]}
    owners = {
        plane * at.plane_words: storage.name
        for storage in machine.storage
        for plane in layout.registers.get(storage.name, [])
        if plane >= 0 and storage.name not in targets
    }
    others, found = np.array(list(owners), np.int64), np.array([-1, -1, -1])
    for first in cycles[::_BLOCK]:
        record = np.empty((min(_BLOCK, cycles.stop - first), 2, len(offsets)), np.uint8)
        known, address = found[0] >= 0, machine.simulation.kernel.address
        _follow(address, machine.buffer, at, fault, first, others, offsets * at.plane_words, record, found)
        cycle, plane, site = found.tolist()
        spread = None
        if cycle >= 0 and not known and first + cycle < both_run:
            name = owners[plane] if plane >= 0 else machine.storage[site].name
            retired = int(as_integers(record[cycle, _GOOD, : len(at.retired)]))
            spread = Event(first + cycle + 1, name, "is the next to differ", retired)
        yield first, record, spread


@compiled
def _follow(
    address: int,
    buffer: np.ndarray,
    at: Map,
    faults: np.ndarray,
    first: int,
    others: np.ndarray,
    offsets: np.ndarray,
    record: np.ndarray,
    found: np.ndarray,
) -> None:
    """Notes in `found` the cycle, and the plane of `others` or the memory's site, that differs first."""
    for cycle in range(len(record)):
        for fault in faults:
            if fault.cycle == first + cycle or (fault.lasting and fault.cycle < first + cycle):
                lanes.apply_fault(buffer, at, fault, _FAULTY)
                lanes.wake(buffer, at)
        run_cycle(address, buffer)  # type: ignore[call-arg]
        for index in range(len(offsets)):
            for lane in (_GOOD, _FAULTY):
                record[cycle, lane, index] = buffer[offsets[index] + lane] & 1
        if found[0] < 0:
            for plane in others:
                if (buffer[plane + _GOOD] ^ buffer[plane + _FAULTY]) & 1:
                    found[0], found[1] = cycle, plane
                    break
            memories = lanes.written_apart(buffer, at, _FAULTY, _GOOD)
            for port in at.write_ports:
                if found[0] < 0 and memories & lanes.memory_flag(port.memory) and port.site != faults[0].site:
                    found[0], found[2] = cycle, port.site


class _Stream:
    """The commits of one kind that both runs have made, less those on which they agree."""

    def __init__(self, machine: Machine, commit: Commit) -> None:
        self.commit, self.columns, position = commit, {}, 0
        for name, planes in _recorded(machine).items():
            self.columns[name] = slice(position, position := position + len(planes))
        #: For each run, rows of (cycle, address, data).
        self.pending: tuple[list[tuple[int, int, tuple[int, ...]]], ...] = ([], [])

    def extend(self, first: int, record: np.ndarray, ends: Sequence[int]) -> None:
        for lane, pending in enumerate(self.pending):
            bits = record[: max(0, ends[lane] - first), lane]
            valid = np.ones(len(bits), bool)
            for wire in self.commit.valid:
                valid &= bits[:, self.columns[wire]].all(axis=1)
            names = RETIRED, *self.commit.data
            addresses, *data = (as_integers(bits[valid, self.columns[name]]).tolist() for name in names)
            pending += zip(
                (first + np.flatnonzero(valid)).tolist(), addresses, zip(*data, strict=True), strict=True
            )
        good, faulty = self.pending
        differing = (index for index, (a, b) in enumerate(zip(good, faulty, strict=False)) if a[2] != b[2])
        agreed = next(differing, min(len(good), len(faulty)))
        del good[:agreed], faulty[:agreed]

    def first_difference(self, at_end: bool) -> Event | None:
        good, faulty = (pending[0] if pending else None for pending in self.pending)
        if not (shown := faulty or good) or not (at_end or (good and faulty)):
            return None
        wrong, right = (" ".join(f"{n:x}" for n in each[2]) if each else "nothing" for each in (faulty, good))
        return Event(shown[0], self.commit.name, f"commits {wrong} in place of {right}", shown[1])
