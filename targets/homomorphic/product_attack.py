"""A correlation attack on the secret operand of a big multiplier, through its products with small numbers."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from hashlib import sha3_256
from typing import Any, NamedTuple

import numpy as np

from sidelab.lab.errors import UsageError
from sidelab.targets.attacks import CorrelationAttack, Evidence, Leak, Part, Phases
from sidelab.targets.fields import Bytes, Field, Values
from sidelab.targets.lattice.schedule import commits_in_phase
from sidelab.targets.predictions import Product
from sidelab.targets.target import Target

#: Both the operand and the product are secret, so a guess is verified against this.
DIGEST = Field("digest", Bytes(32))
#: A byte and its neighbour in the top bit differ by one bit of leakage, so the next byte decides among these.
_CANDIDATES = 3
#: This many doubtful bytes in a row mean that there are too few traces.
_PATIENCE = 6


class _Path(NamedTuple):
    score: float
    found: bytes
    #: What the bytes found add to the next one, in each trace.
    carries: np.ndarray


def _digest(field: Field, value: Any) -> bytes:
    return sha3_256(field.encoding.pack(value)).digest()


def with_digest(secret: Field) -> Callable[[np.random.Generator, Values], Values]:
    def complete(rng: np.random.Generator, given: Values) -> Values:
        value = given[secret.name] if secret.name in given else secret.encoding.draw(rng)
        return {secret.name: value, DIGEST.name: _digest(secret, value)}

    return complete


class ProductAttack(CorrelationAttack):
    """With a small odd b, a byte of a × b follows from that byte of `a` and from the ones below it."""

    name = "product"
    summary = "the bytes of the product in the processor, with a small chosen operand b"
    operation = "mul"
    phase: str
    part_name = "byte"
    first_traces = 8192
    max_traces = 131072
    #: The cycles in which the weight of a product's word shows, counted from its arrival in a register.
    offsets: range
    #: b is below this.
    factors = 1 << 32

    def __init__(self, target: Target) -> None:
        self.target, self.secret = target, target.operation(self.operation).inputs[0]
        self.size = -(-target.values["bits"] // 8)
        self.parts = self.size * len(self._numbers(self._operand([0])))

    @abstractmethod
    def _numbers(self, operand: Any) -> list[int]:
        """The integers that are multiplied by b one by one."""

    @abstractmethod
    def _operand(self, numbers: list[int]) -> Any:
        """The converse, with zeros for those left out."""

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        return with_digest(self.secret)(rng, given)

    def query(self, rng: np.random.Generator, known: Values) -> Values:
        return {"b": self._operand([2 * int(rng.integers(self.factors // 2)) + 1])}

    def cycles_needed(self, parts: int, phases: Phases) -> int:
        return max(self.schedule[:parts]) + self.offsets.stop

    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        operands = [self._numbers(b) for b in evidence.public("b")]
        if any(b[0] >= self.factors or any(b[1:]) for b in operands):
            raise UsageError(f"the attack needs the small operands b that `cpa {self.target.name}` chooses")
        factors, doubtful = np.array([b[0] for b in operands], np.int64), 0
        paths = [_Path(0, b"", 0 * factors)]
        for index, cycle in enumerate(self.schedule[:parts]):
            if index % self.size == 0:
                paths = [paths[0]._replace(carries=0 * factors)]
            cycles, longer = range(cycle + self.offsets.start, cycle + self.offsets.stop), []
            # The likeliest comes last, as its ranking is the one that is reported.
            for score, found, carries in reversed(paths):
                (ranking,) = evidence.rank(
                    [Part(index, [Leak(Product(factors, 256, carries), cycles, summed=True)])]
                )
                longer += [
                    _Path(
                        score + ranking.scores[guess] ** 2,
                        found + bytes([guess]),
                        factors * guess + carries >> 8,
                    )
                    for guess in ranking.likeliest(_CANDIDATES)
                ]
            paths = sorted(longer, key=lambda path: -path.score)[:_CANDIDATES]
            doubtful = 0 if ranking.significant else doubtful + 1
            if doubtful == _PATIENCE and parts == self.parts:
                return None
        if parts < self.parts:
            return None
        numbers = (paths[0].found[start : start + self.size] for start in range(0, parts, self.size))
        return {"a": self._operand([int.from_bytes(number, "little") for number in numbers])}

    def verify(self, secret: Values, evidence: Evidence) -> bool:
        return _digest(self.secret, secret["a"]) == evidence.public(DIGEST.name)[0]

    def true_guesses(self, victim: Values) -> Sequence[int]:
        return list(b"".join(number.to_bytes(self.size, "little") for number in self._numbers(victim["a"])))

    @cached_property
    def schedule(self) -> list[int]:
        """The cycle of each byte, from the product of a random operand and 1."""
        a = self.secret.encoding.draw(np.random.default_rng(0))
        given = {"a": a, "b": self._operand([1])}
        cycles, values = commits_in_phase(self.target, self.operation, self.phase, "register", given)
        first = dict(zip(values[::-1].tolist(), cycles[::-1].tolist(), strict=True))
        return [
            first[number >> byte // 4 * 32 & 0xFFFFFFFF]
            for number in self._numbers(a)
            for byte in range(self.size)
        ]
