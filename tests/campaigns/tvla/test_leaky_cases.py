"""Flawed designs that a single fixed-versus-random test calls clean, under default options."""

import shutil
from pathlib import Path

import pytest

from sidelab.campaigns.core.groups import Groups
from sidelab.campaigns.core.report import Report
from sidelab.campaigns.locate import locate
from sidelab.campaigns.resume import resume
from sidelab.campaigns.tvla import tvla
from sidelab.lab.bench import open_bench
from sidelab.lab.errors import SidelabError
from sidelab.lab.power.simulated_bench import SimulatedBench
from support.paths import ROOT
from support.planted_flaws import Pipeline

CASES = ROOT / "tests/cases/designs"
both = pytest.mark.parametrize("campaign", [tvla, locate])
seeded = pytest.mark.parametrize("seeds", [[1], pytest.param(range(2, 11), marks=pytest.mark.slow)])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Report, "html", lambda *arguments: "")


def case(name):
    return str(next((CASES / name).glob("*.toml")))


def core(body, ports="", ends="cycles = 2"):
    """It has the shares `k0` and `k1`, the public `p` and the random `r`, and sets `y0`, `y1` and `flag`."""
    Path("d.v").write_text(
        "module d(input clk, input [7:0] k0, k1, p, r, output reg [7:0] y0, y1, output reg flag);\n"
        f"initial flag = 0; reg [3:0] n = 0;\nalways @(posedge clk) begin {body} end\nendmodule\n"
    )
    Path("d.toml").write_text(
        f'[core]\nfiles = ["d.v"]\ntop = "d"\nclock = "clk"\n{ends}\n[ports]\np = "public"\nr = "random"\n'
        f'k = {{ role = "secret", shares = ["k0", "k1"] }}\ny0 = "output"\ny1 = "output"\n{ports}'
    )
    return "d.toml"


@seeded
@both
@pytest.mark.parametrize(
    "name",
    ["c-sbox", "early-reject", "public-mode", "fixed-byte", "fused-unmask", "back-to-back", "static-value"],
)
def test_the_flaw_is_found(name, campaign, seeds):
    assert {campaign(case(name), seed=seed, jobs=1).finding for seed in seeds} == {"found"}


@seeded
@pytest.mark.parametrize(("mode", "finding"), [(1, "found"), (0, "none")])
def test_one_share_that_replaces_another_in_a_register_is_found(mode, finding, seeds):
    options = {"settings": {"MODE": mode}, "window": "body", "inputs": [{"x": "00000000"}], "jobs": 1}
    assert {tvla(case("c-share-overwrite"), seed=seed, **options).finding for seed in seeds} == {finding}


@seeded
@both
def test_a_trap_in_every_execution_is_an_error(campaign, seeds):
    for seed in seeds:
        with pytest.raises(SidelabError, match="every execution ended in a trap"):
            campaign(case("c-trap"), seed=seed, jobs=1)


def test_a_value_is_told_from_toggles_and_a_second_operation_from_a_first():
    held = locate(case("static-value"), seed=1, jobs=1).signals[0]
    assert (held.name, held.first_cycle, held.leaks_in) == ("plain", 3, ["values"])
    assert tvla(case("back-to-back"), seed=1, jobs=1).values()["second_operation"]


@pytest.mark.parametrize(
    ("name", "blind_spot"),
    [("glitch-dom", "glitches"), ("c-memcmp", "seldom take"), ("c-kyberslash", "variable time")],
)
def test_the_verdict_names_what_it_cannot_see(name, blind_spot):
    assert blind_spot in " ".join(locate(case(name), tests="toggles", seed=1, jobs=1).verdict.not_covered)


@both
def test_given_inputs_stay_as_given_and_each_object_is_tested(campaign):
    assert campaign(case("public-mode"), inputs=[{"decrypt": 0}], seed=1, jobs=1).finding == "none"
    inputs = [*({"decrypt": 0, "p": p} for p in range(6)), {"decrypt": 1, "p": 9}]
    fixed = campaign(case("public-mode"), inputs=inputs, seed=1, jobs=1).values()["fixed_inputs"]
    assert (fixed["decrypt"], fixed["p"]) == ("01", "09")


@both
def test_alarms_are_an_error_a_doubt_or_a_finding(campaign):
    target = core("y0 <= k0; y1 <= k1; flag <= p[0] | r < p;", ends='cycles = 2\nalarm = "flag"')
    with pytest.raises(SidelabError, match="every execution ended with its alarm raised"):
        campaign(target, inputs=[{"p": 1}], seed=1, jobs=1)
    some = campaign(target, inputs=[{"p": 8}], seed=1, jobs=1)
    assert some.finding == "inconclusive" and "with its alarm raised" in str(some.verdict)
    target = core("y0 <= k0; y1 <= k1; flag <= k0[0] ^ k1[0];", ends='cycles = 2\nalarm = "flag"')
    assert "status alarm" in campaign(target, seed=1, jobs=1).outcome_leaks


@both
def test_a_design_may_refuse_some_public_inputs(campaign):
    target = core("y0 <= k0; y1 <= k1; flag <= p > 199;", ends='cycles = 2\nalarm = "flag"')
    verdict = campaign(target, seed=1, jobs=1).verdict
    assert verdict.finding == "none" and any("were refused" in phrase for phrase in verdict.not_covered)


@pytest.mark.parametrize("value", ["k ^ p", "k", "~k"])
def test_a_mask_that_leaves_zero_as_it_is_is_found(value):
    """So does a multiplicative one. The window holds only the masked value."""
    Path("d.v").write_text(
        "module d(input clk, input [15:0] k, p, m, output reg [15:0] y);\n"
        f"reg [15:0] a = 0, b = 0, c = 0; wire [15:0] x = {value};\n"
        "always @(posedge clk) begin a <= x ? m : 0; b <= a; c <= b; y <= c; end\nendmodule\n"
    )
    Path("d.toml").write_text(
        '[core]\nfiles = ["d.v"]\ntop = "d"\nclock = "clk"\ncycles = 4\n'
        '[ports]\nk = "secret"\np = "public"\nm = "random"\ny = "secret-output"\n'
    )
    assert tvla("d.toml", window="2:", seed=1, jobs=1).finding == "found"


def test_a_phase_is_tested_in_as_many_visits_as_the_public_inputs_ask_for():
    Path("f.c").write_text(
        '#include <stdint.h>\n#include "runtime.h"\n'
        "void f(volatile uint8_t *k, uint8_t p, volatile uint32_t *r) {\n"
        "  for (int i = 0; i < (p & 3); i++) {\n"
        "    phase(PHASE_ROUND); r[0] ^= r[1]; if (i == 2) r[0] = k[128]; r[1] ^= r[0];\n"
        "    phase(PHASE_REST);\n  }\n}\n"
    )
    Path("f.toml").write_text(
        '[firmware]\nfiles = ["f.c"]\nfunction = "f"\n'
        'phases = ["round", "rest"]\narguments = [{ name = "k", role = "secret", bytes = 256 },\n'
        '{ name = "p", role = "public", bits = 8 },\n'
        '{ name = "r", role = "random", bytes = 8, in_place = true }]\n'
    )
    # The first execution has one visit with seed 2, and none with seed 4.
    for seed in 2, 4:
        result = tvla("f.toml", window="round", seed=seed, jobs=1)
        assert result.finding == "found"
        assert (
            Groups.plan("f.toml", None, {"window": "round", "seed": seed}).experiment.window.last_visit
            is None
        )


def test_public_inputs_that_leave_a_core_idle_are_no_doubt():
    target = core("if (p[1:0] == 3) begin y0 <= k0; y1 <= k1; end")
    assert [tvla(target, window="1:", seed=seed, jobs=1).finding for seed in (1, 2)] == ["none", "none"]


@both
def test_a_leak_on_a_path_that_one_execution_in_256_takes_is_found(campaign):
    body = """if (n || p || r || k0 || k1) n <= n + 1;
    if (n == 1) y1 <= k1;
    if (n == 5) y0 <= k0;
    if (n == 6) y0 <= y0 ^ y1;
    if (n == (r == 7 ? 9 : 2)) flag <= 1;"""
    assert campaign(core(body, ends='done = "flag"'), seed=1, jobs=1).finding == "found"


def test_one_bit_is_found_behind_a_random_wait_among_masked_toggles():
    condition = (3, 1), (8, 0), (21, 1)
    pipeline = Pipeline("verilog", 32, ((3, False), (5, True)), 0, True, "no refresh", 1, 1 << 9, condition)
    assert locate(pipeline.write(Path("flawed"), True), seed=1, jobs=1).leaks


def test_a_second_operation_is_tried_on_the_given_inputs():
    """Under other public inputs the core never ends."""
    body = "flag <= p == 77 && n == 2; n <= start ? 1 : n + (n != 0); y0 <= k0; y1 <= k1;"
    target = core(body, ends='start = "start"\ndone = "flag"\nmax_cycles = 20')
    Path("d.v").write_text(Path("d.v").read_text().replace("input clk,", "input clk, start,"))
    verdict = tvla(target, inputs=[{"p": 77}], seed=1, jobs=1).verdict
    assert verdict.finding == "none" and "a second operation" in " ".join(verdict.covered)


def test_a_measuring_bench_tests_the_given_inputs_and_no_others():
    class Measuring(SimulatedBench):
        name, sees_netlist, runs_second_operations = "measuring", False, False

    options = {"bench": Measuring(noise=0.001), "seed": 1, "jobs": 1}
    clean = tvla(case("public-mode"), inputs=[{"decrypt": 0}], **options)
    assert clean.finding == "none" and clean.values()["executions"] == 1024
    assert "second operation" in " ".join(clean.verdict.not_covered)
    assert tvla(case("public-mode"), inputs=[{"decrypt": 0}, {"decrypt": 1, "k": 0, "p": 0}], **options).leaks


@pytest.mark.slow
def test_functions_that_no_execution_reached_are_listed():
    Path("f.c").write_text(
        "__attribute__((noinline)) int rare(int p) { return 3 * p; }\n"
        "int f(int k, int p) { return p == 12345 ? rare(p) : k; }\n"
    )
    Path("f.toml").write_text(
        '[firmware]\nfiles = ["f.c"]\nfunction = "f"\nreturns = { bits = 32 }\n'
        'arguments = [{ name = "k", role = "secret", bits = 32 },'
        ' { name = "p", role = "public", bits = 32 }]\n'
    )
    result = locate("f.toml", 1024, window="0:4", seed=1, jobs=1)
    assert "functions that no execution reached in the window: f, rare" in result.verdict.not_covered


def test_a_leak_that_the_chosen_noise_hides_is_a_doubt():
    result = tvla(case("fixed-byte"), 256, bench=open_bench("sim", noise=5), seed=1, jobs=1)
    assert (result.finding, result.traces) == ("inconclusive", 256) and "under 5 mA" in str(result.verdict)


def test_the_second_order_is_tested_at_several_fixed_values():
    target = core("y0 <= k0; y1 <= k1 & {8{p[0]}};", 'flag = "output"\n')
    result = tvla(target, order=2, inputs=[{"k": 0, "p": 0}, {"k": 0, "p": 1}], seed=1, jobs=1)
    assert [len(each.confirmed) > 0 for each in result.assessments] == [False, True]


@both
def test_a_search_resumes_to_the_same_result_with_other_workers(campaign):
    whole = campaign(case("back-to-back"), seed=1, jobs=1)
    broken = shutil.copytree(whole.folder, Path("broken"))
    for path in [broken / "result.json", *broken.glob("*-[12]/*.h5")]:
        path.unlink()
    assert resume(broken, jobs=2).to_json() | {"folder": str(whole.folder)} == whole.to_json()


@pytest.mark.parametrize(
    ("language", "seed"),
    [("verilog", 1), *(pytest.param(*each, marks=pytest.mark.slow) for each in [("verilog", 2), ("c", 1)])],
)
def test_a_planted_flaw_is_found_and_its_original_passes(language, seed):
    pipeline = Pipeline.draw(language, seed)
    for flawed, finding in ((True, "found"), (False, "none")):
        target = pipeline.write(Path(finding), flawed)
        assert [each(target, seed=seed, jobs=1, **pipeline.options).finding for each in (tvla, locate)] == [
            finding
        ] * 2


@pytest.mark.slow
def test_the_shuffled_ntt_is_not_called_clean_under_noise():
    options = {"protect": ["shuffle"], "bench": open_bench("sim", noise=0.5), "seed": 1, "jobs": 1}
    assert tvla("ntt", 1024, **options).finding != "none"
