"""The ring Z_q[X]/(X^n + 1) and the constants of its transform, for gateware and firmware alike."""

from dataclasses import dataclass
from functools import cached_property

MIN_LENGTH, MAX_LENGTH, MAX_MODULUS_BITS = 256, 16384, 60
# With these bases, Miller-Rabin is exact below 2^64.
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


def reverse_bits(value: int, bits: int) -> int:
    return int(f"{value:0{bits}b}"[::-1], 2)


def is_prime(number: int) -> bool:
    if number < 2 or any(number % witness == 0 for witness in _WITNESSES):
        return number in _WITNESSES
    twos = ((number - 1) & (1 - number)).bit_length() - 1
    odd = (number - 1) >> twos
    return all(
        pow(witness, odd, number) == 1
        or any(pow(witness, odd << i, number) == number - 1 for i in range(twos))
        for witness in _WITNESSES
    )


def next_modulus(n: int, least: int) -> int:
    """The first prime from `least` on that has a transform of length `n`."""
    q = least + (1 - least) % (2 * n)
    while not is_prime(q):
        q += 2 * n
    return q


@dataclass(frozen=True)
class Ring:
    """An `incomplete` transform, as in ML-KEM, treats even and odd coefficients as two separate parts."""

    n: int
    q: int
    incomplete: bool = False

    def __post_init__(self) -> None:
        n, q = self.n, self.q
        if not MIN_LENGTH <= n <= MAX_LENGTH or n & (n - 1):
            raise ValueError(f"n must be a power of two from {MIN_LENGTH} to {MAX_LENGTH}, not {n}")
        if not 2 < q < 1 << MAX_MODULUS_BITS:
            raise ValueError(
                f"the modulus q must be an odd prime of at most {MAX_MODULUS_BITS} bits, not {q}"
            )
        if not is_prime(q):
            cause = "is not prime"
        elif (q - 1) % (2 * self.points):
            cause = f"has no root of unity of order {2 * self.points}"
        else:
            return
        example = next_modulus(self.points, min(q, 1 << MAX_MODULUS_BITS - 1))
        raise ValueError(
            f"the modulus q = {q} {cause}: n = {n} needs a prime that is 1 mod {2 * self.points}, "
            f"such as {example}"
        )

    @property
    def parts(self) -> int:
        return 2 if self.incomplete else 1

    @property
    def points(self) -> int:
        """The length of a part."""
        return self.n // self.parts

    @property
    def rounds(self) -> int:
        return self.points.bit_length() - 1

    @cached_property
    def root(self) -> int:
        """The least root of X^points + 1: NewHope's 7 and ML-KEM's 17."""
        q = self.q
        non_square = next(base for base in range(2, q) if pow(base, q // 2, q) != 1)
        any_root = pow(non_square, q // (2 * self.points), q)
        return min(pow(any_root, odd, q) for odd in range(1, 2 * self.points, 2))

    def twiddle(self, index: int) -> int:
        """Block b of round r multiplies by twiddle 2^r + b, as `zetas` in FIPS 203."""
        return pow(self.root, reverse_bits(index, self.rounds), self.q)

    @property
    def low_bits(self) -> int:
        return self.rounds // 2

    def twiddle_factors(self) -> tuple[list[int], list[int]]:
        """Two tables of about √n: twiddle i is low[i mod 2^low_bits] × high[i >> low_bits]."""
        split = 1 << self.low_bits
        return [self.twiddle(i) for i in range(split)], [
            self.twiddle(i) for i in range(0, self.points, split)
        ]

    @property
    def scale(self) -> int:
        """What the inverse transform multiplies by in its last round."""
        return pow(self.points, -1, self.q)
