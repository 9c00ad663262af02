"""The kernel on words, against Verilator and against the kernel on lanes, whose counts are NumPy's."""

from dataclasses import replace

import numpy as np
import pytest

from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.power.model import DEFAULT_POWER
from sidelab.lab.sim.groups import in_group
from sidelab.lab.sim.kernel import NARROW_LANES, WORD_LANES, compile_kernel
from sidelab.lab.sim.layout import as_planes, lane_bits
from sidelab.lab.sim.simulation import Simulation
from support.naive import as_device
from support.oracle import Oracle, assert_same_cycles, assert_same_memories
from support.random_circuits import random_circuit, random_stimulus
from support.random_clocking import netlist_of, random_module

SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 13))]


def device(ports, body):
    return as_device(body, ports)


def in_three_groups(netlist):
    weights = DEFAULT_POWER.weigh_nets(netlist)
    return {net: weight + in_group(weight + 5, 1 + net // 1000 % 2) for net, weight in weights.items()}


def assert_same_as_lanes(netlist, rng, calls=30, longest=5):
    """The lanes begin alike and part by and by. Some calls change no input, and some count nothing."""
    counted = in_three_groups(netlist)
    lanes = Simulation(compile_kernel(netlist, NARROW_LANES, counted))
    counting, plain = (Simulation(compile_kernel(netlist, WORD_LANES, each)) for each in (counted, None))
    total = 0
    for call in range(calls):
        sources = rng.integers(1 + call // 4, size=NARROW_LANES)
        for port, nets in netlist.inputs.items() if call % 5 != 4 else ():
            bits = rng.random((NARROW_LANES, len(nets))) < rng.choice([0.05, 0.5, 0.5, 0.95])
            for simulation in (lanes, counting, plain):
                simulation.drive(port, bits[sources][: simulation.lanes])
        cycles, toggles = rng.integers(1, longest), call % 7 != 0
        expected, found, uncounted = (
            each.run(cycles, record=list(netlist.wires), toggles=toggles) for each in (lanes, counting, plain)
        )
        assert (found.group_counts == expected.group_counts[..., :WORD_LANES]).all(), f"call {call}"
        total += found.group_counts.sum(axis=(0, 2)) if toggles else 0
        for simulation, recording in ((counting, found), (plain, uncounted)):
            assert (lane_bits(recording.planes) == lane_bits(expected.planes)[..., :WORD_LANES]).all()
            assert (lane_bits(simulation.state) == lane_bits(lanes.state)[:, :WORD_LANES]).all()
            for name, words in simulation.memories.items():
                assert (words == lanes.memories[name][..., :WORD_LANES]).all()
    assert total[0]
    return counting.kernel.program


@pytest.mark.parametrize("as_written", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_circuits_agree_with_verilator(seed, as_written, rng):
    circuit = random_circuit(seed, as_written=as_written)
    simulation = Simulation(compile_kernel(synthesize(circuit), WORD_LANES))
    oracles = {lane: Oracle(circuit) for lane in (0, WORD_LANES - 1)}
    for oracle in oracles.values():
        oracle.reset()
    assert_same_cycles(simulation, oracles, 100, random_stimulus(rng, WORD_LANES))
    assert_same_memories(simulation, oracles)


@pytest.mark.parametrize("seed", SEEDS)
def test_counts_of_random_circuits(seed, rng):
    assert_same_as_lanes(synthesize(replace(random_circuit(seed), device="two")), rng)


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_counts_with_several_clocks_and_latches(seed, rng):
    modules = {f"m{each}": random_module(each) for each in range(3 * seed - 3, 3 * seed)}
    assert_same_as_lanes(netlist_of(modules, ("2/3", 0), ("5/4", "1/8")), rng, longest=12)


def test_wide_memories_with_ports_that_meet(rng):
    netlist = device(
        "input clk, input [4:0] a, b, e, input [99:0] d, output [99:0] y",
        """reg [99:0] wide [5:24]; reg [99:0] q = 0; reg [4:0] n = 0;
        always @(posedge clk) begin
            n <= n + e[4];
            if (e[0]) wide[a][7:0] <= d[7:0];
            if (e[1]) wide[a][99:8] <= d[99:8];
            if (e[2] ^ n[1]) wide[b][75:4] <= ~d[71:0];
            if (e[3]) q <= wide[b + n];
        end
        assign y = wide[a] ^ q;""",
    )
    assert_same_as_lanes(netlist, rng, calls=100)


def test_multipliers_of_every_shape(rng):
    netlist = device(
        "input clk, input [39:0] a, b, output [79:0] wide, output signed [68:0] with_sign, "
        "output [11:0] low, output [19:0] square, inverted, one, other, scaled, chained",
        """reg [39:0] r = 1; always @(posedge clk) r <= {r, r[39] ^ r[20]} + a;
        assign wide = r * b[32:0], with_sign = $signed(a[33:0]) * $signed(r[39:7]), low = r[9:0] * b[19:10];
        assign square = r[9:0] * r[9:0], inverted = {~r[19:10]} * {b[5:0], 2'b10}, scaled = r[9:0] * 10'd741;
        assign one = r[29:20] * b[9:0], other = r[29:20] * {b[9:1], a[0]}, chained = low[9:0] * a[9:0];""",
    )
    assert len(assert_same_as_lanes(netlist, rng).arrays) >= 6
    assert_same_as_lanes(netlist, rng, calls=3, longest=6000)


def test_a_product_that_feeds_its_own_operand_stays_gates(rng):
    netlist = device("input clk, input [7:0] a, b, output [15:0] y", "assign y = {y[1] ^ a[7], a[6:0]} * b;")
    assert not assert_same_as_lanes(netlist, rng).arrays


def test_ripples_longer_than_a_word(rng):
    netlist = device(
        "input clk, input [149:0] a, b, output [149:0] y, output [2:0] z",
        """reg [149:0] r = 0, s = 0; always @(posedge clk) begin r <= r + a; s <= r; end
        assign y = s - b ^ {a[6:0], a[149:7]} + 1'b1;
        assign z = {r < b, $signed(a) >= $signed(s), r[9:0] == a[9:0]};""",
    )
    program = assert_same_as_lanes(netlist, rng)
    assert len(program.code.operations) < len(netlist.hardware.gates) / 10


def test_stops_wait_for_the_lanes_that_are_named():
    netlist = device(
        "input clk, input [7:0] a, output done",
        "reg [7:0] n = 0; always @(posedge clk) n <= n + 1; assign done = n >= a;",
    )
    simulation, lanes = Simulation(compile_kernel(netlist, WORD_LANES)), np.arange(WORD_LANES)
    simulation.drive("a", 10 + lanes // 4)
    assert simulation.run(0).cycles == 0
    assert simulation.run_until_any(99, simulation.layout.wires["done"], as_planes(lanes >= 8)) == 13
    assert simulation.run_until_any(99, simulation.layout.registers["n"][:1], as_planes(lanes == 0)) == 2
    assert simulation.run(99, until="done").cycles == 3
