"""Run folders hold the same traces however they were made. tests/stress disturbs every campaign."""

import json
import os
import shutil
import signal
import time

import numpy as np
import pytest

from sidelab.campaigns.capture import capture
from sidelab.campaigns.sources import open_source
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import RunFolder
from support.command_line import sidelab, sidelab_json, started
from support.software import SoftwareTarget

COUNT = 2100
CAPTURE = ["capture", "ntt", "--set", "n=256", "--window", "1000:4000", "--seed", 7, "-n", COUNT]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    result = sidelab_json(*CAPTURE, "--jobs", 1, "-o", folder)
    assert (result["traces"], result["samples"]) == (COUNT, 3000)
    assert result == json.loads((folder / "result.json").read_text())
    return folder


def assert_same_traces(folder, unbroken):
    ours, theirs = open_source(folder), open_source(unbroken)
    assert np.array_equal(ours.read(), theirs.read())
    assert np.array_equal(ours.secrets["a"], theirs.secrets["a"])


def shards(folder):
    return sorted(folder.glob("traces/0*.h5"))


def test_a_killed_capture_resumes_to_the_same_traces_with_other_jobs(unbroken, tmp_path):
    process = started(*CAPTURE, "--jobs", 1, "-o", tmp_path, start_new_session=True)
    while not shards(tmp_path):
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(signal.SIGSTOP)
    busy = sidelab("resume", tmp_path)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert busy.exit_code == 1 and "in use" in busy.stderr

    kept = {path: path.stat().st_mtime_ns for path in shards(tmp_path)}
    assert sidelab_json("info", tmp_path)["finished"] is False
    assert sidelab_json("resume", tmp_path, "--jobs", 2)["traces"] == COUNT
    assert_same_traces(tmp_path, unbroken)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert not list(tmp_path.rglob(".partial-*"))


def test_a_damaged_shard_is_never_used_and_is_made_again(unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    data = bytearray(shards(folder)[2].read_bytes())
    data[len(data) // 2] ^= 1
    shards(folder)[2].write_bytes(data)
    with pytest.raises(SidelabError, match=r"damaged.*resume"):
        open_source(folder).read()
    sidelab_json("resume", folder)
    assert_same_traces(folder, unbroken)


def test_a_folder_in_use_is_refused_and_left_alone(unbroken):
    before = sorted(unbroken.rglob("*"))
    result = sidelab(*CAPTURE, "-o", unbroken)
    assert result.exit_code == 1 and "in use" in result.stderr
    assert sorted(unbroken.rglob("*")) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest["experiment"]["hashes"].update(firmware="0"), "design has changed"),
        (lambda manifest: manifest.update(format_version=99), "later sidelab"),
        (lambda manifest: manifest.update(campaign="os.path"), "cannot be resumed"),
        (lambda manifest: manifest.pop("campaign"), "damaged"),
    ],
)
def test_a_run_that_cannot_be_continued_says_why(change, message, unbroken, tmp_path):
    manifest = RunFolder(unbroken).manifest
    del manifest["checksum"]
    change(manifest)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    result = sidelab("resume", tmp_path)
    assert result.exit_code == 1 and message in result.stderr


def test_a_phase_is_captured_whole_where_its_visits_differ_in_number(tmp_path):
    inputs = [{"exponent": exponent, "base": 3} for exponent in (0, 0b1, 0b111, 0b1111111)]
    result = capture(SoftwareTarget(), inputs=inputs, window="multiply", folder=tmp_path / "run", jobs=1)
    lengths = result.traces.lengths
    assert lengths[0] == 0 and all(np.diff(lengths) > 0)
