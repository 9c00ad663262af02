"""Keeps nets inverted where that saves instructions, since AVX2 has none that inverts its result."""

from collections import defaultdict
from functools import cache

from sidelab.lab.sim.codegen.ir import operations_for
from sidelab.lab.sim.codegen.schedule import Schedule
from sidelab.lab.sim.codegen.steps import Update


def invert_where_cheaper(schedule: Schedule) -> None:
    """Changes only nets that gates alone read. They toggle as before."""
    gates, fixed = schedule.gates, {net for nets in schedule.wires.values() for net in nets}
    # An update is known by its flip-flop's output.
    tables: dict[int, int] = {}
    sizes: dict[int, int] = {}
    readers: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for region in schedule.regions:
        fixed.update(region.tested, (net for net, _ in region.levels))
        for step in region.steps:
            if isinstance(step, Update):
                net, table, inputs = step[:3]
            elif not isinstance(step, int):
                fixed.update(step.operands)
                continue
            elif step in gates:
                net, (table, inputs, _) = step, gates[step]
            else:
                continue
            tables[net], sizes[net] = table, len(inputs)
            for place, source in enumerate(inputs):
                readers[source].append((net, place))
    for net in [net for net in tables if net in gates and net not in fixed]:
        inverse, saved = _inverted(tables[net], sizes[net], None)
        for reader, place in readers[net] if saved >= 0 else ():
            saved += _inverted(tables[reader], sizes[reader], place)[1]
        if saved > 0:
            tables[net] = inverse
            for reader, place in readers[net]:
                tables[reader] = _inverted(tables[reader], sizes[reader], place)[0]
    gates.update(
        {n: g._replace(table=tables[n]) for n, g in gates.items() if tables.get(n, g.table) != g.table}
    )
    for region in (region for region in schedule.regions if region.updates):
        region.steps = [s._replace(table=tables[s.q]) for s in region.steps if isinstance(s, Update)]


@cache
def _inverted(table: int, inputs: int, place: int | None) -> tuple[int, int]:
    """The table with one input inverted, or else the output, and the instructions that this saves."""
    rows = range(1 << inputs)
    other = sum((~table >> row if place is None else table >> (row ^ 1 << place)) % 2 << row for row in rows)
    return other, operations_for(table, inputs) - operations_for(other, inputs)
