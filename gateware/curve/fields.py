"""Finite fields on Python integers: what the accelerator's units compute, less the Montgomery factor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PrimeField:
    modulus: int
    binary = False

    @property
    def bits(self) -> int:
        return self.modulus.bit_length()

    @property
    def size(self) -> int:
        return self.modulus

    def add(self, a: int, b: int) -> int:
        return (a + b) % self.modulus

    def subtract(self, a: int, b: int) -> int:
        return (a - b) % self.modulus

    def multiply(self, a: int, b: int) -> int:
        return a * b % self.modulus

    def reduce(self, a: int) -> int:
        return a % self.modulus

    def invert(self, a: int) -> int:
        """1/a, and 0 for 0, as Fermat's exponentiation gives."""
        return pow(a, -1, self.modulus) if a else 0

    def montgomery_factor(self, word_bits: int) -> int:
        """The f for which t + (t·f mod 2^w)·modulus ends in a zero word."""
        return -pow(self.modulus, -1, 1 << word_bits) % (1 << word_bits)


def carryless_product(a: int, b: int) -> int:
    multiples = [0]
    for shift in range(4):
        multiples += [multiple ^ a << shift for multiple in multiples]
    product = 0
    for shift in range(0, b.bit_length(), 4):
        product ^= multiples[b >> shift & 15] << shift
    return product


@dataclass(frozen=True)
class BinaryField:
    """GF(2^m) in a polynomial basis. Bit i of an integer is the coefficient of x^i."""

    modulus: int
    binary = True

    @property
    def bits(self) -> int:
        return self.modulus.bit_length() - 1

    @property
    def size(self) -> int:
        return 1 << self.bits

    def add(self, a: int, b: int) -> int:
        return a ^ b

    subtract = add

    def multiply(self, a: int, b: int) -> int:
        return self.reduce(carryless_product(a, b))

    def reduce(self, a: int) -> int:
        bits = self.bits
        while high := a >> bits:
            a ^= high << bits ^ carryless_product(high, self.modulus ^ 1 << bits)
        return a

    def invert(self, a: int) -> int:
        """1/a, and 0 for 0. Euclid's algorithm keeps u = a·s and v = a·t."""
        u, v, s, t = a, self.modulus, 1, 0
        while u > 1:
            if u.bit_length() < v.bit_length():
                u, v, s, t = v, u, t, s
            shift = u.bit_length() - v.bit_length()
            u, s = u ^ v << shift, s ^ t << shift
        return s if u else 0

    def montgomery_factor(self, word_bits: int) -> int:
        factor, product = 1, self.modulus
        for bit in range(1, word_bits):
            if product >> bit & 1:
                factor, product = factor | 1 << bit, product ^ self.modulus << bit
        return factor


FiniteField = PrimeField | BinaryField
