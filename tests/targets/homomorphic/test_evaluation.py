"""The campaigns know nothing of these targets, and run on them all the same."""

import numpy as np
import pytest

from sidelab.analysis.distinguishers.correlation import Correlation
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.cpa.evidence import TraceEvidence
from sidelab.campaigns.faults import faults
from sidelab.campaigns.traces.sample_cache import ColumnReader
from sidelab.campaigns.tvla import tvla
from sidelab.lab.errors import UsageError
from sidelab.lab.formats import open_traces
from sidelab.targets.registry import load_target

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


def test_cpa_finds_the_first_words_of_a_polynomial(tmp_path):
    result = cpa("polymul", 1024, parts=6, seed=1, jobs=1, folder=tmp_path / "run")
    # The top bit of a word needs far more traces.
    assert [found.right_rank <= 2 and found.significant for found in result.findings] == [True] * 6


@pytest.mark.parametrize("target", ["ssa", "polymul"])
def test_cpa_finds_nothing_in_noise(rng, tmp_path, target):
    (attack,) = load_target(target).correlation_attacks()
    victim, count = attack.victim(rng, {}), 2048
    public = {"b": [attack.query(rng, {})["b"] for _ in range(count)], "digest": [victim["digest"]]}
    np.save(tmp_path / "noise.npy", rng.normal(0, 256, (count, attack.cycles_needed(2, {}))))
    correlation = Correlation(ColumnReader(open_traces(tmp_path / "noise.npy")), count)
    evidence = TraceEvidence(correlation, public, {})
    assert attack.recover(evidence, 2) is None
    assert [correlation.rankings[part].best for part in (0, 1)] != attack.true_guesses(victim)[:2]
    assert not any(map(correlation.beyond_chance, correlation.rankings))
    assert attack.verify(victim, evidence)
    assert not attack.verify(attack.victim(rng, {}), evidence)

    public["b"][-1] = attack.encoding.draw(rng)
    with pytest.raises(UsageError, match="values of b that it chooses itself"):
        attack.recover(evidence, 2)


def test_short_coefficients_offer_no_attack():
    assert not load_target("polymul", {"q": 12289}).correlation_attacks()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ssa", "polymul"])
def test_cpa_recovers_the_whole_operand(tmp_path, target):
    result = cpa(target, seed=1, jobs=1, folder=tmp_path / "run")
    assert result.verified
    assert result.parts_correct == result.parts
    assert result.traces_to_disclosure == result.traces
