"""What kernels count and show, against NumPy on the gates as they were written."""

from dataclasses import replace

import pytest

from sidelab.lab.netlist.graph import ONE
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.power.model import DEFAULT_POWER
from sidelab.lab.sim import kernel
from sidelab.lab.sim.groups import in_group
from sidelab.lab.sim.kernel import compile_kernel, widest_lanes
from sidelab.lab.sim.layout import lane_bits
from sidelab.lab.sim.observing import SHOWN
from sidelab.lab.sim.simulation import Simulation
from support.naive import Naive, as_device, assert_naive_counts
from support.random_circuits import random_circuit, random_stimulus


def written_circuit(seed):
    return synthesize(replace(random_circuit(seed), device="two"))


@pytest.mark.usefixtures("any_processor")
def test_counts_with_any_weights_equal_those_of_the_written_gates(rng):
    netlist = written_circuit(1)
    assert len(netlist.hardware.gates) > 1.5 * len(netlist.gates)
    counted = {
        net: 1 + 50 * (net % 5) if net < netlist.hardware.nets else 7
        for net in DEFAULT_POWER.weigh_nets(netlist)
    }
    assert_naive_counts(netlist, counted, 256, random_stimulus(rng, 256), range(30, 90))


def test_code_in_many_modules_counts_the_same(rng, monkeypatch):
    netlist = written_circuit(1)
    monkeypatch.setattr("sidelab.lab.sim.codegen.ir.MODULE_BYTES", 2000)
    monkeypatch.setattr(kernel, "_CODE", (kernel._CODE, "in many modules"))
    counted = DEFAULT_POWER.weigh_nets(netlist)
    assert_naive_counts(netlist, counted, 256, random_stimulus(rng, 256), range(30, 90))


def test_each_group_counts_what_it_would_alone(rng):
    netlist, groups = written_circuit(1), range(3)
    weights = DEFAULT_POWER.weigh_nets(netlist)
    grouped = {net: in_group(weight, net % 3) for net, weight in weights.items()}
    alone = [{net: weight for net, weight in weights.items() if net % 3 == group} for group in groups]
    together, *apart = (Simulation(compile_kernel(netlist, 128, each)) for each in (grouped, *alone))
    stimulus = random_stimulus(rng, 128)
    for cycle in range(30, 60):
        for port, values in stimulus(cycle).items():
            for simulation in (together, *apart):
                simulation.drive(port, values)
        together.run(1)
        counts = together.buffer[together.layout.counter_offset :][: 3 * 128].reshape(3, 128)
        expected = [simulation.run(1, toggles=True).counts[0] for simulation in apart]
        assert cycle == 30 or (counts == expected).all()


@pytest.mark.parametrize("as_written", [True, False])
@pytest.mark.parametrize(
    ("seed", "lanes"),
    [(2, 128), *(pytest.param(seed, 128 << seed % 3, marks=pytest.mark.slow) for seed in range(3, 13))],
)
def test_counts_of_random_circuits(seed, lanes, as_written, rng):
    netlist = written_circuit(seed) if as_written else synthesize(random_circuit(seed, as_written=False))
    lanes = min(lanes, widest_lanes())
    assert_naive_counts(
        netlist, DEFAULT_POWER.weigh_nets(netlist), lanes, random_stimulus(rng, lanes), range(30, 90)
    )


MEMORY_PORTS = "input clk, input [5:0] a, input [5:0] b, input [4:0] e, input [39:0] d, output [39:0] y"
#: Byte enables, two ports that meet on a word, addresses outside, and a read port that idles.
MEMORIES = """
reg [39:0] wide [5:44]; reg [7:0] narrow [0:31]; reg [7:0] q = 0;
always @(posedge clk) begin
    if (e[0]) wide[a][7:0] <= d[7:0];
    if (e[1]) wide[a][39:8] <= d[39:8];
    if (e[2]) wide[b][35:4] <= ~d[31:0];
    narrow[a[4:0]] <= d[15:8];
    if (e[3]) q <= narrow[b[4:0]];
end
assign y = (e[4] ? wide[b] : 40'd0) ^ q;
"""


def memory_stimulus(rng, lanes):
    def stimulus(cycle):
        limits = {"a": 64, "b": 64, "e": 32, "d": 1 << 40}
        drawn = {port: rng.integers(limit, size=lanes) for port, limit in limits.items()}
        if cycle % 3 == 0:
            drawn["a"][:] = cycle
        if cycle % 4 == 0:
            drawn["b"] = drawn["a"]
        if cycle % 5 == 0:
            drawn["e"][:] = 0
        return {} if cycle % 16 > 12 else drawn

    return stimulus


@pytest.mark.parametrize("lanes", [128, 256, 512])
def test_flips_of_cells_equal_the_change_of_the_memory(lanes, rng):
    netlist, lanes = as_device(MEMORIES, MEMORY_PORTS), min(lanes, widest_lanes())
    idling = {m.name: m.reads[0].enable != ONE for m in netlist.hardware.memories}
    assert idling == {"narrow": True, "wide": False}
    assert_naive_counts(
        netlist, DEFAULT_POWER.weigh_nets(netlist), lanes, memory_stimulus(rng, lanes), range(64)
    )


def test_shown_nets_are_the_written_ones_and_toggle_with_the_cells(rng):
    netlist = as_device(MEMORIES, MEMORY_PORTS)
    gates, cells = list(netlist.hardware.gates), netlist.hardware.flip_nets()["wide"]
    simulation = Simulation(compile_kernel(netlist, 128, shown=(*gates, *cells)))
    naive, stimulus, flipped, earlier = Naive(netlist.hardware, 128), memory_stimulus(rng, 128), 0, 0
    for cycle in range(24):
        for port, values in (inputs := stimulus(cycle)).items():
            simulation.drive(port, values)
        shown, (levels, flips) = lane_bits(simulation.run(1, record=[SHOWN]).planes[0]), naive.step(inputs)
        assert (shown[: len(gates)] == levels[gates]).all()
        assert ((shown[len(gates) :] ^ earlier).sum(axis=0) == flipped).all()
        flipped, earlier = flips["wide"], shown[len(gates) :]


def test_a_count_by_hand():
    """Of the inputs only `a` toggles, and with it an XOR, an inverter and the second XOR."""
    netlist = as_device("assign y = ~(a ^ b) ^ c;", "input clk, input a, input b, input c, output y")
    simulation = Simulation(compile_kernel(netlist, 128, DEFAULT_POWER.weigh_nets(netlist)))
    simulation.run(1)
    simulation.drive("a", 1)
    assert len(netlist.gates) == 1
    assert set(simulation.run(1, toggles=True).counts[0]) == {4 * DEFAULT_POWER.logic}
