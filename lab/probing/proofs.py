"""Decides probing sets without simulation: a set is secure if, for all public values, what it sees has
the same distribution for all secrets."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import reduce
from operator import or_
from typing import NamedTuple

from sidelab.lab.probing.enumeration import Enumerator
from sidelab.lab.probing.expressions import OPAQUE, Kind
from sidelab.lab.probing.reduction import Budget, Observed, TooLarge
from sidelab.lab.probing.unrolling import Observation, Unrolling

#: For one call of `decide`.
STEPS = 3_000_000
#: It gives up once this part of its steps has gone into sets that stayed unknown.
_WASTED = 0.15


class Argument(StrEnum):
    SHARES = "shares"
    MASKS = "masks"
    ENUMERATION = "enumeration"


class Decision(NamedTuple):
    #: None: unknown.
    secure: bool | None
    argument: Argument | None = None
    #: If it leaks, fields that it depends on.
    secrets: tuple[str, ...] = ()
    #: Likewise public ones. With any, it may leak for some of their values only.
    publics: tuple[str, ...] = ()


UNKNOWN = Decision(None)
_BY_SHARES = Decision(True, Argument.SHARES)


class Prover:
    def __init__(self, unrolling: Unrolling) -> None:
        self.unrolling = unrolling
        self._enumerator = Enumerator()

    def decide(self, sets: Iterable[Sequence[Observation]], steps: int = STEPS) -> list[Decision]:
        """Counting shares is free. The other arguments take `steps`, on the shallowest sets first."""
        expressions, nodes = self.unrolling.expressions, _Nodes(self.unrolling)
        decisions: list[Decision] = []
        undecided: dict[tuple[int, ...], list[int]] = {}
        for index, observations in enumerate(sets):
            roots = self._find_roots(observations, nodes)
            if roots is None:
                decisions.append(UNKNOWN)
            elif expressions.has_all_shares(reduce(or_, map(expressions.supports.__getitem__, roots), 0)):
                decisions.append(UNKNOWN)
                undecided.setdefault(tuple(sorted(roots, reverse=True)), []).append(index)
            else:
                decisions.append(_BY_SHARES)
        budget, wasted = Budget(steps), 0
        for key in sorted(undecided):
            if wasted > _WASTED * steps:
                break
            before, decision = budget.left, self._prove(key, budget)
            wasted += max(before - budget.left, 100) if decision.secure is None else 0
            for index in undecided[key]:
                decisions[index] = decision
        return decisions

    def shrink(self, observations: Sequence[Observation]) -> tuple[Observation, ...]:
        """Of a set that leaks, a part that leaks, and is not known to without any one of its observations."""
        kept = tuple(observations)
        for observation in observations:
            fewer = tuple(each for each in kept if each != observation)
            if self.decide([fewer], STEPS // len(observations))[0].secure is False:
                kept = fewer
        return kept

    @staticmethod
    def _find_roots(observations: Sequence[Observation], nodes: "_Nodes") -> set[int] | None:
        roots = set()
        for observation in observations:
            if (node := nodes[observation]) == OPAQUE >> 1:
                return None
            roots.add(node)
        return roots - {0}

    def _prove(self, roots: Sequence[int], budget: Budget) -> Decision:
        try:
            observed = Observed(self.unrolling.expressions, roots, budget)
            while observed.secrets():
                observed.randomize_shares()
                if not observed.simplify():
                    return self._enumerate(observed, budget)
        except TooLarge:
            return UNKNOWN
        return Decision(True, Argument.MASKS)

    def _enumerate(self, observed: Observed, budget: Budget) -> Decision:
        decision = Decision(True, Argument.ENUMERATION)
        masked = {each for each in observed.shares() if each.shares > 1 or each.kind is Kind.RANDOM}
        for roots, numbers in observed.parts(masked):
            if not observed.secrets(numbers):
                continue
            try:
                inputs = self._enumerator.find_inputs(observed, roots, numbers, budget, by_share=False)
            except TooLarge:
                decision = UNKNOWN
                continue
            if secrets := {sharing.field for sharing, _ in inputs if sharing.kind is Kind.SECRET}:
                if all(sharing.free for sharing in observed.shares(numbers)):
                    publics = sorted({sharing.field for sharing, _ in inputs} - secrets)
                    return Decision(False, Argument.ENUMERATION, tuple(sorted(secrets)), tuple(publics))
                decision = UNKNOWN
        return decision


class _Nodes(dict[Observation, int]):
    def __init__(self, unrolling: Unrolling) -> None:
        self._unrolling = unrolling

    def __missing__(self, observation: Observation) -> int:
        node = self[observation] = self._unrolling.literal(observation) >> 1
        return node
