"""Run folders that sidelab 0.1.0 wrote keep opening, and resume to its results or say why they cannot.

`runs-0.1.0.zip` holds that release's runs with their targets and files. Reports are left out, and paths start
with HERE. It is never made again: a change that fails here breaks users' folders.
"""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from sidelab.campaigns.sources import open_source
from sidelab.campaigns.traces.recording import Recording
from support.command_line import sidelab, sidelab_json

pytestmark = pytest.mark.usefixtures("without_plots")
ON_OWN_DESIGNS = "capture", "tvla", "cpa", "snr", "template", "faults", "locate"


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name("runs-0.1.0.zip")) as archive:
        archive.extractall(tmp_path)
    for manifest in tmp_path.glob("*/manifest.json"):
        manifest.write_text(manifest.read_text().replace("HERE", json.dumps(str(tmp_path))[1:-1]))
    monkeypatch.chdir(tmp_path)


def interrupt(name):
    """Makes the run as it was before its last batch, and returns the result that it had."""
    result = json.loads(Path(name, "result.json").read_text())
    Path(name, "result.json").unlink()
    for shard in sorted(Path(name).glob("*/0*.h5"))[-1:]:
        shard.unlink()
    return result


def assert_includes(new, old):
    """Later versions may add keys."""
    if isinstance(old, dict):
        for key in old:
            assert_includes(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_includes(*pair)
    else:
        assert new == (pytest.approx(old, rel=1e-4) if isinstance(old, float) else old)


@pytest.mark.parametrize("name", [*ON_OWN_DESIGNS, "file", "imported", "soc"])
def test_a_finished_run_gives_its_result(name):
    stored = json.loads(Path(name, "result.json").read_text())
    if name == "cpa":
        # Its key does not verify, so today's verdict does not call it one, and significance is stricter.
        stored["best_guess"] = stored.pop("key")
        for part in stored["parts"]:
            del part["significant"]
    assert_includes(sidelab_json("resume", name, "--jobs", 1), stored)


@pytest.mark.parametrize("name", ["capture", "tvla", "cpa", "locate"])
def test_an_unfinished_run_whose_batches_would_now_differ_is_left_as_it_is(name):
    interrupt(name)
    before = sorted(Path(name).glob("*/*"))
    ended = sidelab("resume", name, "--jobs", 1)
    assert ended.exit_code == 1 and "other results" in ended.stderr and "sidelab 0.1.0" in ended.stderr
    assert sorted(Path(name).glob("*/*")) == before


@pytest.mark.parametrize("name", ["snr", "template", "faults", "file"])
def test_an_unfinished_run_resumes_to_the_same_result(name):
    traces = open_source(name).read() if Path(name, "traces").exists() else None
    result = interrupt(name)
    assert sidelab_json("info", name)["finished"] is False
    assert_includes(sidelab_json("resume", name, "--jobs", 1), result)
    assert traces is None or np.array_equal(open_source(name).read(), traces)


def test_finished_runs_open_even_without_their_targets(caplog):
    with_target = sidelab_json("snr", "snr", "--field", "a")
    shutil.rmtree("targets")
    for name in (*ON_OWN_DESIGNS, "file", "imported", "soc"):
        assert sidelab_json("info", name)["finished"]
    assert sidelab_json("export", "soc", "-o", "soc.npy")["samples"] == 100
    assert np.array_equal(open_source("imported").read(), np.load("scope.npy"))
    assert sidelab_json("template", "snr", "--field", "a")["traces"] == 52
    without = sidelab_json("snr", "snr", "--field", "a")
    assert without["variables"] == with_target["variables"] and "without the target" in caplog.text
    assert "simulated" in Path(without["folder"], "report.html").read_text(encoding="utf-8").lower()
    assert "aes.toml, which is the target of this run" in sidelab("cpa", "cpa", "--model", "aes-sbox").stderr


def test_kept_traces_give_the_same_test_without_their_target():
    kept = sidelab_json("tvla", "targets/unmasked.toml", "-n", 256, "--keep-traces", "--jobs", 1)
    shutil.rmtree("targets")
    assert sidelab_json("tvla", kept["folder"])["orders"] == kept["orders"]


def test_the_lost_traces_of_a_finished_run_are_not_replaced_by_others():
    (shard,) = Path("soc/traces").iterdir()
    shard.unlink()
    ended = sidelab("resume", "soc", "--jobs", 1)
    assert ended.exit_code == 1 and "sidelab 0.1.0" in ended.stderr
    assert not list(Path("soc/traces").iterdir())


def test_phases_of_a_design_that_has_changed_come_with_a_warning():
    manifest = json.loads((path := Path("soc/manifest.json")).read_text())
    manifest["experiment"]["hashes"]["firmware"] = "0"
    path.write_text(json.dumps(manifest))
    assert dict(Recording.open("soc", None, {}).describe())["Warning"].startswith("The design has changed")
