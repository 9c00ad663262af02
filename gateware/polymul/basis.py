"""The residue number system of a block product, and the constants that lead into it and out of it.

Numbers are cut into pieces of 16 bits, and so every step is a sum of products of such pieces.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import accumulate
from math import prod

from sidelab.gateware.ntt.ring import is_prime

PIECE_BITS = 16
MAX_BITS, MAX_BLOCK = 1024, 512
#: The quotient of the way back is a sum of fractions with this many bits.
FRACTION_BITS = 31


class Command(IntEnum):
    CONVERT_A = 0
    CONVERT_B = 1
    MULTIPLY = 2
    RECOVER = 3


def _pieces(number: int, count: int) -> list[int]:
    return [number >> PIECE_BITS * index & (1 << PIECE_BITS) - 1 for index in range(count)]


@dataclass(frozen=True)
class Basis:
    """For products of two polynomials of `block` coefficients of `bits` bits."""

    bits: int
    block: int
    multipliers: int

    def __post_init__(self) -> None:
        if not 1 <= self.bits <= MAX_BITS:
            raise ValueError(f"bits must be from 1 to {MAX_BITS}, not {self.bits}")
        for name, least in (("multipliers", 1), ("block", max(2, self.multipliers))):
            value = getattr(self, name)
            if not least <= value <= MAX_BLOCK or value & (value - 1):
                raise ValueError(f"{name} must be a power of two from {least} to {MAX_BLOCK}, not {value}")

    @property
    def largest(self) -> int:
        """No coefficient of a product exceeds it."""
        return self.block * ((1 << self.bits) - 1) ** 2

    @cached_property
    def primes(self) -> list[int]:
        """Their product is over twice `largest`, which leaves room for the error of the quotient."""
        primes: list[int] = []
        candidates = filter(is_prime, range((1 << PIECE_BITS) - 1, 0, -2))
        while prod(primes) <= 2 * self.largest:
            primes.append(next(candidates))
        return primes

    @property
    def operand_words(self) -> int:
        return -(-self.bits // 32)

    @property
    def product_words(self) -> int:
        return -(-self.largest.bit_length() // 32)

    def loops(self, command: Command) -> tuple[int, int, int]:
        """How many rows, sums for each row, and terms of each sum. A term takes a cycle."""
        rows, channels = self.block // self.multipliers, len(self.primes)
        if command is Command.MULTIPLY:
            return rows, channels, self.block + 1
        if command is Command.RECOVER:
            return 2 * rows, 1 + 2 * self.product_words, channels + 1
        return rows, channels, -(-self.bits // PIECE_BITS)

    @property
    def radix_bits(self) -> int:
        """Montgomery's reduction divides by this power of two, which leaves a piece of any sum."""
        return PIECE_BITS + max(self.loops(command)[2] for command in Command).bit_length()

    @property
    def vectors(self) -> dict[str, int]:
        """Where each region of the memory starts, in vectors of `block` pieces."""
        operand, channels = 2 * self.operand_words, len(self.primes)
        sizes = {"a": operand, "b": operand, "product": 4 * self.product_words}
        sizes |= {"a_residues": channels, "b_residues": channels, "product_residues": 2 * channels, "end": 0}
        return dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))

    def constants(self, command: Command) -> list[int]:
        """The factor of each term of each sum of a row.

        The residues y of a product come out divided by M/p, where M is the product of the primes p. Then
        it is Σ y M/p - M ⌊Σ y/p⌋. The first sum finds that quotient, which is the last term of the others.
        """
        if command is Command.MULTIPLY:
            return []
        whole, radix, (_, sums, terms) = prod(self.primes), 1 << self.radix_bits, self.loops(command)
        if command is Command.RECOVER:
            columns = [_pieces(number, sums - 1) for number in (*(whole // p for p in self.primes), -whole)]
            fractions = [(1 << FRACTION_BITS) // p + 1 for p in self.primes]
            return [*fractions, 0, *(piece for row in zip(*columns, strict=True) for piece in row)]
        scales = [radix * pow(whole // p, -1, p) if command is Command.CONVERT_B else 1 for p in self.primes]
        return [
            (scale * radix << PIECE_BITS * index) % p
            for p, scale in zip(self.primes, scales, strict=True)
            for index in range(terms)
        ]
