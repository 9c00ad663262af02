"""`calibrate` and `capture --by-block`, on the example AES core."""

import json

import numpy as np
import pytest

import sidelab as sl
from sidelab.lab.power.model import as_power_model
from support.command_line import sidelab, sidelab_json
from support.paths import EXAMPLES

pytestmark = pytest.mark.usefixtures("without_plots")
AES, COUNT = str(EXAMPLES / "aes/aes.toml"), 120


@pytest.fixture(scope="module")
def captured(tmp_path_factory, without_plots):
    bench, folder = sl.open_bench(power="cw305", noise=0), tmp_path_factory.mktemp("captured") / "run"
    return sl.capture(AES, COUNT, by_block=True, bench=bench, seed=1, jobs=1, folder=folder)


@pytest.fixture
def measured(captured, rng, tmp_path, monkeypatch):
    """As from a scope: upside down, late, noisy, and with three samples a cycle."""
    monkeypatch.chdir(tmp_path)
    stored = captured.traces
    traces = np.pad(-stored.to_physical(stored.read()).repeat(3, axis=1), ((0, 0), (11, 30)))
    return {"traces": traces + rng.normal(0, 0.3, traces.shape)} | {
        name: np.array({**stored.data, **stored.secrets}[name][:]) for name in ("plaintext", "key")
    }


def test_the_blocks_add_up_to_the_trace(captured):
    traces, blocks = captured.traces, captured.blocks
    assert "sbox" in blocks.names
    assert sum(map(blocks.read, blocks.names)) == pytest.approx(
        traces.to_physical(traces.read()), abs=4 * traces.scale
    )
    rows = captured.to_json()["blocks"]
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    assert [row["mean"] for row in rows] == pytest.approx(
        [blocks.read(name).mean() for name in blocks.names], rel=1e-4
    )


def test_an_unknown_block_is_refused_with_those_that_exist(tmp_path):
    with pytest.raises(sl.UsageError, match="sbox"):
        sl.capture(AES, 2, by_block="adder", folder=tmp_path / "run")


def test_a_model_fitted_to_a_file_gives_its_traces_again(captured, measured, tmp_path):
    highest_byte_first = measured["plaintext"].view(np.uint8)[:, ::-1]
    np.savez("scope.npz", **measured | {"plaintext": highest_byte_first})
    found = sidelab_json("calibrate", AES, "--traces", "scope.npz", "--jobs", 1, "-o", "fit")
    assert (found["offset"], found["sign"], found["samples_per_cycle"]) == (11, -1, 3)
    assert found["data_correlation"] > 0.98
    assert found["noise"] == pytest.approx(0.3 / 3**0.5, rel=0.15)
    assert json.loads((tmp_path / "fit/power.json").read_bytes()) == found["power"]
    assert sl.resume("fit").to_json()["correlation"] == found["correlation"]
    again = sl.capture(AES, COUNT, bench=sl.open_bench(power="fit", noise=0), seed=1, jobs=1).traces
    assert np.corrcoef(again.read().ravel(), captured.traces.read().ravel())[0, 1] > 0.995


def test_wrong_inputs_in_a_part_of_the_fitted_half_are_refused(captured, measured):
    measured["plaintext"][: COUNT // 3] ^= 1
    np.savez("scope.npz", **measured, ciphertext=np.array(captured.traces.data["output_ciphertext"][:]))
    with pytest.raises(sl.SidelabError, match="another ciphertext for 40 of 120"):
        sl.calibrate(AES, "scope.npz", jobs=1, folder="fit")


def test_a_class_that_noise_hides_takes_the_weight_of_its_parent(measured, rng):
    noisy = measured["traces"][:, 11::3] + rng.normal(0, 3, measured["traces"][:, 11::3].shape)
    np.savez("scope.npz", **measured | {"traces": noisy})
    found = sl.calibrate(AES, "scope.npz", samples_per_cycle=1, jobs=1, folder="fit")
    assert "register_fanout_4" in found.merged
    assert found.model.weight("register_fanout_4") == found.model.register
    assert "register_fanout_4" in found.verdict.not_covered[0]


def test_a_model_is_checked_against_a_run_with_no_fit(captured, tmp_path):
    found = sl.calibrate(AES, captured.folder, check="cw305", jobs=1, folder=tmp_path / "check")
    assert found.model == as_power_model("cw305")
    assert found.comparison.correlation > 0.999
    assert found.comparison.fitted_cycles == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file | {"key": file["key"] ^ 0x5A}, "wrong key|not of this design"),
        (lambda file: file | {"plaintext": file["plaintext"][::-1]}, "not of this design"),
        (lambda file: file | {"ciphertext": file["plaintext"]}, "another ciphertext"),
        (lambda file: {name: file[name] for name in ("traces", "plaintext")}, "key is not known"),
        (lambda file: {name: rows[:1] for name, rows in file.items()}, "too few samples"),
        (lambda file: file | {"traces": file["traces"] * 0}, "are the same"),
    ],
)
def test_what_cannot_be_fitted_is_refused(measured, change, message, tmp_path):
    np.savez("scope.npz", **change(measured))
    with pytest.raises(sl.SidelabError, match=message):
        sl.calibrate(AES, "scope.npz", jobs=1, folder="fit")
    assert not (tmp_path / "fit").exists()


@pytest.mark.parametrize("text", ["", "{", "[]", '{"logic": 0}'])
def test_a_damaged_model_is_refused_by_name(text, tmp_path):
    (tmp_path / "board.json").write_text(text, encoding="utf-8")
    result = sidelab("capture", AES, "--power", tmp_path / "board.json")
    assert result.exit_code
    assert "board.json" in result.stderr
