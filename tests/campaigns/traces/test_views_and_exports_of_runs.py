"""A core's ports are integers, stored as words. Its traces must give the same key away from their run."""

import re
from pathlib import Path

import numpy as np
import pytest

import sidelab as sl
from sidelab.targets.attacks.aes import SBOX
from sidelab.targets.predictions import hamming_weight
from support.trace_sets import KEY, blocks, ciphertexts

EXAMPLE = Path(__file__).parents[3] / "examples/aes"


def capture_core(folder, count, ports=None):
    ports = {name: name for name in ("key", "plaintext", "ciphertext")} | (ports or {})
    for name in "aes.toml", "aes.v":
        text = (EXAMPLE / name).read_text()
        (folder / name).write_text(re.sub(r"\w+", lambda word: ports.get(word[0], word[0]), text))
    inputs = [
        {ports["key"]: KEY.tobytes().hex(), ports["plaintext"]: block.tobytes().hex()}
        for block in blocks(np.random.default_rng(1), count)
    ]
    return sl.capture(str(folder / "aes.toml"), count, inputs=inputs, seed=1, jobs=1, folder=folder / "run")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return capture_core(tmp_path_factory.mktemp("core"), 1500).folder


def test_views_and_their_imports_give_the_key_of_the_run_folder(run):
    traces = sl.open_source(run)
    view = traces.rows(np.arange(1500) % 50 > 0).window(1).map(np.negative)
    for source in run, traces.rows(slice(None)), view, sl.import_traces(view).folder:
        result = sl.cpa(source)
        assert (result.key, result.verified) == (KEY.tobytes().hex(), True)


@pytest.mark.parametrize("suffix", [".h5", ".trs"])
def test_an_export_gives_the_key_of_the_run_folder(run, suffix):
    result = sl.cpa(sl.export_traces(run, f"set{suffix}", secrets=False).files[0])
    assert (result.key, result.verified) == (KEY.tobytes().hex(), True)


def test_a_function_gets_the_same_bytes_from_a_view(run):
    def model(data, guess, index):
        return hamming_weight(SBOX[data["plaintext"][:, index] ^ guess])

    whole, view = (sl.cpa(each, model=model, parts=2) for each in (run, sl.open_source(run).window()))
    assert view.to_json()["parts"] == whole.to_json()["parts"]


def test_ports_of_other_names_are_exported_under_the_usual_ones(tmp_path):
    run = capture_core(tmp_path, 4, {"key": "k_in", "plaintext": "d_in", "ciphertext": "d_out"}).folder
    sl.export_traces(run, "set.h5")
    exported, plaintexts = sl.open_source("set.h5"), blocks(np.random.default_rng(1), 4)
    assert np.array_equal(exported.data["plaintext"], plaintexts)
    assert np.array_equal(exported.data["ciphertext"], ciphertexts(plaintexts))
    assert (exported.secrets["key"] == KEY).all() and "key" not in exported.data


def test_a_run_whose_target_is_gone_is_exported_as_stored(tmp_path, caplog):
    captured = capture_core(tmp_path, 4)
    (tmp_path / "aes.toml").unlink()
    sl.export_traces(captured.folder, "set.h5")
    assert np.array_equal(sl.open_source("set.h5").data["plaintext"], captured.traces.data["plaintext"])
    assert "stay as the run has stored them" in caplog.text


def test_a_core_that_takes_the_ciphertext_keeps_the_names_of_its_ports(tmp_path):
    run = capture_core(tmp_path, 4, {"plaintext": "ciphertext", "ciphertext": "plaintext"}).folder
    sl.export_traces(run, "set.h5")
    exported, given = sl.open_source("set.h5").data, blocks(np.random.default_rng(1), 4)
    assert np.array_equal(exported["ciphertext"], given)
    assert np.array_equal(exported["plaintext"], ciphertexts(given))
