"""Seeks cheap stacks of protections that hold, and runs only the tests that decide each step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sidelab.campaigns.compare.cells import Cell, Damage, Threat, damage, not_run
from sidelab.campaigns.compare.choice import fails_more_often, price
from sidelab.campaigns.compare.evaluate_variant import Examination, Test

Stack = frozenset[str]
#: An attack that a stack is not offered may only be missing from sidelab, so that is no gain.
_ALWAYS_APPLY = ("spa", "cpa")


def _is_worse(first: Cell, second: Cell) -> bool:
    return damage(first) > damage(second) or fails_more_often(first, second)


@dataclass
class StackSearch:
    """Adds what helps against one test after another, and then drops what is not needed.

    Protections may help only together. So where none helps alone, all are added, and those that the
    gain does not need are taken away again, the dearest first.
    """

    #: The protections that can be built alone.
    protections: Sequence[str]
    can_build: Callable[[Stack], bool]
    examine: Callable[[Stack], Examination]
    #: Each test that was run on a stack, in order.
    trials: dict[tuple[Stack, str], Cell] = field(default_factory=dict)

    def stacks(self) -> list[Stack]:
        """The best for each threat, and for all together."""
        one, many, faults, second = (self._tests_of(threat) for threat in Threat)
        against_one = self._improve(frozenset(), [], one)
        against_many = self._improve(against_one, one, many)
        against_faults = self._improve(frozenset(), [], faults)
        against_all = self._improve(against_many, one + many, faults + second, against_faults)
        return list(dict.fromkeys([against_one, against_many, against_faults, against_all]))

    @cached_property
    def _known_tests(self) -> dict[str, Test]:
        alone = [frozenset(), *(frozenset([name]) for name in self.protections)]
        tests = {name: test for stack in alone for name, test in self.examine(stack).tests.items()}
        return {name: test for name, test in tests.items() if test.group in self.examine(alone[0]).groups}

    def _tests_of(self, threat: Threat) -> list[str]:
        """Attacks come first, as they do in the choice among variants."""
        tests = [test for test in self._known_tests.values() if test.threat is threat]
        return [test.name for test in sorted(tests, key=lambda test: not test.is_attack)]

    @cached_property
    def _cheapest_first(self) -> list[str]:
        return sorted(self.protections, key=lambda name: self._price(frozenset([name])))

    def _price(self, stack: Stack) -> float:
        return price(self.examine(stack).variant.costs["cost"])

    def _cell(self, stack: Stack, test: str) -> Cell:
        if test not in (examination := self.examine(stack)).tests:
            return not_run("it does not apply", self._known_tests[test].group in _ALWAYS_APPLY)
        return self.trials.setdefault((stack, test), examination.cell(test))

    def _is_no_worse(self, new: Stack, old: Stack, tests: Sequence[str]) -> bool:
        return not any(
            _is_worse(self._cell(new, test), self._cell(old, test))
            for test in tests
            # Nothing is worse than a break with noise, so that needs no run.
            if test == "flips" or damage(self._cell(old, test)) < Damage.FOUND
        )

    def _improve(self, stack: Stack, kept: list[str], tests: list[str], hint: Stack = frozenset()) -> Stack:
        """Against `tests`, without a loss in those that are `kept`. `hint` is known to help."""
        start, kept = stack, [*kept]
        if hint - stack and self.can_build(stack | hint) and self._is_no_worse(stack | hint, stack, kept):
            stack |= hint
        for test in tests:
            if damage(self._cell(stack, test)):
                better = (
                    each for each in self._candidates(stack, test) if self._is_no_worse(each, stack, kept)
                )
                stack = next(better, stack)
            kept.append(test)
        return stack if stack == start else self._prune(stack, stack, kept)

    def _candidates(self, stack: Stack, test: str) -> Iterator[Stack]:
        """Stacks that fare better in `test`, the most promising first."""

        def helps(new: Stack, old: Stack) -> bool:
            return _is_worse(self._cell(old, test), self._cell(new, test))

        partly = []
        for name in self._cheapest_first:
            grown = self._with(stack, name)
            is_rival = not stack <= grown
            if (
                name not in stack
                and (is_rival or helps(frozenset([name]), frozenset()))
                and helps(grown, stack)
            ):
                if not damage(self._cell(grown, test)):
                    yield grown
                else:
                    partly.append(grown)
        best = stack
        for each in partly:
            best = each if helps(each, best) else best
        for widest in self._widest(best):
            if helps(widest, best):
                yield self._prune(widest, widest - stack, [test])
        yield from sorted(partly, key=lambda each: each != best)

    def _with(self, stack: Stack, name: str) -> Stack:
        """In place of the protections that it excludes."""
        grown = frozenset([name])
        for other in self._cheapest_first:
            if other in stack and self.can_build(grown | {other}):
                grown |= {other}
        return grown

    def _widest(self, stack: Stack) -> list[Stack]:
        """The stacks around this one to which nothing can be added."""
        found: list[Stack] = []
        for first in self._cheapest_first:
            if any(first in each for each in found) or not self.can_build(wide := stack | {first}):
                continue
            for name in self._cheapest_first:
                wide = wide | {name} if self.can_build(wide | {name}) else wide
            found.append(wide)
        return [each for each in found if each != stack]

    def _prune(self, stack: Stack, spare: Stack, tests: Sequence[str]) -> Stack:
        """Drops those of `spare` that no test needs. The tests that one withstands alone are tried first."""
        whole = stack
        for name in (name for name in reversed(self._cheapest_first) if name in spare):
            alone = frozenset([name])
            ordered = sorted(
                tests, key=lambda test: not _is_worse(self._cell(frozenset(), test), self._cell(alone, test))
            )
            if self.can_build(stack - alone) and self._is_no_worse(stack - alone, whole, ordered):
                stack -= alone
        return stack
