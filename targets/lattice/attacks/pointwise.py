"""The correlation attacks on the product of the ciphertext with the secret key, in decapsulation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sidelab.analysis.key_correction import CHECKED, Smallness
from sidelab.analysis.models import shared_weights
from sidelab.gateware.ntt.ring import Ring
from sidelab.targets.attacks import CorrelationAttack, Evidence, Leak, Part, Phases, Ranking
from sidelab.targets.fields import Values
from sidelab.targets.lattice import transform
from sidelab.targets.lattice.attacks.core_order import OrderReader
from sidelab.targets.lattice.attacks.dry_run import SPAN, DryRun, cycles_near
from sidelab.targets.lattice.attacks.product_leaks import (
    OPERATION,
    PHASE,
    WEIGHT,
    CoreLeaks,
    Prediction,
    SoftwareLeaks,
    Step,
)
from sidelab.targets.lattice.protections import MASK, SHUFFLE
from sidelab.targets.predictions import Lookup, hamming_weight

if TYPE_CHECKING:
    from sidelab.targets.lattice.kem import KemTarget

#: Where each guess must be tried on each ciphertext, the queries repeat so many, whose traces are summed.
_CIPHERTEXTS = 2048
#: Unless two of the first so many coefficients stand out, there are too few traces to go on.
_FIRST_STEPS = 16


class Queries(NamedTuple):
    """What the attacker knows of the traces."""

    #: Each trace's place among the distinct ciphertexts, and those as polynomial × point × ciphertext.
    classes: np.ndarray
    factors: np.ndarray
    dry_run: DryRun
    #: A probe may read more current as lower.
    polarity: int
    #: As `OrderReader.on` gives them.
    delays: Callable[..., np.ndarray] | None


#: The leaks of a step, from the guesses so far.
Leaks = Callable[[Queries, Step, np.ndarray], list[Leak]]


@cache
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
    operation, phase = OPERATION, PHASE
    part_name = "coefficient"
    first_traces = 1024

    def __init__(self, target: "KemTarget") -> None:
        self.target, self.ring = target, target.ring
        self.device = (CoreLeaks if target.in_hardware else SoftwareLeaks)(target)
        self.parts, self.max_traces = target.rank * self.ring.n, self.device.max_traces
        self._shuffled = SHUFFLE in target.protect
        self._ciphertexts: dict[int, bytes] = {}
        self._dry_runs = {sparse: DryRun(self.device, sparse) for sparse in (False, True)}

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        return self.target.draw_keys(rng, given)

    def query(self, rng: np.random.Generator, known: Values) -> Values:
        name = self.target.ciphertext_name
        # What else a ciphertext makes the device do does not average out over its repeats. It would
        # drown the faint leaks that a protection leaves, and the gap between a guess and its double.
        if self.device.sparse or self._shuffled or MASK in self.target.protect:
            return {name: self.device.ciphertext(rng)}
        if (index := int(rng.integers(_CIPHERTEXTS))) not in self._ciphertexts:
            self._ciphertexts[index] = self.device.ciphertext(np.random.default_rng(index))
        return {name: self._ciphertexts[index]}

    def cycles_needed(self, parts: int, phases: Phases) -> int | None:
        steps = self.device.steps[:parts]
        end = steps[-1].stored + SPAN.stop
        if self._shuffled:
            end = max(self._loops[steps[-1].polynomial, part].stop for part in range(self.ring.parts))
        return end + (self.order - 1) * max(step.to_second_share for step in steps)

    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        target, ring, steps = self.target, self.ring, self.device.steps[:parts]
        queries = self._queries(evidence)
        secret = np.zeros((target.rank, ring.points, ring.parts), np.int64)
        leads = np.zeros(secret.shape)

        def rank(ways: Sequence[Leaks], index: int) -> Ranking:
            step = steps[index]
            leaks = [leak for way in ways for leak in way(queries, step, secret)]
            (ranking,) = evidence.rank([Part(index, leaks)])
            second, best = np.partition(ranking.scores, -2)[-2:]
            secret[step[:3]], leads[step[:3]] = ranking.best, best - second
            return ranking

        # The first coefficients show which way works. If none does, the verdict rests on all together.
        first, every = range(min(parts, _FIRST_STEPS)), self._ways()
        for ways in [[way] for way in every] + [every] * (len(every) > 1):
            if sum(rank(ways, index).significant for index in first) >= min(2, parts):
                break
        else:
            if parts == self.parts:
                return None
        for index in range(len(first), parts):
            rank(ways, index)
            polynomial = steps[index].polynomial
            failed = (index + 1) % ring.n == 0 and not self._finish(secret[polynomial], leads[polynomial])
            if failed and parts == self.parts:
                return None
        if parts < self.parts:
            return None
        vector = target.reordered(secret.reshape(target.rank, -1)) * pow(self.device.form, -1, ring.q)
        return target.secret_key(vector % ring.q, evidence.public(target.public_name)[0])

    def verify(self, secret: Values, evidence: Evidence) -> bool | None:
        return self.target.is_secret_of(secret, evidence.public(self.target.public_name)[0])

    def true_guesses(self, victim: Values) -> Sequence[int]:
        guesses = self.device.guesses(victim)
        return [int(guesses[step[:3]]) for step in self.device.steps]

    def _ways(self) -> list[Leaks]:
        """A protection whose generator has failed leaves the leaks of the bare target."""
        return [self._in_order, *[self._anywhere] * self._shuffled]

    def _in_order(self, queries: Queries, step: Step, secret: np.ndarray) -> list[Leak]:
        weights = queries.dry_run.weights
        return [
            self._leak(queries, step, prediction, weights[step.polynomial, step.part, name])
            for name, prediction in self.device.models(step, queries.factors, secret).items()
        ]

    def _anywhere(self, queries: Queries, step: Step, secret: np.ndarray) -> list[Leak]:
        """In a shuffled loop, the product before is not known."""
        leaks = self._in_order(queries, step._replace(follows=None), secret)
        return [self._unshuffled(queries, step, leak) for leak in leaks]

    def _leak(self, queries: Queries, step: Step, prediction: Prediction, weights: np.ndarray) -> Leak:
        table, near = prediction[0], cycles_near(prediction[1])
        if queries.dry_run.sparse and table.model is None:
            table = replace(table, model=_without_zero(hamming_weight(np.arange(self.ring.q))))
        spread = np.zeros(near[-1] + 1 - near[0])
        spread[near - near[0]] = queries.polarity * weights
        # The factor leaks too, and would be taken for its product with a small power of two.
        groups = hamming_weight(queries.factors[step.polynomial, step.point])[queries.classes]
        return Leak(
            Lookup(queries.classes, table), range(near[0], near[-1] + 1), spread.tolist(), groups=groups
        )

    def _unshuffled(self, queries: Queries, step: Step, leak: Leak) -> Leak:
        """It sums over a shuffled loop, unless each trace shows where in that the value is."""
        if not self._shuffled:
            return leak
        if not queries.delays:
            loop = self._loops[step.polynomial, step.part]
            return replace(leak, cycles=loop, weights=[queries.polarity] * len(loop))
        delays = partial(queries.delays, polynomial=step.polynomial, point=step.point)
        partner = None if leak.partner is None else leak.partner + delays(share=1)
        return replace(leak, delay=delays(share=0), partner=partner)

    @cached_property
    def _loops(self) -> dict[tuple[int, int], range]:
        times: dict[tuple[int, int], list[int]] = {}
        for step in self.device.steps:
            times.setdefault((step.polynomial, step.part), []).extend([step.multiplied, step.stored])
        return {key: range(min(each) + SPAN.start, max(each) + SPAN.stop) for key, each in times.items()}

    def _queries(self, evidence: Evidence) -> Queries:
        distinct: dict[bytes, int] = {}
        ciphertexts = evidence.public(self.target.ciphertext_name)
        classes = np.array([distinct.setdefault(each, len(distinct)) for each in ciphertexts])
        factors = self.device.factors(distinct)
        dry_run = self._dry_runs[bool(np.mean(factors[:, :, :_CIPHERTEXTS] == 0) > 0.25)]
        shape = dry_run.mean[: min(evidence.cycles, self.device.steps[0].stored)]
        polarity = 1 if (shape - shape.mean()) @ evidence.mean(range(len(shape))) >= 0 else -1
        return Queries(
            classes, factors, dry_run, polarity, self._orders.on(evidence, polarity) if self._orders else None
        )

    @cached_property
    def _orders(self) -> OrderReader | None:
        return OrderReader(self.device) if self._shuffled and isinstance(self.device, CoreLeaks) else None

    def _finish(self, guesses: np.ndarray, leads: np.ndarray) -> bool:
        """Mends one polynomial's guesses (point × part) in place, if enough of them are right."""
        form, q = self.device.form, self.ring.q
        smallness = smallness_of_inverse(self.ring, self.target.largest_noise)
        for part in range(self.ring.parts):
            values, _ = smallness.complete(guesses[:, part] * pow(form, -1, q), leads[:, part])
            if values is None:
                return False
            guesses[:, part] = values * form % q
        return True


class MaskedProductAttack(ProductAttack):
    """The centred product of the two shares' leakage follows their sum (Prouff, Rivain and Bévan, 2009)."""

    name = "masked-product"
    summary = "the products of the ciphertext with both shares of the secret key, combined"
    order = 2
    first_traces = 4096

    def _ways(self) -> list[Leaks]:
        return [*super()._ways(), self._both_shares]

    def _both_shares(self, queries: Queries, step: Step, secret: np.ndarray) -> list[Leak]:
        table, ready = self.device.models(step, queries.factors, secret)[WEIGHT]
        prediction = replace(table, model=_without_zero(shared_weights(self.ring.q))), ready
        leak = self._leak(
            queries, step, prediction, queries.dry_run.share_weights[step.polynomial, step.part]
        )
        return [self._unshuffled(queries, step, replace(leak, partner=step.to_second_share))]


def _without_zero(model: np.ndarray) -> np.ndarray:
    """A product with a factor of zero says nothing of the key, so it predicts what others do on average."""
    return np.concatenate([[model[1:].mean()], model[1:]]).round().astype(model.dtype)
