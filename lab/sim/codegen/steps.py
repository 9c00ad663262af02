"""The steps of which a cycle's evaluation is made."""

from dataclasses import dataclass
from typing import NamedTuple

from sidelab.lab.netlist.graph import Memory, Netlist, ReadPort, WritePort

#: The (net, level) pairs under all of which a flip-flop keeps its value.
HoldCondition = tuple[tuple[int, int], ...]
#: The hold conditions of all the flip-flops that some steps serve.
Guard = tuple[HoldCondition, ...]


class Evaluate(NamedTuple):
    """Gives a net its value: a gate's output, or a bit that a read port has fetched."""

    net: int


class Count(NamedTuple):
    """Counts the toggles of an input or a flip-flop's output."""

    net: int


class Require(NamedTuple):
    """Has a net evaluated that nothing reads, since its toggles count."""

    net: int


class Fetch(NamedTuple):
    memory: Memory
    port: ReadPort


class Stage(NamedTuple):
    """Gathers a write's operands. The write itself ends the cycle, after every read."""

    memory: Memory
    port: WritePort


class Publish(NamedTuple):
    """Leaves a readable wire's bit where the host finds it."""

    net: int


class Hold(NamedTuple):
    """Sets a flip-flop's next value aside, because its present one is still needed by a later region."""

    q: int
    net: int


class Update(NamedTuple):
    """Gives a flip-flop its next value in place, once its present one is no longer needed."""

    q: int
    net: int


class Test(NamedTuple):
    """Finds out whether `condition` is true in every lane."""

    condition: HoldCondition


class Enter(NamedTuple):
    """The steps from here to the next Leave are skipped if the tests found all of `guard` true."""

    guard: Guard


@dataclass(frozen=True)
class Leave:
    pass


Step = Evaluate | Count | Require | Fetch | Stage | Publish | Hold | Update | Test | Enter | Leave


def operands(step: Step, netlist: Netlist) -> tuple[int, ...]:
    match step:
        case Evaluate(net):
            return netlist.gates[net].inputs if net in netlist.gates else ()
        case Fetch(_, port):
            return (*port.address, port.enable)
        case Stage(_, write):
            return (*write.address, *write.data, *dict.fromkeys(write.enables))
        case Test(condition):
            return tuple(net for net, _ in condition)
        case Enter() | Leave():
            return ()
    return (step.net,)
