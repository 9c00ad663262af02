"""Finds flip-flops with a common enable, so that their logic is skipped while they hold in every lane."""

from collections import Counter, defaultdict
from functools import cache
from itertools import product

from sidelab.lab.netlist.graph import Netlist
from sidelab.lab.netlist.simplify import evaluate
from sidelab.lab.sim.codegen.steps import (
    Enter,
    Evaluate,
    Guard,
    Hold,
    HoldCondition,
    Leave,
    Step,
    Test,
    operands,
)

_FEWEST_FLIP_FLOPS = 8
_FEWEST_SHARED_GATES = 32
_DEEPEST_CHOICE = 4
#: The empty condition stands for no guard.
_UNGUARDED: Guard = ((),)


def add_guards(netlist: Netlist, steps: list[Step], needed_later: set[int]) -> list[Step]:
    """The same steps, with those that serve only guarded flip-flops moved under their guards."""
    holds = [step for step in steps if isinstance(step, Hold) and step.q not in needed_later]
    candidates = {hold.q: _hold_conditions(netlist, hold.net, hold.q, _DEEPEST_CHOICE) for hold in holds}
    popular = Counter(condition for conditions in candidates.values() for condition in conditions)
    chosen = {
        q: max(sorted(conditions), key=popular.__getitem__)
        for q, conditions in candidates.items()
        if conditions
    }
    sizes = Counter(chosen.values())
    guard_of = {q: condition for q, condition in chosen.items() if sizes[condition] >= _FEWEST_FLIP_FLOPS}

    always_needed = needed_later.union(net for condition in guard_of.values() for net, _ in condition)
    every_group = _grouped(netlist, steps, guard_of, always_needed, shared=None)
    shared = [
        guard for guard, group in every_group.items() if len(guard) > 1 and len(group) >= _FEWEST_SHARED_GATES
    ]
    groups = _grouped(netlist, steps, guard_of, always_needed, sorted(shared, key=len))

    ordered = groups.pop(_UNGUARDED, [])
    ordered += [Test(condition) for condition in dict.fromkeys(guard_of.values()) if condition]
    readers: dict[int, set[Guard]] = defaultdict(set)
    for guard, group in groups.items():
        for net in (net for step in group for net in operands(step, netlist)):
            readers[net].add(guard)
    while groups:
        waiting = Counter(own for q, own in guard_of.items() if groups.keys() & readers[q] - {(own,)})
        # Shared logic feeds the groups with fewer conditions. Of the others, readers go first, so that a
        # pipeline's stages can be updated in place.
        guard = min(groups, key=lambda guard: (-len(guard), waiting[guard[0]]))
        ordered += [Enter(guard), *groups.pop(guard), Leave()]
    return ordered


def _grouped(
    netlist: Netlist,
    steps: list[Step],
    guard_of: dict[int, HoldCondition],
    always_needed: set[int],
    shared: list[Guard] | None,
) -> dict[Guard, list[Step]]:
    """A gate that serves several conditions goes under the first of `shared` that has them all, if given."""
    serves: dict[int, set[HoldCondition]] = defaultdict(set, {net: set(_UNGUARDED) for net in always_needed})
    groups: dict[Guard, list[Step]] = defaultdict(list)
    for step in reversed(steps):
        guard = _UNGUARDED
        if isinstance(step, Hold):
            guard = (guard_of.get(step.q, ()),)
        elif isinstance(step, Evaluate) and step.net in netlist.gates and () not in serves[step.net]:
            guard = tuple(sorted(serves[step.net])) or _UNGUARDED
            if len(guard) > 1 and shared is not None:
                guard = next(filter(serves[step.net].issubset, shared), _UNGUARDED)
        groups[guard].append(step)
        for net in operands(step, netlist):
            serves[net].update(guard)
    return {guard: group[::-1] for guard, group in groups.items()}


def _hold_conditions(netlist: Netlist, net: int, q: int, depth: int) -> set[HoldCondition]:
    """The ways in which levels of other nets make `net` equal `q`."""
    if net == q:
        return {()}
    gate = netlist.gates.get(net)
    if gate is None or not depth:
        return set()
    return {
        tuple(sorted({*inner, *((gate.inputs[place], level) for place, level in levels)}))
        for passed, levels in _passages(gate.table, len(gate.inputs))
        for inner in _hold_conditions(netlist, gate.inputs[passed], q, depth - 1)
    }


@cache
def _passages(table: int, inputs: int) -> list[tuple[int, HoldCondition]]:
    """Each input that a gate can pass on unchanged, with the fewest levels of the others that it takes."""
    passages: list[tuple[int, HoldCondition]] = []
    choices = product((None, 0, 1), repeat=inputs)
    for fixed in sorted(choices, key=lambda levels: -levels.count(None)):
        levels = tuple((place, level) for place, level in enumerate(fixed) if level is not None)
        rows = [list(row) for row in product((0, 1), repeat=inputs) if all(row[p] == v for p, v in levels)]
        for passed in (place for place in range(inputs) if fixed[place] is None):
            known = any(other == passed and set(fewer) <= set(levels) for other, fewer in passages)
            if not known and all(evaluate(table, row) == row[passed] for row in rows):
                passages.append((passed, levels))
    return passages
