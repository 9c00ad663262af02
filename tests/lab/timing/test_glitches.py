"""Glitched clocks against Icarus, which gets the clock's waveform and no cycle lengths."""

import subprocess

import numpy as np
import pytest

from sidelab.lab.timing.glitches import ScheduledGlitches, cycle_lengths
from sidelab.lab.timing.loading import Delays
from support.timed_icarus import compile_bench
from support.timed_netlists import INPUTS, REGISTERS, SEEDS, load, primitives, random_netlist

LANES, PERIODS, GLITCHED = 128, 6, 3


def states_in_icarus(folder, twin, nets, inputs, period, pulses):
    """For each pulse, the registers before each rising edge. A new input comes with each edge."""
    state = "{" + ", ".join(f"r{bit}" for bit in range(REGISTERS)) + "}"
    data = "{" + ", ".join(f"y_{nets - 1 - 3 * bit}" for bit in range(REGISTERS)) + "}"
    lines = [f"wire {', '.join(f'y_{net}' for net in range(nets))}; reg [{INPUTS - 1}:0] a;", twin]
    lines += [f"wire a_{bit} = a[{bit}];" for bit in range(INPUTS)]
    lines.append(
        f"""reg plain = 0, pulse = 0; wire clk = plain ^ pulse; integer n; reg [{INPUTS - 1}:0] given [0:15];
        always @(posedge clk) begin $write("%b ", {data}); {state} <= {data}; n = n + 1; a <= given[n]; end
        initial begin"""
    )
    for (width, offset), values in zip(pulses, inputs.T, strict=True):
        lines += [f"given[{n}] = {value};" for n, value in enumerate(values)]
        start = (GLITCHED + offset / 100) * period
        lines.append(
            f"""n = 0; a = given[0]; {state} = 0; #{period}; fork
            repeat ({PERIODS}) begin plain = 1; #{period / 2} plain = 0; #{period / 2}; end
            begin #{start} pulse = 1; #{width / 100 * period} pulse = 0; end join $display;"""
        )
    command = compile_bench(folder, "`timescale 1ns/1ps\n" + primitives(), "\n".join([*lines, "end"]))
    printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    return [line.split() for line in printed.splitlines()]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pulse_on_the_clock_loads_what_it_does_in_icarus(seed, tmp_path):
    verilog, sdf, twin = random_netlist(seed)
    model, rng = load(tmp_path, verilog, sdf), np.random.default_rng(seed)
    simulation = ScheduledGlitches(model.netlist, Delays().time_design(model), LANES)
    inputs, pulses = rng.integers(1 << INPUTS, size=(16, LANES)), rng.uniform((1, -48), 48, (LANES, 2))
    pulses[LANES // 4 :] /= 5
    # Each edge is a little late, so that it never falls together with a change.
    period = 2 * simulation.period + 0.01
    blank = simulation.save(0)

    def states(schedule):
        simulation.load(blank)
        simulation.schedule(schedule)
        rows = []
        for values in inputs[: PERIODS + 1]:
            simulation.drive("a", values)
            simulation.run(1)
            rows.append(np.column_stack([simulation.read(f"r{bit}") for bit in range(REGISTERS)]))
        return [["".join(map(str, row)) for row in lane] for lane in np.stack(rows, 1)]

    found = states([(GLITCHED + 1, cycle_lengths(width, offset, False)) for width, offset in pulses])
    assert found == states_in_icarus(tmp_path, twin, len(model.netlist.wires["y"]), inputs, period, pulses)
    # The registers of one netlist stop changing before the glitch.
    assert sum(map(list.__ne__, found, states([]))) > LANES / 16 or seed == 8
