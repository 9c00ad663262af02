"""What an attacker may know of a scalar multiplication: the loop's shape, and how to check a guess."""

from dataclasses import dataclass

from sidelab.targets.ecc.curves import Group, Point
from sidelab.targets.fields import Values


@dataclass(frozen=True)
class ScalarLoop:
    """The loop takes the bits of an integer, the most significant first. That integer is k modulo the order.

    An irregular loop skips the leading zeros and takes the first 1 for nothing. For each later bit it
    doubles, and then adds if the bit is 1. A regular loop runs `length` equal iterations, one for each bit,
    leading zeros included.
    """

    group: Group
    #: `double-and-add`, `always-add` or `ladder`.
    algorithm: str
    #: The most bits that the integer can have.
    length: int
    #: Whether a random multiple of the order is added to k, so that the bits differ in each execution.
    blinded: bool = False
    #: The names of the point's coordinates, among the inputs and the outputs alike.
    coordinates: tuple[str, ...] = ("x", "y")
    operation: str = "mul"
    secret: str = "k"
    #: The phase that holds the loop and nothing else.
    phase: str = "scalar-loop"

    @property
    def regular(self) -> bool:
        return self.algorithm != "double-and-add"

    def bits(self, k: int) -> str | None:
        """The bits in the order processed, an irregular loop's first 1 included. None if k does not fix them."""
        return None if self.blinded else f"{k:0{self.length if self.regular else 1}b}"

    def scalar(self, bits: str) -> int:
        return int(bits, 2) % self.group.order

    def point(self, values: Values) -> Point:
        return tuple(values[name] for name in self.coordinates)

    def verify(self, k: int, inputs: Values, outputs: Values) -> bool:
        """Whether k takes one execution's public input to its output."""
        return self.group.multiply(k, self.point(inputs)) == self.point(outputs)
