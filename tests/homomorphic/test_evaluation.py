"""The campaigns know nothing of these targets, and run on them all the same."""

import pytest

from sidelab.campaigns.faults import faults
from sidelab.campaigns.tvla import tvla

TARGETS = ["ckks", "ssa", "polymul"]


@pytest.mark.parametrize("target", TARGETS)
def test_tvla_finds_the_secret_operand_leaking(tmp_path, target):
    assert tvla(target, 512, seed=1, jobs=1, folder=tmp_path / "run").leaks


@pytest.mark.slow
def test_dmr_catches_most_faults_that_corrupt_a_product(tmp_path):
    bare, protected = (
        faults("ssa", 300, protect=protect, seed=1, jobs=1, folder=tmp_path / str(len(protect))).values()
        for protect in ([], ["dmr"])
    )
    assert bare["undetected_sdc"] > 10
    assert protected["undetected_sdc"] < bare["undetected_sdc"] / 5
