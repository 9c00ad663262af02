"""y² = x³ + ax + b over a prime field, in Jacobian coordinates: x = X/Z², y = Y/Z³."""

from functools import cache

from sidelab.gateware.curve.fields import PrimeField
from sidelab.gateware.curve.formula import Formula
from sidelab.gateware.curve.model import Ladder, Model

_DOUBLE = """
    ZZ = Z * Z
    Y2 = 2 * Y
    YY2 = Y2 * Y
    M = {tangent}
    S = (2 * X) * YY2
    Z = Y2 * Z
    X = M * M - 2 * S
    Y = M * (S - X) - 2 * (YY2 * YY2)
"""
_ADD = """
    ZZ = Z * Z
    H = x * ZZ - X
    R = y * (ZZ * Z) - Y
    HH = H * H
    HHH = HH * H
    V = X * HH
    Z = Z * H
    X = R * R - (HHH + 2 * V)
    Y = R * (V - X) - Y * HHH
"""
# The ladder keeps x = X/Z alone (Brier and Joye; Izu and Takagi). This form of the sum allows x = 0.
_LADDER_STEP = """
    A = X0 * X1
    B = Z0 * Z1
    C = X0 * Z1
    D = X1 * Z0
    XX = X0 * X0
    ZZ = Z0 * Z0
    XZ = 2 * (X0 * Z0)
    Z1 = (C - D) ** 2
    X1 = (2 * (C + D)) * (A {plus_a_B}) + (b4 * (B * B) - x * Z1)
    E = b4 * ZZ
    X0 = (XX {minus_a_ZZ}) ** 2 - E * XZ
    Z0 = (2 * XZ) * (XX {plus_a_ZZ}) + E * ZZ
"""
# y0 = (2b + (a + x·x0)(x + x0) - x1·(x - x0)²) / 2y, after Okeya and Sakurai.
_LADDER_RECOVER = """
    xZ = x * Z0
    N = Z1 * ((2 * b) * (Z0 * Z0) + (x * X0 {plus_a_Z0}) * (xZ + X0)) - X1 * (xZ - X0) ** 2
    D = (2 * y) * Z0 * Z1
    Z = D * Z0
    X = X0 * D * Z
    Y = N * (Z * Z)
"""


@cache
def weierstrass(field: PrimeField, a: int, b: int) -> Model:
    """With a = -3 or 0, the formulas need no product by a."""
    special = {-3 % field.modulus: -3, 0: 0}.get(a % field.modulus)

    def a_times(sign: str, factor: str) -> str:
        if special is None:
            return f"{sign} a * {factor}"
        return f"{'-' if sign == '+' else '+'} 3 * {factor}" if special else ""

    tangent = "3 * ((X - ZZ) * (X + ZZ))" if special == -3 else "3 * (X * X) " + a_times("+", "(ZZ * ZZ)")
    double = _DOUBLE.replace("    ZZ = Z * Z\n", "") if special == 0 else _DOUBLE
    step = _LADDER_STEP.format(
        plus_a_B=a_times("+", "B"), plus_a_ZZ=a_times("+", "ZZ"), minus_a_ZZ=a_times("-", "ZZ")
    )
    return Model(
        field,
        affine=("x", "y"),
        projective=("X", "Y", "Z"),
        constants={"a": field.reduce(a), "b": b, "b4": field.reduce(4 * b)},
        lift=Formula("ZZ = scale * scale; X = x * ZZ; Y = y * (ZZ * scale); Z = scale", "X Y Z"),
        negate=Formula("y = -y", "y"),
        double=Formula(double.format(tangent=tangent), "X Y Z"),
        add=Formula(_ADD, "X Y Z"),
        normalise=Formula("II = inverse * inverse; x = X * II; y = Y * (II * inverse)", "x y"),
        equation=Formula(f"residue = x * (x * x) {a_times('+', 'x')} + b - y * y", "residue"),
        ladder=Ladder(
            coordinates=("X", "Z"),
            start=Formula("X0 = scale; Z0 = zero; X1 = x * scale; Z1 = scale", "X0 Z0 X1 Z1"),
            step=Formula(step, "X0 Z0 X1 Z1"),
            recover=Formula(_LADDER_RECOVER.format(plus_a_Z0=a_times("+", "Z0")), "X Y Z"),
        ),
    )
