"""What an attacker may know of a scalar multiplication: the group, and the loop's shape."""

from dataclasses import dataclass

from sidelab.gateware.curve.recodings import RECODINGS, Recoding
from sidelab.targets.ecc.chains import chain_scalar, find_chain
from sidelab.targets.ecc.curves import Group, Point
from sidelab.targets.fields import Values


@dataclass(frozen=True)
class ScalarLoop:
    """The loop takes the bits of an integer, the most significant first. That integer is k modulo the order.

    An irregular loop skips the leading zeros and takes the first 1 for nothing. For each later bit it
    doubles, and then adds if the bit is 1. A regular loop runs `length` equal iterations, one for each bit,
    leading zeros included. `unified` is irregular, but its doublings and additions are one routine.

    With a `recoding` other than binary, the irregular loop takes `recoding.digits(k)` in place of the bits.
    `eac` is regular, but takes the bits of an addition chain, which is at most `length` long.
    """

    group: Group
    #: `double-and-add`, `always-add`, `ladder`, `unified` or `eac`.
    algorithm: str
    #: The most bits that the integer can have.
    length: int
    #: Whether a random multiple of the order is added to k, so that the bits differ in each execution.
    blinded: bool = False
    #: The names of the point's coordinates, among the inputs and the outputs alike.
    coordinates: tuple[str, ...] = ("x", "y")
    recoding: Recoding = RECODINGS["binary"]
    operation: str = "mul"
    secret: str = "k"
    #: The phase that holds the loop and nothing else.
    phase: str = "scalar-loop"

    @property
    def regular(self) -> bool:
        return self.algorithm not in ("double-and-add", "unified")

    def bits(self, k: int) -> str | None:
        """The bits as processed, an irregular loop's first 1 included. None if k does not fix them."""
        if self.blinded or self.recoding.width:
            return None
        if self.algorithm == "eac":
            return find_chain(k, -(-self.group.order.bit_length() // 32) * 32, self.length)
        return f"{k:0{self.length if self.regular else 1}b}"

    def scalar(self, bits: str) -> int:
        return (chain_scalar(bits) if self.algorithm == "eac" else int(bits, 2)) % self.group.order

    def point(self, values: Values) -> Point:
        return tuple(values[name] for name in self.coordinates)
