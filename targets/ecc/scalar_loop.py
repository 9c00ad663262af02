"""What an attacker may know of a scalar multiplication: the group, and the loop's shape."""

from dataclasses import dataclass

from sidelab.analysis.spa.search import Challenge
from sidelab.gateware.curve.recodings import Recoding
from sidelab.targets.ecc.chains import chain_scalar, find_chain
from sidelab.targets.ecc.curves import Group, Point
from sidelab.targets.fields import Values
from sidelab.targets.simple_attacks import ScalarLoop


@dataclass(frozen=True, kw_only=True)
class CurveLoop(ScalarLoop):
    """The loop takes the bits of an integer, the most significant first. That integer is k modulo the order.

    An irregular loop skips the leading zeros and takes the first 1 for nothing. For each later bit it
    doubles, and then adds if the bit is 1. A regular loop runs `bits` equal iterations, one for each bit,
    leading zeros included. `unified` is irregular, but its doublings and additions are one routine.

    With a `recoding` other than binary, the irregular loop takes `recoding.digits(k)` in place of the bits.
    `eac` is regular, but takes the bits of an addition chain, which is at most `bits` long.
    Blinding adds a random multiple of the order to k.
    """

    group: Group
    #: `double-and-add`, `always-add`, `ladder`, `unified` or `eac`.
    algorithm: str
    #: The names of the point's coordinates, among the inputs and the outputs alike.
    coordinates: tuple[str, ...]
    recoding: Recoding
    #: The phase that holds the loop and nothing else.
    phase: str = "scalar-loop"

    def true_bits(self, k: int) -> str | None:
        """The bits as processed, an irregular loop's first 1 included; of digits, which are not zero."""
        if self.blinded or self.multibase:
            return None
        if self.digits:
            return "".join("1" if digit else "0" for digit in self.recoding.digits(k))
        if self.algorithm == "eac":
            return find_chain(k, -(-self.group.order.bit_length() // 32) * 32, self.bits)
        return f"{k:0{self.bits if self.regular else 1}b}"

    def challenge(self, inputs: Values, outputs: Values) -> Challenge:
        spelling = chain_scalar if self.algorithm == "eac" else None
        return Challenge(self.group, self.point(inputs), self.point(outputs), spelling)

    def point(self, values: Values) -> Point:
        return tuple(values[name] for name in self.coordinates)
