"""What the programs need to know of a kind of curve: its formulas."""

from collections.abc import Mapping
from dataclasses import dataclass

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
class Model:
    """Formulas between a point P, in `affine` coordinates, and a point Q, in `projective` ones.

    Q is the neutral element when its Z is 0. Doubling keeps it so.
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
    #: Q = Q + P. Gives Z = 0 if Q is neutral or ±P, and also X = 0 if Q is P.
    add: Formula
    #: P = Q, from `inverse` = 1/Z.
    normalise: Formula
    #: Its outputs are all 0 just when P is on the curve.
    equation: Formula
    ladder: Ladder | None = None
