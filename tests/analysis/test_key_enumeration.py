from functools import reduce

import numpy as np
import pytest

from sidelab.analysis.guessing_entropy import Orderings, SuccessCurves
from sidelab.analysis.key_enumeration import KeyEnumeration, index_words
from sidelab.analysis.key_rank import correlation_log_likelihood, estimate_ranks, key_rank


def listed(likelihoods, limit):
    keys = KeyEnumeration(likelihoods, index_words(list(map(len, likelihoods))), limit)
    return keys, np.vstack([batch.view(np.uint16)[:, : len(likelihoods)].copy() for batch in keys])


@pytest.mark.parametrize("seed", range(12))
def test_keys_come_once_each_and_in_order_of_likelihood(seed):
    rng = np.random.default_rng(seed)
    likelihoods = [rng.normal(0, 3, rng.integers(2, 24)) for _ in range(1 + seed % 5)]
    whole, limit = reduce(np.add.outer, likelihoods), int(rng.choice([1, 50, 3000, 10**6]))
    keys, found = listed(likelihoods, limit)
    assert len(found) == len(np.unique(found, axis=0)) == min(limit, whole.size)
    ranks = whole.size - np.searchsorted(np.sort(whole.ravel()), whole[tuple(found.T)])
    assert (ranks <= 1.6 * np.arange(1, len(found) + 1) + 4).all()
    assert ranks.max() <= 1.05 * len(found) + 2
    shares = np.exp(whole) / np.exp(whole).sum()
    assert keys.probability == pytest.approx(shares[tuple(found.T)].sum(), rel=0.03)


def test_ties_end_at_the_limit():
    keys, found = listed([np.zeros(256)] * 16, 100_000)
    assert len(np.unique(found, axis=0)) == 100_000 and keys.probability < 1e-30


def test_estimated_ranks_are_near_the_bounds(rng):
    likelihoods = rng.gumbel(size=(16, 10, 256))
    likelihoods[..., 0] += np.linspace(0, 7, 10)
    for attack, rank in enumerate(estimate_ranks(list(likelihoods), [0] * 16)):
        low, high = key_rank(list(likelihoods[:, attack]), [0] * 16)
        assert low - 1.5 <= np.log2(rank) <= high + 1.5


@pytest.mark.parametrize("count", [30, 1001])
def test_sums_by_block_give_the_correlations_of_the_reordered_traces(rng, count):
    values, predictions, plan = (
        rng.normal(5, 1, (count, 3)),
        rng.normal(9, 1, (count, 7)),
        Orderings(count, 3),
    )
    found = plan.correlate(values, predictions)
    for step, first in enumerate(plan.counts):
        rows = plan.rows(2)[:first]
        peaks = np.abs(np.corrcoef(values[rows].T, predictions[rows].T)[:3, 3:]).max(axis=0)
        assert found[2, step] == pytest.approx(correlation_log_likelihood(peaks, first), rel=1e-4)


def test_curves_of_known_ranks():
    likelihoods = np.zeros((20, 1, 4)) - np.arange(4)
    likelihoods[:5, 0, 0] = -1.5
    curves = SuccessCurves.of([likelihoods], [0], np.array([10]), "all")
    assert curves.success_rate.ravel() == pytest.approx([0.75, 0.531, 0.888], abs=1e-3)
    entropy, low, high = curves.guessing_entropy_log2.ravel()
    assert low < entropy == pytest.approx(np.log2(1.25)) and entropy < high
    assert curves.rank_log2.ravel().tolist() == [0, 0, 1]
