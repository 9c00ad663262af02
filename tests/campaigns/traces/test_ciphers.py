"""`cpa` finds the cipher, its direction and the whole key, and searches where the best guess is wrong."""

import json
import pickle

import numpy as np
import pytest

import sidelab as sl
from sidelab.analysis.ciphers.aes import SBOX
from sidelab.analysis.models import hamming_weight
from sidelab.campaigns.cpa.models import Models
from sidelab.targets.attacks import key_search
from sidelab.targets.registry import load_target
from support.cipher_traces import cipher_traces, library

KEY = bytes(byte & 0xFE for byte in np.random.default_rng(7).bytes(32))
NAMES = {(16, 16): "AES-128", (16, 24): "AES-192", (16, 32): "AES-256"}
NAMES |= {(8, 8): "DES", (8, 16): "two-key TDES", (8, 24): "three-key TDES"}
slow = pytest.mark.slow


def both(given, output):
    return {"plaintext": given, "ciphertext": output}


@pytest.mark.parametrize("decrypts", [False, True])
@pytest.mark.parametrize(("block", "size"), NAMES)
def test_the_whole_key_comes_out_with_no_option(rng, block, size, decrypts):
    leakage = "input" if decrypts and block == 16 else "output"
    traces, *ends = cipher_traces(rng, KEY[:size], block, 150, leakage, decrypts)
    result = sl.cpa(traces, data=both(*ends))
    assert (result.key, result.verified, result.cipher) == (KEY[:size].hex(), True, NAMES[block, size])
    assert result.direction == ("decryption" if decrypts else "encryption")


@pytest.mark.parametrize("known", ["plaintext", pytest.param("ciphertext", marks=slow)])
@pytest.mark.parametrize(("block", "size"), NAMES)
def test_one_block_is_enough_where_every_subkey_leads(rng, block, size, known):
    leakage = "input" if known == "ciphertext" and block == 16 else "output"
    traces, *ends = cipher_traces(rng, KEY[:size], block, 400, leakage, noise=0.3)
    result = sl.cpa(traces, data={known: both(*ends)[known]})
    assert (result.key, result.verified, result.cipher) == (KEY[:size].hex(), None, NAMES[block, size])


@pytest.mark.parametrize(
    ("block", "size"), [(16, 24), (8, 16), pytest.param(16, 32, marks=slow), pytest.param(8, 24, marks=slow)]
)
def test_a_core_with_a_round_a_cycle(rng, block, size):
    traces, *ends = cipher_traces(rng, KEY[:size], block, 400 if block == 16 else 2000, "register")
    if block == 8:
        traces = traces.reshape(len(traces), -1, 8).sum(axis=2)
    result = sl.cpa(traces, data=both(*ends))
    assert (result.key, result.verified) == (KEY[:size].hex(), True) and result.model.endswith("distance")


def test_a_decryption_whose_blocks_have_their_own_names(rng):
    traces, ciphertext, plaintext = cipher_traces(rng, KEY[:16], 16, 100, "input", decrypts=True)
    for model in None, "aes-decrypt-sbox":
        result = sl.cpa(traces, data=both(plaintext, ciphertext), model=model)
        assert (result.key, result.direction) == (KEY[:16].hex(), "decryption")


@pytest.mark.parametrize("padded", [False, True])
def test_des_in_values_of_16_bytes(rng, padded):
    traces, *ends = cipher_traces(rng, KEY[:8], 8, 150)
    data = both(*np.pad(ends, ((0, 0), (0, 0), (0, 8)))) if padded else {"plaintext": np.hstack(ends)}
    assert sl.cpa(traces, data=data).key == KEY[:8].hex()


def test_a_round_key_is_not_passed_off_as_the_key(rng):
    traces, plaintext, ciphertext = cipher_traces(rng, KEY, 16, 200, rounds=slice(1))
    alone = sl.cpa(traces, data={"plaintext": plaintext})
    assert alone.round_keys == [("first round key", KEY[:16])] and "a longer one" in str(alone.verdict)
    refuted = sl.cpa(traces, data=both(plaintext, ciphertext), model="aes-sbox", candidates=1000)
    assert refuted.finding == "inconclusive" and refuted.values()["cipher_key"] is None
    traces, plaintext, ciphertext = cipher_traces(rng, KEY[:8], 8, 400, noise=0.3, rounds=slice(1))
    written = sl.cpa(traces, data={"plaintext": plaintext}).to_json()
    assert (written["finding"], written["key"], written["recovered"]) == ("found", None, False)
    assert sl.cpa(traces, data=both(plaintext, ciphertext)).key == KEY[:8].hex()


@pytest.mark.parametrize(
    ("block", "size", "rounds", "shorter"),
    [(16, 32, 1, 16), (8, 24, 2, 8), (8, 24, 16, 8), (8, 16, 16, 8), (8, 24, 32, 16)],
)
def test_traces_that_end_early_leave_the_size_of_the_key_open(rng, block, size, rounds, shorter):
    traces, plaintext, _ = cipher_traces(rng, KEY[:size], block, 400, noise=0.3, rounds=slice(rounds))
    alone = sl.cpa(traces, data={"plaintext": plaintext}, orderings=0)
    assert (alone.key, alone.cipher_key) == (KEY[:shorter].hex(), None)
    assert alone.values()["whole_if"] == NAMES[block, shorter] and "a longer one" in str(alone.verdict)
    for stored, key in (size, None), (shorter, KEY[:shorter].hex()):
        data = {"plaintext": plaintext, "key": np.frombuffer(KEY[:stored], np.uint8)}
        written = sl.cpa(traces, data=data, orderings=0).to_json()
        assert (written["finding"], written["whole_if"], written["recovered"]) == ("found", None, bool(key))
        assert written["key"] == written["cipher_key"] == key


@pytest.mark.parametrize("known", ["plaintext", "ciphertext"])
def test_a_half_that_leaks_in_both_registers_does_not_hide_the_next_des(rng, known):
    traces, *ends = cipher_traces(rng, KEY[:24], 8, 1500, "register")
    model = "des-round-distance" if known == "plaintext" else "des-last-round-distance"
    assert sl.cpa(traces, data=both(*ends), model=model, candidates=1).cipher_key == KEY[:24]


def mislead(rng, traces, plaintext, byte, wrong):
    """A wrong hypothesis of one byte of the first round leaks a little more than the right one."""
    weights = hamming_weight(SBOX[plaintext[:, byte] ^ KEY[byte] ^ wrong])
    noise = traces[:, byte] - hamming_weight(SBOX[plaintext[:, byte] ^ KEY[byte]])
    lead = np.corrcoef(traces[:, byte] - noise, traces[:, byte])[0, 1] + 0.004
    weights, noise = (weights - weights.mean()) / weights.std(), rng.normal(size=len(traces))
    noise -= noise.mean() + (noise @ weights) / len(noise) * weights
    return np.column_stack([traces, lead * weights + np.sqrt(1 - lead**2) * noise / noise.std()])


@pytest.mark.parametrize("size", [16, 32])
def test_a_key_that_ranks_below_others_is_found(rng, size):
    traces, plaintext, ciphertext = cipher_traces(rng, KEY[:size], 16, 300, noise=1.5, rounds=slice(2))
    traces, data = (
        mislead(rng, mislead(rng, traces, plaintext, 0, 1), plaintext, 1, 9),
        both(plaintext, ciphertext),
    )
    assert not sl.cpa(traces, data=data, model="aes-sbox", candidates=1).verified
    result = sl.cpa(traces, data=data, candidates=5000)
    assert (result.key, result.finding, result.parts) == (KEY[:size].hex(), "found", size)
    assert result.parts_correct == size - 2 and result.key_rank_log2[1] == pytest.approx(2)
    assert size > 16 or result.candidates_tried == 4


def test_templates_are_followed_by_a_search(rng):
    learn, *ends = cipher_traces(rng, KEY[16:], 16, 1500, noise=1, rounds=slice(1))
    traces, *attacked = cipher_traces(rng, KEY[:16], 16, 12, noise=1, rounds=slice(1))
    profile = both(*ends) | {"key": np.frombuffer(KEY[16:], np.uint8)}
    result = sl.template(traces, data=both(*attacked), profile=learn, profile_data=profile, model="aes-sbox")
    assert result.key == KEY[:16].hex() and result.candidates_tried > 1


@pytest.mark.parametrize("block", [8, 16])
def test_noise_gets_at_most_one_search(rng, monkeypatch, block):
    searches, plaintext = [], rng.integers(256, size=(1000, block), dtype=np.uint8)
    monkeypatch.setattr(
        key_search, "_try_keys", lambda lead, keys: searches.append(lead.likelihoods) or iter(())
    )
    result = sl.cpa(rng.normal(size=(1000, 20)), data=both(plaintext, library(KEY[:block], plaintext)))
    assert result.finding == "none" and len(set(map(id, searches))) <= 1


def test_a_reference_model_tells_the_direction():
    target = load_target("aes", {"bits": 256})
    for operation in "encrypt", "decrypt":
        attacks = Models.of_target(target, None, operation).tried
        assert {("decrypt" in each.name, each.parts) for each in attacks} == {(operation == "decrypt", 32)}


def test_results_hold_all_scores_and_curves(rng):
    traces, *ends = cipher_traces(rng, KEY[:16], 16, 1500, noise=3, rounds=slice(1))
    result = sl.cpa(traces, data=both(*ends), folder="run")
    written, stored = json.loads((result.folder / "result.json").read_bytes()), np.load("run/scores.npz")
    assert bytes(np.argmax(written["scores"], axis=1).tolist()) == KEY[:16]
    np.testing.assert_allclose([stored[str(index)] for index in range(16)], written["scores"], atol=1e-6)
    assert pickle.loads(pickle.dumps(result)).curves.orderings == 32
    whole = sl.cpa(traces, data=both(*ends), orderings=4).curves
    for curves in result.curves, whole:
        rate, entropy = curves.success_rate, curves.guessing_entropy_log2
        assert (rate[0, 0], rate[0, -1], entropy[0, -1]) == (0, 1, 0) and entropy[0, 0] > 100
        assert (rate[1] <= rate[0] + 1e-9).all() and (rate[0] <= rate[2] + 1e-9).all()
        assert 0.3 < curves.traces[np.argmax(rate[0] >= 0.5)] / result.traces_to_disclosure < 3
    assert sl.cpa(traces, data=both(*ends), orderings=0).curves is None


@pytest.mark.parametrize("pattern", ["aes128*", "aes256*", "des*", "tdes3*"])
@slow
def test_published_sets(shared_data, pattern):
    (file,) = (shared_data / "ciphers").glob(pattern)
    result = sl.cpa(file, jobs=1)
    assert result.verified and file.stem.endswith(f"_{result.key}")


@slow
def test_the_dpa_contest_from_7000_traces(shared_data):
    result = sl.cpa(shared_data / "ciphers/dpa_v2.ets", 7000, jobs=1)
    assert result.key == "0000000000000003243f6a8885a308d3" and 200 < result.candidates_tried < 450
