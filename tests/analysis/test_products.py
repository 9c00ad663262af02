"""Modular products as predictions, and merged leaks that are delayed, grouped or in two shares."""

import numpy as np
import pytest

from sidelab.analysis.distinguishers.base import BeyondTracesError
from sidelab.analysis.distinguishers.correlation import Correlation
from sidelab.analysis.distinguishers.leaks import correlate_values
from sidelab.analysis.distinguishers.readers import ArrayReader
from sidelab.analysis.distinguishers.subkeys import Leak, Part
from sidelab.analysis.models import Lookup, Product, hamming_weight, shared_weights

Q, KEY, COUNT = 3329, 1234, 6000


def rank(traces, leak):
    return Correlation(ArrayReader(traces), len(traces)).rank([Part(0, [leak])])[0]


@pytest.mark.parametrize("modulus", [2, 17, 256, 257, Q])
@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("with_addend", [False, True])
def test_every_way_to_correlate_a_product_agrees_with_its_definition(rng, modulus, with_model, with_addend):
    known, classes = rng.integers(-modulus, 2 * modulus, size=40), rng.integers(40, size=300)
    addend = rng.integers(modulus, size=40) * with_addend
    model = rng.integers(256, size=modulus, dtype=np.uint8) if with_model else None
    product, values = Product(known, modulus, addend, model=model), rng.normal(size=300)
    residues = (np.outer(known, np.arange(modulus)) + addend[:, None]) % modulus
    table = model[residues] if with_model else hamming_weight(residues)
    assert np.array_equal(product(slice(None)), table)
    assert np.array_equal(Leak(Lookup(classes, product)).predict(1, 300), table[classes, 1])
    np.testing.assert_allclose(
        correlate_values(values, Lookup(classes, product), [3, 100, 300]),
        correlate_values(values, table[classes], [3, 100, 300]),
        atol=1e-4,
    )


def test_one_factor_in_all_traces_correlates_with_nothing(rng):
    assert not correlate_values(rng.normal(size=50), Product(np.full(50, 7), Q), [50]).any()


def test_shared_weights_follow_the_covariance_of_the_shares():
    weights = hamming_weight(np.arange(97)).astype(float)
    expected = [np.cov(weights, weights[(value - np.arange(97)) % 97])[0, 1] for value in range(97)]
    assert np.corrcoef(shared_weights(97), expected)[0, 1] > 0.999


@pytest.mark.parametrize("shared", [True, False])
def test_two_shares_give_the_key_wherever_each_trace_has_them(rng, shared):
    known, mask, other = rng.integers(Q, size=(3, COUNT))
    delays, traces = rng.integers([[0], [10]], [[8], [18]], (2, COUNT)), rng.normal(0, 0.5, size=(COUNT, 20))
    for delay, share in zip(delays, (mask, (known * KEY - mask) % Q if shared else other), strict=True):
        traces[np.arange(COUNT), delay + 1] += hamming_weight(share)
    assert not rank(traces, Leak(Product(known, Q), range(1, 2), [1], delay=delays[0])).significant
    product = Product(known, Q, model=shared_weights(Q))
    leak = Leak(product, range(1, 2), [1], delay=delays[0], partner=delays[1])
    ranking = rank(traces, leak)
    assert (ranking.significant, ranking.best == KEY) == (shared, shared)
    with pytest.raises(BeyondTracesError, match="needs 19 cycles"):
        rank(traces[:, :18], leak)


def test_groups_keep_a_leaking_factor_from_passing_for_a_key(rng):
    known = rng.integers(Q, size=COUNT) * rng.integers(2, size=COUNT)
    traces = (hamming_weight(known) + rng.normal(size=COUNT) * (1 + 5 * (known > 0)))[:, None]
    assert rank(traces, Leak(Product(known, Q), range(1), [1])).significant
    assert not rank(traces, Leak(Product(known, Q), range(1), [1], groups=hamming_weight(known))).significant
