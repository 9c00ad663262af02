"""Glitch sweeps on the simulated bench."""

from dataclasses import replace

import pytest

import sidelab as sl
from sidelab.campaigns.resume import resume
from sidelab.lab.chipwhisperer.glitch_effects import Effect
from sidelab.lab.timing.glitches import cycle_lengths
from support.paths import EXAMPLES

#: `kept` is read only by the next operation.
CORE = """module core(input clk, start, input [7:0] a, output reg [7:0] y, output reg done, output alarm);
reg [7:0] x, kept = 0, twin; reg [1:0] busy = 0;
always @(posedge clk) begin
  busy <= {busy[0], start}; done <= busy[1];
  if (start) x <= a ^ kept;
  if (busy[0]) begin y <= x * x + x; twin <= ~(x + x * x); end
  if (busy[1]) kept <= y * x + 8'd77;
end
assign alarm = done && y != ~twin;
endmodule"""


#: The longest path is a sensor, which is blind in the one cycle that computes the result.
SENSED = """module core(input clk, start, input [7:0] a, output reg [7:0] y, output done, output reg alarm);
reg [7:0] c = 0, x; reg t = 0, late = 0, was = 0;
wire [7:0] m = x & {8{c == 77}}; wire [63:0] w; assign w[0] = t, done = c == 120;
for (genvar i = 1; i < 64; i = i + 1) assign w[i] = w[i - 1] ^ c[7];
always @(posedge clk) begin
  if (start) begin c <= 1; x <= a; alarm <= 0; end else if (c && !done) c <= c + 1;
  t <= ~t; late <= w[63]; was <= t;
  if (!start && late != was && c != 78) alarm <= 1;
  if (c == 77) y <= m * m * m + m;
end
endmodule"""


def write_core(folder, alarm=False, core=CORE):
    (folder / "core.v").write_text(core)
    (path := folder / "core.toml").write_text(
        '[core]\nfiles = ["core.v"]\ntop = "core"\nclock = "clk"\nstart = "start"\ndone = "done"\n'
        + 'alarm = "alarm"\n' * alarm
        + '[ports]\na = "secret"\ny = "output"\n'
    )
    return str(path)


def sweep(sources, n=128, alarm=False, core=CORE, **options):
    return sl.glitch(
        write_core(sources, alarm, core), n, **{"inputs": [{"a": 0x6B}], "seed": 1, "jobs": 1} | options
    )


@pytest.mark.parametrize("kind", ["clock", "voltage"])
def test_only_a_short_cycle_does_harm(tmp_path, kind):
    result = sweep(tmp_path, kind=kind)
    lengths = [min(cycle_lengths(*each.glitch[:2], kind == "voltage")) for each in result.corruptions]
    assert result.finding == "found" and max(lengths) < 1
    assert ("slows all gates alike" in result.report().caveat) == (kind == "voltage")


def test_damage_that_only_the_next_operation_shows_is_found(tmp_path):
    late = sweep(tmp_path, kind="voltage", width="35:45", cycle=2, refine=0).corruptions
    assert late and all(each.delayed for each in late)
    at_once = sweep(tmp_path, kind="voltage", width="35:45", cycle=1, refine=0).corruptions
    assert at_once and not any(each.delayed for each in at_once)


def test_glitches_that_leave_every_path_its_time_prove_nothing(tmp_path):
    result = sweep(tmp_path, kind="voltage", width="2:25")
    assert result.counts()["masked"] == 128 and result.finding == "inconclusive"


def test_a_few_glitches_with_an_effect_are_too_few_to_pass(tmp_path):
    swept = replace(sweep(tmp_path, refine=0), shortest_path=None)
    harmless = [each._replace(outcome=Effect.MASKED) for each in swept.attempts]
    caught = [each._replace(outcome=Effect.DETECTED) for each in swept.attempts]
    assert "Only 5 had an effect" in str(replace(swept, attempts=caught[:5] + harmless[5:]).verdict)
    assert replace(swept, attempts=caught[:50] + harmless[50:]).finding == "none"


def test_no_sweep_passes_before_every_cycle_and_path_was_cut_short(tmp_path):
    options = {"n": 30, "seed": 2, "alarm": True, "core": SENSED}
    sampled = sweep(tmp_path, refine=0, **options)
    assert sampled.finding == "inconclusive" and not sampled.corruptions
    assert "121 cycles were cut short" in str(sampled.verdict) and "paths of less" in str(sampled.verdict)
    whole = sweep(tmp_path, refine=1, folder=tmp_path / "run", **options)
    assert whole.finding == "found" and 77 in {each.glitch.cycle for each in whole.corruptions}
    assert resume(tmp_path / "run", jobs=1).attempts == whole.attempts
    guarded = sweep(tmp_path, cycle="20:30", **options)
    assert guarded.finding == "none"
    assert replace(guarded, written_memories=["ram"]).finding == "inconclusive"


def test_an_attempt_does_not_depend_on_its_batch(tmp_path, monkeypatch):
    whole = sweep(
        tmp_path, folder=(run := tmp_path / "run"), repeat=2, inputs=[{"a": 3}, {"a": 0xF7}, {"a": 0x55}]
    )
    for shard in [*run.glob("sweep/*"), *run.glob("refinement/*")]:
        shard.unlink()
    monkeypatch.setattr("sidelab.campaigns.glitch.campaign.widest_lanes", lambda: 3)
    assert resume(run, jobs=1).attempts == whole.attempts


@pytest.mark.slow
def test_an_alarm_is_told_from_a_silent_corruption(tmp_path):
    options = {"kind": "voltage", "width": "25:49", "cycle": 1, "refine": 0}
    plain, guarded = sweep(tmp_path, **options).counts(), sweep(tmp_path, alarm=True, **options).counts()
    assert guarded["detected"] and guarded["SDC"] < plain["SDC"] and not plain["detected"]


@pytest.mark.slow
def test_a_sweep_leads_to_the_key(tmp_path):
    result = sl.glitch(str(EXAMPLES / "aes" / "aes.toml"), seed=2, jobs=1, folder=tmp_path / "run")
    key = result.values()["corruptions"][0]["inputs"]["key"]
    assert sl.fault_attack(tmp_path / "run", "dfa").to_json()["recovered"] == {"key": key}
