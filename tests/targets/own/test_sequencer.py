"""Cores that a careless sequencer would give other data, or judge in fewer cycles than it says."""

import pytest

from sidelab.campaigns.faults import faults
from sidelab.lab.design import UNMEASURED
from sidelab.lab.errors import UsageError
from sidelab.lab.sim.loaded import loaded
from sidelab.targets.registry import load_target
from support.stepped_cores import answers, described

pytestmark = pytest.mark.usefixtures("without_plots")

HEAD = 'clock = "clk"\nreset = "rst"\nmax_cycles = 50\n'
# Sends the two halves of what it took, and waits for nobody.
HASTY = """module hasty(input clk, rst, input [15:0] in_data, input in_valid, output in_ready,
                        output [7:0] out_data, output out_valid, input [15:0] side);
    reg [15:0] held; reg [1:0] left;
    assign in_ready = 1, out_data = held[7:0], out_valid = left[0];
    always @(posedge clk) {held, left} <= rst ? 0 : in_valid ? {in_data, 2'b11} : {held >> 8, left >> 1};
endmodule"""
SEND, RECEIVE = '{ send = "a" }', '{ receive = "y" }'
SEND_MEANWHILE = '{ send = "a", background = true }'


def hasty(folder, steps, name="run"):
    rest = f"""{HEAD}[ports]\nside = 0
        [interfaces]\nin = {{ type = "stream" }}\nout = {{ type = "stream", ready = false }}
        [fields]\na = {{ role = "secret", bits = 16 }}\ny = {{ role = "output", bits = 8, shares = 2 }}
        [operations]\n{name} = [{steps}]"""
    return described(folder, HASTY, "hasty", rest)


def test_no_share_is_lost_from_a_stream_without_ready(tmp_path):
    for each in answers(hasty(tmp_path, f"{SEND}, {RECEIVE}")):
        assert each.outputs["y"] == each.inputs["a"] >> 8 ^ each.inputs["a"] % 256


@pytest.mark.parametrize(
    ("steps", "outside"),
    [
        (f'{{ receive = "y", background = true }}, {SEND}, {{ trigger = false }}', "receive"),
        (f"{SEND_MEANWHILE}, {{ trigger = true }}, {RECEIVE}", None),
        (f"{SEND_MEANWHILE}, {{ wait = 1 }}, {{ trigger = true }}, {RECEIVE}", "send"),
    ],
)
def test_a_step_in_the_background_may_leave_the_trigger(tmp_path, steps, outside):
    target = load_target(hasty(tmp_path, steps))
    named = target.remarks(target.operation()).get(UNMEASURED)
    assert outside in named if outside else named is None


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (f"{SEND_MEANWHILE}, {{ trigger = false }}, {RECEIVE}", "no step takes a cycle"),
        (f'{SEND_MEANWHILE}, {{ expect = "out_valid" }}, {RECEIVE}', "before any step"),
        (f'{{ send = 1 }}, {RECEIVE}, {{ set = {{ side = "a" }} }}', "step 3: side holds a in no cycle"),
        (
            f'{{ set = {{ side = "a" }} }}, {{ set = {{ side = 0 }} }}, {RECEIVE}',
            "step 1: side holds a in no",
        ),
        (f'{SEND}, {RECEIVE}, {{ receive = "y", share = 1 }}', r"step 3: it reads bits of y again"),
    ],
)
def test_steps_that_would_have_no_effect_are_refused(tmp_path, steps, message):
    with pytest.raises(UsageError, match=message):
        load_target(hasty(tmp_path, steps)).operation()


def test_names_that_move_between_steps_change_the_hash(tmp_path):
    hashes = set()
    for first, second, name in ("abx", "bax", "aby"):
        steps = f'{{ phase = "{first}" }}, {SEND}, {{ phase = "{second}" }}, {RECEIVE}'
        hashes.add(str(load_target(hasty(tmp_path, steps, name)).design.hashes()))
    assert len(hashes) == 3


# Increments word 0 in place, and then copies it to word 1 by way of word 5. Last, it is not selected.
WORKER = """module worker(input clk, rst, go, output [2:0] addr, input [7:0] rdata, output [7:0] wdata,
                          output we, cs, done);
    reg [3:0] t;
    always @(posedge clk) t <= rst ? 0 : go ? 1 : t + (t != 0);
    assign addr = t < 4 ? 0 : t < 6 ? 5 : 1, we = t == 2 || t == 4 || t > 5, cs = t > 0 && t < 7;
    assign wdata = t == 7 ? 0 : rdata + 1, done = t == 8;
endmodule"""


@pytest.mark.parametrize(("in_place", "added"), [("false", 3), ("true", 1)])
def test_a_memory_keeps_all_that_the_core_writes(tmp_path, in_place, added):
    rest = f"""{HEAD}[interfaces]\nram = {{ type = "memory", fields = ["a", "y"], in_place = {in_place} }}
        [fields]\na = {{ role = "secret", bits = 8 }}\ny = {{ role = "output", bits = 8 }}
        [operations]\nrun = [{{ pulse = "go" }}, {{ wait = "done" }}]"""
    target = load_target(described(tmp_path, WORKER, "worker", rest))
    for each in answers(target):
        assert each.outputs["y"] == (each.inputs["a"] + added) % 256
    netlist = loaded(target.design).netlist
    gates = netlist.physical_nets() & netlist.gates.keys()
    assert {netlist.gates[net].origin.source[:6] for net in gates} <= {"core.v", ""}


@pytest.mark.parametrize("given", [3, 4])
def test_a_latent_fault_that_changes_the_next_decision_is_found(tmp_path, given):
    source = """module check(input clk, rst, go, input [3:0] tag, output ok);
        reg wrong, inverted;
        assign ok = !wrong;
        always @(posedge clk) begin if (go) wrong <= (tag != 3) ^ inverted; if (rst) inverted <= 0; end
    endmodule"""
    rest = f"""{HEAD}[ports]\ntag = "public"\n[operations]
        verify = [{{ pulse = "go" }}, {{ trigger = true }}, {{ wait = 2 }}, {{ expect = "ok" }}]"""
    options = {"scope": "inverted", "exhaustive": True, "inputs": [{"tag": given}], "seed": 1, "jobs": 1}
    result = faults(described(tmp_path, source, "check", rest), folder=tmp_path / "out", **options)
    assert len(result.next_operation.corrupting) == 2
    assert result.verdict.found
