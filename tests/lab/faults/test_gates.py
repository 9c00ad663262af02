"""Faults in gates and sets of faults, against simulators that take no short cut."""

import subprocess
from functools import cache
from itertools import combinations, product

import numpy as np
import pytest

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.faults.plan import Plan
from sidelab.lab.faults.engine import inject
from sidelab.lab.faults.models import Fault
from sidelab.lab.faults.sets import count_sets, draw_different, unrank_sets
from sidelab.lab.faults.space import in_scope, injections_of
from sidelab.targets.own.port_driver import GO, OPERANDS, RESULTS
from sidelab.targets.own.rtl import CLOCK, RESET
from sidelab.targets.registry import load_target
from support.gate_oracle import GateOracle
from support.paths import ROOT

CASES = ROOT / "tests/cases/designs"
GATE_MODELS = "flip", "set", "reset", "stuck-0", "stuck-1"


@cache
def case(name):
    return load_target(str(CASES / f"fault-{name}" / "d.toml"))


def slow_but(cases, *quick):
    return [pytest.param(*each, marks=() if each in quick else pytest.mark.slow) for each in cases]


@pytest.mark.parametrize(
    ("model", "at_once"), slow_but(product(GATE_MODELS, (1, 3)), ("flip", 3), ("stuck-1", 1))
)
def test_classes_equal_those_of_running_to_the_end(model, at_once):
    plan = Plan.of(case("mixed"), {"seed": 1, "model": model, "at_once": at_once, "follow": 300})
    injections = plan.injections(range(4400))
    rows = injections.reshape(len(injections), -1)
    wires = np.array([bool(each.nets) for each in plan.machine.storage])
    assert wires[rows["site"]].any(axis=1).sum() >= 2000 // at_once
    classes, seen = plan.run(injections)
    executions = [plan.reference.executions[index] for index in rows["input"][:, 0]]
    oracle = GateOracle(case("mixed").design, plan.machine.sabotage.wires)
    expected, alarmed = oracle.judge(executions, [list(map(plan.fault, row)) for row in rows], 100)
    ours = np.array([FaultClass(each).name for each in classes])
    # An overdue execution is not followed past its alarm, nor is a proved hang's alarm waited for.
    settled = ~(seen.hung & seen.detected)
    assert (ours == expected)[settled].all() and alarmed[~settled].all()
    assert (seen.detected == alarmed)[~seen.hung].all()
    assert set(ours) == {"uAM", "LAT", "SDC", "H"} and 0 < alarmed.sum() < len(ours)


def test_a_dormant_flip_wakes_when_another_fault_joins_it():
    plan = Plan.of(case("mixed"), {"seed": 1, "scope": "all"})
    armed, flag = injections_of(plan.machine, [Fault(2, "armed"), Fault(11, "flag")], [0, 0])
    alone = inject(plan.machine, plan.reference, np.array([armed, flag]))
    assert not alone.busy and not alone.wrong.any()
    assert inject(plan.machine, plan.reference, np.array([[armed, flag], [flag, armed]])).wrong.all()


@pytest.mark.parametrize("model", ["flip", "stuck-1"])
def test_a_lane_that_rejoins_or_idles_still_gets_its_later_fault(tmp_path, model):
    (tmp_path / "d.v").write_text("""module d(input clk, input start, input [7:0] p, output reg [7:0] c);
        reg idle = 0; always @(posedge clk) begin idle <= 0; if (start) c <= p ^ idle; end endmodule""")
    description = '[core]\nfiles = ["d.v"]\ntop = "d"\nclock = "clk"\nstart = "start"\ncycles = 3000\n'
    (tmp_path / "d.toml").write_text(f'{description}[ports]\np = "public"\nc = "output"')
    plan = Plan.of(str(tmp_path / "d.toml"), {"seed": 1, "scope": "all", "inputs": [{"p": "0"}]})
    faults = [
        Fault(cycle, name, model=model)
        for late in (9, 90, 2900)
        for cycle, name in ((3, "idle"), (late, "c"))
    ]
    sets = injections_of(plan.machine, faults, [0] * 6).reshape(3, 2)
    assert inject(plan.machine, plan.reference, np.tile(sets, (1200, 1))).wrong.all()


EDGES = """module d(input clk, input rst, input start, input [3:0] p, output [3:0] c);
    reg [3:0] a = 0, b = 0, latch = 0, ram [0:255];
    integer i; initial for (i = 0; i < 256; i = i + 1) ram[i] = i * 7 >> 2;
    wire [3:0] word = ram[{a, p}];
    wire [3:0] sum = (start ? p : a) + latch, mixed = {b[2:0], b[3]} ^ (a & p) ^ word;
    assign c = a ^ b;
    always @(posedge clk) if (!rst && a != 0) ram[{latch, p}] <= sum;
    wire idle = !rst & &a[1:0], gated = clk | idle;
    always @(posedge gated) a <= rst ? 0 : sum;
    always @(EDGE clk) b <= rst ? 0 : mixed;
    always LATCH latch <= rst ? 0 : b;
endmodule"""


@pytest.mark.parametrize(
    ("edge", "model"), slow_but(product(("posedge", "negedge"), ("set", "stuck-0")), ("negedge", "set"))
)
def test_a_fault_on_a_wire_is_what_force_does_in_icarus(tmp_path, edge, model):
    latch = "@(posedge clk)" if edge == "posedge" else "@* if (clk)"
    (tmp_path / "d.v").write_text(EDGES.replace("EDGE", edge).replace("LATCH", latch))
    description = (
        '[core]\nfiles = ["d.v"]\ntop = "d"\nclock = "clk"\nreset = "rst"\nstart = "start"\ncycles = 4\n'
    )
    (tmp_path / "d.toml").write_text(f'{description}[ports]\np = "public"\nc = "output"')
    options = {
        "model": model,
        "scope": "sum,mixed,word,c,start,idle",
        "exhaustive": True,
        "inputs": [{"p": "b"}],
    }
    plan = Plan.of(str(tmp_path / "d.toml"), options)
    injections, circuit = plan.injections(range(plan.size)), plan.machine.design.circuit
    assert any(memory.name == "ram" for memory in plan.machine.netlist.memories)
    seen, lines = inject(plan.machine, plan.reference, injections, keep_replies=True), []
    for number, fault in enumerate(map(plan.fault, injections)):
        wire = f"u{number}.{circuit.device}.{fault.storage}" + (
            "" if fault.storage in ("start", "idle") else f"[{fault.bit}]"
        )
        # The trigger rises at 105, and the first cycle begins there.
        release = f"#10 release {wire};" if model == "set" else ""
        lines += [
            f"{circuit.top} u{number}(.{CLOCK}(clk), .{RESET}(rst), .{GO}(go), .{OPERANDS}(32'hb));",
            f"initial begin #{106 + 10 * fault.cycle} force {wire} = {int(model == 'set')}; {release} end",
            f'initial #{300 + number} $display("%0d", u{number}.{RESULTS});',
        ]
    bench = "module bench; reg clk = 0, rst = 1, go = 0; always #5 clk = !clk;"
    bench += f"initial begin #46 rst = 0; #50 go = 1; #900 $finish(0); end {' '.join(lines)} endmodule"
    for name, text in {**circuit.files, "bench.v": bench}.items():
        (tmp_path / name).write_text(text)
    subprocess.run(
        ["iverilog", "-g2012", "-s", "bench", f"{circuit.top}.v", "bench.v"], cwd=tmp_path, check=True
    )
    printed = subprocess.run(
        ["vvp", "a.out"], cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout
    assert [outputs[0] for _, outputs in seen.replies] == list(map(int, printed.split()))
    assert 10 < seen.wrong.sum() < len(injections) == 18 * 5


def test_scopes_name_gates_by_instance_wire_and_line():
    def sites(scope):
        found = in_scope(case("redundant").design, scope)
        return {(each.name, bit): each.outputs_only for each in found for bit in each.bits}

    everything = sites("logic")
    assert sites("all,logic").keys() == everything.keys() | sites("all").keys()
    assert sites("u0:logic").keys() | sites("u1:logic,top:logic").keys() == everything.keys()
    assert sites("u0.c") == {("u0.c", bit): False for bit in range(4)} == sites("u0.c*")
    assert sites("alarm") == {("alarm", 0): True} and sites("u1.c") == {
        ("u1.c", bit): False for bit in range(4)
    }
    assert 0 < len(sites("u1.gates@d.v:7")) < len(sites("u1.gates@*"))
    assert not any(name in ("key", "p", "u0.key", "u0.s", "rst_n") for name, _ in everything)


@pytest.mark.parametrize("span", [1, 2, 4, 9])
@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_every_set_has_one_number(size, span):
    every = [s for s in combinations(range(3 * 4), size) if s[-1] // 3 - s[0] // 3 < span]
    assert count_sets(3, 4, size, span) == len(every)
    if every:
        assert sorted(map(tuple, unrank_sets(np.arange(len(every)), 3, 4, size, span).tolist())) == every


def test_drawn_sets_are_uniform_and_have_no_repeats():
    drawn = draw_different(np.random.default_rng(1).integers(1 << 62, size=(20_000, 3)), np.full(20_000, 5))
    found, counts = np.unique(np.sort(drawn), axis=0, return_counts=True)
    assert list(map(tuple, found.tolist())) == list(combinations(range(5), 3)) and np.ptp(counts) < 250


GATED = """module d(input clk, input rst, input start, input [3:0] p, output [3:0] c, output alarm);
    reg [3:0] a = 0, b = 0; reg odd = 0, held = 0;
    always @(posedge clk) odd <= !rst & !start & !odd;
    GATE
    always @(posedge gated) a <= a + p;
    always @(posedge gated) b <= b + p;
    assign c = a, alarm = a != b;
endmodule"""


@pytest.mark.parametrize(
    "gate", ["always @* if (!clk) held = odd; wire gated = clk & held;", "wire gated = clk | odd;"]
)
def test_a_fault_in_a_clock_gate_drops_or_adds_a_pulse_of_both_twins(tmp_path, gate):
    (tmp_path / "d.v").write_text(GATED.replace("GATE", gate))
    controls = 'clock = "clk"\nreset = "rst"\nstart = "start"\nalarm = "alarm"\ncycles = 7'
    (tmp_path / "d.toml").write_text(
        f'[core]\nfiles = ["d.v"]\ntop = "d"\n{controls}\n[ports]\np = "public"\nc = "output"'
    )
    options = {"scope": "logic", "exhaustive": True, "inputs": [{"p": "1"}]}
    plan = Plan.of(str(tmp_path / "d.toml"), options)
    faults = [Fault(cycle, "gated.enable") for cycle in range(1, 5)]
    seen = inject(
        plan.machine, plan.reference, injections_of(plan.machine, faults, [0] * 4), keep_replies=True
    )
    changes = [outputs[0] - plan.reference.replies[0][1][0] for _, outputs in seen.replies]
    assert changes in ([1, -1, 1, -1], [-1, 1, -1, 1]) and not seen.detected.any()
