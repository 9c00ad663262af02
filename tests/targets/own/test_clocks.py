"""The campaigns on cores with both edges, latches and several clocks."""

import re
from fractions import Fraction

import pytest

from sidelab.campaigns.faults import faults
from sidelab.campaigns.locate import locate
from sidelab.campaigns.run import run
from sidelab.campaigns.tvla import tvla
from sidelab.lab.errors import UsageError
from sidelab.lab.faults.space import in_scope
from sidelab.targets.own.clocks import OtherClocks
from sidelab.targets.own.toml_tables import Section
from sidelab.targets.registry import load_target
from support.own_designs import assert_agrees_with_verilator, small_core

OPTIONS = {"seed": 1, "jobs": 1}
#: With FLAW, `joined` is the bare secret for the first half of cycle 2, and zero at every rising edge.
HALF_CYCLE = """module d #(parameter FLAW = 0) (
    input clk, rst, go, input [7:0] k0, k1, r, output reg [7:0] c);
    reg [1:0] busy; reg late; reg [7:0] share;
    always @(posedge clk) busy <= rst ? 0 : {busy[0], go};
    always @(negedge clk) begin late <= busy[1]; share <= k0 ^ r; end
    wire [7:0] second = busy[1] & !late ? k1 : 0;
    wire [7:0] joined = second ^ (FLAW ? (busy[1] & !late ? k0 : 0) : share);
    always @(posedge clk) c <= joined;
endmodule"""
SHARED = """[core]\nfiles = ["d.v"]\ntop = "d"\nclock = "clk"\nreset = "rst"\nstart = "go"\ncycles = 5
parameters = { FLAW = 0 }
[ports]\nk = { role = "secret", shares = ["k0", "k1"] }\nr = "fresh"\nc = "output"\n"""


@pytest.mark.parametrize("flaw", [1, pytest.param(0, marks=pytest.mark.slow)])
def test_a_value_that_lives_for_half_a_cycle_leaks(tmp_path, flaw):
    (tmp_path / "d.v").write_text(HALF_CYCLE)
    (tmp_path / "d.toml").write_text(SHARED)
    target = load_target(str(tmp_path / "d.toml"), {"FLAW": flaw})
    signals = locate(target, folder=tmp_path / "l", **OPTIONS).signals
    leaking = [(s.name, s.cycle, s.bits, s.leaking_cycles) for s in signals if s.leaks]
    assert leaking == ([("joined", 2, 8, 1)] if flaw else [])
    assert not [signal.name for signal in signals if re.search(r"\$|sidelab", signal.name)]
    assert tvla(target, 2048, folder=tmp_path / "t", **OPTIONS).leaks == bool(flaw)


BOTH_EDGES = """reg [7:0] fallen, held, sum; reg half;
always @(negedge clk) fallen <= d + e;
always @* if (clk) held = fallen;
always @(posedge clk) half <= !rst & !half;
always @(posedge half or posedge rst) if (rst) sum <= 0; else sum <= d;
reg [7:0] q; always @(posedge clk) q <= fallen; assign y = q + held + sum;"""


def test_cycles_are_the_clocks_and_a_waveform_shows_their_halves(tmp_path):
    target = small_core(tmp_path, BOTH_EDGES)
    (answer,) = run(target, inputs=[{"d": "05", "e": "02"}], vcd=tmp_path / "w.vcd").results
    assert (answer.outputs, answer.cycles) == ({"y": 7 + 7 + 5}, 5)
    text = (tmp_path / "w.vcd").read_text()

    def change(name, value):
        code = re.search(rf"\$var \w+ 8 (\S+) {name} ", text)[1]
        return int(
            re.findall(r"#(\d+)\n", text[: re.search(rf"b0*{value:b} {re.escape(code)}\n", text).start()])[-1]
        )

    assert [change(name, 7) - change("d", 5) for name in ("fallen", "held", "q")] == [5, 10, 10]
    assert not re.search(r"\$var \w+ \d+ \S+ \$", text)


@pytest.mark.slow
def test_a_core_with_its_harness_agrees_with_verilator(tmp_path):
    target = small_core(tmp_path, BOTH_EDGES, core="cycles = 10")
    assert assert_agrees_with_verilator(target, 14, unlike={"held", "sum"}) >= 3


@pytest.mark.parametrize(
    ("model", "corrupting"), [("flip", 8), pytest.param("stuck-1", 5 * 5, marks=pytest.mark.slow)]
)
def test_faults_reach_a_register_that_only_the_rising_edge_reads(tmp_path, model, corrupting):
    body = "reg [7:0] n, q; always @(negedge clk) n <= d; always @(posedge clk) q <= n; assign y = q;"
    target = small_core(tmp_path, body, core="cycles = 5")
    assert [
        storage.name
        for storage in in_scope(load_target(target).design, "all")
        if "sidelab" not in storage.name
    ] == ["n", "q"]
    options = {"scope": "n", "model": model, "exhaustive": True, "inputs": [{"d": "07", "e": "00"}]}
    assert faults(target, folder=tmp_path / "f", **options, **OPTIONS).undetected_sdc == corrupting


def test_further_clocks_run_at_their_periods_and_the_reset_waits_for_the_slowest(tmp_path):
    (tmp_path / "d.v").write_text("""module d(input clk, fast, slow, same, rst, go, output reg [7:0] f, s, m);
        reg on; always @(posedge clk) on <= !rst & (on | go);
        always @(posedge fast) f <= rst ? 0 : f + on; always @(posedge same) m <= rst ? 0 : m + on;
        always @(posedge slow) s <= rst ? 100 : s + on; endmodule""")
    (tmp_path / "d.toml").write_text(
        '[core]\nfiles = ["d.v"]\ntop = "d"\nclock = "clk"\nreset = "rst"\nstart = "go"\ncycles = 41\n'
        'clocks = { fast = { period = "2/5", delay = 0.1 }, '
        "slow = { period = 10, delay = 9.25 }, same = 1 }\n"
        '[ports]\nf = "output"\ns = "output"\nm = "output"\n'
    )
    target = load_target(str(tmp_path / "d.toml"))
    # `on` is high for 40 cycles, and then for one more, at whose end the outputs are read.
    outputs = run(target).results[0].outputs
    assert (outputs["m"], outputs["s"], outputs["f"]) in [(40, 104, 102), (40, 104, 103)]
    assert {"f", "f@1"} <= {storage.name for storage in in_scope(target.design, "f")}


def other_clocks(clocks):
    return OtherClocks(Section("[core]", {"clock": "clk", "clocks": clocks}), lambda _, port: len(port))


def test_periods_are_exact_fractions():
    clocks = other_clocks({"a": 0.33333, "b": {"period": "25/24", "delay": 0.5}, "c": 1})
    assert list(clocks.waveforms.values()) == [(Fraction(1, 3), 0), (Fraction(25, 24), Fraction(1, 2))]


@pytest.mark.parametrize(
    ("clocks", "message"),
    [
        ({"a": 0}, "between 1/16 and 4,096"),
        ({"a": 100_000_000}, "cycles of the main clock"),
        *(
            ({"a": given}, "a number of cycles")
            for given in ("10 ns", "1/0", True, float("nan"), [2], "1e999999")
        ),
        ({"a": {"period": 2, "delay": 2}}, "less than the period"),
        ({"a": {"phase": 2}}, "period, delay|delay, period"),
        ({"wide": 2}, "4 bits"),
    ],
)
def test_wrong_clocks_are_refused(clocks, message):
    with pytest.raises(UsageError, match=message):
        other_clocks(clocks)
