"""Where in a probe's cone some signals meet, and how they get there."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from sidelab.lab.netlist.cells import AND, MUX, OR, XOR
from sidelab.lab.probing.graph import GATE, INNER, Label, ProbedGraph

_OPERATORS = {(AND, 2): "AND", (OR, 2): "OR", (XOR, 2): "XOR", (0b1001, 2): "XNOR", (MUX, 3): "multiplexer"}
#: The signals that a drawing has room for, and the gates in a row that it shows of a longer path.
_DRAWN_SIGNALS, _DRAWN_GATES = 12, 2


@dataclass(frozen=True)
class Branch:
    label: Label
    caption: str
    branches: tuple["Branch", ...]

    @property
    def leaves(self) -> int:
        return sum(branch.leaves for branch in self.branches) or 1

    @property
    def depth(self) -> int:
        return max((1 + branch.depth for branch in self.branches), default=0)


def trace_cone(graph: ProbedGraph, passes: np.ndarray, probe: int, signals: set[int]) -> Branch:
    """The shortest paths to `signals` from the first net in the probe's cone that shows them all."""
    arrays, feeds, readers, pending = graph.arrays, dict[int, list[int]](), dict[int, list[int]](), [probe]
    while pending:
        if (net := pending.pop()) not in feeds:
            feeds[net] = [int(arrays.inputs[edge]) for edge in graph.inputs(net) if passes[edge]]
            pending += feeds[net]
            for source in feeds[net]:
                readers.setdefault(source, []).append(net)
    showing = set(feeds).intersection(*(_reach(readers, net) for net in signals if net in feeds))
    reached = [net for net in _reach(feeds, probe) if net in showing]
    firsts = [net for net in reached if showing.isdisjoint(feeds[net])] or [probe]
    meeting = firsts[0]
    while graph.is_inside_cell(meeting) and meeting != probe:
        meeting = readers[meeting][0]
    parents, children = _reach(feeds, meeting), dict[int, dict[int, None]]()
    for net in sorted(signals & parents.keys())[:_DRAWN_SIGNALS]:
        while net != meeting:
            children.setdefault(parents[net], {})[net], net = None, parents[net]

    def branch(net: int, passed: int) -> Branch:
        while net != meeting and net not in signals and len(children[net]) == 1:
            if arrays.kinds[net] != INNER and passed < _DRAWN_GATES:
                break
            (net,) = children[net]
        inputs = children.get(net, {})
        below = tuple(branch(each, passed + 1 if len(inputs) == 1 else 0) for each in inputs)
        label, gate = graph.label(net), graph.hardware.gates.get(net)
        operator = gate and arrays.kinds[net] == GATE and _OPERATORS.get((gate.table, len(gate.inputs)))
        caption = (
            f"{operator or 'gate'} {label.source}".strip()
            if label.signal.startswith("logic ")
            else str(label)
        )
        return Branch(label, caption, below)

    return branch(meeting, 0)


def _reach(edges: dict[int, list[int]], start: int) -> dict[int, int]:
    """Breadth first: each net with the one from which it was reached."""
    parents, pending = {start: start}, deque([start])
    while pending:
        for other in edges.get(net := pending.popleft(), ()):
            if other not in parents:
                parents[other] = net
                pending.append(other)
    return parents
