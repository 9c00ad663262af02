"""The correlation attack on the product of the ciphertext with the secret key, in decapsulation."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sidelab.analysis.key_correction import CHECKED, Smallness
from sidelab.analysis.regression import fit_steady_weights
from sidelab.gateware.ntt.ring import Ring
from sidelab.targets.attacks import CorrelationAttack, Evidence, Leak, Part, Phases, Ranking
from sidelab.targets.attacks.timing import commits_in_phase, noiseless_traces
from sidelab.targets.fields import Values
from sidelab.targets.lattice import transform
from sidelab.targets.lattice.protections import MASK
from sidelab.targets.predictions import Lookup, Product, hamming_weight

if TYPE_CHECKING:
    from sidelab.targets.lattice.kem import KemTarget

#: The queries repeat this many ciphertexts, so that traces are summed before any guess is tried.
_CIPHERTEXTS = 2048
#: This many doubtful coefficients in a row mean that there are too few traces.
_PATIENCE = 4
#: Where a value may leak, counted from the cycle in which it is ready.
_SPAN = range(-8, 7)
_DRY_RUN_STEPS, _DRY_RUN_TRACES = 48, 512
#: The guesses of each coefficient that the repair of a polynomial may draw on.
_CANDIDATES = 12


class Step(NamedTuple):
    """A coefficient of the secret's transform, and when the device uses it."""

    polynomial: int
    point: int
    part: int
    #: The cycles in which its product is ready, and in which the sum that holds it is written.
    multiplied: int
    stored: int
    #: The point whose product went through the same butterfly just before, in the core.
    follows: int | None = None


#: What each guess predicts of a value, and the cycle in which that value is ready.
Prediction = tuple[Product, int]


class DryRun(NamedTuple):
    """What a simulation of the design shows, with a key of the attacker's own."""

    mean: np.ndarray
    #: By polynomial and part, for each model: how much each cycle of _SPAN counts.
    weights: dict[tuple[int, int], list[np.ndarray]]


def smallness_of_inverse(ring: Ring, bound: int) -> Smallness:
    """For one part of the transform of a small polynomial."""
    units = np.eye(ring.n, dtype=np.int64)[:: ring.parts]
    return Smallness(transform.inverse(ring, units)[:, :: ring.parts][:, :CHECKED], 0, ring.q, bound)


class ProductAttack(CorrelationAttack):
    """Guesses the secret's transform one coefficient after another, in the order of the device.

    For ML-KEM, the odd coefficients of u are zero, so that each product involves a single unknown.
    """

    name = "pointwise-product"
    summary = "the product of the ciphertext and the secret key in decapsulation"
    operation = "decaps"
    phase = "pointwise-product"
    part_name = "coefficient"
    first_traces = 1024
    #: A guess is the coefficient times this.
    form = 1

    def __init__(self, target: "KemTarget") -> None:
        self.target, self.ring = target, target.ring
        self.parts = target.rank * self.ring.n
        self._ciphertexts: dict[int, bytes] = {}

    @abstractmethod
    def _steps(self) -> Iterator[Step]: ...

    @abstractmethod
    def _models(self, step: Step, factors: np.ndarray, secret: np.ndarray) -> list[Prediction]:
        """From the factors (polynomial × point × ciphertext) and the guesses of the earlier steps."""

    @cached_property
    def steps(self) -> list[Step]:
        return sorted(self._steps(), key=lambda step: step.stored)

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        return self.target.draw_keys(rng, given)

    def query(self, rng: np.random.Generator, known: Values) -> Values:
        if (index := int(rng.integers(_CIPHERTEXTS))) not in self._ciphertexts:
            self._ciphertexts[index] = self.target.probing_ciphertext(np.random.default_rng(index))
        return {self.target.ciphertext_name: self._ciphertexts[index]}

    def cycles_needed(self, parts: int, phases: Phases) -> int | None:
        return self.steps[parts - 1].stored + _SPAN.stop

    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        target, ring = self.target, self.ring
        distinct: dict[bytes, int] = {}
        classes = np.array(
            [distinct.setdefault(each, len(distinct)) for each in evidence.public(target.ciphertext_name)]
        )
        factors = self._factors(distinct)
        # A probe may read more current as lower.
        shape = self.dry_run.mean[: min(evidence.cycles, self.steps[0].stored)]
        polarity = 1 if (shape - shape.mean()) @ evidence.mean(range(len(shape))) >= 0 else -1
        secret = np.zeros((target.rank, ring.points, ring.parts), np.int64)
        doubtful, rankings = 0, {}
        for index, step in enumerate(self.steps[:parts]):
            weighted = zip(
                self._models(step, factors, secret),
                self.dry_run.weights[step.polynomial, step.part],
                strict=True,
            )
            leaks = [
                Leak(
                    Lookup(classes, table),
                    range(ready + _SPAN.start, ready + _SPAN.stop),
                    (polarity * weights).tolist(),
                )
                for (table, ready), weights in weighted
            ]
            (ranking,) = evidence.rank([Part(index, leaks)])
            secret[step[:3]], rankings[step.point, step.part] = ranking.best, ranking
            doubtful = 0 if ranking.significant else doubtful + 1
            if doubtful == _PATIENCE and parts == self.parts:
                return None
            if (index + 1) % ring.n == 0:
                for part in range(ring.parts):
                    secret[step.polynomial, :, part] = self._correct(
                        [rankings[point, part] for point in range(ring.points)]
                    )
        if parts < self.parts:
            return None
        vector = target.reordered(secret.reshape(target.rank, -1)) * pow(self.form, -1, ring.q) % ring.q
        return target.secret_key(vector, evidence.public(target.public_name)[0])

    def verify(self, secret: Values, evidence: Evidence) -> bool | None:
        return self.target.is_secret_of(secret, evidence.public(self.target.public_name)[0])

    def true_guesses(self, victim: Values) -> Sequence[int]:
        guesses = self._guesses(self.target.vector(victim[self.target.secret_name]))
        return [int(guesses[step[:3]]) for step in self.steps]

    def _correct(self, rankings: Sequence[Ranking]) -> np.ndarray:
        q = self.ring.q
        candidates = np.array([ranking.likeliest(_CANDIDATES) for ranking in rankings])
        fits = np.square([ranking.scores[row] for ranking, row in zip(rankings, candidates, strict=True)])
        costs = fits[:, :1] - fits
        # A coefficient of zero may flip nothing at all, and then no guess fits as the others' do.
        weak = fits[:, 0] < np.median(fits[:, 0]) / 2
        candidates[weak, 1], costs[weak, 1] = 0, 0
        smallness = smallness_of_inverse(self.ring, self.target.largest_noise)
        values, _ = smallness.correct(candidates * pow(self.form, -1, q) % q, costs)
        return values * self.form % q

    def _guesses(self, vector: np.ndarray) -> np.ndarray:
        """Polynomial × point × part."""
        return (self.target.reordered(vector) * self.form % self.ring.q).reshape(
            len(vector), -1, self.ring.parts
        )

    def _sum(
        self, factors: np.ndarray, secret: np.ndarray, polynomials: int, point: int, part: int
    ) -> np.ndarray:
        """What the first polynomials add up to at a point, for each ciphertext."""
        coefficients = secret[:polynomials, point, part] * pow(self.form, -1, self.ring.q)
        return (coefficients @ factors[:polynomials, point] % self.ring.q).astype(np.int16)

    @cached_property
    def dry_run(self) -> DryRun:
        target, rng = self.target, np.random.default_rng(0)
        keys = target.draw_keys(rng, {})
        ciphertexts = [target.probing_ciphertext(rng) for _ in range(_DRY_RUN_TRACES)]
        inputs = [{**keys, target.ciphertext_name: each} for each in ciphertexts]
        traces = noiseless_traces(target, self.operation, self.phase, inputs)
        factors, guesses = self._factors(ciphertexts), self._guesses(target.vector(keys[target.secret_name]))

        def fits(step: Step) -> np.ndarray:
            """Model × the guess of each part × cycle."""
            found = []
            for table, ready in self._models(step, factors, guesses):
                predicted = table(slice(None))[:, guesses[step.polynomial, step.point]]
                found.append((predicted - predicted.mean(axis=0)).T @ traces[:, ready + np.array(_SPAN)])
            return np.array(found)

        weights: dict[tuple[int, int], list[np.ndarray]] = {}
        for polynomial, part in np.ndindex(target.rank, self.ring.parts):
            steps = [step for step in self.steps if (step.polynomial, step.part) == (polynomial, part)]
            by_model = np.stack([fits(step) for step in steps[:_DRY_RUN_STEPS]], axis=1)
            weights[polynomial, part] = [fit_steady_weights(found, part) for found in by_model]
        return DryRun(traces.mean(axis=0), weights)

    def _factors(self, ciphertexts: Iterable[bytes]) -> np.ndarray:
        return np.stack([self.target.factors(each).astype(np.int16) for each in ciphertexts], axis=-1)


class CoreProductAttack(ProductAttack):
    """The core's registers flip from one result to the next, so each guess builds on the one before."""

    max_traces = 524288

    def _steps(self) -> Iterator[Step]:
        ring, lanes = self.ring, self.target.values["butterflies"]
        turns = np.arange(ring.points // lanes)
        rows = (turns ^ hamming_weight(turns >> 2) % 2 << 1).tolist()
        writes, _ = commits_in_phase(self.target, self.operation, self.phase, "ntt")
        # The first share is the whole secret when the generator is off.
        passes = writes.reshape(self.target.rank, 1 + (MASK in self.target.protect), -1, len(rows))[:, 0]
        # Of an incomplete product's five passes, two carry the finished sums through every register.
        for (polynomial, part, turn), cycle in np.ndenumerate(passes[:, 2::2] if ring.incomplete else passes):
            for lane in range(lanes):
                follows = rows[turn - 1] * lanes + lane if turn else None
                yield Step(polynomial, rows[turn] * lanes + lane, part, int(cycle), int(cycle), follows)

    def _models(self, step: Step, factors: np.ndarray, secret: np.ndarray) -> list[Prediction]:
        polynomial, point, part, _, stored, follows = step
        previous = 0 if follows is None else self._sum(factors, secret, polynomial + 1, follows, part)
        flips = Product(
            factors[polynomial, point], self.ring.q, self._sum(factors, secret, *step[:3]), previous
        )
        return [(flips, stored)]


class SoftwareProductAttack(ProductAttack):
    """Montgomery's multiplication starts with the word u × s′ / q mod 2^32, whose weight leaks.

    Doubling s′ hardly changes that weight, so the weight of the stored sum is sought as well.
    """

    max_traces = 32768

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
            guesses = self._guesses(target.vector(keys[target.secret_name]))
            words = guesses * self._over_q(target.factors(ciphertext))[..., None] % (1 << 32)
            if words.all() and len(np.unique(words)) == words.size:
                break
        given = {**keys, target.ciphertext_name: ciphertext}
        cycles, results = commits_in_phase(target, self.operation, self.phase, "register", given)
        store_cycles, stored = commits_in_phase(target, self.operation, self.phase, "store", given)
        products = words * self.ring.q >> 32
        sums = products.cumsum(axis=0) % self.ring.q
        for place, word in np.ndenumerate(words):
            started = cycles[np.argmax(results == word)]
            multiplied = cycles[np.argmax((results == products[place]) & (cycles > started))]
            written = store_cycles[np.argmax((stored & 0xFFFF == sums[place]) & (store_cycles > multiplied))]
            yield Step(place[0], place[1], place[2], int(multiplied), int(written))

    def _models(self, step: Step, factors: np.ndarray, secret: np.ndarray) -> list[Prediction]:
        known, q = factors[step.polynomial, step.point], self.ring.q
        for_guesses = (known.astype(np.int64) * pow(self.form, -1, q) % q).astype(np.int16)
        return [
            (Product(self._over_q(known), q, reduced=False), step.multiplied),
            (Product(for_guesses, q, self._sum(factors, secret, *step[:3])), step.stored),
        ]
