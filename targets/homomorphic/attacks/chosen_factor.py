"""What the correlation attacks on `ssa` and `polymul` share.

The cores hold `a` in forms too wide to guess. But if `b` is one short number, each piece of the product is
a piece of `a` times that number, and its low bits follow from the low bits of that piece alone.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha3_256
from typing import Any

import numpy as np

from sidelab.lab.errors import UsageError
from sidelab.targets.attacks import CorrelationAttack, Evidence, Leak, Part, Ranking
from sidelab.targets.fields import Bytes, Field, Values
from sidelab.targets.predictions import Lookup
from sidelab.targets.target import Target

#: The product is as secret as `a`, which a division would give away. So the victim publishes only this.
DIGEST = Field("digest", Bytes(32))
#: Traces that share a factor are summed, so more factors cost time; with fewer, wrong guesses fit better.
FACTORS = 512


@dataclass(frozen=True)
class Observation:
    evidence: Evidence
    parts: int
    #: Which of the attack's factors each trace has.
    choice: np.ndarray

    def rank(self, part: int, flips: Any, first_cycle: int, weights: Sequence[float]) -> Ranking:
        """`flips` gives rows as a `Product` does, one for each factor. An extra part counts as the last."""
        leak = Leak(Lookup(self.choice, flips), range(first_cycle, first_cycle + len(weights)), weights)
        return self.evidence.rank([Part(min(part, self.parts - 1), [leak])])[0]


class ChosenFactorAttack(CorrelationAttack):
    operation = "mul"
    revises = True

    def __init__(self, target: Target) -> None:
        self.encoding = target.operation(self.operation).inputs[0].encoding

    @property
    @abstractmethod
    def factors(self) -> np.ndarray:
        """The same in every run."""

    def operand(self, factor: int) -> Any:
        """As a value of `b`."""
        return factor

    @abstractmethod
    def secret(self, observation: Observation) -> Any:
        """Ranks the parts, and gives as much of `a` as they hold, or None."""

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        a = given["a"] if "a" in given else self.encoding.draw(rng)
        return {"a": a, DIGEST.name: self._digest(a)}

    def query(self, rng: np.random.Generator, known: Values) -> Values:
        return {"b": self.operand(int(rng.choice(self.factors)))}

    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        try:
            choice = np.array([self._choices[self._digest(b)] for b in evidence.public("b")])
        except KeyError:
            raise UsageError(
                f"the attack {self.name} needs values of b that it chooses itself: run it on the target, "
                "with no b in `inputs=`"
            ) from None
        a = self.secret(Observation(evidence, parts, choice))
        return {"a": a} if a is not None and parts == self.parts else None

    def verify(self, secret: Values, evidence: Evidence) -> bool:
        return self._digest(secret["a"]) == evidence.public(DIGEST.name)[0]

    def _digest(self, operand: Any) -> bytes:
        return sha3_256(self.encoding.pack(operand)).digest()

    @cached_property
    def _choices(self) -> dict[bytes, int]:
        return {self._digest(self.operand(factor)): i for i, factor in enumerate(self.factors.tolist())}
