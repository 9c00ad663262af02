"""Regular structures that are taken out of the gates, and that loops of their own evaluate and count."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sidelab.lab.netlist.graph import Memory, ReadPort, WritePort
from sidelab.lab.sim.codegen.ir import Function

#: What a toggle of a net counts. Units only compare these and hand them back.
Weight = Any
#: A plane, what each lane that is set in it counts, and how many times.
Toggles = list[tuple[str, Weight, int]]


class Place(NamedTuple):
    """Where a unit is in a kernel."""

    #: Writes a function of (`%base`, `%rows`, `%work`) once for each shape, and returns its name.
    shared: Callable[..., str]
    #: The first of the unit's own planes.
    own: int
    #: The planes of the flip-flops, by their outputs.
    home: Mapping[int, int]
    #: Adds to the counters, in a function whose `%base` is the buffer.
    count: Callable[[Function, Toggles], None]


@dataclass
class Unit(Memory):
    """To a schedule it is a memory with ports, but it has no rows."""

    @property
    def counts(self) -> bool:
        """Whether its reads count toggles, and so must be done even if nothing needs their data."""
        raise NotImplementedError

    @property
    def own_planes(self) -> int:
        raise NotImplementedError

    def write_fetch(self, f: Function, place: Place, port: ReadPort, first: int) -> None:
        """From the plane `first` on are the address, the enable and the data."""
        raise NotImplementedError

    def write_store(self, f: Function, place: Place, port: WritePort, first: int) -> None:
        """From the plane `first` on are the address, the data and each distinct enable."""
        raise NotImplementedError
