"""Joins memories that are slices of one, as a cache's four bytes are: a port costs by the word."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from sidelab.lab.netlist.graph import Memory, WritePort

_WORD_BITS = 32


class Slice(NamedTuple):
    memory: str
    #: The place of its bit 0 in that memory's words.
    shift: int


def merge_memories(memories: Sequence[Memory], kept: Container[str]) -> tuple[list[Memory], dict[str, Slice]]:
    """The fewer memories, and where each of the old ones is. Those in `kept` stay as they are."""
    groups: dict[object, list[Memory]] = defaultdict(list)
    slices = {}
    for memory in memories:
        reads = tuple((port.address, port.enable) for port in memory.reads)
        shape = memory.block, memory.first, memory.depth, reads, tuple(port.address for port in memory.writes)
        group = groups[memory.name if memory.name in kept or not memory.writes else shape]
        if not group or group[-1].width + memory.width > _WORD_BITS:
            group.append(memory)
            slices[memory.name] = Slice(memory.name, 0)
        else:
            slices[memory.name] = Slice(group[-1].name, group[-1].width)
            group[-1] = _side_by_side(group[-1], memory)
    return [memory for group in groups.values() for memory in group], slices


def _side_by_side(low: Memory, high: Memory) -> Memory:
    return Memory(
        low.name,
        low.width + high.width,
        low.first,
        [a | b << low.width for a, b in zip(low.initial, high.initial, strict=True)],
        [a._replace(data=a.data + b.data) for a, b in zip(low.reads, high.reads, strict=True)],
        [
            WritePort(a.address, a.data + b.data, a.enables + b.enables)
            for a, b in zip(low.writes, high.writes, strict=True)
        ],
        low.block,
    )
