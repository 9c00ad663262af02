"""The named curves (SEC 2, FIPS 186) and their arithmetic in plain Python. Nothing here is constant-time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, lru_cache, reduce

import numpy as np

from sidelab.gateware.curve.fields import BinaryField, FiniteField, PrimeField

#: Affine coordinates, or None for the neutral element.
Point = tuple[int, ...] | None


def draw_below(rng: np.random.Generator, limit: int) -> int:
    """Uniform but for a bias of 2^-64."""
    return int.from_bytes(rng.bytes(limit.bit_length() // 8 + 9), "little") % limit


@dataclass(frozen=True)
class Group(ABC):
    """A group over `field`, whose `generator` has the prime `order`."""

    name: str
    field: FiniteField
    order: int
    generator: tuple[int, ...]
    _: KW_ONLY
    #: The whole group is this many times as large as `order`.
    cofactor: int = 1

    @property
    def size(self) -> int:
        return self.cofactor * self.order

    @abstractmethod
    def contains(self, point: Point) -> bool: ...

    @abstractmethod
    def negate(self, point: Point) -> Point: ...

    @abstractmethod
    def add(self, first: Point, second: Point) -> Point: ...

    def multiply(self, scalar: int, point: Point) -> Point:
        if scalar < 0:
            return self.multiply(-scalar, self.negate(point))
        total = None
        for bit in f"{scalar:b}":
            total = self.add(total, total)
            if bit == "1":
                total = self.add(total, point)
        return total

    def multiply_fixed(self, scalar: int, point: Point) -> Point:
        """For a point that is multiplied many times, by scalars from 0 up: one addition for each byte."""
        multiple = _window_table(self, point)
        return self.total([multiple(scalar & 0xFF << at) for at in range(0, scalar.bit_length(), 8)])

    def add_all(self, firsts: Sequence[Point], seconds: Sequence[Point]) -> list[Point]:
        return list(map(self.add, firsts, seconds))

    def total(self, points: Sequence[Point]) -> Point:
        return reduce(self.add, points, None)

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> tuple[int, ...]:
        """A random multiple of the generator, other than the neutral element."""


@lru_cache(maxsize=64)
def public_key(group: Group, scalar: int) -> Point:
    return group.multiply_fixed(scalar % group.order, group.generator)


@lru_cache(maxsize=8)
def _window_table(group: Group, point: Point) -> Callable[[int], Point]:
    """Multiples of the point, each computed when it is first asked for."""

    @cache
    def multiple(scalar: int) -> Point:
        if scalar < 2:
            return point if scalar else None
        lowest = scalar & -scalar
        part = lowest if lowest < scalar else scalar // 2
        return group.add(multiple(part), multiple(scalar - part))

    return multiple


@dataclass(frozen=True)
class PrimeCurve(Group):
    """y² = x³ + ax + b."""

    a: int
    b: int

    def contains(self, point: Point) -> bool:
        if point is None:
            return True
        (x, y), p = point, self.field.modulus
        return 0 <= x < p and 0 <= y < p and (y * y - x**3 - self.a * x - self.b) % p == 0

    def negate(self, point: Point) -> Point:
        return point and (point[0], -point[1] % self.field.modulus)

    def add(self, first: Point, second: Point) -> Point:
        if first is None or second is None:
            return first or second
        (x1, y1), (x2, y2), p = first, second, self.field.modulus
        if x1 != x2:
            slope = (y2 - y1) * pow(x2 - x1, -1, p) % p
        elif (y1 + y2) % p:
            slope = (3 * x1 * x1 + self.a) * pow(2 * y1, -1, p) % p
        else:
            return None
        x3 = (slope * slope - x1 - x2) % p
        return x3, (slope * (x1 - x3) - y1) % p

    def add_all(self, firsts: Sequence[Point], seconds: Sequence[Point]) -> list[Point]:
        """With one inversion for all, by Montgomery's trick."""
        p, product, sums, chords = self.field.modulus, 1, list[Point](), []
        for first, second in zip(firsts, seconds, strict=True):
            if first and second and first[0] != second[0]:
                chords.append((len(sums), product, first, second))
                product = product * (second[0] - first[0]) % p
                sums.append(None)
            else:
                sums.append(self.add(first, second))
        inverse = pow(product, -1, p)
        for index, before, (x1, y1), (x2, y2) in reversed(chords):
            slope = (y2 - y1) * (inverse * before % p) % p
            inverse = inverse * (x2 - x1) % p
            x3 = (slope * slope - x1 - x2) % p
            sums[index] = x3, (slope * (x1 - x3) - y1) % p
        return sums

    def draw(self, rng: np.random.Generator) -> tuple[int, ...]:
        """By a square root. These curves have a prime order, and a modulus that is 3 modulo 4."""
        p = self.field.modulus
        while True:
            x, sign = draw_below(rng, p), 1 - 2 * int(rng.integers(2))
            y = sign * pow(x**3 + self.a * x + self.b, (p + 1) // 4, p) % p
            if self.contains((x, y)):
                return x, y

    def multiply(self, scalar: int, point: Point) -> Point:
        if point is None or scalar <= 0:
            return super().multiply(scalar, point)
        total = *point, 1
        for bit in f"{scalar:b}"[1:]:
            total = self._doubled(*total)
            if bit == "1":
                total = self._added(*total, *point)
        return self._affine(*total) or super().multiply(scalar, point)

    def total(self, points: Sequence[Point]) -> Point:
        if not (terms := [point for point in points if point]):
            return None
        total = *terms[0], 1
        for point in terms[1:]:
            total = self._added(*total, *point)
        return self._affine(*total) or super().total(points)

    # Jacobian coordinates need only one inversion. Z ends as 0 if any step met the neutral element or added a
    # point to itself, and the affine formulas then take over.

    def _doubled(self, x: int, y: int, z: int) -> tuple[int, ...]:
        p = self.field.modulus
        yy, zz = y * y % p, z * z % p
        s, m = 4 * x * yy % p, (3 * x * x + self.a * zz * zz) % p
        x = (m * m - 2 * s) % p
        return x, (m * (s - x) - 8 * yy * yy) % p, 2 * y * z % p

    def _added(self, x: int, y: int, z: int, px: int, py: int) -> tuple[int, ...]:
        p = self.field.modulus
        zz = z * z % p
        h, r = (px * zz - x) % p, (py * zz * z - y) % p
        hh = h * h % p
        hhh, v = hh * h % p, x * hh % p
        x = (r * r - hhh - 2 * v) % p
        return x, (r * (v - x) - y * hhh) % p, z * h % p

    def _affine(self, x: int, y: int, z: int) -> Point:
        p, inverse = self.field.modulus, self.field.invert(z)
        return (x * inverse**2 % p, y * inverse**3 % p) if z else None


@dataclass(frozen=True)
class BinaryCurve(Group):
    """y² + xy = x³ + ax² + b."""

    a: int
    b: int

    def contains(self, point: Point) -> bool:
        if point is None:
            return True
        (x, y), times = point, self.field.multiply
        reduced = all(0 <= coordinate < self.field.size for coordinate in point)
        return reduced and times(y, x ^ y) == times(times(x, x), x ^ self.a) ^ self.b

    def negate(self, point: Point) -> Point:
        return point and (point[0], point[0] ^ point[1])

    def add(self, first: Point, second: Point) -> Point:
        if first is None or second is None:
            return first or second
        (x1, y1), (x2, y2), times = first, second, self.field.multiply
        if x1 != x2:
            slope = times(y1 ^ y2, self.field.invert(x1 ^ x2))
        elif y1 == y2 and x1:
            slope = x1 ^ times(y1, self.field.invert(x1))
        else:
            return None
        x3 = times(slope, slope) ^ slope ^ x1 ^ x2 ^ self.a
        return x3, times(slope, x1 ^ x3) ^ x3 ^ y1

    def draw(self, rng: np.random.Generator) -> tuple[int, ...]:
        """Four times a random point, to clear either cofactor. In an odd degree, a half-trace gives y/x."""
        field = self.field
        while True:
            x = draw_below(rng, field.size)
            root = term = x ^ self.a ^ field.multiply(self.b, field.invert(field.multiply(x, x)))
            for _ in range(field.bits // 2):
                # A fourth power spreads a polynomial's bits, as reading its binary digits in base 16 does.
                root = field.reduce(int(f"{root:b}", 16)) ^ term
            point = x, field.multiply(x, root)
            if self.contains(point) and (multiple := self.multiply(4, point)):
                return multiple


_GF_2_233 = BinaryField(1 << 233 | 1 << 74 | 1)
_NAMED: tuple[PrimeCurve | BinaryCurve, ...] = (
    PrimeCurve(
        "p256",
        PrimeField(2**256 - 2**224 + 2**192 + 2**96 - 1),
        order=0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551,
        generator=(
            0x6B17D1F2E12C4247F8BCE6E563A440F277037D812DEB33A0F4A13945D898C296,
            0x4FE342E2FE1A7F9B8EE7EB4A7C0F9E162BCE33576B315ECECBB6406837BF51F5,
        ),
        a=-3,
        b=0x5AC635D8AA3A93E7B3EBBD55769886BC651D06B0CC53B0F63BCE3C3E27D2604B,
    ),
    PrimeCurve(
        "p192",
        PrimeField(2**192 - 2**64 - 1),
        order=0xFFFFFFFFFFFFFFFFFFFFFFFF99DEF836146BC9B1B4D22831,
        generator=(
            0x188DA80EB03090F67CBF20EB43A18800F4FF0AFD82FF1012,
            0x7192B95FFC8DA78631011ED6B24CDD573F977A11E794811,
        ),
        a=-3,
        b=0x64210519E59C80E70FA7E9AB72243049FEB8DEECC146B9B1,
    ),
    PrimeCurve(
        "p384",
        PrimeField(2**384 - 2**128 - 2**96 + 2**32 - 1),
        order=0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFC7634D81F4372DDF581A0DB248B0A77AECEC196ACCC52973,
        generator=(
            0xAA87CA22BE8B05378EB1C71EF320AD746E1D3B628BA79B9859F741E082542A385502F25DBF55296C3A545E3872760AB7,
            0x3617DE4A96262C6F5D9E98BF9292DC29F8F41DBD289A147CE9DA3113B5F0B8C00A60B1CE1D7E819D7A431D7C90EA0E5F,
        ),
        a=-3,
        b=0xB3312FA7E23EE7E4988E056BE3F82D19181D9C6EFE8141120314088F5013875AC656398D8A2ED19D2A85C8EDD3EC2AEF,
    ),
    PrimeCurve(
        "secp256k1",
        PrimeField(2**256 - 2**32 - 977),
        order=0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141,
        generator=(
            0x79BE667EF9DCBBAC55A06295CE870B07029BFCDB2DCE28D959F2815B16F81798,
            0x483ADA7726A3C4655DA4FBFC0E1108A8FD17B448A68554199C47D08FFB10D4B8,
        ),
        a=0,
        b=7,
    ),
    BinaryCurve(
        "k233",
        _GF_2_233,
        order=0x8000000000000000000000000000069D5BB915BCD46EFB1AD5F173ABDF,
        generator=(
            0x17232BA853A7E731AF129F22FF4149563A419C26BF50A4C9D6EEFAD6126,
            0x1DB537DECE819B7F70F555A67C427A8CD9BF18AEB9B56E0C11056FAE6A3,
        ),
        a=0,
        b=1,
        cofactor=4,
    ),
    BinaryCurve(
        "b233",
        _GF_2_233,
        order=0x1000000000000000000000000000013E974E72F8A6922031D2603CFE0D7,
        generator=(
            0xFAC9DFCBAC8313BB2139F1BB755FEF65BC391F8B36F8F8EB7371FD558B,
            0x1006A08A41903350678E58528BEBF8A0BEFF867A7CA36716F7E01F81052,
        ),
        a=1,
        b=0x66647EDE6C332C7F8C0923BB58213B333B20E9CE4281FE115F7D8F90AD,
        cofactor=2,
    ),
)
CURVES = {curve.name: curve for curve in _NAMED}
