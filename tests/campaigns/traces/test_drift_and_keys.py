"""Measurements that drift, and files in which some rows are of another key or of none."""

import h5py
import numpy as np
import pytest

from sidelab.analysis.drift import is_drift
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.snr import snr
from sidelab.campaigns.template import template
from sidelab.campaigns.tvla import tvla
from sidelab.lab.errors import UsageError
from support.null_sets import unsaved
from support.trace_sets import KEY, InMemory, aes_traces, blocks, ciphertexts

HEX, COUNT = KEY.tobytes().hex(), 2000
ROWS = np.arange(COUNT)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with unsaved():
        yield


def drifting(rng, kind):
    ramp = ROWS[:, None] / COUNT
    drift = {
        "ramp": 2 * ramp,
        "warm-up": 4 * np.exp(-3 * ramp),
        "walk": rng.normal(0, 0.05, (COUNT, 20)).cumsum(0),
    }
    return rng.normal(size=(COUNT, 20)) + drift[kind]


@pytest.mark.parametrize("kind", ["ramp", "warm-up", "walk"])
def test_drift_is_no_leak_but_a_step_beside_it_is(rng, kind):
    traces, groups = drifting(rng, kind), (2 * ROWS // COUNT).astype("u1")
    for result in tvla(InMemory(traces, group=groups)), snr(InMemory(traces, label=8 * ROWS // COUNT)):
        assert result.finding == "inconclusive" and "drift" in str(result.verdict)
    traces[:, 7] += 12 * groups
    assert tvla(InMemory(traces, group=groups)).finding == "found"
    assert snr(InMemory(traces, label=groups)).finding == "found"


def test_a_steady_measurement_does_not_drift(rng):
    classes = 2 * ROWS // COUNT
    assert (
        sum(is_drift(rng.normal(size=(COUNT, 1)) + 0.3 * classes[:, None], classes) for _ in range(200)) < 12
    )


def test_a_wandering_level_hides_no_leak_and_makes_none(rng):
    traces, plaintext = aes_traces(rng, COUNT)
    traces += rng.normal(0, 60, (COUNT, 1))
    assert cpa(InMemory(traces, plaintext=plaintext)).key == HEX
    assert template(InMemory(traces, key=KEY, plaintext=plaintext)).key == HEX
    groups = rng.integers(2, size=COUNT, dtype="u1")
    assert tvla(InMemory(traces, group=groups)).finding == "none"
    traces[:, 1] += groups
    assert tvla(InMemory(traces, group=groups)).finding == "found"


@pytest.mark.parametrize(("shift", "word"), [(1, "after"), (-1, "before")])
def test_values_that_are_one_row_off_rule_out_none(rng, shift, word):
    traces, plaintext = aes_traces(rng, COUNT)
    groups = rng.integers(2, size=COUNT, dtype="u1")
    traces[:, 1] += groups
    late = InMemory(traces, plaintext=np.roll(plaintext, shift, axis=0), group=np.roll(groups, shift))
    for result in cpa(late), tvla(late):
        assert result.finding == "inconclusive" and f"of the row {word}" in str(result.verdict)


def test_any_block_verifies_the_key(rng):
    traces, plaintext = aes_traces(rng, COUNT)
    late, other = np.roll(ciphertexts(plaintext), 1, axis=0), ciphertexts(plaintext)
    other[:100] = blocks(rng, 100)
    for ciphertext in late, other:
        assert cpa(InMemory(traces, plaintext=plaintext, ciphertext=ciphertext)).verified


def test_the_model_that_stands_out_is_the_one_that_is_shown(rng):
    traces, plaintext = aes_traces(rng, COUNT)
    result = cpa(InMemory(traces, plaintext=plaintext, ciphertext=blocks(rng, COUNT)), candidates=1000)
    assert (result.finding, result.model, result.best_guess) == ("inconclusive", "aes-sbox", HEX)


def test_a_few_traces_of_another_key_are_named_and_dropped(rng):
    traces, plaintext = aes_traces(rng, 300)
    keys = np.vstack([blocks(rng, 3), np.tile(KEY, (297, 1))])
    result = cpa(InMemory(traces, key=keys, plaintext=plaintext))
    assert result.key == HEX and "another key: 3 traces (0 to 2)" in str(result.verdict)
    with pytest.raises(UsageError, match="key differs between the traces"):
        cpa(InMemory(traces, key=blocks(rng, 300), plaintext=plaintext))


def test_a_row_of_ascad_that_was_never_filled_is_named_and_dropped(rng):
    traces, plaintext = aes_traces(rng, 300)
    known = np.zeros(300, [(name, "u1", 16) for name in ("plaintext", "ciphertext", "key")])
    known["plaintext"], known["ciphertext"], known["key"] = plaintext, ciphertexts(plaintext), KEY
    known[17] = 0
    with h5py.File("ascad.h5", "w") as file:
        file.update({"Attack_traces/traces": traces, "Attack_traces/metadata": known})
    result = cpa("ascad.h5")
    assert result.verified and result.traces == 299 and "known values: trace 17" in str(result.verdict)
    assert snr("ascad.h5").traces == 299


def test_a_file_with_two_sets_is_learnt_on_its_profiling_set(rng):
    with h5py.File("two.h5", "w") as file:
        for name, count in ("Profiling_traces", 1200), ("Attack_traces", 500):
            file[f"{name}/traces"] = rng.normal(0, 10, (count, 100)).astype("i1")
            file[f"{name}/labels"] = rng.integers(16, size=count)
    result = template("two.h5", profile="two.h5", points=50)
    assert result.finding == "none" and dict(result.facts)["Profile"].startswith("1,200 traces of")
