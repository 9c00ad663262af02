"""A state that the user names for faults to reach, such as `state=5,locked!=1`."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from sidelab.lab.errors import UsageError, unknown
from sidelab.lab.netlist.cells import AND, NOT, GateWriter, are_equal
from sidelab.lab.netlist.graph import ONE, ZERO, Netlist, Origin

_CONDITION = re.compile(r"\s*([^=!\s]+)\s*(==?|!=)\s*(\S+)\s*")
_VERILOG_NUMBER = re.compile(r"\d*'([bodh])(\w+)", re.IGNORECASE)
_BASES = {"b": 2, "o": 8, "d": 10, "h": 16}


class Condition(NamedTuple):
    #: A register or a wire.
    name: str
    value: int
    equal: bool


def parse_goal(text: str) -> tuple[Condition, ...]:
    conditions = []
    for term in text.split(","):
        if not (found := _CONDITION.fullmatch(term)):
            raise UsageError(f"`reach=` takes NAME=VALUE or NAME!=VALUE, separated by commas, not {term!r}")
        name, relation, number = found.groups()
        verilog = _VERILOG_NUMBER.fullmatch(number)
        try:
            value = int(verilog[2], _BASES[verilog[1].lower()]) if verilog else int(number, 0)
        except ValueError:
            raise UsageError(f"in `reach=`, {number!r} is no number such as 10, 0xa or 4'b1010") from None
        conditions.append(Condition(name, value, relation != "!="))
    return tuple(conditions)


def build_goal(netlist: Netlist, conditions: Sequence[Condition]) -> int:
    """Adds gates, and returns the net that is high while all conditions hold."""
    signals = dict[str, dict[int, int]]()
    for flip_flop in netlist.flip_flops:
        if not flip_flop.added:
            signals.setdefault(flip_flop.register, {})[flip_flop.bit] = flip_flop.q
    signals |= {name: dict(enumerate(nets)) for name, nets in netlist.declared.items()}
    gate, simulated, held = GateWriter(netlist, Origin("", added=True)).gate, netlist.driven_nets(), []
    for name, value, equal in conditions:
        if name not in signals:
            raise unknown("register or wire", name, signals)
        nets = signals[name]
        if len(nets) <= max(nets) or not simulated.issuperset(nets.values()):
            raise UsageError(
                f"not every bit of {name} can reach an output, so the simulation does not have it"
            )
        if not 0 <= value < 1 << len(nets):
            raise UsageError(f"{value} does not fit into {name}, whose width is {len(nets)}")
        same = are_equal(gate, list(nets.values()), [ONE if value >> bit & 1 else ZERO for bit in nets])
        held.append(same if equal else gate(NOT, same))
    return reduce(lambda a, b: gate(AND, a, b), held)
