"""The Jacobian of y² = x⁵ + f3·x³ + f2·x² + f1·x + f0 over a prime field.

A divisor is Mumford's pair u = x² + u1·x + u0, v = v1·x + v0, or projectively those four over one Z. As in
Harley's and Lange's formulas, the cubic v + s·u goes through both operands, with s = (S1·x + S0)/R, and the
sum is where else it meets the curve. Z = 0 for operands whose u share a root, and for a sum of lower weight.
"""

from functools import cache

from sidelab.gateware.curve.fields import PrimeField
from sidelab.gateware.curve.formula import Formula
from sidelab.gateware.curve.model import Model

# s = ((f - v²)/u) / 2v mod u. The dividend is K1·x + K0.
_TANGENT = """
    ZZ = Z * Z
    UU = U1 * U1
    VV = V1 * V1
    F = f3 * ZZ + UU
    UZ = U0 * Z
    VZ = V0 * Z
    I = VZ - V1 * U1
    K1 = F + 2 * (UU - UZ)
    K0 = Z * (f2 * ZZ - VV) + U1 * (4 * UZ - F)
    R = (V0 * I + VV * U0) * (2 * ZZ)
    S1 = Z * (K1 * VZ - K0 * V1)
    S0 = K0 * I + K1 * (V1 * UZ)
"""
# s = (difference of the v) / (difference of the u) mod P's u.
_CHORD = """
    uZ = u1 * Z
    Y1 = uZ - U1
    Y0 = u0 * Z - U0
    W1 = V1 - v1 * Z
    W = V0 - v0 * Z
    I = Y0 - Y1 * u1
    T = Y1 * u0
    R = Y0 * I + Y1 * T
    S1 = W1 * Y0 - W * Y1
    S0 = W * I + W1 * T
"""
# The new u is x² + (P1·x + P0)/D, and the new v is minus the cubic modulo that.
_REDUCE = """
    SS = S1 * S1
    RR = R * R
    RS = R * S1
    S = S0 * S1
    D = SS * Z
    G = S * Z
    P1 = 2 * G - RR * Z {rest_of_P1}
    P0 = (S0 * S0) * Z + {rest_of_P0}
    E1 = U1 * SS - P1
    E0 = U0 * SS - P0
    H = -RS * D
    V1 = V1 * H - (E0 * D + E1 * (G - P1))
    V0 = V0 * H + (E1 * P0 - G * E0)
    RSZ = RS * Z
    Z = RSZ * D
    U1 = P1 * RSZ
    U0 = P0 * RSZ
"""
_WITNESSES = ("Y1", "Y0", "W1", "W")
# The sums of the v, in place of their differences.
_MIRROR = "W1 = W1 + 2 * (v1 * former_Z); W = W + 2 * (v0 * former_Z)"
_EQUATION = """
    k1 = f3 + u1 * u1 - u0
    k0 = f2 - v1 * v1 + u1 * (u0 - k1)
    residue1 = f1 - 2 * (v1 * v0) - u1 * k0 - u0 * k1
    residue0 = f0 - v0 * v0 - u0 * k0
"""


@cache
def genus2(field: PrimeField, f: tuple[int, ...]) -> Model:
    """`f` is f0 to f3."""
    affine, projective = ("u1", "u0", "v1", "v0"), "U1 U0 V1 V0 Z"
    double = _TANGENT + _REDUCE.format(rest_of_P1="", rest_of_P0="2 * (RS * V1 + U1 * RR)")
    add = _CHORD + _REDUCE.format(
        rest_of_P1="- Y1 * SS", rest_of_P0="2 * (RS * V1 - S * Y1) + ((U1 + uZ) * RR - I * SS)"
    )
    return Model(
        field,
        affine,
        tuple(projective.split()),
        constants={f"f{power}": coefficient for power, coefficient in enumerate(f)},
        lift=Formula(
            "".join(f"{name.upper()} = {name} * scale\n" for name in affine) + "Z = scale", projective
        ),
        negate=Formula("v1 = -v1; v0 = -v0", "v1 v0"),
        double=Formula(double, projective),
        add=Formula(add, " ".join([projective, *_WITNESSES])),
        normalise=Formula(
            "\n".join(f"{name} = {name.upper()} * inverse" for name in affine), " ".join(affine)
        ),
        equation=Formula(_EQUATION, "residue1 residue0"),
        witnesses=_WITNESSES,
        mirror=Formula(_MIRROR, "W1 W"),
        may_vanish=True,
    )
