import json
import shutil

import numpy as np
import pytest

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.core.verdict import Finding
from sidelab.campaigns.faults import campaign, faults, replay_fault
from sidelab.campaigns.resume import resume
from sidelab.lab.errors import SidelabError
from support.command_line import sidelab, sidelab_json
from support.software import SoftwareTarget

NTT = "ntt", "--set", "n=256", "--seed", 1, "--jobs", 1
SMALL = {"settings": {"n": 256}, "seed": 1, "jobs": 1}
CLASSES = ["uAM", "AM", "UT", "H", "SDC", "LAT"]


def records(result):
    return np.concatenate(list(result.records()))


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return faults("ntt", 3000, folder=tmp_path_factory.mktemp("faults"), **SMALL)


@pytest.mark.parametrize("impl", ["sw", "sw-lut"])
def test_the_command_shows_all_six_classes(impl, tmp_path):
    result = sidelab_json("faults", *NTT, "--set", f"impl={impl}", "-n", 2000, "-o", tmp_path)
    assert list(result["counts"]) == list(result["detected"]) == CLASSES
    assert min(result["counts"].values()) > 0
    assert sum(result["counts"].values()) == result["faults"] == 2000
    assert result["undetected_sdc"] == result["counts"]["SDC"] - result["detected"]["SDC"]
    failures = result["undetected_sdc"] / 2000 * result["bits"] * result["cycles"]
    low, high = result["intervals"]["extrapolated_failures"]
    assert low < result["extrapolated_failures"] == pytest.approx(failures) and failures < high
    assert result == json.loads((tmp_path / "result.json").read_text())
    report = (tmp_path / "report.html").read_text()
    assert all(text in report for text in ("Table II", "59.58%", "by source line", "simulated"))


def test_the_rankings_name_what_matters(bare):
    values = bare.values()
    assert values["phases"][0]["name"] == "transform"
    assert values["lines"][0]["name"].startswith("lattice/")
    assert "forward_group" in [entry["name"] for entry in values["functions"]]
    assert "cpu.decode_to_execute_RS1" in [entry["name"] for entry in values["registers"]]
    for ranking in bare.rankings.values():
        assert sum(counts[-1] for _, counts in ranking) == bare.undetected_sdc


def test_jobs_and_batches_make_no_difference(bare, tmp_path, monkeypatch):
    monkeypatch.setattr(campaign, "_BATCH_SIZES", (800, 800))
    parallel = faults("ntt", 3000, folder=tmp_path, **{**SMALL, "jobs": 2})
    assert len(parallel.run.shards("faults")) == 4
    assert (records(parallel) == records(bare)).all()
    assert parallel.values() == bare.values()

    for lost in (parallel.run.shards("faults")[1].path, tmp_path / "result.json", tmp_path / "report.html"):
        lost.unlink()
    resumed = resume(tmp_path, jobs=1)
    assert (records(resumed) == records(bare)).all()
    assert resumed.values() == bare.values()


def test_a_replay_ends_as_the_campaign_recorded(bare):
    stored = records(bare)
    for outcome in FaultClass:
        index = int(np.flatnonzero(stored["outcome"] == outcome)[0])
        replay = replay_fault(bare.folder, index)
        assert (replay.outcome, replay.cycles) == (outcome, stored["cycles"][index])
        assert replay.fault.cycle == replay.steps["struck"].cycle == stored["cycle"][index]
        if outcome in (FaultClass.uAM, FaultClass.LAT):
            assert "diverged" not in replay.steps
        elif outcome in (FaultClass.AM, FaultClass.SDC):
            assert replay.steps["diverged"].cycle >= replay.fault.cycle


def test_a_replay_names_the_register_cycle_function_and_line(tmp_path):
    """A flipped operand reaches the next stage or the data cache, and then the register file."""
    options = "--scope", "cpu.decode_to_execute_RS1", "--window", "transform"
    campaign = sidelab_json("faults", *NTT, *options, "-n", 50, "-o", tmp_path)
    index = campaign["examples"][0]
    replay = sidelab_json("faults", tmp_path, "--replay", index)
    assert replay == sidelab_json("faults", *NTT, *options, "--replay", index)
    assert replay["class"] == "SDC"
    assert replay["spread"]["register"].startswith(("cpu.execute_to_memory_", "cpu.dataCache"))
    assert 0 < replay["spread"]["cycle"] - replay["fault"]["cycle"] <= 4
    assert replay["diverged"]["register"] == "register"
    assert replay["diverged"]["cycle"] >= replay["spread"]["cycle"]
    assert replay["diverged"]["line"].startswith("lattice/") and replay["diverged"]["function"] != "?"


def test_an_exhaustive_campaign_takes_each_bit_in_each_cycle_once(tmp_path):
    options = {"scope": "cpu.decode_to_execute_RS?", "window": "200:210", "exhaustive": True}
    result = faults(SoftwareTarget(), folder=tmp_path, seed=1, jobs=1, **options)
    stored = records(result)
    assert len(set(stored[["storage", "bit", "cycle"]].tolist())) == 64 * 10
    assert result.faults == len(set(stored[["storage", "bit", "cycle", "input"]].tolist()))
    assert result.faults == 64 * 10 * 64 and "each fault on each of 64 drawn inputs" in result.verdict.covered
    assert set(stored["cycle"].tolist()) == set(range(200, 210))
    assert len(set(stored["input"].tolist())) == 64
    assert result.extrapolated_failures.value == pytest.approx(result.undetected_sdc / 64)


def test_dmr_detects_what_corrupts_the_bare_transform(bare, tmp_path):
    protected = faults("ntt", 3000, protect=["dmr"], folder=tmp_path, **SMALL)
    assert protected.detected["SDC"] >= 0.97 * protected.counts["SDC"] > 50
    assert protected.extrapolated_failures.high < bare.extrapolated_failures.low / 4


@pytest.mark.slow
def test_dmr_at_full_size(tmp_path):
    bare = faults("ntt", seed=1, jobs=1, folder=tmp_path / "bare")
    protected = faults("ntt", 30_000, protect=["dmr"], seed=1, jobs=1, folder=tmp_path / "dmr")
    assert min(bare.counts.values()) > 0
    assert protected.detected["SDC"] >= 0.99 * protected.counts["SDC"]
    assert 20 * protected.extrapolated_failures.high <= bare.extrapolated_failures.value


def test_a_fault_that_gets_a_bad_input_accepted_is_a_failure(tmp_path):
    options = {"inputs": [{"base": "0"}], "model": "skip", "exhaustive": True}
    result = faults(SoftwareTarget(), folder=tmp_path, seed=1, jobs=1, **options)
    assert 0 < result.undetected_sdc < result.faults / 2


@pytest.mark.parametrize(("count", "status"), [(20, 4), (400, 0)])
def test_finding_nothing_takes_enough_faults(count, status, tmp_path):
    options = "--scope", "cpu.CsrPlugin_mtval", "--fail-on-finding"
    result = sidelab("faults", *NTT, *options, "-n", count, "-o", tmp_path)
    assert result.exit_code == status
    assert "The rate may be up to" in result.stdout


def test_an_undetected_corruption_is_a_finding(bare):
    assert bare.finding is Finding.FOUND


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--scope", "gpu"], "'gpu' matches nothing; valid: all, "),
        (["--scope", "cpu,"], "'' matches nothing"),
        (["--scope", "cpu:wires"], "valid: registers, memories"),
        (["--model", "melt"], "valid: flip, set, reset"),
        (["--model", "skip", "--scope", "ram"], "has no --scope"),
        (["--model", "zero", "--width", 2], "has no --width"),
        (["--width", 33], "between 1 and 32"),
        (["--budget", "nan"], "between 1 and 16"),
        (["-n", 0], "between 1 and"),
        (["--window", "900000:900010"], "outside the run, which takes"),
        (["--window", "lunch"], "valid: load, transform, store"),
        (["--exhaustive"], "the limit is 10,000,000"),
        (["--exhaustive", "-n", 5], "does not go with -n"),
        (["--replay", -1], "numbered 0 to"),
        (["--attack", "magic"], "unknown fault attack"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, tmp_path):
    result = sidelab("faults", *NTT, *arguments, "-o", tmp_path / "run")
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())
    assert not (tmp_path / "run").exists()


def test_a_stored_campaign_takes_no_other_options(bare, tmp_path):
    folder = shutil.copytree(bare.folder, tmp_path / "moved")
    assert "numbered 0 to 2,999" in sidelab("faults", folder, "--replay", 3000).stderr
    assert "has its options already" in sidelab("faults", folder, "--replay", 1, "--seed", 0).stderr


@pytest.mark.parametrize(("how", "message"), [("2", "trap"), ("3", "no result within"), ("4", "alarm")])
def test_a_design_that_fails_without_a_fault_is_refused(how, message, tmp_path):
    with pytest.raises(SidelabError, match=f"without any fault.*{message}"):
        faults(SoftwareTarget(), 10, operation="misbehave", inputs=[{"how": how}], folder=tmp_path)
