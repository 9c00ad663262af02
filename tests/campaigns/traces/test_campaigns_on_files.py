"""The statistical campaigns on trace files with planted leaks, and with none."""

from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from sidelab.analysis.ciphers import Aes
from sidelab.analysis.key_rank import checkpoints
from sidelab.campaigns.cpa import cpa, plot_data
from sidelab.campaigns.resume import resume
from sidelab.campaigns.snr import snr
from sidelab.campaigns.template import template
from sidelab.campaigns.traces import sample_cache, strips
from sidelab.campaigns.tvla import tvla
from sidelab.targets.attacks import aes
from sidelab.targets.predictions import hamming_weight
from support.command_line import sidelab, sidelab_json

# FIPS 197, appendices A.1 and B.
KEY = np.frombuffer(bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"), np.uint8)
LAST_ROUND_KEY = np.frombuffer(bytes.fromhex("d014f9a8c9ee2589e13f0cc8b6630ca6"), np.uint8)


def encrypted(key, blocks):
    data = Cipher(algorithms.AES(key.tobytes()), modes.ECB()).encryptor().update(blocks.tobytes())
    return np.frombuffer(data, np.uint8).reshape(-1, 16)


def aes_file(name, rng, count, model="aes-sbox", noise=1.0, keys=KEY, store_key=False):
    """Each byte leaks in one sample of 10 .. 25, of 80."""
    plaintext = rng.integers(256, size=(count, 16), dtype=np.uint8)
    keys = np.broadcast_to(keys, plaintext.shape)
    ciphertext = np.vstack([encrypted(*pair) for pair in zip(keys, plaintext, strict=True)])
    rows = (ciphertext ^ LAST_ROUND_KEY).reshape(-1, 4, 4).transpose(2, 0, 1)
    unshifted = np.stack([np.roll(row, index, axis=1) for index, row in enumerate(rows)], axis=2)
    before_last = np.argsort(aes.SBOX).astype(np.uint8)[unshifted.reshape(-1, 16)]
    leaked = {
        "aes-sbox": aes.SBOX[plaintext ^ keys],
        "aes-sbox-distance": aes.SBOX[plaintext ^ keys] ^ plaintext ^ keys,
        "aes-last-round": before_last,
        "aes-last-round-distance": before_last ^ ciphertext,
        "nothing": np.zeros_like(plaintext),
    }[model]
    traces = rng.normal(0, noise, (count, 80))
    traces[:, 10:26] += hamming_weight(leaked)
    known = {"plaintext": plaintext, "ciphertext": ciphertext} | ({"key": keys} if store_key else {})
    np.savez(name, traces=np.round(traces * 50).astype(np.int16), **known)
    return name


def test_the_key_schedule_runs_both_ways():
    assert aes.SBOX[[0x00, 0x53, 0xFF]].tolist() == [0x63, 0xED, 0x16]
    assert (aes.last_round_keys(KEY) == LAST_ROUND_KEY).all()
    assert Aes(16, inverse=True).key_from([LAST_ROUND_KEY]) == KEY.tobytes()


@pytest.mark.parametrize(
    "model", ["aes-sbox", "aes-sbox-distance", "aes-last-round", "aes-last-round-distance"]
)
def test_each_model_gives_the_cipher_key(rng, model):
    result = cpa(aes_file("set.npz", rng, 150, model), model=model)
    assert (result.key, result.verified) == (KEY.tobytes().hex(), True)


def test_noise_gives_no_key(rng):
    result = cpa(aes_file("set.npz", rng, 1000, "nothing"))
    assert (result.verified, result.finding) == (False, "none")
    assert not any(part.significant for part in result.findings)
    assert sidelab("cpa", "set.npz", "--fail-on-finding").exit_code == 0
    assert sidelab("cpa", "set.npz", "-n", 20, "--fail-on-finding").exit_code == 4


def test_an_attack_that_goes_astray_after_a_right_start_is_no_clean_result(rng):
    clean = cpa(aes_file("set.npz", rng, 1000, "nothing"))
    first = replace(clean.findings[0], guesses=12289, significant=True, right_rank=1)
    findings = [first, *[replace(first, right_rank=9999)] * 1023]
    astray = replace(clean, findings=findings, joint_chance=None)
    assert (clean.finding, astray.finding) == ("none", "inconclusive")
    assert "later ones are not" in astray.report().verdict


def test_plots_stop_reading_once_the_key_is_long_out(rng, monkeypatch):
    whole = cpa(aes_file("set.npz", rng, 2000))
    monkeypatch.setattr(plot_data, "_PLOTTED_TRACES", 1)
    short = cpa("set.npz")
    assert short.values() == whole.values()
    assert short.timeline.traces < 1000 and short.history.counts[-1] == 2000


def test_disclosure_is_where_shorter_runs_stop_failing(rng):
    disclosed = cpa(aes_file("set.npz", rng, 3000, noise=4)).traces_to_disclosure
    before = checkpoints(disclosed)[-2]
    assert cpa("set.npz", disclosed).verified and cpa("set.npz", before).candidates_tried > 1


@pytest.mark.parametrize("model", ["aes-sbox", "aes-last-round-distance"])
def test_streaming_in_strips_changes_nothing(rng, monkeypatch, model):
    held = cpa(aes_file("set.npz", rng, 200, model), model=model, window="5:")
    monkeypatch.setattr(strips, "SUM_BYTES", 1)
    monkeypatch.setattr(strips, "BATCH_BYTES", (9000, 9000))
    monkeypatch.setattr(sample_cache, "HELD_BYTES", 1)
    monkeypatch.setattr(sample_cache, "_STREAMED_BYTES", 9000)
    assert cpa("set.npz", model=model, window="5:").values() == held.values()
    assert resume(held.folder).values() == held.values()
    assert sorted(part.sample for part in held.findings) == list(range(10, 26))


def test_a_filter_uncovers_a_leak_under_hum(rng):
    with np.load(aes_file("set.npz", rng, 300)) as clean:
        hum = 3000 * np.sin(np.arange(80) / 60 + rng.uniform(0, 7, (300, 1)))
        np.savez("hum.npz", **{**clean, "traces": clean["traces"] + hum})
    assert not cpa("hum.npz").verified
    assert sidelab_json("cpa", "hum.npz", "--filter", "highpass:0.05")["verified"]


def test_templates_from_other_keys_need_fewer_traces_than_cpa(rng):
    aes_file("learn.npz", rng, 2000, keys=rng.integers(256, size=(2000, 16), dtype=np.uint8), store_key=True)
    result = template(aes_file("set.npz", rng, 100), profile="learn.npz")
    assert result.verified and result.traces_to_disclosure <= cpa("set.npz").traces_to_disclosure
    assert all(part.significant for part in result.findings)
    blind = template(aes_file("noise.npz", rng, 300, "nothing"), profile="learn.npz")
    assert blind.finding == "none" and not any(part.significant for part in blind.findings)
    assert [peak.sample for peak in snr("learn.npz").peaks] == list(range(10, 26))
    assert template(aes_file("one.npz", rng, 1000, store_key=True)).verified


def test_templates_label_single_traces(rng):
    values = np.array([-3, 40, 700])
    for name, count in ("learn", 600), ("set", 200):
        classes = rng.integers(3, size=count)
        traces = rng.normal(size=(count, 50))
        traces[:, [7, 30]] += np.array([[0, 0], [8, 0], [0, 8]])[classes]
        np.save(name, traces)
        np.save(f"{name}_labels", values[classes])
    arguments = "template", "set.npy", "--profile", "learn.npy", "--labels", "learn_labels.npy"
    unscored = sidelab_json(*arguments)
    assert unscored["labels"] == np.load("set_labels.npy").tolist() and unscored["accuracy"] is None
    assert sidelab_json(*arguments, "--attack-labels", "set_labels.npy")["accuracy"] == 1
    shuffled = rng.permutation(np.load("learn_labels.npy"))
    assert template("learn.npy", labels=shuffled).finding == "none"
    assert snr("learn.npy", labels=shuffled).finding == "none"


def test_pure_noise_of_half_a_million_samples_shows_no_leak(rng):
    np.save("noise.npy", rng.integers(-100, 100, (400, 500_000), np.int8))
    result = tvla("noise.npy", groups=rng.integers(2, size=400))
    assert (result.leaks, result.finding) == (False, "none")
    assert result.max_t > 4.5


def test_each_order_sees_its_own_moment(rng):
    groups = rng.integers(2, size=20_000)
    traces = rng.normal(size=(20_000, 6))
    traces[:, 2] *= 1 + groups / 4
    traces[:, 4] = (rng.exponential(size=20_000) - 1) * (2 * groups - 1)
    np.save("set.npy", traces)
    assert tvla("set.npy", groups=groups).finding == "none"
    assert [each.confirmed.tolist() for each in tvla("set.npy", groups=groups, order=3).assessments] == [
        [],
        [2],
        [4],
    ]


def test_groups_measured_one_after_the_other_get_a_warning(rng):
    np.save("drift.npy", rng.normal(size=(400, 5)) + np.linspace(0, 4, 400)[:, None])
    assert "not interleaved" in tvla("drift.npy", groups=np.arange(400) // 200).report().verdict
    assert tvla("drift.npy", groups=rng.integers(2, size=400)).finding == "none"


def test_a_noiseless_difference_is_a_leak_that_json_can_hold():
    np.save("groups.npy", groups := np.arange(40) % 2)
    np.save("set.npy", np.outer(groups, [0, 1]))
    assert sidelab_json("tvla", "set.npy", "--groups", "groups.npy")["leaks"]
    assert sidelab_json("snr", "set.npy", "--labels", "groups.npy")["sample"] == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("cpa nan.npy --data text.npy --window 3:", 1, "sample 7 of trace 41 is nan"),
        ("cpa nan.npy --data text.npy --align", 1, "sample 7 of trace 41 is nan"),
        ("tvla nan.npy --groups bits.npy", 1, "sample 7 of trace 41 is nan"),
        ("snr nan.npy --labels bits.npy", 1, "sample 7 of trace 41 is nan"),
        ("template nan.npy --labels bits.npy", 1, "sample 7 of trace 41 is nan"),
        ("cpa set.npy", 2, "--data FILE"),
        ("tvla set.npy", 2, "--groups FILE"),
        ("snr set.npy", 2, "--labels FILE"),
        ("tvla set.npy --groups zeros.npy", 1, "60 and 0"),
        ("snr set.npy --labels zeros.npy", 1, "at least two classes"),
        ("snr set.npy --data text.npy --model aes-sbox", 2, "key=FILE"),
        ("cpa set.npy --data text.npy --model aes-last-round", 2, "ciphertext"),
        ("cpa set.npy --data text.npy --model present", 2, "valid: aes-sbox"),
        ("cpa set.npy --data text.npy --window 90:99", 2, "0:20"),
        ("cpa set.npy --data text.npy --window rounds", 2, "no phases are known"),
        ("cpa set.npy --data text.npy --filter lowpass:5", 2, "0.5 of the sampling rate"),
        ("cpa set.npy --data text.npy --filter notch", 2, "valid: lowpass:F"),
        ("cpa set.npy --data text.npy --protect mask", 2, "captured already"),
        ("cpa set.npy --data text.npy -n 61", 2, "between 1 and 60"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(rng, tmp_path, arguments, status, message):
    np.save("set", traces := rng.normal(size=(60, 20)))
    traces[41, 7] = np.nan
    np.save("nan", traces)
    np.save("text", rng.integers(256, size=(60, 16), dtype=np.uint8))
    np.save("bits", np.arange(60) % 2)
    np.save("zeros", np.zeros(60, int))
    result = sidelab(*arguments.split())
    assert result.exit_code == status and message in result.stderr
    assert not (tmp_path / "runs").exists()
