"""Regular structures that are taken out of the gates, and that loops of their own evaluate and count."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from sidelab.lab.netlist.graph import Memory, ReadPort, WritePort
from sidelab.lab.sim.codegen.ir import Function

#: What a toggle of a net counts, if anything. Units only compare these and hand them back.
Weight = int | None
#: A plane, what each lane that is set in it counts, and how many times.
Toggles = list[tuple[str, int, int]]


class Place(Protocol):
    """The kernel that a unit is in."""

    def shared(self, write: Callable[..., object], *shape: object, pointers: tuple[str, ...] = ...) -> str:
        """Has `write` make a function once for each shape, and returns its name."""

    def own(self, unit: "Unit") -> int:
        """The first of the unit's own planes."""

    def home(self, q: int) -> int:
        """The plane of a flip-flop."""

    def delayed(self, weight: int) -> int:
        """The weight by which a toggle counts that much in the next cycle."""

    def count(self, f: Function, toggles: Toggles) -> None:
        """Adds to the counters, in a function whose `%base` is the buffer."""


@dataclass
class Unit(Memory):
    """To a schedule it is a memory with ports, but it has no rows."""

    @property
    def counts(self) -> bool:
        """Whether its reads count toggles, and so must be done even if nothing needs their data."""
        return False

    @property
    def own_planes(self) -> int:
        return 0

    def write_fetch(self, f: Function, place: Place, port: ReadPort, first: int) -> None:
        """From the plane `first` on are the address, the enable and the data."""
        raise NotImplementedError

    def write_store(self, f: Function, place: Place, port: WritePort, first: int) -> None:
        """From the plane `first` on are the address, the data and each distinct enable."""
        raise NotImplementedError
