"""The Jacobian of a genus-2 curve, in plain Python."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from sidelab.gateware.curve.fields import PrimeField
from sidelab.targets.ecc.curves import Group, Point, draw_below

#: Coefficients from the constant one up, with no zero on top.
_Polynomial = list[int]


@dataclass(frozen=True)
class Jacobian(Group):
    """Of y² = x⁵ + f3·x³ + f2·x² + f1·x + f0. A divisor is Mumford's (u1, u0, v1, v0), or rarely (u0, v0)."""

    #: f0 to f3.
    f: tuple[int, ...]

    def contains(self, point: Point) -> bool:
        u, v = self._polynomials(point)
        reduced = all(0 <= coordinate < self.field.size for coordinate in point or ())
        return reduced and not self._divide(self._off_curve(v), u)[1]

    def negate(self, point: Point) -> Point:
        if point is None:
            return None
        weight = len(point) // 2
        return point[:weight] + tuple(self.field.reduce(-coordinate) for coordinate in point[weight:])

    def add(self, first: Point, second: Point) -> Point:
        if first is None or second is None:
            return first or second
        return self._usual_sum(first, second) or self.cantor_sum(first, second)

    def _usual_sum(self, first: tuple[int, ...], second: tuple[int, ...]) -> Point:
        """By the cubic y = l(x) through all four points, with one inversion. None in the rare other cases."""
        if len(first) + len(second) < 8:
            return None
        (a1, a0, v1, v0), (b1, b0, w1, w0), p = first, second, self.field.modulus
        # l = s·u + v for the first divisor's u and v, where s is the quotient n/d modulo the second's u.
        if first == second:
            k1 = (self.f[3] - a0 + a1 * a1) % p
            n1, n0, d1, d0 = k1 - a0 + 2 * a1 * a1, self.f[2] - v1 * v1 + a1 * (3 * a0 - k1), 2 * v1, 2 * v0
        else:
            n1, n0, d1, d0 = w1 - v1, w0 - v0, a1 - b1, a0 - b0
        conjugate = (d0 - b1 * d1) % p
        norm = (d0 * conjugate + d1 * d1 * b0) % p
        s1, s0 = (n1 * d0 - n0 * d1) % p, (n0 * conjugate + n1 * d1 * b0) % p
        if not (norm and s1):
            return None
        inverse = pow(norm * s1 % p, -1, p)
        l3, s0, scale = s1 * s1 * inverse % p, s0 * s1 * inverse % p, (norm * norm * inverse % p) ** 2 % p
        l2, l1, l0 = (l3 * a1 + s0) % p, (l3 * a0 + s0 * a1 + v1) % p, s0 * a0 + v0
        # The sum's u is what l² - f has beside the two given ones, and its v is -l modulo that.
        u1 = ((2 * l3 * l2 - 1) * scale - a1 - b1) % p
        u0 = ((l2 * l2 + 2 * l3 * l1) * scale - a0 - b0 - a1 * b1 - u1 * (a1 + b1)) % p
        rest = (l2 - l3 * u1) % p
        return u1, u0, (l3 * u0 + rest * u1 - l1) % p, (rest * u0 - l0) % p

    def cantor_sum(self, first: Point, second: Point) -> Point:
        (u1, v1), (u2, v2) = self._polynomials(first), self._polynomials(second)
        common, e1, _ = self._bezout(u1, u2)
        d, c1, c2 = self._bezout(common, self._sum(v1, v2))
        u = self._divide(self._product(u1, u2), self._product(d, d))[0]
        # The usual three-term sum, less d·v1, which leaves two terms.
        towards = self._sum(
            self._product(self._product(c1, e1), self._product(u1, self._sum(v2, v1, -1))),
            self._product(c2, self._off_curve(v1)),
        )
        v = self._divide(self._sum(v1, self._divide(towards, d)[0]), u)[1]
        while len(u) > 3:
            u = self._divide(self._off_curve(v), u)[0]
            u = self._divide(u, u[-1:])[0]
            v = self._divide(self._sum([], v, -1), u)[1]
        weight = len(u) - 1
        return (*u[-2::-1], *reversed([*v, 0, 0][:weight])) if weight else None

    def draw(self, rng: np.random.Generator) -> tuple[int, ...]:
        """The sum of two random points of the curve. The group's order is prime, and p is 3 modulo 4."""
        p = self.field.modulus
        points: list[Point] = []
        while len(points) < 2:
            x, sign = draw_below(rng, p), 1 - 2 * int(rng.integers(2))
            square = x**5 + sum(coefficient * x**power for power, coefficient in enumerate(self.f))
            point = (-x % p, sign * pow(square, (p + 1) // 4, p) % p)
            points += [point] if self.contains(point) else []
        divisor = self.add(*points)
        assert divisor
        return divisor

    def _polynomials(self, point: Point) -> tuple[_Polynomial, _Polynomial]:
        coordinates = list(point or ())
        weight = len(coordinates) // 2
        return [*reversed(coordinates[:weight]), 1], self._trimmed(coordinates[weight:][::-1])

    def _off_curve(self, v: _Polynomial) -> _Polynomial:
        return self._sum([*self.f, 0, 1], self._product(v, v), -1)

    def _trimmed(self, coefficients: list[int]) -> _Polynomial:
        p = self.field.modulus
        reduced = [coefficient % p for coefficient in coefficients]
        while reduced and not reduced[-1]:
            reduced.pop()
        return reduced

    def _sum(self, a: _Polynomial, b: _Polynomial, sign: int = 1) -> _Polynomial:
        return self._trimmed([x + sign * y for x, y in zip_longest(a, b, fillvalue=0)])

    def _product(self, a: _Polynomial, b: _Polynomial) -> _Polynomial:
        product = [0] * (len(a) + len(b))
        for i, x in enumerate(a):
            for j, y in enumerate(b):
                product[i + j] += x * y
        return self._trimmed(product)

    def _divide(self, a: _Polynomial, b: _Polynomial) -> tuple[_Polynomial, _Polynomial]:
        p, rest, inverse = self.field.modulus, list(a), self.field.invert(b[-1])
        quotient = [0] * (len(a) - len(b) + 1)
        for shift in reversed(range(len(quotient))):
            quotient[shift] = factor = rest.pop() * inverse % p
            for power, coefficient in enumerate(b[:-1], shift):
                rest[power] -= factor * coefficient
        return quotient, self._trimmed(rest)

    def _bezout(self, a: _Polynomial, b: _Polynomial) -> tuple[_Polynomial, ...]:
        """The monic greatest common divisor d, and the s and t for which d = s·a + t·b."""
        former: list[_Polynomial] = [a, [1], []]
        latter: list[_Polynomial] = [b, [], [1]]
        while latter[0] and len(former[0]) > 1:
            quotient = self._divide(former[0], latter[0])[0]
            remainder = [
                self._sum(x, self._product(quotient, y), -1) for x, y in zip(former, latter, strict=True)
            ]
            former, latter = latter, remainder
        scale = [self.field.invert(former[0][-1])]
        return tuple(self._product(polynomial, scale) for polynomial in former)


#: The curve and its prime order are from Bos, Costello, Hisil and Lauter, "Fast Cryptography in Genus 2".
#: The generator is ours: the sum of the two points with the smallest x, each with its even y.
GENERIC_1271 = Jacobian(
    "generic1271",
    PrimeField(2**127 - 1),
    order=28948022309329048848169239995659025138451177973091551374101475732892580332259,
    generator=(
        170141183460469231731687303715884105723,
        3,
        127144201552427729155137741368318123053,
        139511219380880035848426120167480707532,
    ),
    f=(
        6667986622173728337823560857179992816,
        90907655901711006083734360528442376758,
        132713617209345335075125059444256188021,
        34744234758245218589390329770704207149,
    ),
)
