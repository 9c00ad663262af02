"""When the NTT core or the processor multiplies each coefficient of the secret, and what then leaks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sidelab.targets.attacks.timing import commits_in_phase
from sidelab.targets.fields import Values
from sidelab.targets.lattice import codec
from sidelab.targets.lattice.protections import MASK
from sidelab.targets.predictions import Product, hamming_weight

if TYPE_CHECKING:
    from sidelab.targets.lattice.kem import KemTarget

OPERATION, PHASE = "decaps", "pointwise-product"
#: The model that needs no neighbour: the Hamming weight of the sum of products.
WEIGHT = "weight"


class Step(NamedTuple):
    """A coefficient of the secret's transform, and when the device uses it."""

    polynomial: int
    point: int
    part: int
    #: The cycles in which its product is ready, and in which the sum that holds it is written.
    multiplied: int
    stored: int
    #: With `mask`, the cycles from its first share to its second.
    to_second_share: int = 0
    #: The point whose product went through the same butterfly just before, in the core.
    follows: int | None = None


#: What each guess predicts of a value, and the cycles in which that value is ready.
Prediction = tuple[Product, tuple[int, ...]]


def rows_at(positions: np.ndarray) -> np.ndarray:
    """The row that the core takes at each position of a pass, and the other way round."""
    return positions ^ hamming_weight(positions >> 2) % 2 << 1


class ProductLeaks(ABC):
    """`factors` is polynomial × point × ciphertext, and `secret` polynomial × point × part, as guessed."""

    #: A guess is the coefficient times this.
    form = 1
    #: The most traces that an attack on the bare target takes by default.
    max_traces: int
    #: For the weights of a leak's cycles. The noisier the traces that it takes, the higher.
    ridge: float

    def __init__(self, target: "KemTarget") -> None:
        self.target, self.ring = target, target.ring
        self.shares = 1 + (MASK in target.protect)

    @cached_property
    def steps(self) -> list[Step]:
        return sorted(self._steps(), key=lambda step: step.stored)

    @abstractmethod
    def _steps(self) -> Iterator[Step]:
        """With the generator off, where the first share is the whole secret."""

    @abstractmethod
    def models(self, step: Step, factors: np.ndarray, secret: np.ndarray) -> dict[str, Prediction]: ...

    @property
    def sparse(self) -> bool:
        """Whether half of the factors of a `ciphertext` are zero."""
        return False

    def ciphertext(self, rng: np.random.Generator) -> bytes:
        return self.target.probing_ciphertext(rng)

    def factors(self, ciphertexts: Iterable[bytes]) -> np.ndarray:
        return np.stack([self.target.factors(each).astype(np.int16) for each in ciphertexts], axis=-1)

    def guesses(self, keys: Values) -> np.ndarray:
        vector = self.target.vector(keys[self.target.secret_name])
        guesses = self.target.reordered(vector) * self.form % self.ring.q
        return guesses.reshape(len(vector), -1, self.ring.parts)

    def _sum(
        self, factors: np.ndarray, secret: np.ndarray, polynomials: int, point: int, part: int
    ) -> np.ndarray:
        """What the first polynomials add up to at a point, for each ciphertext."""
        coefficients = secret[:polynomials, point, part] * pow(self.form, -1, self.ring.q)
        return (coefficients @ factors[:polynomials, point] % self.ring.q).astype(np.int16)

    def _commits(self, name: str, given: Values | None = None) -> tuple[np.ndarray, np.ndarray]:
        return commits_in_phase(self.target, OPERATION, PHASE, name, given)


class CoreLeaks(ProductLeaks):
    """The core's registers flip from one result to the next, and a bank's port from zero to the result."""

    max_traces, ridge = 131072, 0.03

    @property
    def sparse(self) -> bool:
        """NewHope's ciphertext holds the transform itself."""
        return not self.ring.incomplete

    def ciphertext(self, rng: np.random.Generator) -> bytes:
        """With zeros in every other row, a product flips each register twice and depends on no neighbour."""
        ciphertext, ring = super().ciphertext(rng), self.ring
        if not self.sparse:
            return ciphertext
        rows = np.arange(ring.n) // self.target.values["butterflies"] + rng.integers(2)
        sparse = self.target.reordered(self.target.factors(ciphertext) * (rows % 2))
        packed = codec.pack(sparse, ring.q.bit_length())
        return packed + ciphertext[len(packed) :]

    @cached_property
    def writes(self) -> np.ndarray:
        """Share × polynomial × pass × turn: the cycles in which the core writes a row."""
        rows = self.ring.points // self.target.values["butterflies"]
        return self._commits("ntt")[0].reshape(self.shares, self.target.rank, -1, rows)

    def _steps(self) -> Iterator[Step]:
        ring, lanes = self.ring, self.target.values["butterflies"]
        passes, rows = self.writes, rows_at(np.arange(ring.points // lanes)).tolist()
        # After the first of an incomplete product's five passes, two passes in a row carry each part.
        by_part = passes[:, :, 1:] if ring.incomplete else passes
        by_part = by_part.reshape(*passes.shape[:2], ring.parts, -1, len(rows))
        for polynomial, part, turn in np.ndindex(self.target.rank, ring.parts, len(rows)):
            cycles = by_part[:, polynomial, part, :, turn].tolist()
            times = cycles[0][0], cycles[0][-1], cycles[-1][0] - cycles[0][0]
            for lane in range(lanes):
                follows = rows[turn - 1] * lanes + lane if turn else None
                yield Step(polynomial, rows[turn] * lanes + lane, part, *times, follows)

    def models(self, step: Step, factors: np.ndarray, secret: np.ndarray) -> dict[str, Prediction]:
        known, addend = factors[step.polynomial, step.point], self._sum(factors, secret, *step[:3])
        ready = tuple(sorted({step.multiplied, step.stored}))
        models = {WEIGHT: (Product(known, self.ring.q, addend), ready)}
        if step.follows is not None:
            previous = self._sum(factors, secret, step.polynomial + 1, step.follows, step.part)
            if previous[known != 0].any():
                models["distance"] = Product(known, self.ring.q, addend, previous), ready
        return models


class SoftwareLeaks(ProductLeaks):
    """Montgomery's multiplication starts with the word u × s′ / q mod 2^32, whose weight leaks.

    Doubling s′ hardly changes that weight, so the weight of the stored sum is sought as well.
    """

    max_traces, ridge = 32768, 0.003

    def __init__(self, target: "KemTarget") -> None:
        super().__init__(target)
        self.form = -(1 << 32) % self.ring.q

    def _over_q(self, factors: np.ndarray) -> np.ndarray:
        return factors.astype(np.uint32) * np.uint32(pow(self.ring.q, -1, 1 << 32))

    def _steps(self) -> Iterator[Step]:
        """Looks for each word among the processor's results, on inputs that make them all differ."""
        target = self.target
        for rng in map(np.random.default_rng, count()):
            keys, ciphertext = target.draw_keys(rng, {}), target.probing_ciphertext(rng)
            words = self.guesses(keys) * self._over_q(target.factors(ciphertext))[..., None] % (1 << 32)
            if words.all() and len(np.unique(words)) == words.size:
                break
        given = {**keys, target.ciphertext_name: ciphertext}
        cycles, results = self._commits("register", given)
        store_cycles, stored = self._commits("store", given)
        retired, addresses = self._commits("retired", given)
        products = words * self.ring.q >> 32
        sums = products.cumsum(axis=0) % self.ring.q
        for place, word in np.ndenumerate(words):
            started = cycles[np.argmax(results == word)]
            multiplied = cycles[np.argmax((results == products[place]) & (cycles > started))]
            written = store_cycles[np.argmax((stored & 0xFFFF == sums[place]) & (store_cycles > multiplied))]
            # The same instruction does all its work on one share, and then on the other.
            at = np.searchsorted(retired, multiplied)
            turns = retired[addresses == addresses[at]].reshape(self.shares, -1)
            later = turns[-1, np.searchsorted(turns[0], retired[at])] - retired[at]
            yield Step(place[0], place[1], place[2], int(multiplied), int(written), int(later))

    def models(self, step: Step, factors: np.ndarray, secret: np.ndarray) -> dict[str, Prediction]:
        known, q = factors[step.polynomial, step.point], self.ring.q
        for_guesses = (known.astype(np.int64) * pow(self.form, -1, q) % q).astype(np.int16)
        return {
            "quotient": (Product(self._over_q(known), q, reduced=False), (step.multiplied,)),
            WEIGHT: (Product(for_guesses, q, self._sum(factors, secret, *step[:3])), (step.stored,)),
        }
