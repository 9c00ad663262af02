"""y² + xy = x³ + ax² + b over a binary field, in López and Dahab's coordinates: x = X/Z, y = Y/Z²."""

from functools import cache

from sidelab.gateware.curve.fields import BinaryField
from sidelab.gateware.curve.formula import Formula
from sidelab.gateware.curve.model import Ladder, Model

_DOUBLE = """
    XX = X ** 2
    ZZ = Z ** 2
    B = {b_times} ZZ ** 2
    Z = XX * ZZ
    X = XX ** 2 + B
    Y = B * Z + X * (Y ** 2 + B {plus_a_Z})
"""
_ADD = """
    ZZ = Z ** 2
    A = y * ZZ + Y
    B = x * Z + X
    C = Z * B
    Z = C ** 2
    E = A * C
    X = A ** 2 + E + B ** 2 * (C {plus_a_ZZ})
    Y = (E + Z) * (X + x * Z) + (x + y) * Z ** 2
"""
# The ladder keeps x = X/Z alone.
_LADDER_STEP = """
    A = X0 * Z1
    B = X1 * Z0
    XX = X0 ** 2
    ZZ = Z0 ** 2
    Z1 = (A + B) ** 2
    X1 = x * Z1 + A * B
    X0 = XX ** 2 + {b_times} ZZ ** 2
    Z0 = XX * ZZ
"""
_LADDER_RECOVER = """
    S = X0 + x * Z0
    N = S * (X1 + x * Z1) + (x ** 2 + y) * (Z0 * Z1)
    D = x * (Z0 * Z1)
    Z = D * Z0
    X = X0 * D
    Y = (S * N + y * Z) * Z
"""


@cache
def binary_curve(field: BinaryField, a: int, b: int) -> Model:
    """Coefficients of 0 and 1 need no product."""
    plus_a = {0: "", 1: "+ {}"}.get(a, "+ a * {}")

    def formula(text: str, outputs: str) -> Formula:
        terms = {f"plus_a_{name}": plus_a.format(name) for name in ("Z", "ZZ", "xx")}
        return Formula(text.format(b_times="" if b == 1 else "b *", **terms), outputs)

    return Model(
        field,
        affine=("x", "y"),
        projective=("X", "Y", "Z"),
        constants={"a": a, "b": b},
        lift=formula("X = x * scale; Y = y * scale ** 2; Z = scale", "X Y Z"),
        negate=formula("y = x + y", "y"),
        double=formula(_DOUBLE, "X Y Z"),
        add=formula(_ADD, "X Y Z"),
        normalise=formula("x = X * inverse; y = Y * inverse ** 2", "x y"),
        equation=formula("xx = x ** 2; residue = y * (x + y) + x * xx + b {plus_a_xx}", "residue"),
        ladder=Ladder(
            coordinates=("X", "Z"),
            start=formula("X0 = scale; Z0 = zero; X1 = x * scale; Z1 = scale", "X0 Z0 X1 Z1"),
            step=formula(_LADDER_STEP, "X0 Z0 X1 Z1"),
            recover=formula(_LADDER_RECOVER, "X Y Z"),
        ),
        may_vanish=True,
        small_orders=True,
    )
