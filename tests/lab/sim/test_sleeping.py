"""Regions sleep only while nobody drives a simulation, so these circuits make their own stimulus."""

import numpy as np
import pytest

from sidelab.lab.power.model import DEFAULT_POWER
from sidelab.lab.sim.codegen.schedule import schedule
from sidelab.lab.sim.codegen.shortcuts import find_shortcuts
from sidelab.lab.sim.codegen.steps import ALWAYS
from sidelab.lab.sim.kernel import compile_kernel
from sidelab.lab.sim.simulation import Simulation, as_integers
from support.naive import Naive, as_device

LANES, CYCLES = 256, 150


def datapath(seed):
    """Words under selects and enables that are steady, equal in all lanes, or differ between them."""
    rng = np.random.default_rng(seed)
    registers, wires = [f"r{n}" for n in range(8)], []

    def pick(names):
        return names[rng.integers(len(names))]

    def control():
        shared = f"noise[{rng.integers(16)}]"
        slow = f"count[{rng.integers(1, 6)}]"
        own = f"{pick(registers)}[{rng.integers(12)}]"
        return pick(
            [slow, f"!{slow}", f"({slow} & {shared})", f"({slow} & {own})", f"({slow} | {own})", "flag"]
        )

    def word():
        return pick(registers + wires + ["a"])

    def expression():
        a, b, c = word(), word(), control()
        mux = f"{c} ? {a} : {b}"
        return pick(
            [mux, mux, f"{a} + {b}", f"{a} ^ {{{b}, {b}}} >> 5", f"{a} & {{12{{{c}}}}} | {b}", f"~{a}"]
        )

    lines = [f"reg [11:0] {name} = {rng.integers(4096)};" for name in registers]
    lines += ["reg [15:0] noise = 1; reg [5:0] count = 0; reg flag = 0; reg [11:0] ram [0:31];"]
    for number in range(18):
        value = f"ram[{word()}[4:0]]" if number in (3, 11) else expression()
        lines.append(f"wire [11:0] w{number} = {value};")
        wires.append(f"w{number}")
    lines += ["always @(posedge clk) begin", "noise <= {noise, ^(noise & 16'hB400)}; count <= count + 1;"]
    lines += [f"flag <= {control()};", f"if ({control()}) ram[{word()}[4:0]] <= {word()};"]
    # A swap and an inverter cannot be updated in place in any order, and never settle.
    lines += [f"if ({control()}) begin r0 <= r1; r1 <= r0 ^ a; end", f"if ({control()}) r2 <= ~r2;"]
    for name in registers[3:]:
        loading = f"if ({control()}) {name} <= {pick(wires)};"
        other = f"{name} <= {pick(wires)};"
        lines.append(pick([loading, other, f"{loading} else if ({control()}) {other}"]))
    lines += ["end", f"assign y = {{{', '.join(registers)}}}, z = {control()} ? w17 : w11;"]
    return as_device("\n".join(lines), "input clk, input [11:0] a, output [95:0] y, output [11:0] z")


def check_undriven_run(netlist, rng):
    counted, inputs = DEFAULT_POWER.weigh_nets(netlist), {"a": rng.integers(4096, size=LANES)}
    hardware = netlist.hardware
    naive, weights = Naive(hardware, LANES), np.array([counted.get(net, 0) for net in range(hardware.nets)])
    counting, plain = (Simulation(compile_kernel(netlist, LANES, each)) for each in (counted, None))
    for simulation in (counting, plain):
        simulation.drive("a", inputs["a"])
    earlier = None
    for cycle in range(CYCLES):
        counts, (levels, flips) = counting.run(1, toggles=True).counts[0], naive.step(inputs)
        plain.run(1)
        for name in "yz":
            expected = as_integers(levels[list(hardware.wires[name])].T)
            assert (plain.read(name) == expected).all() and (counting.read(name) == expected).all(), cycle
        if earlier:
            cells = DEFAULT_POWER.memory_cell * sum(earlier[1].values())
            assert (counts == weights @ (levels ^ earlier[0]) + cells).all(), cycle
        earlier = levels, flips


@pytest.mark.usefixtures("any_processor")
def test_regions_wake_when_they_must(rng):
    netlist = datapath(0)
    planned = schedule(netlist, {}, {}, 256)
    regions = planned.regions
    assert any(region.levels for region in regions)
    assert {region.updates for region in regions if region.guard != ALWAYS} == {False, True}
    shortcuts = [(region.updates, find_shortcuts(region, planned.gates)) for region in regions]
    assert {updates for updates, levels in shortcuts if levels} == {False, True}
    assert {len(levels) for _, levels in shortcuts} == {0, 1, 2}
    check_undriven_run(netlist, rng)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 16))])
def test_random_datapaths(seed, rng):
    check_undriven_run(datapath(seed), rng)
