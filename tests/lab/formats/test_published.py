"""Files from real instruments and tools, against the values published with them."""

import json
import zipfile

import numpy as np
import pytest
import trsfile

from sidelab.lab.errors import SidelabError
from sidelab.lab.formats import open_traces

SCOPE_FILES = [
    "keysight_2ch.csv",
    "lecroy_pulse.trc",
    "lecroy_sample1.trc",
    "lecroy_sequence.trc",
    "lecroy_ws4054hd.csv",
    "picoscope.csv",
    "rigol_ds1054z.csv",
    "rigol_ds1102e.csv",
    "tek_mso64.csv",
    "tek_mso64.mat",
    "tek_tbs1052b.csv",
]
KEY = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")


def encrypted(key, plaintexts):
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(plaintexts.tobytes())


@pytest.mark.parametrize("name", SCOPE_FILES)
def test_scope_export(shared_data, name):
    expected = json.loads((shared_data / "scope/expected.json").read_text())[name]
    for channel, values in expected["channels"].items():
        traces = open_traces(shared_data / "scope" / name, channel=channel)
        volts = traces.read() * traces.scale + traces.offset
        assert volts.shape == (expected["segments"], expected["samples_per_segment"])
        assert traces.unit == "V"
        assert traces.sample_interval_s == pytest.approx(expected["sample_interval_s"], rel=1e-6, abs=0)
        assert volts[0, :5] == pytest.approx(values["first_values"])
        assert volts[-1, -1] == pytest.approx(values["last_value"])
        assert volts.mean() == pytest.approx(values["mean"])


def test_lecroy_descriptor_without_samples(shared_data):
    with pytest.raises(SidelabError, match="truncated: it announces 400,400 samples and holds 0"):
        open_traces(shared_data / "scope/lecroy_header_only.trc")


def test_trs_of_floats(shared_data):
    traces = open_traces(path := shared_data / "trs/90x500xfloat.trs")
    assert (traces.count, traces.samples, traces.dtype) == (90, 500, np.float32)
    assert traces.data["plaintext"].shape == (90, 16)
    assert traces.data["plaintext"][0].tobytes().hex().startswith("43b94e34d3a221b2")
    assert traces.read()[0, :3] == pytest.approx([64.3656, 246.332, 97.8328], rel=1e-5)
    with trsfile.open(str(path)) as reference:
        assert np.array_equal(traces.read(), [trace.samples for trace in reference])


def test_trs_of_aes(shared_data):
    traces = open_traces(shared_data / "trs/aes128_simulated.trs")
    assert (traces.count, traces.samples, traces.dtype) == (500, 1920, np.int8)
    assert traces.data["plaintext"][0].tobytes().hex().startswith("6f6f00ca59121e9f")
    assert traces.read()[0, :3].tolist() == [111, 111, 0]
    key = bytes.fromhex("0fec9ca47fb2f2fd4df14dcb93aa4967")
    assert encrypted(key, traces.data["plaintext"]) == traces.data["ciphertext"].tobytes()


@pytest.mark.parametrize("project", ["cw_project/Tutorial_B5.cwp", "cw_project_jitter/jittertime.cwp"])
@pytest.mark.parametrize("form", ["file", "folder", zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_chipwhisperer_project(shared_data, tmp_path, project, form):
    path = shared_data / "aes" / project
    source = {"file": path, "folder": path.parent}.get(form, tmp_path / "project.zip")
    if not isinstance(form, str):
        with zipfile.ZipFile(source, "w", form, compresslevel=1) as archive:
            for file in path.parent.rglob("*.*"):
                archive.write(file, file.relative_to(path.parent))
    traces = open_traces(source)
    assert np.array_equal(traces.read(), np.load(next(path.parent.rglob("*traces.npy")))[:50])
    assert set(traces.data) == {"plaintext", "ciphertext"}
    assert traces.secrets["key"].tobytes() == KEY * 50
    assert encrypted(KEY, traces.data["plaintext"]) == traces.data["ciphertext"].tobytes()


def test_folder_of_traces_and_plaintexts(shared_data):
    folder = shared_data / "aes/npy_pair"
    traces = open_traces(folder)
    assert np.array_equal(traces.read(), np.load(folder / "traces.npy"))
    assert np.array_equal(traces.data["plaintext"], np.load(folder / "textins.npy"))
