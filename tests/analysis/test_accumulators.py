"""Every accumulator against NumPy or SciPy, whatever the type, the batches and the order of merging."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from sidelab.analysis import cpa, snr, ttest
from sidelab.analysis.accumulator import NotFiniteError
from sidelab.analysis.cpa import ClassCpa, Cpa
from sidelab.analysis.moments import PowerSums
from sidelab.analysis.single_sample import correlations_by_class, running_correlations
from sidelab.analysis.snr import Snr
from sidelab.analysis.templates import TemplateBuilder
from sidelab.analysis.ttest import TTest

CLASSES = 5


@st.composite
def runs(draw, types=("int8", "uint8", "int16", "uint16", ">i2", "int32", "float32", "float64")):
    """Traces over the whole range of their type, labels that take every class, and cuts into batches."""
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    dtype = np.dtype(draw(st.sampled_from(types)))
    shape = draw(st.integers(30, 120)), draw(st.sampled_from([1, 3, 63, 64, 65, 300]))
    if dtype.kind == "f":
        traces = rng.normal(draw(st.sampled_from([0, 1e4])), 1, shape).astype(dtype)
    else:
        limits = np.iinfo(np.int16 if dtype.itemsize > 2 else dtype)
        traces = rng.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)
    layout = draw(st.sampled_from(["rows", "columns", "window"]))
    if layout != "rows":
        traces = (
            np.asfortranarray(traces) if layout == "columns" else np.pad(traces, ((0, 0), (2, 3)))[:, 2:-3]
        )
    cuts = [0, *sorted(draw(st.lists(st.integers(0, shape[0]), max_size=4))), shape[0]]
    return traces, rng.permutation(shape[0]) % CLASSES, [slice(*pair) for pair in pairwise(cuts)]


def three_ways(new, batches, *arrays):
    """In one batch, batch after batch, and as shards that are stored and merged in reverse."""
    updated, merged = new(), new()
    for rows in batches:
        updated.update(*(array[rows] for array in arrays))
    for rows in reversed(batches):
        shard = new().update(*(array[rows] for array in arrays))
        merged.merge(type(shard).from_arrays(shard.to_arrays()))
    return new().update(*arrays), updated, merged


def check(results, expected, exact):
    for result in results:
        np.testing.assert_allclose(result, expected, rtol=1e-8, atol=1e-9)
        if exact:
            np.testing.assert_array_equal(result, results[0])


def pearson(predictions, traces):
    return stats.zscore(predictions.astype(float)).T @ stats.zscore(traces.astype(float)) / len(traces)


@given(runs())
def test_first_order_t(run):
    traces, labels, batches = run
    groups = labels % 2
    expected = stats.ttest_ind(*(traces[groups == g].astype(float) for g in (0, 1)), equal_var=False)[0]
    tests = three_ways(lambda: TTest(traces.shape[1]), batches, traces, groups)
    check([test.statistic() for test in tests], expected, traces.dtype.kind != "f")


@given(runs(("int16", "float64")), st.sampled_from([2, 3]))
def test_higher_order_t(run, order):
    traces, labels, batches = run
    groups = labels % 2
    samples = [traces[groups == g].astype(float) for g in (0, 1)]
    powers = [(x - x.mean(0)) ** 2 if order == 2 else stats.zscore(x) ** 3 for x in samples]
    tests = three_ways(lambda: TTest(traces.shape[1], order), batches, traces, groups)
    variances = [each.var(0, ddof=1) for each in powers]
    if order == 3:
        # The influence function of the skewness, whose variance counts where it is the larger.
        for at, z in enumerate(map(stats.zscore, samples)):
            influence = z**3 - 3 * z - 1.5 * (z**3).mean(0) * z**2
            variances[at] = np.maximum(variances[at], influence.var(0, ddof=1))
    moments = [(x.mean(0), np.sqrt(variance), len(x)) for x, variance in zip(powers, variances, strict=True)]
    expected = stats.ttest_ind_from_stats(*moments[0], *moments[1], equal_var=False)[0]
    check([test.statistic(order) for test in tests], expected, False)


@given(runs())
def test_snr_is_the_f_statistic_rescaled(run):
    traces, labels, batches = run
    both = np.stack([labels, labels[::-1]], axis=1)
    expected = [
        stats.f_oneway(*(traces[column == c].astype(float) for c in range(CLASSES)))[0] for column in both.T
    ]
    sums = three_ways(lambda: Snr(CLASSES + 2, traces.shape[1], 2), batches, traces, both)
    scale = (CLASSES - 1) / (len(traces) - CLASSES)
    check([each.ratio() for each in sums], np.array(expected) * scale, traces.dtype.kind != "f")


@given(runs(), st.sampled_from(["uint8", "float64"]), st.sampled_from([2, 300]))
def test_cpa_by_predictions_and_by_table(run, kind, guesses):
    traces, labels, batches = run
    table = (np.random.default_rng(guesses).random((CLASSES, guesses)) * 200).astype(kind)
    expected = pearson(table[labels], traces)
    exact = traces.dtype.kind != "f" and kind == "uint8"
    dense = three_ways(lambda: Cpa(guesses, traces.shape[1]), batches, traces, table[labels])
    check([each.correlation() for each in dense], expected, exact)
    by_class = three_ways(lambda: ClassCpa(CLASSES, traces.shape[1]), batches, traces, labels)
    check([each.correlation(table) for each in by_class], expected, exact)


@given(runs(("int16", "float64")))
def test_templates_classify_as_scikit_learn(run):
    traces, labels, batches = run
    traces = traces[:, :8]
    model = LinearDiscriminantAnalysis(priors=np.full(CLASSES, 1 / CLASSES)).fit(traces.astype(float), labels)
    for builder in three_ways(lambda: TemplateBuilder(CLASSES, traces.shape[1]), batches, traces, labels):
        np.testing.assert_array_equal(builder.templates(CLASSES).classify(traces), model.predict(traces))


def test_templates_give_gaussian_likelihoods(rng):
    labels = rng.integers(3, size=200)
    traces = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4)) + labels[:, None]
    means = np.array([traces[labels == c].mean(0) for c in range(3)])
    pooled = np.cov((traces - means[labels]).T, ddof=3)
    expected = np.array([stats.multivariate_normal(mean, pooled).logpdf(traces) for mean in means]).T
    found = TemplateBuilder(4, 4).update(traces, labels).templates(2).log_likelihoods(traces)
    np.testing.assert_allclose(found[:, :3] - found[:, :1], expected - expected[:, :1], atol=1e-8)
    assert np.isneginf(found[:, 3]).all()


def test_templates_survive_constant_repeated_and_noiseless_samples(rng):
    labels = np.arange(60) % 3
    noise = rng.normal(size=60)
    traces = np.stack([noise, noise, np.ones(60), labels], axis=1)
    assert (TemplateBuilder(3, 4).update(traces, labels).templates().classify(traces) == labels).all()
    with pytest.raises(ValueError, match="at least 7 profiling traces"):
        TemplateBuilder(3, 4).update(traces[:6], labels[:6]).templates()


@pytest.mark.parametrize("value", [-32768, 32767])
def test_many_extreme_integers_stay_exact(value):
    traces = np.full((70_000, 3), value, np.int16)
    traces[0] = ~value
    sums = Snr(2, 3, 2).update(traces, np.zeros((70_000, 2), int))
    assert int(sums.totals.sums[1, 0]) == 69_999 * 65_535**2
    assert int(next(sums.centred(1))[1][0, 0]) == ~value - value + 70_000 * (value - round(traces.mean()))


def test_long_traces_cross_every_block_boundary(rng):
    traces, labels = rng.integers(-99, 99, (70, 9001), np.int16), np.arange(70) % 3
    table = rng.random((3, 4))
    sums = ClassCpa(3, 9001).update(traces, labels)
    expected = pearson(table[labels], traces)
    np.testing.assert_allclose(sums.correlation(table), expected, atol=1e-12)
    np.testing.assert_allclose(sums.peaks(table), cpa.peaks(expected))
    centre = np.floor(traces.mean(0) + 0.5)
    np.testing.assert_allclose(sums.centred_means()[1] + centre, traces[1::3].mean(0), atol=1e-12)
    fourth = PowerSums(9001, high=True).update(traces).central_sums()[3]
    np.testing.assert_allclose(fourth / 70, stats.moment(traces.astype(float), 4))


def test_a_large_offset_changes_nothing(rng):
    labels = rng.integers(2, size=400)
    traces = (rng.normal(size=(400, 5)) + labels[:, None] + 1e12) - 1e12

    def statistics(x):
        table, halves = np.array([[1e9], [1e9 + 1]]), [slice(0, 99), slice(99, None)]
        tests = three_ways(lambda: TTest(5, 3), halves, x, labels)[2]
        return np.vstack([
            *(tests.statistic(order) for order in (1, 2, 3)),
            three_ways(lambda: Snr(2, 5), halves, x, labels)[2].ratio(),
            three_ways(lambda: Cpa(1, 5), halves, x, table[labels])[2].correlation(),
            ClassCpa(2, 5).update(x, labels).correlation(table),
        ])  # fmt: skip

    np.testing.assert_allclose(statistics(traces + 1e12), statistics(traces), rtol=1e-7)


def test_a_constant_is_no_leak_and_a_perfect_leak_is_one(rng):
    labels = rng.integers(2, size=301)
    traces = np.stack([np.full(301, 0.1), labels * 0.3 + 0.1], axis=1)
    table = np.array([[0.1, 0.7], [0.8, 0.7]])
    test = TTest(2, 3).update(traces, labels)
    assert [test.statistic(order).tolist() for order in (1, 2, 3)] == [[0, -np.inf], [0, 0], [0, 0]]
    assert Snr(2, 2).update(traces, labels).ratio().tolist() == [[0, np.inf]]
    by_class = ClassCpa(2, 2).update(traces, labels).correlation(table)
    for correlation in by_class, Cpa(2, 2).update(traces, table[labels]).correlation():
        assert 1 - 1e-12 < correlation[0, 1] <= 1
        assert np.count_nonzero(correlation) == 1


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "new",
    [
        lambda: TTest(4),
        lambda: TTest(4, 3),
        lambda: Snr(2, 4),
        lambda: TemplateBuilder(2, 4),
        lambda: Cpa(1, 4),
    ],
)
def test_a_nan_is_reported_and_nothing_is_added(rng, new, value):
    traces, accumulator = rng.normal(size=(10, 4)), new()
    labels = np.arange(10)[:, None] % 2 if isinstance(accumulator, Cpa) else np.arange(10) % 2
    before = {name: array.copy() for name, array in accumulator.update(traces, labels).to_arrays().items()}
    traces[7, 2] = value
    with pytest.raises(NotFiniteError, match="sample 2 of trace 7"):
        accumulator.update(traces, labels)
    np.testing.assert_equal(accumulator.to_arrays(), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Snr(2, 3).update(np.zeros((2, 3)), [0, 2]), "labels must be in 0..1"),
        (lambda: Snr(2, 3).update(np.zeros((2, 3)), [0, -1]), "labels must be in 0..1"),
        (lambda: Snr(2, 3).update(np.zeros((2, 3)), [0]), "there are 2 traces"),
        (lambda: Snr(2, 3).update(np.zeros((2, 4)), [0, 1]), "3 samples"),
        (lambda: Snr(2, 3).update(np.zeros((2, 3), complex), [0, 1]), "real numbers"),
        (lambda: Snr(2, 3).merge(Snr(2, 4)), "cannot merge"),
        (lambda: Snr(65536, 10**6), "GiB"),
        (lambda: TTest(3, 4), "order"),
        (lambda: TTest(3).update(np.zeros((3, 3)), [0, 0, 1]).statistic(), "two traces"),
        (lambda: Cpa(1, 1).update(np.zeros((1, 1)), [[np.nan]]), "prediction"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def halves_of(traces, groups, order=1):
    even = np.arange(len(traces)) % 2 == 0
    return tuple(TTest(traces.shape[1], order).update(traces, groups, half) for half in (even, ~even))


def test_long_noise_passes_the_customary_threshold_but_not_ours(rng):
    traces = rng.integers(-100, 100, (160, 500_000), np.int16)
    found = ttest.assess(halves_of(traces, rng.integers(2, size=160)))
    assert 4.5 < np.abs(found.t).max() < found.threshold
    assert not len(found.confirmed)


def test_a_leak_in_one_half_is_not_confirmed(rng):
    traces, groups = rng.normal(size=(2000, 3)), rng.integers(2, size=2000)
    traces[::2, 0] += groups[::2]
    traces[:, 1] += groups
    found = ttest.assess(halves_of(traces, groups))
    assert abs(found.t[0]) > found.threshold
    assert found.confirmed.tolist() == [1]


def test_the_detectable_effect_is_found_nine_times_in_ten(rng):
    traces, groups = rng.normal(size=(1000, 1000)), np.arange(1000) // 2 % 2
    effect = ttest.assess(halves_of(traces, groups)).detectable_effect
    assert 820 < len(ttest.assess(halves_of(traces + effect * groups[:, None], groups)).confirmed) < 940


def test_chance_levels_match_their_distributions():
    assert ttest.threshold(1000, 51) == pytest.approx(stats.t.isf(0.5e-8, 50))
    assert snr.chance_level(500, 9, 10) == pytest.approx(stats.f.isf(1e-6, 8, 491) * 8 / 491)
    t = stats.t.isf(0.5e-7, 48)
    assert cpa.chance_level(50, 100) == pytest.approx(t / np.sqrt(48 + t * t))


@given(runs(("int16", "float64")))
def test_the_fast_path_of_xor_tables(run):
    traces, _, batches = run
    rng = np.random.default_rng(len(traces))
    known = rng.integers(256, size=(len(traces), 2))
    table = rng.integers(9, size=256, dtype=np.uint8)[np.bitwise_xor.outer(*[np.arange(256)] * 2)]
    expected = pearson(table[known[:, 1]], traces)
    sums = three_ways(lambda: ClassCpa(256, traces.shape[1], 2), batches, traces, known)
    check([each.correlation(table, 1) for each in sums], expected, traces.dtype.kind != "f")
    np.testing.assert_allclose(np.abs(sums[0].peaks(table, 1)[0]), np.abs(expected).max(axis=1), atol=1e-9)


def test_classes_of_many_long_traces_take_their_own_path(rng):
    traces, labels = rng.integers(-999, 999, (200, 1500), np.int16), rng.integers(1, 4, size=200)
    sums = Snr(5, 1500).update(traces[:100], labels[:100]).update(traces[100:], labels[100:])
    means = sums.centred_means() + np.floor(traces.mean(0) + 0.5)
    np.testing.assert_allclose(means, [traces[labels == c].mean(0) for c in (1, 2, 3)], atol=1e-10)


@given(runs(("int16", "float64")))
def test_one_sample_after_each_count_of_traces(run):
    traces, labels, _ = run
    values, counts = traces[:, 0].astype(float), [20, 21, len(traces)]
    table = np.random.default_rng(len(traces)).integers(30, size=(CLASSES, 40), dtype=np.uint8)
    table[:, 0] = 7
    expected = np.array([pearson(table[labels[:count], 1:], values[:count]) for count in counts])
    expected = np.pad(expected, ((0, 0), (1, 0)))
    np.testing.assert_allclose(running_correlations(values, table[labels], counts), expected, atol=1e-9)
    np.testing.assert_allclose(
        correlations_by_class(values, labels, table.__getitem__, counts), expected, atol=1e-5
    )
