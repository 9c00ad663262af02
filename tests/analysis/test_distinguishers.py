"""The statistics behind the distinguishers, each against its definition in plain NumPy."""

import numpy as np
import pytest
from scipy.stats import ttest_ind
from sklearn.metrics import mutual_info_score

from sidelab.analysis.bivariate import BivariateTTest
from sidelab.analysis.class_sums import ClassSums
from sidelab.analysis.information import Histograms, choose_edges, information_chance
from sidelab.analysis.models import Lookup
from sidelab.analysis.pairs import PairPlan, describe_least
from sidelab.analysis.regression import ClassRegression, regression_chance, split_bits
from sidelab.analysis.second_order import Block, track_peaks


def xor_table(model):
    values = np.arange(len(model))
    return model[values[:, None] ^ values]


@pytest.mark.parametrize("classes", [2, 8, 64, 256])
@pytest.mark.parametrize("as_table, count", [(True, 300), (False, 300), (True, 4200)])
def test_each_hypothesis_gets_its_best_pair(rng, classes, as_table, count):
    traces = 1e-6 * rng.normal(5, 1, (count, 37))
    known, table = rng.integers(classes, size=count), xor_table(rng.normal(size=classes))
    peaks = track_peaks(Lookup(known, table) if as_table else table[known], count)
    first, second = (Block.of(samples, traces[:, samples]) for samples in np.split(np.arange(37), [20]))
    for left, right in (first, first), (first, second), (second, second):
        peaks.include(left, right, left.sum_squared_products(right))

    centred = traces - traces.mean(axis=0)
    pairs = np.transpose(np.triu_indices(37))
    products = centred[:, pairs[:, 0]] * centred[:, pairs[:, 1]]
    expected = np.corrcoef(table[known].T, products.T)[:classes, classes:] ** 2
    assert np.allclose(peaks.squared_correlations, expected.max(axis=1), rtol=1e-3)
    assert np.array_equal(peaks.pairs, pairs[expected.argmax(axis=1)])


@pytest.mark.parametrize("affordable", [100, 5_000, 40_000, 1e6])
def test_a_plan_covers_what_it_says(rng, affordable):
    variances = rng.random(400) * (rng.random(400) < 0.9)
    plan, seen = PairPlan.within(affordable, variances), np.zeros((400, 400), bool)
    for left, right in plan.tiles(48):
        seen[np.ix_(left, right)] = seen[np.ix_(right, left)] = True
    highest, varying = np.argsort(-variances)[: plan.paired], np.flatnonzero(variances)
    assert seen[np.ix_(highest, highest)].all()
    near = np.abs(varying[:, None] - varying) <= plan.band
    assert not plan.band or seen[np.ix_(varying, varying)][near].all()
    assert np.triu(seen).sum() <= plan.pairs <= max(affordable, 136)
    assert plan.is_whole == (affordable == 1e6) == (not plan.describe()[1])


def test_a_narrow_window_does_not_speak_for_a_wide_one():
    plans = [PairPlan.within(2000, np.ones(400), range(width)) for width in (2, 100)]
    assert plans[0].is_whole and plans[0].pairs < plans[1].pairs
    assert describe_least(plans) == plans[1].describe()


def test_bivariate_t_is_welchs_of_the_products(rng):
    traces, groups = rng.integers(1000, 1100, (5000, 6), np.int16), rng.permutation(5000) & 1
    means = np.array([traces[groups == group].mean(axis=0) for group in (0, 1)])
    first, second = (BivariateTTest(means, np.full(6, 0.03), np.arange(4), np.arange(2, 6)) for _ in range(2))
    sums = first.update(traces[:700], groups[:700]).merge(second.update(traces[700:], groups[700:]))
    centred = traces - means[groups]
    products = centred[:, :4, None] * centred[:, None, 2:]
    expected = ttest_ind(products[groups == 0], products[groups == 1], equal_var=False).statistic
    assert np.allclose(sums.statistic(), expected, atol=1e-3)


def test_regression_explains_what_least_squares_does(rng):
    known, table = rng.integers(60, size=400), rng.integers(32, size=(64, 5)) | 4
    traces = rng.normal(size=(400, 3)) + (table[known, :3] & 9)
    explained = ClassRegression(table, 5).explained(ClassSums(64, 3).update(traces, known))
    for guess, values in enumerate(table[known].T):
        basis = np.column_stack([np.ones(400), split_bits(values, 5)])
        residuals = traces - basis @ np.linalg.lstsq(basis, traces)[0]
        assert np.allclose(explained[guess], 1 - residuals.var(axis=0) / traces.var(axis=0), atol=1e-5)


@pytest.mark.parametrize("bins", [4, 8])
def test_information_is_that_of_the_joint_histogram(rng, bins):
    known, table = rng.integers(16, size=500), rng.integers(5, size=(16, 3))
    traces = rng.normal(size=(500, 19)) * (1 + table[known, :1])
    edges = choose_edges(traces, bins)
    binned = (traces >= edges[:, None]).sum(axis=0)
    expected = [[mutual_info_score(classes, column) for column in binned.T] for classes in table[known].T]
    halves = (Histograms(edges, 16).update(traces[rows], known[rows]) for rows in np.split(np.arange(500), 2))
    assert np.allclose(Histograms.merge(*halves).information(table), expected)
    assert np.allclose(Histograms(edges, 5, 3).update(traces, table[known]).class_information(), expected)


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_bins_keep_two_levels_apart(rng, share):
    values = (rng.random((2000, 1)) < share).astype(np.int8)
    assert len(np.unique((values >= choose_edges(values, 4)[:, None]).sum(axis=0))) == 2


def test_a_spike_on_a_rare_bit_is_not_significant(rng):
    bit, values = np.arange(2000) < 3, rng.normal(size=2000)
    values[0] = 1000
    centred = bit - bit.mean()
    assert regression_chance((centred / np.linalg.norm(centred))[:, None], values) > 0.1


@pytest.mark.parametrize("count", [30, 100, 500])
def test_thin_histograms_are_significant_no_more_often_than_they_say(rng, count):
    chances = [
        information_chance(rng.binomial(8, 0.5, count), rng.integers(4, size=count)) for _ in range(2000)
    ]
    assert np.mean(np.array(chances) < 0.01) < 0.015
