import json

import pytest
from click.testing import CliRunner

from sidelab.campaigns.cli import main
from sidelab.campaigns.core.verdict import Finding
from sidelab.campaigns.resume import resume
from sidelab.campaigns.spa import spa
from sidelab.lab.bench import open_bench
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.traces.stored import StoredTraces

SHORT = {"settings": {"scalar_bits": 64}, "seed": 1, "jobs": 1}


def test_with_no_argument_a_p256_key_comes_out_of_one_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = json.loads(CliRunner().invoke(main, ["spa", "--seed", "7", "--json"]).stdout)
    run = RunFolder(result["folder"])
    k = int.from_bytes(StoredTraces(run).secrets["k"][0].tobytes(), "little")
    assert (result["verified"], result["traces"], result["method"]) == (True, 1, "pattern")
    assert (result["key"], result["bits"]) == (f"{k:064x}", f"{k:b}")
    assert result["key"] in (run.path / "report.html").read_text(encoding="utf-8")

    # The paper's attack reads about 240 of 256 bits.
    assert spa(run.path, method="threshold").values()["edit_distance"] < 40


def test_several_keys_under_jitter_and_again_after_an_interruption(tmp_path):
    result = spa(keys=3, bench=open_bench(jitter=2, trigger_delay=40), folder=tmp_path, **SHORT)
    assert result.keys_verified == 3 == len({trial.key for trial in result.trials})
    for path in (tmp_path / "result.json", *(tmp_path / "traces").iterdir()):
        path.unlink()
    assert resume(tmp_path, jobs=1).values()["trials"] == result.values()["trials"]


def test_short_scalars_are_read_and_not_found_by_the_search_alone(tmp_path):
    options = {"settings": {"scalar_bits": 16}, "keys": 3, "seed": 1, "jobs": 1}
    assert spa(folder=tmp_path / "bare", **options).keys_verified == 3
    hidden = spa(protect=["ladder"], folder=tmp_path / "ladder", **options)
    assert hidden.finding is Finding.NONE
    assert all(trial.attempt.found.candidates <= 256 for trial in hidden.trials)


def test_pattern_finds_no_key_in_a_ladder(tmp_path):
    result = spa(protect=["ladder"], method="pattern", folder=tmp_path, **SHORT)
    assert (result.verified, result.key, result.finding) == (False, None, Finding.NONE)


@pytest.mark.slow
def test_stored_traces_take_a_phase_as_their_window(tmp_path):
    for protect, finding in ([], "found"), (["ladder"], "none"):
        run = spa(protect=protect, folder=tmp_path / finding, **SHORT)
        again = spa(run.folder, window="scalar-loop", folder=tmp_path / f"{finding}-again", jobs=1)
        assert again.finding == finding and len(again.trace) < len(run.trace)
        # Only the ladder takes as long with every key.
        assert any("may be cut" in doubt.reason for doubt in again.verdict.doubts) == (not protect)


def test_a_quiet_bench_shows_the_ladders_bits_to_templates(tmp_path):
    quiet = open_bench(noise=0)
    assert spa(n=64, protect=["ladder"], method="template", bench=quiet, folder=tmp_path, **SHORT).verified


@pytest.mark.slow
def test_a_hundred_keys(tmp_path):
    assert spa(keys=100, seed=1, folder=tmp_path).keys_verified >= 99


@pytest.mark.slow
@pytest.mark.parametrize(
    "target, settings", [("hecc", {}), ("hecc", {"scalar_bits": 64}), ("ecc", {"curve": "b233"})], ids=str
)
def test_other_groups_with_default_options(target, settings, tmp_path):
    assert spa(target, settings=settings, keys=2, seed=1, jobs=1, folder=tmp_path).keys_verified == 2


@pytest.mark.slow
def test_a_naf_gives_away_its_zeros(tmp_path):
    values = spa(settings={"recoding": "naf"}, seed=1, folder=tmp_path).values()
    assert (values["edit_distance"], values["verified"]) == (0, False)
    assert values["entropy_bits"] == values["bits"].count("1") - 1
