"""Finds exactly which inputs the distribution of some observed bits depends on, by trying all values."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from sidelab.lab.probing.expressions import Kind, Leaf, Operator, Sharing
from sidelab.lab.probing.reduction import Budget, Observed, TooLarge

MAX_ASSIGNMENTS = 1 << 20
#: A node takes one for each assignment.
_MAX_BYTES = 1 << 27
#: A share of a sharing, or with None the number that it hides.
Input = tuple[Sharing, int | None]


class _Bit(NamedTuple):
    """Of the first of these variables less the others, modulo their size."""

    variables: tuple[int, ...]
    place: int


class _Problem(NamedTuple):
    """Without names, so that a gadget is enumerated once for all its instances and cycles."""

    #: The number of values of each variable. Those after the first `given` are uniform.
    sizes: tuple[int, ...]
    given: int
    nodes: tuple[_Bit | Operator, ...]
    roots: tuple[int, ...]


class Enumerator:
    def __init__(self) -> None:
        self._solved: dict[_Problem, list[int]] = {}

    def find_inputs(
        self, observed: Observed, roots: Sequence[int], numbers: Sequence[int], budget: Budget, by_share: bool
    ) -> list[Input]:
        """For one of `observed.parts`. The inputs are the shares, or else the numbers that they hide."""
        given: list[Input] = []
        uniform: list[Input] = []
        for sharing, shares in observed.shares(numbers).items():
            read: list[Input] = [(sharing, share) for share in sorted(shares)]
            if sharing.kind is Kind.RANDOM or (not by_share and len(shares) < sharing.shares):
                uniform += read
            elif by_share:
                given += read
            else:
                given.append((sharing, None))
                uniform += read[1:]
        variables = {each: place for place, each in enumerate(given + uniform)}
        sizes = tuple(sharing.modulus for sharing, _ in variables)
        if prod(sizes) > min(MAX_ASSIGNMENTS, _MAX_BYTES // len(numbers)):
            raise TooLarge
        places = {number: place for place, number in enumerate(numbers)}

        def renumber(node: Leaf | Operator) -> _Bit | Operator:
            if isinstance(node, Operator):
                return Operator(node.is_xor, *(2 * places[each >> 1] | each & 1 for each in node[1:]))
            if (node.sharing, node.share) in variables:
                return _Bit((variables[node.sharing, node.share],), node.bit)
            others = (None, *range(1, node.sharing.shares))
            return _Bit(tuple(variables[node.sharing, share] for share in others), node.bit)

        budget.spend(3 * len(numbers))
        nodes = tuple(renumber(observed.nodes[number]) for number in numbers)
        problem = _Problem(sizes, len(given), nodes, tuple(places[root] for root in roots))
        if problem not in self._solved:
            budget.spend(100 + prod(sizes) * (len(nodes) + 10 * len(roots) + 20 * len(sizes)) // 8000)
            self._solved[problem] = _solve(problem)
        return [given[place] for place in self._solved[problem]]


def _solve(problem: _Problem) -> list[int]:
    sizes, total = problem.sizes, prod(problem.sizes)

    def column(variable: int) -> np.ndarray:
        size, run = sizes[variable], prod(sizes[variable + 1 :])
        numbers = np.arange(size, dtype=np.min_scalar_type(2 * size))
        return np.tile(np.repeat(numbers, run), total // (size * run))

    values: list[np.ndarray] = []
    for node in problem.nodes:
        if isinstance(node, Operator):
            left, right = (~values[each >> 1] if each & 1 else values[each >> 1] for each in node[1:])
            values.append(left ^ right if node.is_xor else left & right)
            continue
        number, modulus = column(node.variables[0]), sizes[node.variables[0]]
        for other in map(column, node.variables[1:]):
            number = number ^ other if modulus == 2 else (number + (modulus - other)) % modulus
        values.append(number & 1 << node.place != 0)
    outcomes, bits = np.zeros(total, np.uint32), 0
    for root in problem.roots:
        if bits == 32:
            outcomes = np.unique(outcomes, return_inverse=True)[1].astype(np.uint32)
            bits = total.bit_length()
        outcomes, bits = outcomes << 1 | values[root], bits + 1
    # Two distributions are equal if their sorted outcomes are.
    outcomes = np.sort(outcomes.reshape(prod(sizes[: problem.given]), -1))
    by_value = (outcomes.reshape(prod(sizes[:each]), sizes[each], -1) for each in range(problem.given))
    return [variable for variable, each in enumerate(by_value) if (each != each[:, :1]).any()]
