"""Finds the flip-flops whose flip provably stays where it is, such as a trap's registers while none is taken.

Say that some flip-flops keep one value through all fault-free runs. If those constants alone block every
path from one of them to other storage and to the probes, and make it keep a flipped value too, then by
induction over the cycles a flip changes nothing else.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from heapq import heapify, heappop, heappush
from itertools import product

from sidelab.lab.netlist.graph import ONE, ZERO, Netlist
from sidelab.lab.netlist.simplify import evaluate

#: A net's level where it is not the same in every cycle.
_VARIES = 2
#: A net's faulty level where it is the fault-free one.
_SAME = 3


def dormant_nets(netlist: Netlist, constants: Mapping[int, int]) -> list[int]:
    """Those of the flip-flop outputs in `constants`, which gives their levels, that are dormant."""
    levels: dict[int, int] = defaultdict(lambda: _VARIES, {ZERO: 0, ONE: 1, **constants})
    users: dict[int, list[int]] = defaultdict(list)
    order = list(netlist.gates)
    for position, (net, gate) in enumerate(netlist.gates.items()):
        levels[net] = _level(gate.table, tuple(levels[source] for source in gate.inputs))
        for source in gate.inputs:
            users[source].append(position)
    seen = set(netlist.wire_nets())
    seen.update(net for memory in netlist.memories for net in memory.port_inputs())
    stored_in: dict[int, set[int]] = defaultdict(set)
    for flip_flop in netlist.flip_flops:
        stored_in[flip_flop.d].add(flip_flop.q)

    def is_dormant(q: int, d: int) -> bool:
        def escapes(net: int) -> bool:
            return net in seen or not stored_in[net] <= {q}

        faulty, pending = {q: 1 - constants[q]}, list(users[q])
        heapify(pending)
        while pending:
            net = order[heappop(pending)]
            gate = netlist.gates[net]
            inputs = tuple((levels[source], faulty.get(source, _SAME)) for source in gate.inputs)
            if net not in faulty and (level := _faulty_level(gate.table, inputs)) != _SAME:
                if escapes(net):
                    return False
                faulty[net] = level
                for user in users[net]:
                    heappush(pending, user)
        return not escapes(q) and faulty.get(d) == faulty[q]

    return [ff.q for ff in netlist.flip_flops if ff.q in constants and is_dormant(ff.q, ff.d)]


def _choices(level: int) -> tuple[int, ...]:
    return (0, 1) if level == _VARIES else (level,)


@cache
def _level(table: int, inputs: tuple[int, ...]) -> int:
    return _common_level({evaluate(table, list(values)) for values in product(*map(_choices, inputs))})


def _common_level(levels: set[int]) -> int:
    return levels.pop() if len(levels) == 1 else _VARIES


@cache
def _faulty_level(table: int, inputs: tuple[tuple[int, int], ...]) -> int:
    """Each input is (its fault-free level, its faulty one)."""
    pairs = (
        [
            (good, bad)
            for good in _choices(level)
            for bad in ((good,) if faulty == _SAME else _choices(faulty))
        ]
        for level, faulty in inputs
    )
    outputs = {
        (evaluate(table, [good for good, _ in case]), evaluate(table, [bad for _, bad in case]))
        for case in product(*pairs)
    }
    return _SAME if all(good == bad for good, bad in outputs) else _common_level({bad for _, bad in outputs})
