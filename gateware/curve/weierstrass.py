"""y² = x³ + ax + b over a prime field, in Jacobian coordinates: x = X/Z², y = Y/Z³."""

from functools import cache

from sidelab.gateware.curve.fields import PrimeField
from sidelab.gateware.curve.formula import Formula
from sidelab.gateware.curve.model import Chain, Ladder, Model, Unified

# (X0, Y0) is the operand with the new Z.
_DOUBLE = """
    Y2 = 2 * Y
    YY2 = Y2 * Y
    M = {tangent}
    X0 = (2 * X) * YY2
    Y0 = 2 * (YY2 * YY2)
    Z = Y2 * Z
    {X} = M * M - 2 * X0
    {Y} = M * (X0 - {X}) - Y0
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
# Meloni's sum of two points with one Z, which also gives R0 the new Z.
_SHARED_Z_ADD = """
    H = X1 - X0
    R = Y1 - Y0
    HH = H * H
    W = X1 * HH
    X0 = X0 * HH
    Y0 = Y0 * (W - X0)
    Z = Z * H
    X1 = R * R - (W + X0)
    Y1 = R * (X0 - X1) - Y0
"""
# The complete formula of Renes, Costello and Batina, for x = X/Z and y = Y/Z on a curve of odd order.
_UNIFIED = """
    XX = X * X2
    YY = Y * Y2
    ZZ = Z * Z2
    XZ = (X + Z) * (X2 + Z2) - (XX + ZZ)
    XY = (X + Y) * (X2 + Y2) - (XX + YY)
    YZ = (Y + Z) * (Y2 + Z2) - (YY + ZZ)
    A = b3 * ZZ {plus_a_XZ}
    B = b3 * XZ {plus_a_of_XX_minus_a_ZZ}
    C = 3 * XX {plus_a_ZZ}
    X = XY * (YY - A) - YZ * B
    Y = (YY + A) * (YY - A) + C * B
    Z = YZ * (YY + A) + XY * C
"""


@cache
def weierstrass(field: PrimeField, a: int, b: int) -> Model:
    """With a = -3 or 0, the formulas need no product by a."""
    special = {-3 % field.modulus: -3, 0: 0}.get(a % field.modulus)

    def a_times(sign: str, factor: str) -> str:
        if special is None:
            return f"{sign} a * {factor}"
        return f"{'-' if sign == '+' else '+'} 3 * {factor}" if special else ""

    tangent = "3 * ((X - Z * Z) * (X + Z * Z))" if special == -3 else "3 * X**2 " + a_times("+", "Z**4")
    chain_start = _DOUBLE.format(tangent=tangent, X="X1", Y="Y1")
    triple = chain_start + _SHARED_Z_ADD
    # With R0 = 2Q and R1 = Q, one step makes R1 = 3Q and the next 5Q.
    exchanged = chain_start + "    T = X0; X0 = X1; X1 = T; T = Y0; Y0 = Y1; Y1 = T"
    multiples = {3: triple, 5: exchanged + 2 * _SHARED_Z_ADD}
    unified = _UNIFIED.format(
        plus_a_XZ=a_times("+", "XZ"),
        plus_a_ZZ=a_times("+", "ZZ"),
        plus_a_of_XX_minus_a_ZZ=a_times("+", f"(XX {a_times('-', 'ZZ')})"),
    )
    step = _LADDER_STEP.format(
        plus_a_B=a_times("+", "B"), plus_a_ZZ=a_times("+", "ZZ"), minus_a_ZZ=a_times("-", "ZZ")
    )
    return Model(
        field,
        affine=("x", "y"),
        projective=("X", "Y", "Z"),
        constants={"a": field.reduce(a), "b": b, "b3": field.reduce(3 * b), "b4": field.reduce(4 * b)},
        lift=Formula("ZZ = scale * scale; X = x * ZZ; Y = y * (ZZ * scale); Z = scale", "X Y Z"),
        negate=Formula("y = -y", "y"),
        double=Formula(_DOUBLE.format(tangent=tangent, X="X", Y="Y"), "X Y Z"),
        add=Formula(_ADD, "X Y Z"),
        normalise=Formula("II = inverse * inverse; x = X * II; y = Y * (II * inverse)", "x y"),
        equation=Formula(f"residue = x * (x * x) {a_times('+', 'x')} + b - y * y", "residue"),
        ladder=Ladder(
            coordinates=("X", "Z"),
            start=Formula("X0 = scale; Z0 = zero; X1 = x * scale; Z1 = scale", "X0 Z0 X1 Z1"),
            step=Formula(step, "X0 Z0 X1 Z1"),
            recover=Formula(_LADDER_RECOVER.format(plus_a_Z0=a_times("+", "Z0")), "X Y Z"),
        ),
        unified=Unified(
            lift=Formula("X = x * scale; Y = y * scale; Z = scale", "X Y Z"),
            add=Formula(unified, "X Y Z"),
            recover=Formula("X = X * Z; Y = Y * (Z * Z)", "X Y"),
        ),
        chain=Chain(Formula(chain_start, "X0 Y0 X1 Y1 Z"), Formula(_SHARED_Z_ADD, "X0 Y0 X1 Y1 Z")),
        multiples={n: Formula(text + "    X = X1; Y = Y1", "X Y Z") for n, text in multiples.items()},
    )
