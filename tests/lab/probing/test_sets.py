from itertools import combinations

import numpy as np
import pytest

from sidelab.lab.probing.sets import Combinations, ProbingSets


def packed(sets):
    starts, places = np.cumsum([0, *map(len, sets)]), np.arange(len(sets))
    return ProbingSets(starts, np.concatenate(sets), places, places)


def test_equal_and_contained_sets_are_removed(rng):
    lists = [rng.permutation(14)[: rng.integers(1, 8)] for _ in range(300)]
    given = {frozenset(each.tolist()) for each in lists}
    left = packed(lists).maximal()
    found = [frozenset(left[index].tolist()) for index in range(len(left))]
    assert len(set(found)) == len(found)
    assert set(found) == {each for each in given if not any(each < other for other in given)}


def test_a_narrow_set_stays_inside_a_wide_one():
    sets = packed([np.arange(3), np.arange(2), np.arange(4), np.arange(20)])
    assert sets.maximal(8).nets.tolist() == [2, 3]


@pytest.mark.parametrize("order", [1, 2, 3])
def test_combinations_are_numbered_without_gaps(order):
    bounds = [0, 5, 6, 6, 15]
    choices = Combinations(np.array(bounds), order)
    expected = [c for span in map(range, bounds, bounds[1:]) for c in combinations(span, order)]
    assert sorted(map(tuple, choices.members(np.arange(choices.count)).tolist())) == expected
