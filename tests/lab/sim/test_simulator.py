import numpy as np
import pytest

from sidelab.lab.design import Circuit, Reset
from sidelab.lab.errors import SidelabError
from sidelab.lab.faults.models import Fault
from sidelab.lab.faults.space import inject_into
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.sim import kernel
from sidelab.lab.sim.codegen.schedule import schedule
from sidelab.lab.sim.kernel import compile_kernel
from sidelab.lab.sim.simulation import Simulation
from support.oracle import Oracle, assert_same_cycles, assert_same_memories
from support.random_circuits import random_circuit, random_stimulus


def simulate(verilog, lanes=128, reset=None):
    return Simulation(compile_kernel(synthesize(Circuit({"top.v": verilog}, "top", "clk", reset)), lanes))


def check_against_verilator(circuit, lanes, rng):
    simulation = Simulation(compile_kernel(synthesize(circuit), lanes))
    oracles = {lane: Oracle(circuit) for lane in (0, 37, lanes - 1)}
    for oracle in oracles.values():
        oracle.reset()
    assert len(simulation.memories) >= 3
    assert_same_cycles(simulation, oracles, 200, random_stimulus(rng, lanes))
    assert_same_memories(simulation, oracles)


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 13))]
)
def test_random_circuits_agree_with_verilator(seed, rng):
    check_against_verilator(random_circuit(seed, as_written=True), 128, rng)
    check_against_verilator(random_circuit(seed, as_written=False), kernel.widest_lanes(), rng)


@pytest.mark.usefixtures("any_processor")
def test_code_for_any_processor_agrees_with_verilator(rng):
    check_against_verilator(random_circuit(1), 256, rng)


STALLING = """
module top(input clk, input rst, input [2:0] go, input [23:0] a, output [23:0] y);
reg [23:0] p = 1, q = 2, r = 3, free = 4;
wire [23:0] for_all = p + q + free, for_two = for_all - r, for_other_two = (for_all ^ a) + r;
wire [23:0] narrow = {a[23:4], for_all[3:0] & q[7:4]};
always @(posedge clk) begin
    if (go[0]) p <= for_two ^ narrow;
    if (go[1]) q <= for_two + for_other_two;
    if (go[2]) r <= for_other_two ^ narrow ^ p;
    free <= rst ? 0 : a;
end
assign y = p ^ q ^ r;
endmodule
"""


@pytest.mark.usefixtures("any_processor")
def test_logic_that_several_enables_share_agrees_with_verilator(rng):
    circuit = Circuit({"top.v": STALLING}, "top", "clk", Reset("rst"))
    netlist = synthesize(circuit)
    assert {len(region.guard) for region in schedule(netlist, {}, {}, 256).regions} == {1, 2, 3}
    oracles = {lane: Oracle(circuit) for lane in (0, 127)}
    for oracle in oracles.values():
        oracle.reset()

    def stimulus(cycle):
        # An enable that is low in every lane is what lets logic be skipped.
        return {"go": rng.integers(8, size=128) & rng.integers(8), "a": rng.integers(1 << 24, size=128)}

    assert_same_cycles(Simulation(compile_kernel(netlist, 128)), oracles, 200, stimulus)


COUNTER = """
module top(input clk, input [2:0] address, input write, output reg [7:0] count = 0, output [7:0] word);
reg [7:0] log [2:6];
always @(posedge clk) begin count <= count + 1; if (write) log[address] <= count; end
assign word = log[address];
endmodule
"""


def test_faults_reach_only_their_lanes():
    simulation = simulate(COUNTER)
    inject_into(simulation, None, Fault(0, "count", 4), 3)
    inject_into(simulation, None, Fault(0, "count", 1, model="set", width=2), 100)
    inject_into(simulation, None, Fault(0, "log", 7, word=1), 5)
    simulation.drive("address", 3)
    simulation.run(5)
    assert {lane: count for lane, count in enumerate(simulation.read("count")) if count != 5} == {
        3: 21,
        100: 11,
    }
    assert {lane: word for lane, word in enumerate(simulation.read("word")) if word} == {5: 128}


def test_a_read_of_a_steady_address_sees_writes_and_flips():
    simulation = simulate(COUNTER)
    simulation.drive("address", 3)
    simulation.drive("write", 1)
    simulation.run(6)
    assert set(simulation.read("word")) == {4}
    simulation.drive("write", 0)
    simulation.run(3)
    inject_into(simulation, None, Fault(0, "log", 7, word=1), 0)
    simulation.run(1)
    assert simulation.read("word")[:2].tolist() == [133, 5]


def test_a_saved_lane_continues_in_another_kernel():
    first, second = simulate(COUNTER), simulate(COUNTER, 256)
    first.drive("address", np.arange(128) % 8)
    first.drive("write", 1)
    first.run(9)
    second.load(first.save(4), [200])
    second.run(1)
    assert (second.read("count")[200], second.read("word")[200], second.read("count")[199]) == (10, 8, 1)


def test_addresses_outside_a_memory_read_zero_and_write_nothing():
    simulation = simulate(COUNTER)
    simulation.drive("write", 1)
    simulation.drive("address", 7)
    simulation.run(3)
    assert not simulation.read("word").any() and not simulation.memories["log"].any()
    simulation.drive("address", np.arange(128) % 8)
    simulation.run(2)
    assert simulation.read("word")[:8].tolist() == [0, 0, 3, 3, 3, 3, 3, 0]


@pytest.mark.parametrize("lanes", [kernel.WORD_LANES, 128])
@pytest.mark.parametrize("bits", [33, 100])
def test_the_highest_bit_of_a_wide_address_counts_in_step_and_out_of_step(bits, lanes):
    simulation = simulate(
        f"""module top(input clk, input [{bits - 1}:0] a, input [7:0] d, output [7:0] y);
        reg [7:0] m [0:39]; always @(posedge clk) m[a] <= d; assign y = m[a]; endmodule""",
        lanes,
    )
    simulation.drive("a", 3)
    simulation.drive("d", 7)
    simulation.run(1)
    simulation.drive("a", 3 + (1 << bits - 1))
    simulation.drive("d", 9)
    simulation.run(2)
    assert not simulation.read("y").any()
    simulation.drive("a", 3, [1])
    simulation.run(2)
    assert simulation.read("y")[:2].tolist() == [0, 9]
    assert simulation.read_memory("m", 3, 1)[:2, 0].tolist() == [7, 9]


def test_redundant_registers_stay_apart():
    simulation = simulate(
        """module top(input clk, input rst, input d, output alarm);
        reg a, b; always @(posedge clk) begin a <= d & !rst; b <= d & !rst; end
        assign alarm = a != b; endmodule""",
        reset=Reset("rst"),
    )
    inject_into(simulation, None, Fault(0, "b"), 9)
    simulation.run(1)
    assert np.flatnonzero(simulation.read("alarm")).tolist() == [9]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("reg q; always @* if (clk) q = !q; assign y = q;", r"loop through latches.*q \(top.v:1\)"),
        ("wire p = d & y; assign y = p ^ e;", "combinational loop"),
    ],
)
def test_what_cannot_be_simulated_is_refused(body, message):
    with pytest.raises(SidelabError, match=message):
        simulate(f"module top(input clk, d, e, output y); {body} endmodule")


def test_wide_products_equal_pythons(rng):
    simulation = simulate(
        """module top(input clk, input [31:0] a, b, output [63:0] whole, output [39:0] low,
                      output signed [52:0] with_sign, output [59:0] square, output [79:0] wider);
        assign whole = a * b, low = a[29:0] * b[28:0], square = a[29:0] * a[29:0], wider = {a, b[7:0]} * b;
        assign with_sign = $signed(a[23:0]) * $signed(b[27:1]);
        endmodule"""
    )
    a, b = (np.append(rng.integers(1 << 32, size=125), [0, 1 << 23, 2**32 - 1]).astype(object) for _ in "ab")
    simulation.drive("a", a)
    simulation.drive("b", b)
    simulation.run(1)

    def signed(values, bits):
        return (values + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)

    expected = {
        "whole": a * b,
        "low": a % 2**30 * (b % 2**29) % 2**40,
        "with_sign": signed(a, 24) * signed(b >> 1, 27) % 2**53,
        "square": (a % 2**30) ** 2,
        "wider": (a << 8 | b % 256) * b,
    }
    for name, values in expected.items():
        assert simulation.read(name).tolist() == values.tolist(), name
