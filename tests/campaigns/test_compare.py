import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from sidelab.campaigns.build import build
from sidelab.campaigns.capture import capture
from sidelab.campaigns.cli import main
from sidelab.campaigns.compare import compare
from sidelab.campaigns.compare.cells import Status, beside_others, near_miss
from sidelab.campaigns.compare.pareto import tied, unbeaten
from sidelab.campaigns.resume import resume
from sidelab.lab.errors import UsageError
from support.command_line import sidelab_json
from support.paths import EXAMPLES
from support.stepped_cores import LOGIKBENCH, described

SHORT = {"scalar_bits": 64}
GADGETS = [str(EXAMPLES / f"gadgets/{name}.toml") for name in ("unmasked", "masked")]
pytestmark = pytest.mark.usefixtures("without_plots")


@pytest.fixture(scope="module")
def gadgets(tmp_path_factory):
    return compare(GADGETS, keys=2, seed=1, jobs=1, folder=tmp_path_factory.mktemp("compare"))


def test_several_designs_are_compared_as_variants(gadgets):
    bare, masked = gadgets.rows
    assert (bare["name"], masked["name"]) == ("unmasked", "masked") and masked["overhead"]["area"] > 0
    assert (bare["security"]["tvla"]["status"], bare["security"]["tvla"]["keys"]) == ("leaks", 2)
    assert [masked["security"][test]["status"] for test in ("tvla", "probing")] == ["not broken"] * 2
    stored = json.loads((gadgets.folder / "result.json").read_bytes())
    assert stored["threats"]["many traces"] == stored["best"] | {"holds": True, "not_withstood": []}
    assert (stored["recommended"], stored["best"]["not_withstood"]) == (None, ["flips"])
    assert stored["verdict"].startswith("No variant withstood everything: the best of 2 is masked")
    page = (gadgets.folder / "report.html").read_text(encoding="utf-8")
    assert "Withstood every test; no attack on its key applies" in page
    assert page.index("Against each threat") < page.index("Every variant") < page.index("Not covered")


def test_an_interrupted_comparison_resumes_to_the_same_rows(gadgets):
    for name in ("result.json", "000/tvla-key2/result.json", "001/cost.json"):
        (gadgets.folder / name).unlink()
    assert resume(gadgets.folder, jobs=1).rows == gadgets.rows


def test_a_released_comparison_opens_with_what_its_tests_found(gadgets, tmp_path):
    folder = shutil.copytree(gadgets.folder, tmp_path / "run")
    for name, kept in (
        ("manifest.json", lambda key: key not in ("designs", "search", "keys", "checksum")),
        ("result.json", lambda key: key in ("effort", "rows", "left_out", "seed")),
    ):
        stored = json.loads((folder / name).read_bytes())
        stored.get("packages", {})["sidelab"] = "0.1.0"
        (folder / name).write_text(json.dumps({key: stored[key] for key in stored if kept(key)}))
    opened = resume(folder, jobs=1)
    assert (opened.finding, opened.to_json()["rows"]) == ("found", gadgets.rows)
    assert ("masked", "tvla", gadgets.rows[1]["security"]["tvla"]["text"]) in opened.report().sections[1].rows


def test_a_design_that_computes_something_else_is_never_named(tmp_path):
    folder = shutil.copytree(EXAMPLES / "gadgets", tmp_path / "gadgets")
    plain, masked = ((folder / f"{name}.toml").read_text() for name in ("unmasked", "masked"))
    (folder / "rare.v").write_text(
        (folder / "unmasked.v").read_text().replace("<= a & b;", "<= a < 8 ? 0 : a & b;")
    )
    descriptions = {
        "rare": (plain.replace("unmasked.v", "rare.v"), False),
        "public": (plain.replace('a = "secret"', 'a = "public"'), False),
        "renamed": (masked.replace("\na =", "\nx =").replace("\nc =", "\nz ="), True),
        "unjoined": (
            masked.replace(
                'c = { role = "output", shares = ["c0", "c1"] }', 'c0 = { role = "output", random = true }'
            ),
            None,
        ),
    }
    for name, (text, _) in descriptions.items():
        (folder / f"{name}.toml").write_text(text)
    designs = [folder / f"{name}.toml" for name in ("masked", *descriptions)]
    result = compare(designs, tests=[], seed=1, jobs=1, folder=tmp_path / "run")
    assert [row["function"]["same"] for row in result.rows[1:]] == [same for _, same in descriptions.values()]
    assert result.best.row["function"]["same"] is not False
    assert "left out: rare (its c differs for" in result.verdict.summary


def test_variants_and_sweeps_set_parameters(tmp_path):
    arguments = "--variant", "REUSE_MASK=1", "--sweep", "WIDTH=8,0x8", "--tests", "tvla", "--keys", 1
    found = sidelab_json("compare", GADGETS[1], *arguments, "--seed", 1, "--jobs", 1, "-o", tmp_path)
    assert [(row["name"], row["finding"]) for row in found["rows"]] == [
        ("WIDTH=8", "inconclusive"),
        ("WIDTH=8 REUSE_MASK=1", "found"),
    ]
    assert found["recommended"] is None and "was not run" in found["summary"]


@pytest.mark.slow
def test_each_variant_of_a_curve_is_judged_on_its_own(tmp_path):
    variants, options = [["always-add"], ["random-z", "noise"]], {"settings": SHORT, "seed": 1, "jobs": 1}
    result = compare("ecc", variants, tests=["spa"], folder=tmp_path / "compare", **options)
    bare, regular, noisy = result.rows
    cells = [row["security"]["adapted_spa"] for row in result.rows]
    assert [(each["status"], each.get("only_without_noise", False)) for each in cells] == [
        ("broken", False),
        ("broken", True),
        ("broken", False),
    ]
    assert bare["security"]["cpa"]["text"].startswith("not run")
    assert noisy["overhead"]["energy"] < regular["overhead"]["energy"] / 2
    assert bare["cost"]["random_bits"] == 0 and noisy["cost"]["random_bits"] > 256 + 64 * 50
    assert "Leveugle" in (result.folder / "report.html").read_text(encoding="utf-8")

    cost, options["protect"] = regular["cost"], ["always-add"]
    captured = capture("ecc", 16, fresh_secrets=True, folder=tmp_path / "capture", **options)
    traces = captured.traces
    assert cost["cycles"] == captured.cycles
    assert cost["current_ma"] == pytest.approx(np.mean(traces.read()) * traces.scale + traces.offset)
    size = build("ecc", settings=SHORT, protect=["always-add"], folder=tmp_path / "build").values()
    assert (cost["luts"], cost["flip_flops"]) == (size["luts"], size["flip_flops"])
    low, high = bare["intervals"]["cycles"]
    assert low < bare["cost"]["cycles"] < high and len(set(regular["intervals"]["cycles"])) == 1


def row(status="not broken", cycles=100, energy=None, luts=9, time_ci=0, **facts):
    cost = {"cycles": cycles, "energy_uj": energy, "luts": luts}
    return {"cost": cost, "time_ci": time_ci, "security": {"test": {"status": status, **facts}}}


def test_only_what_was_shown_counts_towards_the_front():
    rows = [row("broken"), row(cycles=140), row(cycles=150), row("inconclusive", 120)]
    assert unbeaten(rows) == [True, True, False, False]


def cpa(status, traces, **facts):
    return row(status, traces=traces, escalates=True, **facts)


def tvla(status, t, in_outcomes=False):
    return row(status, max_t=t, in_outcomes=in_outcomes)


@pytest.mark.parametrize(
    ("better", "worse", "is_tie"),
    [
        (row(cycles=1000), row(cycles=1007), True),
        (row(cycles=1000), row(cycles=1030), False),
        (row(cycles=1000), row(cycles=1030, time_ci=0.04), True),
        (cpa("leaks", 16_384), cpa("broken", 15_000), True),
        (cpa("not broken", 16_384), cpa("broken", 5_000), False),
        (cpa("broken", 65_000), cpa("broken", 27_000), True),
        (cpa("broken", 5_000), cpa("broken", 500), False),
        (tvla("not broken", 5.5), tvla("leaks", 6.5), True),
        (tvla("not broken", 4), tvla("leaks", 12), False),
        (tvla("not broken", 4), tvla("leaks", 4, in_outcomes=True), False),
        (row("leaks"), row("broken", few_keys=True), True),
        (row("leaks"), row("broken", few_keys=False), False),
        (cpa("broken", 50, only_without_noise=True), cpa("broken", 5_000), False),
        (cpa("not broken", 5_000), cpa("broken", 5_000, only_without_noise=True), False),
        (row("leaks", interval=[80, 110]), row("leaks", interval=[100, 130]), True),
        (row("leaks", interval=[80, 90]), row("leaks", interval=[100, 130]), False),
    ],
)
def test_marginal_differences_are_ties(better, worse, is_tie):
    assert (tied(better, worse), unbeaten([better, worse])) == (is_tie, [True, is_tie])


@pytest.mark.parametrize(
    ("rank", "significant", "is_near"), [(2, True, True), (2, False, False), (3558, True, False)]
)
def test_a_cpa_that_misses_by_a_hair_is_not_withstood(rank, significant, is_near):
    lost = {"guesses": 12289, "right_rank": 5000, "significant": False}
    assert bool(near_miss([lost | {"right_rank": rank, "significant": significant}, *[lost] * 15])) == is_near


def test_a_variant_that_fell_late_neither_beats_one_that_held_nor_loses_to_it():
    held, fell = cpa("not broken", 80_000), cpa("broken", 65_000)
    assert (
        unbeaten([held, fell]) == unbeaten([held | {"cost": row(cycles=110)["cost"]}, fell]) == [True, True]
    )


def test_variants_that_beat_each_other_in_a_ring_all_stay():
    costs = [1000, 1015, 1030]
    assert all(unbeaten([row("broken", *np.roll(costs, shift).tolist()) for shift in range(3)]))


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
        (["--keys", "0"], "keys"),
        (["--search", "--sweep", "blocks=1,2"], "--search needs one design"),
        (["--variant", "blocks=1", "--sweep", "blocks=2,4"], "both in a variant and by --sweep"),
        (["--variant", "wheels=4"], "unknown setting"),
    ],
)
def test_bad_requests_are_refused_before_any_work(tmp_path, arguments, cause):
    ran = CliRunner().invoke(main, ["compare", "ecc", *arguments, "-o", str(tmp_path / "run")])
    assert (ran.exit_code, cause in ran.stderr, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.slow
def test_every_kind_of_test_runs_on_a_kem(tmp_path):
    security = compare("newhope", [], keys=1, seed=1, folder=tmp_path).rows[0]["security"]
    assert {"cpa", "tvla", "zero_inverse", "flips"} <= security.keys()
    assert security["zero_inverse"]["status"] == security["cpa"]["status"] == "broken"


@pytest.mark.parametrize(
    ("first", "traces", "expected"),
    [
        (Status.BROKEN, 50, Status.HELD),
        (Status.LEAKS, 100, Status.INCONCLUSIVE),
        (Status.HELD, 200, Status.INCONCLUSIVE),
        (Status.HELD, 100, Status.HELD),
    ],
)
def test_a_cpa_is_withstood_if_it_broke_the_first_variant_or_was_as_long(first, traces, expected):
    others = [{"status": first, "traces": traces}]
    for own, shown in (Status.HELD, expected), (Status.BROKEN, Status.BROKEN):
        assert beside_others({"status": own, "text": "", "traces": 100}, others, False)["status"] == shown


def test_a_target_without_a_netlist_is_refused():
    with pytest.raises(UsageError, match="no netlist"):
        compare("simpleserial-aes")


@pytest.mark.slow
def test_cpa_attacks_the_operation_that_is_compared(tmp_path):
    compare("aes", [], operation="decrypt", tests=["cpa"], keys=1, seed=1, jobs=1, folder=tmp_path)
    assert (
        json.loads((tmp_path / "000/cpa/manifest.json").read_bytes())["experiment"]["operation"] == "decrypt"
    )


@pytest.mark.slow
def test_a_removed_timing_leak_is_credited(tmp_path):
    result = compare(
        str(EXAMPLES / "branch/power.toml"), tests=["spa", "tvla"], seed=1, jobs=1, folder=tmp_path
    )
    leaky, fixed = ({test: each["status"] for test, each in row["security"].items()} for row in result.rows)
    assert (leaky["timing"], fixed["timing"]) == ("leaks", "not broken")
    assert leaky["spa"] == "leaks"
    assert [row["security"]["spa"].get("only_without_noise") for row in result.rows] == [None, True]
    assert [row["unbeaten"] for row in result.rows] == [True, True]
    assert 0 < result.rows[0]["cost"]["code_bytes"] < 8192
    stored = json.loads((tmp_path / "result.json").read_text())
    assert stored["finding"] == "found" and stored["not_covered"][0].startswith("the tests Random flips")


@pytest.mark.slow
def test_every_attack_that_applies_is_run(tmp_path):
    rows = compare("ckks", [["shuffle"]], tests=["cpa"], keys=1, seed=1, folder=tmp_path).rows
    assert [row["security"]["cpa"]["status"] for row in rows] == ["broken", "broken"]
    assert rows[1]["security"]["cpa"]["model"] == "plaintext"


@pytest.mark.slow
def test_a_leak_near_the_threshold_is_not_called_held(tmp_path):
    rows = compare("ntt", [["shuffle"]], tests=["tvla"], seed=1, folder=tmp_path).rows
    assert rows[1]["security"]["tvla"]["status"] == "leaks"


@pytest.mark.slow
def test_of_opentitans_sboxes_only_dom_holds_against_many_traces(tmp_path):
    shares = "x = { role = 'secret', shares = ['data_i', 'mask_i'] }\n"
    shares += "y = { role = 'output', shares = ['data_o', 'mask_o'] }\n"
    control = "clock = 'clk_i'\nreset = '!rst_ni'\nstart = 'en_i'\nhold_start = true\ndone = 'out_req_o'"
    sboxes = {
        "canright": ("cycles = 1", "data_i = 'secret'\ndata_o = 'output'"),
        "canright_masked": ("cycles = 1", f"{shares}prd_i = 'random'"),
        "dom": (control, f"{shares}prd_i = 'fresh'\nout_ack_i = 1"),
    }
    designs = []
    for name, (core, ports) in sboxes.items():
        (folder := tmp_path / name).mkdir()
        rest = f"{core}\n[ports]\nop_i = 1\n{ports}"
        designs.append(described(folder, LOGIKBENCH / "large/aes/rtl/aes.sv", f"aes_sbox_{name}", rest))
    found = compare(designs, keys=1, seed=1, jobs=1, folder=tmp_path / "run").to_json()
    assert [row["security"]["tvla"]["status"] for row in found["rows"]] == ["leaks", "leaks", "not broken"]
    assert found["threats"]["many traces"]["name"] == "dom/my" and found["threats"]["many traces"]["holds"]
    assert found["recommended"] is None
