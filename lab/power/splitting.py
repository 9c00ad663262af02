"""Counts the toggles of several groups of nets in one simulation: by class of net, or by block."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sidelab.lab.batches import Executions, Replies
from sidelab.lab.bench import Window
from sidelab.lab.design import Design
from sidelab.lab.errors import UsageError, unknown
from sidelab.lab.netlist.graph import Netlist
from sidelab.lab.power.model import MAX_RESPONSE_CYCLES, PowerModel
from sidelab.lab.power.net_classes import CLASSES, basic_classes, find_owners, finer_classes
from sidelab.lab.sim.choosing import choose_lanes
from sidelab.lab.sim.groups import in_group
from sidelab.lab.sim.loaded import Weighting, loaded
from sidelab.lab.sim.starting import collect_replies, start_executions

#: The cycles before a window that can still show in its samples.
HISTORY = MAX_RESPONSE_CYCLES - 1
MAX_BLOCKS, _CHOSEN_BLOCKS = 15, 7
#: The nets that no named block has.
REST = "(rest)"
_LANE_CYCLES, _SHOWN_NAMES = 1 << 15, 24


@dataclass(frozen=True)
class ByClass:
    """A group for each of `CLASSES`, in which a toggle counts 1."""

    finer: bool = True

    def weigh_nets(self, netlist: Netlist) -> dict[int, int]:
        classes = (finer_classes if self.finer else basic_classes)(netlist)
        return {net: in_group(1, CLASSES.index(name)) for net, name in classes.items()}


@dataclass(frozen=True)
class ByBlock:
    """A group for each block and one for the rest. A net is in the innermost block that drives it."""

    model: PowerModel
    blocks: tuple[str, ...]

    def weigh_nets(self, netlist: Netlist) -> dict[int, int]:
        owners, numbers = find_owners(netlist), {name: number for number, name in enumerate(self.blocks)}
        groups = {
            owner: next((numbers[path] for path in _paths(owner)[::-1] if path in numbers), len(numbers))
            for owner in set(owners.values())
        }
        weights = self.model.weigh_nets(netlist)
        return {net: in_group(weight, groups[owners[net]]) for net, weight in weights.items()}


def choose_blocks(netlist: Netlist, model: PowerModel, named: list[str]) -> tuple[str, ...]:
    """Those `named`. Without any, the heaviest, with those opened that have over a third of all weight."""
    owners, sizes, children = find_owners(netlist), Counter[str](), dict[str, set[str]]()
    by_owner = Counter[str]()
    for net, weight in model.weigh_nets(netlist).items():
        by_owner[owners[net]] += weight
    for owner, weight in by_owner.items():
        paths = ["", *_paths(owner)]
        sizes.update(dict.fromkeys(paths, weight))
        for outer, inner in pairwise(paths):
            children.setdefault(outer, set()).add(inner)
    if len(named := list(dict.fromkeys(named))) > MAX_BLOCKS:
        raise UsageError(f"`by_block=` takes up to {MAX_BLOCKS} blocks, not {len(named)}")
    if stray := [name for name in named if not name or name not in sizes]:
        outermost = sorted(sizes.keys() - {""}, key=lambda name: (name.count("."), -sizes[name], name))
        raise unknown("block", stray[0], outermost[:_SHOWN_NAMES])
    opened = [name for name in children if 3 * sizes[name] > sizes[""]]
    # What an opened block keeps for itself competes with its parts.
    left = {name: sizes[name] for outer in opened for name in children[outer]}
    left |= {name: by_owner[name] for name in opened if name}
    heaviest = sorted((name for name in left if left[name]), key=lambda name: (-left[name], name))
    return tuple(named or sorted(heaviest[:_CHOSEN_BLOCKS]))


def _paths(instance: str) -> list[str]:
    """From the outermost block down to the instance. An array of instances is a block too."""
    return [instance[: end.start()] for end in re.finditer(r"[.\[]|$", instance) if end.start()]


class GroupCounts(NamedTuple):
    #: (execution, group, `HISTORY` + cycle of the window), with zeros after the last.
    counts: np.ndarray
    cycles: np.ndarray
    replies: Replies


def count_groups(
    design: Design, executions: Executions, max_cycles: int, window: Window, weighting: Weighting, groups: int
) -> GroupCounts:
    """The cycles that a trace would have. Those before them are only kept for a window's first stretch."""
    lanes = choose_lanes(design, executions, max_cycles, weighting)
    passes = [
        _count_pass(design, executions[first : first + lanes], lanes, max_cycles, window, weighting, groups)
        for first in range(0, len(executions), lanes)
    ]
    cycles = np.concatenate([each.cycles for each in passes])
    counts = np.zeros((len(executions), groups, HISTORY + cycles.max()), np.float32)
    for first, each in zip(range(0, len(executions), lanes), passes, strict=True):
        counts[first : first + lanes, :, : each.counts.shape[2]] = each.counts
    statuses = np.concatenate([each.replies.statuses for each in passes])
    outputs = np.concatenate([each.replies.outputs for each in passes])
    return GroupCounts(counts, cycles, Replies(statuses, outputs))


def _count_pass(
    design: Design,
    executions: Executions,
    lanes: int,
    max_cycles: int,
    window: Window,
    weighting: Weighting,
    groups: int,
) -> GroupCounts:
    simulation, count = loaded(design).booted(lanes, weighting), len(executions)
    tracker = start_executions(design, simulation, executions, window, max_cycles)
    recent = np.zeros((count, groups, HISTORY), np.float32)
    kept: list[list[np.ndarray]] = [[] for _ in range(count)]
    while tracker.cycle < max_cycles and tracker.running.any():
        cycles = min(_LANE_CYCLES // lanes, max_cycles - tracker.cycle)
        recording = simulation.run(cycles, until=design.probes.done, record=tracker.wires, toggles=True)
        block = np.zeros((count, groups, HISTORY + recording.cycles), np.float32)
        block[:, :, :HISTORY] = recent
        block[:, : recording.group_counts.shape[1], HISTORY:] = recording.group_counts[:, :, :count].T
        if tracker.cycle == 0:
            block[:, :, HISTORY] = 0  # nets had no earlier values to differ from
        for lane, first, end, position, _ in tracker.advance(recording.planes).tolist():
            kept[lane].append(block[lane, :, first + (HISTORY if position else 0) : HISTORY + end].copy())
        recent = block[:, :, -HISTORY:]
    lengths = tracker.lanes["samples"]
    counts = np.zeros((count, groups, HISTORY + lengths.max()), np.float32)
    for row, pieces, length in zip(counts, kept, lengths, strict=True):
        if pieces:
            np.concatenate(pieces, axis=1, out=row[:, : HISTORY + length])
    size = int(executions.output_bytes.max())
    return GroupCounts(counts, lengths, collect_replies(design, simulation, tracker, size))
