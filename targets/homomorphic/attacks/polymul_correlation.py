"""The correlation attack on the secret operand of `polymul`.

With `b` a single term, the core gives the firmware each coefficient of `a` times its factor, word by word.
The processor shows the weight of a word all the way from its load to its store.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from sidelab.gateware.memory_map import core_base
from sidelab.gateware.polymul.core import window
from sidelab.targets.attacks import Phases, Ranking
from sidelab.targets.attacks.timing import commits_in_phase
from sidelab.targets.fields import Values
from sidelab.targets.homomorphic.attacks.chosen_factor import FACTORS, ChosenFactorAttack, Observation
from sidelab.targets.predictions import Product, hamming_weight

if TYPE_CHECKING:
    from sidelab.targets.homomorphic.polymul import PolymulTarget

#: How a word's weight shows in the cycles up to its store.
_WEIGHTS = (2.0, 2.0, 3.0, 4.0, 4.0, 3.0, 2.0, 1.0)
#: How much each of `_overwritten` counts.
_SHARES = (4, 2, 1)
#: How many shifts of a coefficient stay in the running.
_SHIFTS = 5
_HALF, _WORD = 1 << 16, 1 << 32


class RecombinationAttack(ChosenFactorAttack):
    name = "recombination"
    summary = "the words of the core's block products as the firmware adds them up, with b one chosen term"
    phase = "recombination"
    part_name = "half-word"
    first_traces = 8192
    max_traces = 131072

    def __init__(self, target: "PolymulTarget") -> None:
        super().__init__(target)
        self.target, self.degree, self.words = target, target.values["degree"], target.basis.operand_words
        self.parts = 2 * self.words * self.degree
        #: Of the term in `b`. The loop's first turn waits for its code, so it is left with nothing to show.
        self.power = min(1, self.degree - 1)
        # Each block of `a` is read where it meets the first of `b`.
        self.visits = (target.blocks - 1) * target.blocks + 1

    @cached_property
    def factors(self) -> np.ndarray:
        """Odd, so that every bit of a word tells."""
        return 2 * np.random.default_rng(0).choice(min(self.target.q, _WORD) // 2, FACTORS, replace=False) + 1

    def operand(self, factor: int) -> list[int]:
        return [factor * (power == self.power) for power in range(self.degree)]

    def cycles_needed(self, parts: int, phases: Phases) -> int:
        return self._cycles((parts - 1) // 2).stop

    def secret(self, observation: Observation) -> list[int]:
        """A number and its double have products of nearly one weight, so shifts are settled in between."""
        count = -(-observation.parts // (2 * self.words))
        a = self._aligned(observation, [self._estimate(observation, index) for index in range(count)])
        for index in range(count):
            a[index] = self._refined(observation, index, a[index], a[index - 1])
        return [value % self.target.q for value in a]

    def true_guesses(self, victim: Values) -> Sequence[int]:
        return np.frombuffer(self.encoding.pack(victim["a"]), "<u2").tolist()

    def _numbers(self, observation: Observation, index: int) -> range:
        """Those of a coefficient's words that are attacked, counted through all of `a`."""
        return range(index * self.words, min((index + 1) * self.words, -(-observation.parts // 2)))

    def _estimate(self, observation: Observation, index: int) -> int:
        """From weights alone, half a word at a time from the least. It may be a shift of the coefficient."""

        def extended(value: int, number: int, half: int) -> tuple[float, int]:
            place = number % self.words
            addend = self._product_word(value, place) << 16 * (1 - half)
            flips = Product(self.factors << 16, _HALF, addend, reduced=False)
            ranking = self._rank(observation, 2 * number + half, flips)
            return ranking.scores[ranking.best], value | ranking.best << 32 * place + 16 * half

        value = 0
        for place, number in enumerate(self._numbers(observation, index)):
            # A word's top bit shows little in its own product, but much in the carry to the next.
            lower = {value, value ^ 1 << 32 * place >> 1}
            _, value = max(extended(each, number, 0) for each in lower)
            _, value = extended(value, number, 1)
        return value

    def _refined(self, observation: Observation, index: int, value: int, before: int) -> int:
        """Each half of each word again, given all the rest."""
        for place, number in enumerate(self._numbers(observation, index)):
            for half in (1, 0):
                shift = 32 * place + 16 * half
                value &= ~(_HALF - 1 << shift)
                addend = self._product_word(value, place)
                products = [
                    Product(self.factors << 16 * half, _HALF, addend, previous, reduced=False)
                    for previous in self._overwritten(index, place, value, before)
                ]
                ranking = self._rank(observation, 2 * number + half, partial(_combined, products))
                value |= ranking.best << shift
        return value

    def _rank(self, observation: Observation, part: int, flips: Callable[[Any], np.ndarray]) -> Ranking:
        return observation.rank(part, flips, self._cycles(part // 2).start, _WEIGHTS)

    def _aligned(self, observation: Observation, rough: list[int]) -> list[int]:
        """The shifts of all coefficients that fit best together, by Viterbi's algorithm."""
        paths = [(0.0, [0])]
        for index, value in enumerate(rough):
            fit, odd = partial(self._fit, observation, index), value // (value & -value or 1)
            bits = 32 * len(self._numbers(observation, index))
            shifts = sorted({(odd << shift) % (1 << bits) for shift in range(32)}, key=fit)[-_SHIFTS:]
            paths = [
                max((total + fit(each, path[-1]), [*path, each]) for total, path in paths) for each in shifts
            ]
        return max(paths)[1][1:]

    def _fit(self, observation: Observation, index: int, value: int, before: int = 0) -> float:
        total = 0.0
        for place, number in enumerate(self._numbers(observation, index)):
            distances = self._product_word(value, place) ^ self._overwritten(index, place, value, before)
            flips = (np.array(_SHARES) @ hamming_weight(distances))[observation.choice]
            total += observation.evidence.correlate(flips, self._cycles(number)) @ _WEIGHTS
        return total

    def _overwritten(self, index: int, place: int, value: int, before: int) -> np.ndarray:
        """What a word of the product overwrites on its way: zero, the word before it, and its own address."""
        basis = self.target.basis
        if place:
            previous = self._product_word(value, place - 1)
        else:
            previous = self._product_word(before if index % basis.block else 0, self.target.sum_words - 1)
        offset = window(basis, "product") + place * 2 * basis.block + index % basis.block + self.power
        return np.array([0 * previous, previous, np.full_like(previous, core_base(0) + 4 * offset)])

    def _product_word(self, value: int, place: int) -> np.ndarray:
        """With each factor."""
        return np.array([(value * factor >> 32 * place) % _WORD for factor in self.factors.tolist()])

    def _cycles(self, number: int) -> range:
        return range(self._stores[number] + 1 - len(_WEIGHTS), self._stores[number] + 1)

    @cached_property
    def _stores(self) -> list[int]:
        """The cycle in which each word of `a` times the factor is stored, as a factor of 1 shows."""
        marks = {"a": self.encoding.draw(np.random.default_rng(0)), "b": self.operand(1)}
        cycles, data = commits_in_phase(self.target, self.operation, self.phase, "store", marks, self.visits)
        stores = zip(cycles.tolist(), data.tolist(), strict=True)
        words = np.frombuffer(self.encoding.pack(marks["a"]), "<u4").tolist()
        return [next(cycle for cycle, stored in stores if stored == word) for word in words]


def _combined(products: Sequence[Product], rows: Any) -> np.ndarray:
    flips = (product(rows) * np.uint8(share) for product, share in zip(products, _SHARES, strict=True))
    return reduce(np.add, flips)
