from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidelab.analysis.key_rank import checkpoints, guess_rank, key_rank, traces_to_disclosure


@given(st.integers(0, 999), st.integers(1, 4))
def test_bounds_hold_the_enumerated_rank_within_a_bit(seed, parts):
    rng = np.random.default_rng(seed)
    scores, right = list(rng.normal(size=(parts, 16))), rng.integers(16, size=parts)
    keys = reduce(np.add.outer, scores)
    low, high = key_rank(scores, right)
    assert low - 1e-9 <= np.log2(np.count_nonzero(keys >= keys[tuple(right)])) <= high + 1e-9 < low + 1.01


def test_ties_count_against_the_right_guess():
    assert guess_rank(np.zeros(256), 0) == 256
    assert key_rank([np.zeros(256)] * 16, [0] * 16) == (128, 128)


def test_a_key_too_long_to_count_is_refused():
    with pytest.raises(ValueError, match="1000 bits"):
        key_rank([np.zeros(256)] * 126, [0] * 126)


def test_disclosure_ignores_an_early_lucky_guess():
    assert checkpoints(22) == [5, 10, 15, 20, 22]
    assert traces_to_disclosure([5, 10, 15, 20], [True, False, True, True]) == 15
    assert traces_to_disclosure([5, 10], [True, False]) is None
