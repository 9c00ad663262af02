"""What a capture says and refuses, and which attacks a core of AES's shape gets."""

import pytest

from sidelab.campaigns.capture import capture
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.resume import resume
from sidelab.lab.errors import SidelabError
from sidelab.lab.power.simulated_bench import SimulatedBench
from support.paths import ROOT

EXAMPLES = ROOT / "examples"
GADGET = str(EXAMPLES / "gadgets/unmasked.toml")


def test_a_capture_says_that_it_tests_nothing(tmp_path):
    written = capture(GADGET, 10, jobs=1, folder=tmp_path / "run").to_json()
    assert written["covered"][0].startswith("10 traces") and written["not_covered"] == [
        "any test for leakage"
    ]


def test_a_run_is_not_continued_with_another_calibration(tmp_path, monkeypatch):
    folder, calibration = tmp_path / "run", SimulatedBench.calibration
    shard = capture(GADGET, 10, jobs=1, folder=folder).traces.shards[0]
    monkeypatch.setattr(SimulatedBench, "calibration", lambda *given: calibration(*given)._replace(scale=7.0))
    assert resume(folder, jobs=1).values()["traces"] == 10
    shard.path.unlink()
    with pytest.raises(SidelabError, match=r"the bench now has 7\.0"):
        resume(folder, jobs=1)


def test_a_core_of_the_shape_of_aes_gets_its_models(tmp_path):
    assert cpa(str(EXAMPLES / "aes/aes.toml"), seed=1, jobs=1, folder=tmp_path / "run").verified
