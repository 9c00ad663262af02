import json

import numpy as np
import pytest
from click.testing import CliRunner

from sidelab.campaigns.build import build
from sidelab.campaigns.capture import capture
from sidelab.campaigns.cli import main
from sidelab.campaigns.compare import compare
from sidelab.campaigns.compare.front import unbeaten
from sidelab.campaigns.compare.verdicts import Status, beside_first, verdict
from sidelab.campaigns.resume import resume

SHORT = {"scalar_bits": 64}


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    variants, folder = [["always-add"], ["random-z", "noise"]], tmp_path_factory.mktemp("compare")
    return compare("ecc", variants, settings=SHORT, tests=["spa"], seed=1, jobs=1, folder=folder)


def test_costs_agree_with_separate_commands(comparison, tmp_path):
    cost, variant = comparison.rows[1]["cost"], {"settings": SHORT, "protect": ["always-add"]}
    captured = capture("ecc", 16, fresh_secrets=True, seed=1, jobs=1, folder=tmp_path / "capture", **variant)
    traces = captured.traces
    assert cost["cycles"] == captured.cycles
    assert cost["current_ma"] == pytest.approx(np.mean(traces.read()) * traces.scale + traces.offset)
    size = build("ecc", folder=tmp_path / "build", **variant).values()
    assert (cost["luts"], cost["flip_flops"]) == (size["luts"], size["flip_flops"])


def test_each_variant_is_judged_on_its_own(comparison):
    bare, regular, noisy = comparison.values()["rows"]
    assert [row["protect"] for row in (bare, regular, noisy)] == [[], ["always-add"], ["random-z", "noise"]]
    assert [row["security"]["adapted_spa"]["status"] for row in (bare, regular, noisy)] == [
        "broken",
        "not broken",
        "broken",
    ]
    assert bare["security"]["cpa"]["text"].startswith("not run")
    assert noisy["overhead"]["energy"] < regular["overhead"]["energy"] / 2
    assert bare["cost"]["random_bits"] == 0 and noisy["cost"]["random_bits"] > 256 + 64 * 50
    assert "Leveugle" in (comparison.folder / "report.html").read_text(encoding="utf-8")


def test_an_interrupted_comparison_resumes_to_the_same_rows(comparison):
    for name in ("result.json", "001/spa/result.json", "001/cost.json"):
        (comparison.folder / name).unlink()
    assert resume(comparison.folder, jobs=1).rows == comparison.rows


def test_a_sweep_takes_every_value(tmp_path):
    arguments = [
        "compare",
        "ecc",
        "--sweep",
        "scalar_bits=8,16,0x10",
        "--tests",
        "none",
        "--jobs",
        "1",
        "--json",
    ]
    rows = json.loads(CliRunner().invoke(main, [*arguments, "-o", str(tmp_path)]).stdout)["rows"]
    assert [(row["name"], row["unbeaten"]) for row in rows] == [
        ("scalar_bits=8", True),
        ("scalar_bits=16", False),
    ]


def test_only_what_was_shown_counts_towards_the_front():
    def row(cycles, status):
        return {
            "cost": {"cycles": cycles, "energy_uj": None, "luts": 9},
            "security": {"spa": {"status": status}},
        }

    rows = [row(100, "broken"), row(140, "not broken"), row(150, "not broken"), row(120, "inconclusive")]
    assert unbeaten(rows) == [True, True, False, False]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--protect", "ladder,always-add"], "cannot be combined"),
        (["--protect", "armour"], "unknown protection"),
        (["--sweep", "multipliers"], "NAME=A,B"),
        (["--sweep", "multipliers=1,x"], "whole number"),
        (["--sweep", "blocks=1", "--set", "blocks=2"], "no --set of the same name"),
        (["--effort", "some"], "valid: quick, full"),
        (["--tests", "dpa"], "unknown test"),
    ],
)
def test_bad_requests_are_refused_before_any_work(tmp_path, arguments, cause):
    ran = CliRunner().invoke(main, ["compare", "ecc", *arguments, "-o", str(tmp_path / "run")])
    assert (ran.exit_code, cause in ran.stderr, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.slow
def test_every_kind_of_test_runs_on_a_kem(tmp_path):
    security = compare("newhope", [], seed=1, folder=tmp_path).rows[0]["security"]
    assert {"cpa", "tvla", "zero_inverse", "flips"} <= security.keys()
    assert security["zero_inverse"]["status"] == "broken"


@pytest.mark.parametrize(
    ("first", "expected"),
    [(Status.BROKEN, Status.HELD), (Status.LEAKS, Status.INCONCLUSIVE), (Status.HELD, Status.INCONCLUSIVE)],
)
def test_withstanding_a_cpa_counts_only_if_it_broke_the_first_variant(first, expected):
    assert beside_first(verdict(Status.HELD, "held"), verdict(first, ""))["status"] == expected
    assert beside_first(verdict(Status.BROKEN, ""), verdict(first, ""))["status"] == Status.BROKEN
