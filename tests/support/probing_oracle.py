"""Probing security by brute force, from its definition. It shares no code with the product."""

from itertools import combinations

import numpy as np

from support.random_gadgets import FRESH, PUBLIC, START

#: With all inputs low: the harness's idle cycles, and the one in which it takes the operands.
_LEAD = 5
_FUNCTIONS = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "not": lambda a: a ^ 1,
    "mux": lambda a, b, select: a & (select ^ 1) | b & select,
}


def is_secure(gadget, order, glitches, transitions, strict):
    """Whether, for each public value, any `order` probes see the same distribution under all secrets."""
    for public in (0, 1):
        history = simulate(gadget, public)
        views = {
            frozenset((net, cycle - back) for net in nets for back in range(1 + transitions))
            for cycle in range(gadget.cycles)
            for nets in find_seen(gadget, history[cycle - 1], history[cycle], glitches, strict).values()
        }
        views = [view for view in views if not any(view < other for other in views)]
        outcomes = [_number([history[cycle][net] for net, cycle in view]) for view in views if view]
        for chosen in combinations(outcomes, min(order, len(outcomes))):
            if _differs(sum(each << 20 * place for place, each in enumerate(chosen))):
                return False
    return True


def leaks(history, view):
    """Whether these nets, each with its cycle, depend on the secrets together."""
    return _differs(_number([history[cycle][net] for net, cycle in view]))


def _differs(outcomes):
    ordered = np.sort(outcomes, axis=1)
    return bool((ordered != ordered[0]).any())


def simulate(gadget, public):
    """By cycle and net, its values as (secret, masks)."""
    fresh = [name for name in gadget.masks if name.startswith(FRESH)]
    lasting = [*gadget.shares_of("a")[1:], *gadget.shares_of("b")[1:], *gadget.masks[len(fresh) :]]
    count = len(lasting) + len(fresh) * gadget.cycles
    secrets, masks = np.indices((4, 1 << count))
    bits = ((masks >> place & 1).astype(np.uint8) for place in range(count))
    zero = np.zeros(masks.shape, np.uint8)
    held = {name: next(bits) for name in lasting} | {PUBLIC: zero + public}
    for place, secret in enumerate("ab"):
        first, *others = gadget.shares_of(secret)
        held[first] = ((secrets >> place) + sum(held[other] for other in others) & 1).astype(np.uint8)
    history = {}
    for cycle in range(-_LEAD, gadget.cycles):
        values = dict.fromkeys([*held, *fresh, START], zero)
        if cycle >= 0:
            values |= held | {name: next(bits) for name in fresh} | {START: zero + (cycle == 0)}
        for name, (kind, *operands) in gadget.nets.items():
            if kind == "reg":
                values[name] = history[cycle - 1][operands[0]] if history else zero
            else:
                values[name] = _FUNCTIONS[kind](*map(values.get, operands))
        history[cycle] = values
    return history


def find_seen(gadget, before, now, glitches, strict):
    """For each net that the gadget has or reads, the nets whose values a probe on it sees in this cycle."""
    gates = {name: definition for name, definition in gadget.nets.items() if definition[0] != "reg"}
    nets = {*gadget.nets, *(operand for _, *operands in gadget.nets.values() for operand in operands)}
    seen = {net: {net} for net in nets}
    quiet = {net for net in nets - gates.keys() if (before[net] == now[net]).all()}
    quiet |= nets & {PUBLIC}  # it has settled before the operation
    steady = {net: int(now[net].max()) for net in quiet if now[net].min() == now[net].max()}
    for name, (kind, *operands) in gates.items() if glitches else ():
        live = operands if strict else _find_live(_FUNCTIONS[kind], operands, steady)
        if strict or not quiet.issuperset(live):
            seen[name] = set().union(*(seen[operand] for operand in live))
            continue
        quiet.add(name)
        if not live:
            steady[name] = int(now[name].max())
    return seen


def _find_live(function, operands, steady):
    """The operands that can change the result, while the steady ones keep their levels."""
    rows = np.indices([2] * len(operands))
    table = function(
        *(row * 0 + steady[net] if net in steady else row for net, row in zip(operands, rows, strict=True))
    )
    return [net for axis, net in enumerate(operands) if np.diff(table, axis=axis).any()]


def _number(bits):
    """A number below 2^20 for each distinct outcome."""
    assert len(bits) < 63
    joined = sum(each.astype(np.int64) << place for place, each in enumerate(bits))
    return np.unique(joined, return_inverse=True)[1].reshape(joined.shape)
