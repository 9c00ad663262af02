"""Finds flip-flops with a common enable, so that their logic is skipped while they hold in every lane."""

from collections import Counter, defaultdict
from functools import cache
from itertools import product

from sidelab.lab.sim.netlist import Netlist
from sidelab.lab.sim.simplify import evaluate
from sidelab.lab.sim.steps import Enter, Evaluate, Hold, Holding, Leave, Step, Test, operands

_FEWEST_FLIP_FLOPS = 8
_DEEPEST_CHOICE = 4


def add_guards(netlist: Netlist, steps: list[Step], needed_later: set[int]) -> list[Step]:
    """The same steps, with those that serve only one guard's flip-flops moved under it."""
    holds = [step for step in steps if isinstance(step, Hold) and step.q not in needed_later]
    candidates = {hold.q: _holdings(netlist, hold.net, hold.q, _DEEPEST_CHOICE) for hold in holds}
    popular = Counter(holding for holdings in candidates.values() for holding in holdings)
    chosen = {
        q: max(sorted(holdings), key=popular.__getitem__) for q, holdings in candidates.items() if holdings
    }
    sizes = Counter(chosen.values())
    guard_of = {q: holding for q, holding in chosen.items() if sizes[holding] >= _FEWEST_FLIP_FLOPS}

    # The empty holding stands for no guard.
    serves: dict[int, set[Holding]] = defaultdict(set)
    for net in needed_later.union(net for holding in guard_of.values() for net, _ in holding):
        serves[net].add(())
    groups: dict[Holding, list[Step]] = defaultdict(list)
    for step in reversed(steps):
        guard: Holding = ()
        if isinstance(step, Hold):
            guard = guard_of.get(step.q, ())
        elif isinstance(step, Evaluate) and step.net in netlist.gates and len(serves[step.net]) == 1:
            (guard,) = serves[step.net]
        groups[guard].append(step)
        for net in operands(step, netlist):
            serves[net].add(guard)

    ordered = groups.pop((), [])[::-1]
    ordered += [Test(guard) for guard in groups]
    # Readers go first, so that a pipeline's stages can be updated in place.
    while groups:
        waiting = Counter(own for q, own in guard_of.items() if groups.keys() & serves[q] - {own})
        guard = min(groups, key=waiting.__getitem__)
        ordered += [Enter(guard), *groups.pop(guard)[::-1], Leave()]
    return ordered


def _holdings(netlist: Netlist, net: int, q: int, depth: int) -> set[Holding]:
    """The ways in which levels of other nets make `net` equal `q`."""
    if net == q:
        return {()}
    gate = netlist.gates.get(net)
    if gate is None or not depth:
        return set()
    return {
        tuple(sorted({*inner, *((gate.inputs[place], level) for place, level in levels)}))
        for passed, levels in _passages(gate.table, len(gate.inputs))
        for inner in _holdings(netlist, gate.inputs[passed], q, depth - 1)
    }


@cache
def _passages(table: int, inputs: int) -> list[tuple[int, Holding]]:
    """Each input that a gate can pass on unchanged, with the fewest levels of the others that it takes."""
    passages: list[tuple[int, Holding]] = []
    choices = product((None, 0, 1), repeat=inputs)
    for fixed in sorted(choices, key=lambda levels: -levels.count(None)):
        levels = tuple((place, level) for place, level in enumerate(fixed) if level is not None)
        rows = [list(row) for row in product((0, 1), repeat=inputs) if all(row[p] == v for p, v in levels)]
        for passed in (place for place in range(inputs) if fixed[place] is None):
            known = any(other == passed and set(fewer) <= set(levels) for other, fewer in passages)
            if not known and all(evaluate(table, row) == row[passed] for row in rows):
                passages.append((passed, levels))
    return passages
