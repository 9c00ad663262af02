"""`import` and `export`. What is exported is read back with other libraries."""

import json

import h5py
import numpy as np
import pytest
import trsfile
from click.testing import CliRunner

from sidelab.campaigns import import_
from sidelab.campaigns.cli import main
from sidelab.campaigns.export import export_traces
from sidelab.campaigns.resume import resume
from sidelab.campaigns.sources import open_source
from sidelab.lab.errors import SidelabError
from sidelab.lab.formats import open_traces, write_traces
from sidelab.lab.traces import traceset
from support.software import SoftwareTarget
from support.trace_files import physical, write_lecroy

SAMPLES = np.random.default_rng(0).integers(-2000, 2000, (9, 50), np.int16)
TEXTS = np.random.default_rng(1).integers(0, 256, (9, 16), np.uint8)


def sidelab(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(traceset, "_BATCH_BYTES", 400)
    write_lecroy(tmp_path / "in.trc", SAMPLES, offset=0)
    return open_traces(
        tmp_path / "in.trc", data={"plaintext": TEXTS, "secret_k": TEXTS.astype(np.uint16) << 8}
    )


def test_import_then_export(shared_data, tmp_path):
    done = sidelab(
        "import",
        shared_data / "scope/rigol_ds1054z.csv",
        "--channel",
        "CH3",
        "-o",
        tmp_path / "run",
        "--json",
    )
    result = json.loads(done.stdout)
    assert (result["traces"], result["samples"], result["sample_interval_s"]) == (1, 1200, 5e-10)
    assert result == json.loads((tmp_path / "run/result.json").read_text())
    assert sidelab("export", tmp_path / "run", "-o", tmp_path / "out.npy").exit_code == 0
    assert np.load(tmp_path / "out.npy")[0, :3].tolist() == [-0.16, -0.16, -0.08]


def test_failures_write_nothing(shared_data, tmp_path):
    done = sidelab("import", shared_data / "scope/lecroy_header_only.trc", "-o", tmp_path / "run")
    assert done.exit_code == 1 and "truncated" in done.stderr
    done = sidelab("import", shared_data / "scope/picoscope.csv", "--channel", "B", "-o", tmp_path / "run")
    assert done.exit_code == 2 and "it has: Channel A" in done.stderr
    assert sidelab("export", shared_data / "scope/picoscope.csv", "-o", tmp_path / "a.xlsx").exit_code == 2
    assert not list(tmp_path.iterdir())


def test_an_interrupted_import_resumes_unless_its_file_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(import_, "_SHARD_BYTES", 300)
    np.save(tmp_path / "a.npy", SAMPLES)
    np.save(tmp_path / "b.npy", TEXTS[:, 0] & 1)
    import_.import_traces(tmp_path / "a.npy", groups=tmp_path / "b.npy", folder=tmp_path / "run")
    sorted((tmp_path / "run/traces").iterdir())[1].unlink()
    resume(tmp_path / "run")
    traces = open_source(tmp_path / "run")
    assert np.array_equal(traces.read(), SAMPLES) and np.array_equal(traces.data["group"], TEXTS[:, 0] & 1)
    traces.shards[1].path.unlink()
    np.save(tmp_path / "b.npy", 1 - (TEXTS[:, 0] & 1))
    with pytest.raises(SidelabError, match="have changed"):
        resume(tmp_path / "run")


@pytest.mark.parametrize("suffix", [".npy", ".csv", ".h5", ".trs"])
@pytest.mark.parametrize("offset", [0.0, 44.0])
def test_round_trip(source, tmp_path, suffix, offset):
    source.offset = offset
    (folder := tmp_path / "out").mkdir()
    write_traces(source, folder / f"set{suffix}")
    back = open_traces(folder)
    assert np.array_equal(physical(back), SAMPLES * 0.5 + offset)
    assert list(back.data) == ["plaintext"] and np.array_equal(back.data["plaintext"], TEXTS)
    assert list(back.secrets) == ["k"] and np.array_equal(back.secrets["k"], source.secrets["k"])
    if suffix in (".h5", ".trs"):
        assert (back.unit, back.sample_interval_s) == ("V", 1e-9)


def test_other_tools_read_the_exports(source, tmp_path):
    for suffix in (".npy", ".csv", ".h5", ".trs"):
        files = write_traces(source, tmp_path / f"set{suffix}", secrets=False)
        assert not any("secret" in file.name for file in files)
    assert np.array_equal(np.load(tmp_path / "set.npy"), SAMPLES * 0.5)
    assert np.array_equal(np.loadtxt(tmp_path / "set.csv", delimiter=","), SAMPLES * 0.5)
    with h5py.File(tmp_path / "set.h5") as file:
        assert np.array_equal(file["traces"], SAMPLES) and list(file["metadata"]) == ["plaintext"]
    with trsfile.open(str(tmp_path / "set.trs")) as file:
        assert np.array_equal([trace.samples for trace in file], SAMPLES)
        assert bytes(file[8].parameters["INPUT"].value) == TEXTS[8].tobytes()
        assert file.get_header(trsfile.Header.SCALE_Y) == 0.5


@pytest.mark.parametrize("dtype", ["i1", "u1", "u2", "i8", "f4", "f8"])
def test_csv_loses_no_digit(tmp_path, rng, dtype):
    np.save(tmp_path / "a.npy", samples := (rng.random((20, 30)) * 120).astype(dtype))
    write_traces(open_traces(tmp_path / "a.npy"), tmp_path / "a.csv")
    assert np.array_equal(open_traces(tmp_path / "a.csv").read().astype(dtype), samples)


def test_values_too_long_for_a_trs_go_beside_it(source, tmp_path):
    source.data = {"../long": np.zeros((9, 40_000), np.uint8)}
    assert [file.name for file in write_traces(source, tmp_path / "a.trs")] == [
        "a.trs",
        "a.%2E%2E%2Flong.npy",
    ]


def test_nothing_is_overwritten(source, tmp_path):
    (tmp_path / "set.plaintext.npy").write_text("mine")
    with pytest.raises(SidelabError, match="exists already"):
        write_traces(source, tmp_path / "set.npy")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in.trc", "set.plaintext.npy"]


def test_a_target_is_captured_and_then_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    traces = export_traces(SoftwareTarget(), "set.h5", 3, jobs=1).traces
    back = open_traces("set.h5")
    assert np.array_equal(physical(back), physical(traces)) and back.unit == "mA"
    assert (back.data.keys(), back.secrets.keys()) == (set(traces.data), set(traces.secrets))
