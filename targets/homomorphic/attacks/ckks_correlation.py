"""Correlation attacks on the secret key of `ckks`, through decryptions of chosen ciphertexts.

The device holds the key as a transform, whose values are too wide to guess. But if c1 is a constant k,
coefficient i of the plaintext is c0[i] + k s[i], and s[i] is one of three numbers.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sidelab.lab.errors import UsageError
from sidelab.targets.attacks import CorrelationAttack, Evidence, Leak, Part, Phases
from sidelab.targets.attacks.timing import commits_in_phase
from sidelab.targets.fields import Values
from sidelab.targets.lattice import transform
from sidelab.targets.predictions import hamming_weight

if TYPE_CHECKING:
    from sidelab.targets.homomorphic.ckks import CkksTarget

_GUESSES = np.array([-1, 0, 1])
_CONSTANT = 32
#: Most coefficients are surely not negative, so that the bits that one flips tell its weight.
_ADDENDS = np.array([-2, -1, 0, 1, 1, 1, 1, 1])
_TRACES_AT_ONCE = 256


class TransformAttack(CorrelationAttack):
    name = "inverse-transform"
    summary = "the results of the last round of decryption's inverse transform, with chosen ciphertexts"
    operation = "decrypt"
    phase = "inverse-transform"
    part_name = "coefficient"
    first_traces = 1024
    max_traces = 16384
    #: The cycles in which the weight of a coefficient shows, counted from its write: core, then processor.
    #: In a loop's first turn the processor waits for its code, and writes up to 20 cycles later.
    _OFFSETS = range(-2, 2), range(-28, -2)

    def __init__(self, target: "CkksTarget") -> None:
        self.target, self.scheme = target, target.scheme
        # The first prime tells all.
        self.ring = self.scheme.rings[0]
        self.parts = self.ring.n
        self.offsets = self._OFFSETS[not target.in_hardware]

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        return self.target.draw_keys(rng, given)

    def query(self, rng: np.random.Generator, known: Values) -> Values:
        """A small plaintext: its negative coefficients are mostly ones, and the others mostly zeros."""
        # Without it the multipliers would see only a few values, each with a current of its own.
        jitter = rng.integers(1, _CONSTANT - 1, self.ring.n)
        c0 = self.scheme.forward(_CONSTANT * rng.choice(_ADDENDS, self.ring.n) + jitter)
        return {"c0": c0, "c1": np.full_like(c0, _CONSTANT)}

    def cycles_needed(self, parts: int, phases: Phases) -> int:
        return self.schedule[parts - 1][0] + self.offsets.stop

    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        weights = self._weights(evidence)
        rankings = evidence.rank(
            [
                Part(index, [Leak(weights[place], self._around(cycle), summed=True)])
                for index, (cycle, place) in enumerate(self.schedule[:parts])
            ]
        )
        if parts < self.parts:
            return None
        secret = np.zeros(self.parts, np.int64)
        secret[[place for _, place in self.schedule]] = _GUESSES[[ranking.best for ranking in rankings]]
        return {"s": self.scheme.forward(secret)}

    def verify(self, secret: Values, evidence: Evidence) -> bool:
        return self.scheme.is_secret_of(secret["s"], evidence.public("p0")[0], evidence.public("p1")[0])

    def true_guesses(self, victim: Values) -> Sequence[int]:
        guesses = (transform.inverse(self.ring, victim["s"][0]) + 1) % self.ring.q
        if guesses.max() >= len(_GUESSES):
            raise UsageError("the attack needs a key whose coefficients are -1, 0 or 1")
        return [int(guesses[place]) for _, place in self.schedule]

    @cached_property
    def schedule(self) -> list[tuple[int, int]]:
        """(cycle, coefficient) in the order of time, from a plaintext whose coefficients all differ."""
        scheme, target, bits = self.scheme, self.target, self.scheme.prime_bits
        marks = np.random.default_rng(0).choice(self.ring.q, self.parts, replace=False)
        c0 = scheme.forward(marks)
        commit = "ckks" if target.in_hardware else "store"
        cycles, data = commits_in_phase(target, self.operation, self.phase, commit, {"c0": c0, "c1": 0 * c0})
        fields = range(0, bits * self._values_in_commit(), bits)
        # A value of an earlier round may equal a mark by chance, so the last write counts.
        written = {
            word >> low & (1 << bits) - 1: cycle
            for cycle, word in zip(cycles.tolist(), data.tolist(), strict=True)
            for low in fields
        }
        return sorted((written[mark], place) for place, mark in enumerate(marks.tolist()))

    def _values_in_commit(self) -> int:
        return 2 * self.target.values["butterflies"] if self.target.in_hardware else 1

    def _around(self, cycle: int) -> range:
        return range(cycle + self.offsets.start, cycle + self.offsets.stop)

    def _weights(self, evidence: Evidence) -> np.ndarray:
        """Coefficient × trace × guess"""
        weights = np.empty((self.parts, evidence.count, len(_GUESSES)), np.uint8)
        for first in range(0, evidence.count, _TRACES_AT_ONCE):
            rows = range(first, min(first + _TRACES_AT_ONCE, evidence.count))
            c0, c1 = (np.array([column[i][0] for i in rows]) for column in map(evidence.public, ("c0", "c1")))
            if (c1 != c1[:, :1]).any():
                raise UsageError(
                    "the attack needs ciphertexts whose c1 is constant, as `cpa ckks` chooses them"
                )
            plain = (transform.inverse(self.ring, c0).T[..., None] + c1[:, :1] * _GUESSES) % self.ring.q
            weights[:, first : rows.stop] = hamming_weight(plain.astype(np.uint32))
        return weights


class PlaintextAttack(TransformAttack):
    name = "plaintext"
    summary = "the plaintext on its way to memory, which is not shuffled"
    phase = "storing"
    _OFFSETS = range(-1, 2), range(-8, 0)

    def _values_in_commit(self) -> int:
        return 1
