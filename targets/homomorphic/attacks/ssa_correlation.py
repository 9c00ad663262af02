"""The correlation attack on the secret operand of `ssa`.

With `b` a single digit, carry recovery reads one digit of `a` times `b` after another. Each product
overwrites the last, so the bits that flip tell a digit once its neighbour is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sidelab.gateware.ssa.plan import DIGIT_BITS
from sidelab.targets.attacks import Phases, Ranking
from sidelab.targets.attacks.timing import commits_in_phase
from sidelab.targets.fields import Values
from sidelab.targets.homomorphic.attacks.chosen_factor import FACTORS, ChosenFactorAttack, Observation
from sidelab.targets.predictions import Product

if TYPE_CHECKING:
    from sidelab.targets.homomorphic.ssa import SsaTarget

#: A digit is two parts: its low byte, and the rest.
_PIECES = np.dtype([("low", "u1"), ("high", "<u2")])
#: A product shows in the cycle before its digit is written, and lingers in the next.
_WEIGHTS = (1.0, 0.5)
#: A guess that scores this many times its runner-up is taken at once; below the second, its digit is lost.
_SURE, _LOST = 1.5, 1.15
#: A path stays in the running with this share of the best score.
_RIVAL = 0.65
#: Bounds on the search at the start: first digits, low bytes for each step, paths, and their length.
_FIRST_DIGITS, _TRIES, _MOST_PATHS, _LONGEST_PATH = 64, 6, 6, 12


class _Guess(NamedTuple):
    score: float
    #: The score over that of the runner-up; zero if chance could have given it.
    lead: float
    digit: int


@dataclass(frozen=True)
class _Step:
    """The search for one digit, whose product with each factor `b` meets the `other` product in `cycle`."""

    observation: Observation
    part: int
    cycle: int
    b: np.ndarray
    other: np.ndarray

    def best(self, tries: int) -> _Guess:
        """Tries low bytes until one is sure. Its ranking is the one that stays."""
        tried = []
        for low in self.low_bytes()[:tries]:
            tried.append((guess := self.completed(low), low))
            if guess.lead >= _SURE:
                return guess
        return self.completed(max(tried)[1])

    def low_bytes(self) -> list[int]:
        """Likeliest first. The last bits of a guess flip too few to tell, so 16 are guessed and 8 kept."""
        ranking = self._rank(0, Product(self.b << 16, 1 << 16, 0, self.other << 16, reduced=False))
        return np.argsort(-ranking.scores.reshape(-1, 256).max(axis=0), kind="stable").tolist()

    def completed(self, low: int) -> _Guess:
        high = self._rank(1, Product(self.b, 1 << 16, low * self.b >> 8, self.other >> 8, reduced=False))
        upper = high.best << 8
        again = self._rank(0, Product(self.b, 256, upper * self.b, self.other, reduced=False))
        second, first = np.partition(high.scores, -2)[-2:].tolist()
        return _Guess(first, high.significant * first / max(second, 1e-9), upper | again.best)

    def _rank(self, piece: int, flips: Product) -> Ranking:
        return self.observation.rank(self.part + piece, flips, self.cycle, _WEIGHTS)


class CarryAttack(ChosenFactorAttack):
    name = "carry-recovery"
    summary = "the product's coefficients on their way into the core's carry recovery, with b a chosen digit"
    phase = "carry-recovery"
    part_name = "piece"
    first_traces = 32768
    max_traces = 131072

    def __init__(self, target: "SsaTarget") -> None:
        super().__init__(target)
        self.target, self.digits = target, -(-target.plan.bits // DIGIT_BITS)
        self.parts = 2 * self.digits

    @cached_property
    def factors(self) -> np.ndarray:
        """Odd, so that every bit of a digit tells; and of one weight, since that shows in every cycle."""
        drawn = np.random.default_rng(0).choice(1 << DIGIT_BITS - 2, 16 * FACTORS, replace=False).tolist()
        odd = (1 << DIGIT_BITS - 1 | middle << 1 | 1 for middle in drawn)
        return np.array([b for b in odd if b.bit_count() == DIGIT_BITS // 2][:FACTORS])

    def cycles_needed(self, parts: int, phases: Phases) -> int:
        return self._cycle((parts - 1) // 2) + len(_WEIGHTS)

    def secret(self, observation: Observation) -> int | None:
        """A digit that is lost in noise takes all later ones with it, so a whole attack ends there."""
        digits = [0] * -(-observation.parts // 2)
        for chain in (range(first, len(digits), self._run) for first in range(min(self._run, len(digits)))):
            # The first digit follows more surely from the second than from the zero before it.
            neighbour, lost = self._second_digit(observation, chain) if chain[1:] else 0, False
            for index, moment in zip(chain, [chain[:2][-1], *chain[1:]], strict=True):
                guess = self._step(observation, index, moment, neighbour).best(1 if lost else 256)
                if (lost := guess.lead < _LOST) and observation.parts == self.parts:
                    return None
                digits[index] = neighbour = guess.digit
        data = b"".join(digit.to_bytes(_PIECES.itemsize, "little") for digit in digits)
        return int.from_bytes(data, "little") % (1 << self.target.plan.bits)

    def true_guesses(self, victim: Values) -> Sequence[int]:
        data = victim["a"].to_bytes(self.digits * _PIECES.itemsize, "little")
        return [piece for digit in np.frombuffer(data, _PIECES).tolist() for piece in digit]

    def _second_digit(self, observation: Observation, chain: range) -> int:
        """A product and its double flip equally many bits of zero.

        So the multiples of the first digits fit as well as they do, and are followed until one overflows.
        """
        first = self._step(observation, chain[0], chain[0], 0)
        # From zero half as much shows, so many first digits are tried, and the second decides.
        paths = [[guess] for guess in sorted(map(first.completed, first.low_bytes()))[-_FIRST_DIGITS:]]
        for index in chain[1:_LONGEST_PATH]:
            steps = (self._step(observation, index, index, path[-1].digit) for path in paths)
            paths = _leading([[*path, step.best(_TRIES)] for path, step in zip(paths, steps, strict=True)])
            if len(paths) == 1 or paths[0][-1].lead < _LOST:
                break
        return paths[0][1].digit

    def _step(self, observation: Observation, index: int, moment: int, neighbour: int) -> _Step:
        """To digit `index`, by the flips between it and `neighbour` as digit `moment` is read."""
        return _Step(observation, 2 * index, self._cycle(moment), self.factors, neighbour * self.factors)

    def _cycle(self, index: int) -> int:
        return self._writes[index // self._run] - 1

    @property
    def _run(self) -> int:
        """How many coefficients are read in a cycle. Each overwrites the one that many before it."""
        return self.target.plan.points // len(self._writes)

    @cached_property
    def _writes(self) -> list[int]:
        return commits_in_phase(self.target, self.operation, self.phase, "ssa")[0].tolist()


def _leading(paths: list[list[_Guess]]) -> list[list[_Guess]]:
    """The few whose last guesses are best, best first; and only one of those that end in the same digit."""
    distinct = {path[-1].digit: path for path in sorted(paths, key=itemgetter(-1))}
    few = sorted(distinct.values(), key=itemgetter(-1), reverse=True)[:_MOST_PATHS]
    return [path for path in few if path[-1].score >= _RIVAL * few[0][-1].score]
