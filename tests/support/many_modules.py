"""Runs many small modules side by side in one design: in our simulator, in Verilator and in Icarus.

Each module has the ports (clk, rst, a, b, y), of which `a` and `b` have 64 bits. A result is an array
(cycle, module) of integers: what `y` is just before each rising edge, after two cycles of reset.
"""

import ctypes
import re

import numpy as np

from sidelab.lab.design import Circuit, Reset
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.sim.kernel import compile_kernel
from sidelab.lab.sim.simulation import Simulation
from sidelab.lab.support.tools import run_tool
from support.verilated import verilate

Y_BITS = 128
PORTS = f"input clk, input rst, input [63:0] a, input [63:0] b, output [{Y_BITS - 1}:0] y"
_HARNESS = """
#include <cstring>
#include "Vtop.h"
extern "C" void simulate(const uint64_t *inputs, int cycles, char *outputs) {
    Vtop *m = new Vtop(new VerilatedContext);
    m->eval();
    for (int cycle = -2; cycle < cycles; cycle++) {
        m->rst = cycle < 0;
        if (cycle >= 0) { m->a = inputs[2 * cycle]; m->b = inputs[2 * cycle + 1]; }
        m->clk = 0; m->eval();
        if (cycle >= 0) memcpy(outputs + cycle * sizeof m->y, &m->y, sizeof m->y);
        m->clk = 1; m->eval();
    }
}
"""


def stimulus(seed, cycles):
    """(cycle, 2). Words of mostly zeros or mostly ones make comparisons true and indices small."""
    words = np.random.default_rng(seed).integers(0, 1 << 64, (4, cycles, 2), np.uint64)
    kinds = words[3] % 4
    return np.select(
        [kinds == 0, kinds == 1], [words[0] & words[1] & words[2], words[0] | words[1]], words[0]
    )


def design(modules):
    """`modules` has the text of each module, with those that it needs, by its name."""
    ports = PORTS.replace(f"[{Y_BITS - 1}:", f"[{Y_BITS * len(modules) - 1}:")
    instances = [
        f"{name} u{i}(clk, rst, a, b, y[{i * Y_BITS} +: {Y_BITS}]);" for i, name in enumerate(modules)
    ]
    device = "\n".join([*modules.values(), f"module device({ports});", *instances, "endmodule"])
    return f"{device}\nmodule top({ports});\ndevice device(clk, rst, a, b, y);\nendmodule\n"


def circuit_of(modules, suffix, files=None):
    # With one name for the lines, both languages lead to the same text for Yosys.
    sources = {f"top{suffix}": f'`line 1 "top" 0\n{design(modules)}', **(files or {})}
    return Circuit(sources, "top", "clk", Reset("rst", cycles=2), device="device")


def in_sidelab(modules, inputs, suffix, files=None):
    simulation, rows = Simulation(compile_kernel(synthesize(circuit_of(modules, suffix, files)), 128)), []
    for a, b in inputs.tolist():
        simulation.drive("a", a)
        simulation.drive("b", b)
        simulation.run(1)
        rows.append(np.packbits(simulation.read_bits("y")[0], bitorder="little").tobytes())
    return _split(b"".join(rows), len(modules))


def in_verilator(modules, inputs):
    # Two of its optimisers stop with internal errors on some modules.
    flags = [
        "-fno-dfg",
        "-fno-table",
        "-Wno-BLKLOOPINIT",
        "-Wno-SELRANGE",
        "--output-split",
        "0",
        "--unroll-count",
        "256",
    ]
    library = verilate({"top.v": design(modules)}, "top", _HARNESS, flags, "-O0")
    outputs = ctypes.create_string_buffer(len(inputs) * len(modules) * Y_BITS // 8)
    library.simulate(inputs.tobytes(), len(inputs), outputs)
    return _split(outputs.raw, len(modules))


def in_icarus(modules, inputs, files=None, standard="2005"):
    """x and z are given as zeros."""
    edge = "#20 clk = 1; #20 clk = 0;"
    steps = [f"a = 64'd{a}; b = 64'd{b}; #20 $fdisplay(f, \"%b\", y); {edge}" for a, b in inputs.tolist()]
    bench = f"""module bench; reg clk = 0, rst = 0; reg [63:0] a = 0, b = 0; integer f;
        wire [{Y_BITS * len(modules) - 1}:0] y; top top(clk, rst, a, b, y);
        initial begin f = $fopen("y.txt"); #1 rst = 1; {edge} {edge} rst = 0;
        {" ".join(steps)} end endmodule"""
    command = [
        "sh",
        "-c",
        f"iverilog -g{standard} -gno-xtypes -gstrict-expr-width -s bench all.v && vvp -n a.out",
    ]
    (lines,) = run_tool("Icarus", command, {"all.v": design(modules) + bench, **(files or {})}, ["y.txt"])
    rows = [int(re.sub(b"[xz]", b"0", line), 2).to_bytes(len(line) // 8, "little") for line in lines.split()]
    return _split(b"".join(rows), len(modules))


def _split(data, count):
    size = Y_BITS // 8
    words = [int.from_bytes(data[start : start + size], "little") for start in range(0, len(data), size)]
    return np.array(words, object).reshape(-1, count)
