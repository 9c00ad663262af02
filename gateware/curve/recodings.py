"""The recodings of a scalar, as the key unit makes them.

Digits are taken from the top, starting with Q = 0. TRIPLE and QUINTUPLE multiply Q. Any other digit d is zero
or odd, and means Q = 2·Q + d·P.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from math import gcd, prod

TRIPLE, QUINTUPLE = 2, 4
#: What each digit multiplies Q by, where it is not 2.
FACTORS = {TRIPLE: 3, QUINTUPLE: 5}
#: The multi-base recoder looks this far ahead among the powers of two.
LOOK_AHEAD = 8


@dataclass(frozen=True)
class Recoding:
    name: str
    #: Signed digits stay below 2^(width - 1) in magnitude. 0 for plain bits.
    width: int = 0
    #: Windows end at multiples of `width`, instead of starting wherever the rest of the scalar is odd.
    fixed: bool = False
    #: The bases besides 2.
    bases: tuple[int, ...] = ()
    #: At each step, a coin decides between the two best moves.
    randomized: bool = False

    @property
    def table_size(self) -> int:
        """The odd multiples of P that the digits need."""
        return 1 << max(0, self.width - 2)

    def digits(self, k: int, coins: Iterable[int] = repeat(0)) -> list[int]:
        """From the top one, which is positive."""
        digits: list[int] = []
        tosses = iter(coins)
        while k:
            if self.bases and k > 1:
                moves = self.moves(k)
                digit = moves[min(next(tosses) if self.randomized else 0, len(moves) - 1)]
            else:
                width = self.width - len(digits) % self.width if self.fixed else max(1, self.width)
                digit = k % (1 << width) if k % 2 else 0
                if width > 1 and digit >> width - 1:
                    digit -= 1 << width
            digits.append(digit)
            k = k // FACTORS[digit] if digit in FACTORS else (k - digit) // 2
        return digits[::-1]

    @property
    def residue_modulus(self) -> int:
        return LOOK_AHEAD * prod(self.bases)

    def moves(self, k: int) -> list[int]:
        """The digits that a multi-base k can end in, best first. They depend on k mod `residue_modulus`."""
        dividing = [digit for digit, base in FACTORS.items() if base in self.bases and k % base == 0]
        if k % 2 == 0:
            return [0, *dividing]
        return dividing + sorted((1, -1), key=lambda digit: -gcd(k - digit, self.residue_modulus))


def scalar_of(digits: Iterable[int]) -> int:
    k = 0
    for digit in digits:
        k = k * FACTORS[digit] if digit in FACTORS else 2 * k + digit
    return k


_ALL = (
    Recoding("binary"),
    Recoding("naf", 2),
    *(Recoding(f"naf{width}", width) for width in (3, 4, 5)),
    *(Recoding(f"fixed{width}", width, fixed=True) for width in (3, 4, 5)),
    Recoding("dbns", 2, bases=(3,)),
    Recoding("dbns-random", 2, bases=(3,), randomized=True),
    Recoding("mbns", 2, bases=(3, 5)),
    Recoding("mbns-random", 2, bases=(3, 5), randomized=True),
)
RECODINGS = {recoding.name: recoding for recoding in _ALL}
