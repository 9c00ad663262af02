"""Each distinguisher on a leak that only it can see, and on traces in which it must see none."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC

import sidelab as sl
from sidelab.analysis.models import hamming_weight
from sidelab.lab.errors import UsageError
from sidelab.targets.attacks.aes import SBOX
from support.paths import ROOT
from support.trace_sets import KEY, InMemory, aes_traces, blocks, ciphertexts, masked_traces

pytestmark = pytest.mark.usefixtures("without_plots")


def attack(traces, plaintexts, **options):
    known = {"plaintext": plaintexts, "ciphertext": ciphertexts(plaintexts)}
    return sl.cpa(traces, data=known, model="aes-sbox", candidates=1, orderings=0, **options)


def spread_shares(rng, count, samples, noise=1):
    """Also gives the samples of each byte's two shares. Other data is as loud, so variance does not tell."""
    plaintexts, masks = blocks(rng, count), blocks(rng, count)
    values = rng.integers(256, size=(count, samples), dtype=np.uint8)
    places = rng.choice(samples, 32, replace=False)
    values[:, places] = np.hstack([masks, SBOX[plaintexts ^ KEY] ^ masks])
    traces = hamming_weight(values) + noise * rng.standard_normal(values.shape, np.float32)
    return traces, plaintexts, np.sort(places.reshape(2, 16).T).tolist()


@pytest.mark.parametrize("samples", [150, pytest.param(3000, marks=pytest.mark.slow)])
def test_the_second_order_finds_the_shares_itself(rng, samples):
    traces, plaintexts, places = spread_shares(rng, 3000, samples)
    assert attack(traces, plaintexts).finding == "none"
    result = attack(traces, plaintexts, order=2)
    assert result.verified and result.key == KEY.tobytes().hex()
    assert [[found.sample, found.second_sample] for found in result.findings] == places


@pytest.mark.slow
@pytest.mark.parametrize("distinguisher", ["regression", "mutual-information"])
def test_the_other_distinguishers_work_on_pairs(rng, distinguisher):
    assert attack(*masked_traces(rng, 3000), order=2, distinguisher=distinguisher).verified


def test_the_last_subkeys_get_their_whole_budget(rng, monkeypatch):
    monkeypatch.setattr("sidelab.analysis.distinguishers.pair_search.BUDGET", 2e9)
    traces, plaintexts, places = spread_shares(rng, 3000, 150, noise=1.25)
    assert attack(traces, plaintexts, order=2).verified
    traces[:, places[5][0]] = 0
    verdict = str(attack(traces, plaintexts, order=2).verdict)
    assert "all 11,175 pairs of the 149 samples that vary, except in 15 of the subkeys" in verdict


@pytest.mark.slow
def test_pairs_that_the_distinguisher_misses_are_not_nothing(rng):
    traces, plaintexts, _ = spread_shares(rng, 5000, 40, noise=2)
    assert attack(traces, plaintexts, order=2, distinguisher="mutual-information").finding == "inconclusive"


def test_the_second_order_includes_the_first(rng):
    result = attack(*aes_traces(rng, 300), order=2)
    assert result.verified and {found.second_sample for found in result.findings} == {None}


@pytest.mark.slow
def test_plaintext_in_several_samples_does_not_hide_the_shares(rng):
    traces, plaintexts = masked_traces(rng, 6000)
    loud = np.tile(4.0 * hamming_weight(plaintexts), 2) + rng.normal(size=(6000, 32))
    noisy = np.hstack([traces + rng.normal(0, 1.2, traces.shape), loud])
    assert attack(noisy, plaintexts, order=2).verified


def test_a_mask_that_leaks_a_little_in_many_samples_is_found(rng):
    plaintexts, mask = blocks(rng, 3000), blocks(rng, 3000)[:, :1]
    traces = rng.normal(size=(3000, 416))
    traces[:, :400] += 0.1 * hamming_weight(mask)
    traces[:, 400:] += hamming_weight(SBOX[plaintexts ^ KEY] ^ mask)
    result = attack(traces, plaintexts, order=2)
    assert result.verified and "principal component" in str(result.verdict)


@pytest.mark.slow
def test_a_model_of_two_bytes_is_searched_too(rng):
    texts, mask = blocks(rng, 2000)[:, :2], blocks(rng, 2000)[:, 0]
    traces = rng.normal(0, 0.5, (2000, 12))
    traces[:, [2, 9]] += hamming_weight(np.column_stack([mask, SBOX[texts[:, 0] ^ 77] ^ texts[:, 1] ^ mask]))

    def model(data, guess, index):
        return hamming_weight(SBOX[data["plaintext"][:, 0] ^ guess] ^ data["plaintext"][:, 1])

    for distinguisher in "correlation", "regression", "mutual-information":
        result = sl.cpa(
            traces, data={"plaintext": texts}, model=model, parts=1, order=2, distinguisher=distinguisher
        )
        assert result.key == "4d" and result.finding == "found"


def test_finding_nothing_says_which_pairs_were_covered(rng, monkeypatch):
    traces, plaintexts = rng.normal(size=(2000, 100)), blocks(rng, 2000)
    verdict = attack(traces, plaintexts, order=2).verdict
    assert verdict.finding == "none" and "all 5,050 pairs of the 100 samples" in str(verdict)
    monkeypatch.setattr("sidelab.analysis.distinguishers.pair_search.BUDGET", 1e8)
    verdict = attack(traces, plaintexts, order=2).verdict
    assert "samples that vary most (of 100)" in str(verdict)
    assert "the other pairs of the 100 samples that vary" in verdict.not_covered


def test_regression_sees_bits_of_both_signs(rng):
    plaintexts = blocks(rng, 1000)
    bits = np.unpackbits(SBOX[plaintexts ^ KEY][..., None], axis=-1)
    traces = bits @ np.resize([1, -1], 8) + rng.normal(0, 2, (1000, 16))
    assert not attack(traces, plaintexts).verified
    loud = 5.0 * hamming_weight(plaintexts) + rng.normal(size=(1000, 16))
    assert attack(np.hstack([loud, traces]), plaintexts, distinguisher="regression").verified


def test_mutual_information_sees_a_leak_in_the_spread(rng):
    plaintexts = blocks(rng, 2500)
    traces = rng.normal(size=(2500, 16)) * 1.3 ** hamming_weight(SBOX[plaintexts ^ KEY])
    assert not attack(traces, plaintexts).verified
    assert attack(traces, plaintexts, distinguisher="mutual-information").verified


def test_multivariate_tvla_names_the_pair(rng, tmp_path):
    groups, masks, secrets = rng.integers(2, size=3000), *blocks(rng, 3000).T[:2]
    traces = rng.normal(size=(3000, 1100)).astype("f4")
    traces[:, [30, 1090]] += hamming_weight(np.column_stack([masks, masks ^ np.where(groups, secrets, 1)]))
    assert sl.tvla(traces, groups=groups, order=2).finding == "none"
    result = sl.tvla(traces, groups=groups, multivariate=True, window="10:", folder=tmp_path / "run")
    assert result.leaks and result.to_json()["multivariate"]["confirmed"] == [[30, 1090]]
    verdict = sl.tvla(traces, groups=groups, multivariate=True, window=":100").verdict
    assert verdict.finding == "none" and "all 5,050 pairs" in str(verdict)


@pytest.mark.parametrize("options", [{"multivariate": True}, {"order": 2}, {"order": 3}], ids=str)
def test_a_curved_drift_is_no_leak_of_a_higher_order(rng, options):
    groups, noise = np.arange(4000) // 2000, rng.normal(size=(4000, 20))
    for drift in np.linspace(0, 2, 4000) ** 2, 6 * np.exp(np.linspace(0, -4, 4000)):
        assert sl.tvla(noise + drift[:, None], groups=groups, **options).finding == "inconclusive"
    noise[:, 3] *= 1 + groups
    assert sl.tvla(noise + np.linspace(0, 0.5, 4000)[:, None], groups=groups, **options).finding == "found"


@pytest.mark.slow
def test_multivariate_tvla_sees_the_shares_of_a_sound_gadget(tmp_path):
    result = sl.tvla(
        ROOT / "examples/gadgets/masked.toml", multivariate=True, seed=1, folder=tmp_path / "run"
    )
    assert result.pairs.leaks and not len(result.assessments[0].confirmed)


def test_a_neural_network_breaks_masking(rng):
    traces, plaintexts = masked_traces(rng, 5000)
    source = InMemory(traces, key=KEY, plaintext=plaintexts)
    assert sl.template(source, model="aes-sbox", parts=3).finding != "found"
    result = sl.template(source, model="aes-sbox", parts=3, classifier="mlp")
    assert result.finding == "found" and result.parts_correct == 3


@pytest.mark.parametrize("make", [aes_traces, masked_traces])
def test_a_classifier_that_learns_nothing_does_not_clear_traces_that_leak(rng, make):
    traces, plaintexts = make(rng, 2000)
    options = {"classifier": "DummyClassifier", "jobs": 1}
    for given, finding in (traces, "inconclusive"), (rng.normal(size=traces.shape), "none"):
        source = InMemory(given, key=KEY, plaintext=plaintexts)
        assert sl.template(source, model="aes-sbox", parts=1, orderings=0, **options).finding == finding
        labels = hamming_weight(SBOX[plaintexts[:, 0] ^ KEY[0]])
        assert sl.template(given, labels=labels, **options).finding == finding


@pytest.mark.parametrize(
    "classifier",
    ["svm(C=3)", "QuadraticDiscriminantAnalysis", make_pipeline(PolynomialFeatures(), LogisticRegression())],
)
def test_any_classifier_learns_what_gaussian_templates_cannot(rng, classifier):
    labels = rng.integers(2, size=1000)
    traces = rng.normal(size=(1000, 4)) * (1 + 3 * labels[:, None])
    assert sl.template(traces, labels=labels, classifier=classifier).accuracy > 0.85


@pytest.mark.parametrize(
    "classifier",
    ["tree", "svm(", "svm(C=print(1))", "svm(D=1)", "SelfTrainingClassifier", SVC, PolynomialFeatures(), 3],
)
def test_what_is_no_classifier_is_refused(rng, classifier):
    with pytest.raises(UsageError, match="classifier"):
        sl.template(rng.normal(size=(100, 4)), labels=np.arange(100) & 1, classifier=classifier)


@pytest.mark.slow
def test_the_masked_aes_falls_under_the_default_noise(tmp_path):
    assert sl.cpa("aes", protect="mask", order=2, seed=7, folder=tmp_path / "cpa").verified


@pytest.mark.slow
def test_the_masked_aes_falls_at_the_second_order(tmp_path):
    options = {"protect": "mask", "bench": sl.open_bench(noise=0), "seed": 1}
    assert sl.cpa("aes", order=2, folder=tmp_path / "cpa", **options).verified
    result = sl.tvla("aes", multivariate=True, window="0:6000", folder=tmp_path / "tvla", **options)
    assert result.pairs.leaks and not len(result.assessments[0].confirmed)
