from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from sidelab.analysis.faults import FaultClass, Tally, classify, extrapolated_failures, rate

FACTS = "trapped", "hung", "wrong", "effects_differ", "state_differs", "hit_visible"


def class_of(*true):
    return FaultClass(classify(**{name: np.array([name in true]) for name in FACTS})[0]).name


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ((), "uAM"),
        (("state_differs",), "LAT"),
        (("hit_visible",), "AM"),
        (("hit_visible", "state_differs"), "LAT"),
        (("effects_differ", "state_differs"), "AM"),
        (("wrong", "effects_differ"), "SDC"),
        (("hung", "wrong"), "H"),
        (FACTS, "UT"),
    ],
)
def test_the_first_matching_class_decides(facts, expected):
    assert class_of(*facts) == expected


@given(st.integers(1, 10**6), st.floats(0, 1))
def test_intervals_are_the_exact_binomial_ones(trials, share):
    events = round(trials * share)
    expected = binomtest(events, trials).proportion_ci(method="exact")
    assert rate(events, trials) == pytest.approx((events / trials, *expected), rel=1e-5, abs=1e-11)


def test_a_rate_needs_trials():
    for events, trials in ((0, 0), (2, 1), (-1, 5)):
        with pytest.raises(ValueError, match="at least one trial"):
            rate(events, trials)


def test_idle_bits_lower_the_rate_but_not_the_failures():
    assert (
        extrapolated_failures(100, 1000, 50, 20).value
        == extrapolated_failures(10, 1000, 500, 20).value
        == 100
    )


def test_a_tally_counts_every_fault_once_whatever_its_batches(rng):
    classes, detected = rng.integers(6, size=500), rng.random(500) < 0.3
    storage, period, line = rng.integers(4, size=500), rng.integers(3, size=500), rng.integers(9, size=500)
    tally = Tally(4, 3)
    for part in np.array_split(np.arange(500), 7):
        tally.update(classes[part], detected[part], storage[part], period[part], line=line[part])
    failed = (classes == FaultClass.SDC) & ~detected
    for row, column in product(range(4), range(3)):
        here = (storage == row) & (period == column)
        assert tally.map[row, column].tolist() == [
            *np.bincount(classes[here], minlength=6),
            failed[here].sum(),
        ]
    assert tally.detected.tolist() == np.bincount(classes[detected]).tolist()
    assert {key: counts[-1] for key, counts in tally.labelled["line"].items()} == {
        key: failed[line == key].sum() for key in range(9)
    }
