"""A cell's Boolean functions as gates of up to three inputs."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import combinations, product
from operator import and_, or_, xor
from typing import NamedTuple

from sidelab.lab.verilog.liberty import Function

MAX_INPUTS = 12
_GATE_INPUTS = 3
_OPERATIONS = {"&": and_, "|": or_, "^": xor}


class Table(NamedTuple):
    """Bit `a + 2b + 4c + ...` of `rows` is the output for these inputs."""

    inputs: tuple[str, ...]
    rows: int

    def at(self, levels: Mapping[str, int]) -> int:
        return self.rows >> sum(levels[name] << place for place, name in enumerate(self.inputs)) & 1

    def given(self, fixed: Mapping[str, int]) -> "Table":
        return tabulate(
            [name for name in self.inputs if name not in fixed], lambda rest: self.at({**rest, **fixed})
        )


def names_in(function: Function) -> list[str]:
    if isinstance(function, str):
        return [] if function in ("0", "1") else [function]
    return list(dict.fromkeys(name for operand in function[1:] for name in names_in(operand)))


def evaluate(function: Function, levels: Mapping[str, int]) -> int:
    if isinstance(function, str):
        return int(function) if function in ("0", "1") else levels[function]
    values = [evaluate(operand, levels) for operand in function[1:]]
    return 1 - values[0] if function[0] == "!" else reduce(_OPERATIONS[str(function[0])], values)


def all_levels(names: list[str] | tuple[str, ...]) -> Iterator[dict[str, int]]:
    return (dict(zip(names, row[::-1], strict=True)) for row in product((0, 1), repeat=len(names)))


def tabulate(names: list[str], output: Callable[[Mapping[str, int]], int]) -> Table:
    """Over those of `names` that matter."""
    rows = [output(levels) for levels in all_levels(names)]
    used = [p for p in range(len(names)) if any(rows[row] != rows[row ^ 1 << p] for row in range(len(rows)))]
    kept = (sum((row >> i & 1) << p for i, p in enumerate(used)) for row in range(1 << len(used)))
    return Table(tuple(names[p] for p in used), sum(rows[full] << row for row, full in enumerate(kept)))


def split(table: Table, add_gate: Callable[[Table], str]) -> Table:
    """The last gate of `table`. `add_gate` takes each one before it, and names its output."""
    while len(table.inputs) > _GATE_INPUTS:
        table = _without_a_group(table, add_gate) or _as_multiplexer(table, add_gate)
    return table


def _without_a_group(table: Table, add_gate: Callable[[Table], str]) -> Table | None:
    """If some inputs act only through one function of theirs, a gate for that replaces them."""
    for group in (*combinations(table.inputs, 3), *combinations(table.inputs, 2)):
        rests: list[Table] = []
        for levels in all_levels(group):
            if len({*rests, rest := table.given(levels)}) > 2:
                break
            rests.append(rest)
        else:
            low, high = dict.fromkeys(rests)
            inner = add_gate(Table(group, sum((rest == high) << row for row, rest in enumerate(rests))))
            return _chosen(inner, low, high)
    return None


def _as_multiplexer(table: Table, add_gate: Callable[[Table], str]) -> Table:
    def halves(name: str) -> list[Table]:
        return [table.given({name: level}) for level in (0, 1)]

    select = min(table.inputs, key=lambda name: sum(len(half.inputs) for half in halves(name)))
    low, high = (
        half if len(half.inputs) < 2 else Table((add_gate(split(half, add_gate)),), 0b10)
        for half in halves(select)
    )
    return _chosen(select, low, high)


def _chosen(select: str, low: Table, high: Table) -> Table:
    names = list(dict.fromkeys([*low.inputs, *high.inputs, select]))
    return tabulate(names, lambda levels: (high if levels[select] else low).at(levels))
