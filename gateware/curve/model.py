"""What the programs need to know of a kind of curve: its formulas."""

from collections.abc import Mapping
from dataclasses import dataclass
from dataclasses import field as dataclass_field

from sidelab.gateware.curve.fields import FiniteField
from sidelab.gateware.curve.formula import Formula


@dataclass(frozen=True)
class Ladder:
    """Montgomery's ladder on pairs R0, R1 = R0 + P. Coordinate X of the pair is named X0 and X1."""

    coordinates: tuple[str, ...]
    #: R0 = the neutral element and R1 = P, scaled by `scale`.
    start: Formula
    #: R1 = R0 + R1 and R0 = 2·R0, with no exception.
    step: Formula
    #: Q = R0, unless R1 is the neutral element, which has Z1 = 0.
    recover: Formula


@dataclass(frozen=True)
class Unified:
    """One formula for every sum of two points, in coordinates of its own."""

    lift: Formula
    #: Q = Q + (X2, Y2, Z2).
    add: Formula
    #: Brings Q to the model's coordinates.
    recover: Formula


@dataclass(frozen=True)
class Chain:
    """Steps on two points R0 = (X0, Y0) and R1 = (X1, Y1) that share their Z."""

    #: R0 = Q and R1 = 2·Q.
    start: Formula
    #: R1 = R0 + R1, for distinct points.
    step: Formula


@dataclass(frozen=True)
class Model:
    """Formulas between a point P, in `affine` coordinates, and a point Q, in `projective` ones.

    Q is the neutral element when its Z is 0, unless there is a `mirror`. Doubling and adding keep Z at 0.
    """

    field: FiniteField
    affine: tuple[str, ...]
    projective: tuple[str, ...]
    #: The other inputs of the formulas.
    constants: Mapping[str, int]
    #: Q = P, with Z = `scale`.
    lift: Formula
    #: P = -P, in the coordinates that change.
    negate: Formula
    double: Formula
    #: Q = Q + P. Gives Z = 0 if Q is neutral or ±P.
    add: Formula
    #: P = Q, from `inverse` = 1/Z.
    normalise: Formula
    #: Its outputs are all 0 just when P is on the curve.
    equation: Formula
    #: Outputs of an `add` that made Z = 0. They are all 0 just when Q was P.
    witnesses: tuple[str, ...] = ("X",)
    #: For formulas that also give Z = 0 where they fail. From `former_Z`, the Z that Q had, it rewrites the
    #: witnesses so that they are all 0 just when Q was -P.
    mirror: Formula | None = None
    #: Whether a valid input can end in Z = 0, which is then rejected.
    may_vanish: bool = False
    #: Whether some points of the curve have a smaller order than the generator.
    small_orders: bool = False
    ladder: Ladder | None = None
    unified: Unified | None = None
    chain: Chain | None = None
    #: Q = n·Q, by n.
    multiples: Mapping[int, Formula] = dataclass_field(default_factory=dict)

    def supports(self, algorithm: str, bases: tuple[int, ...]) -> bool:
        formulas = {"ladder": self.ladder, "unified": self.unified, "eac": self.chain}.get(
            algorithm, self.add
        )
        return formulas is not None and all(base in self.multiples for base in bases)
