"""A small library with delays, and seeded gate netlists with an SDF file and a Verilog twin for Icarus."""

import numpy as np
import pytest

from sidelab.lab.design import Circuit, Design
from sidelab.lab.sim.loaded import LoadedDesign
from sidelab.lab.verilog.liberty_models import liberty_models

#: The pins of each cell, its function in Liberty, and its table.
GATES = {
    "INV": ("A", "!A", 0b01),
    "BUF": ("A", "A", 0b10),
    "NAND": ("AB", "!(A B)", 0b0111),
    "NOR": ("AB", "!(A+B)", 0b0001),
    "XOR": ("AB", "A^B", 0b0110),
    "MUX": ("ABS", "A S' + B S", 0b1100_1010),
    "AOI": ("ABCD", "!(A B + C D)", 0b0000_0111_0111_0111),
}
INPUTS, REGISTERS = 6, 8
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))]


def _tables(*kinds, base):
    """Each is `base`, plus a tenth of the input's slope, plus 0.002 for each femtofarad."""
    values = f'"{base:g}, {base + 0.2:g}", "{base + 0.1:g}, {base + 0.3:g}"'
    return " ".join(f"{kind} (t) {{ values ({values}); }}" for kind in kinds)


def _output(name, function, pins, base, kind="combinational"):
    groups = "\n".join(
        f"""timing () {{ related_pin : "{pin}"; timing_type : {kind};
          {_tables("cell_rise", base=base + 0.04 * place + 0.01)}
          {_tables("cell_fall", base=base + 0.04 * place - 0.01)}
          {_tables("rise_transition", "fall_transition", base=0.05)} }}
        internal_power () {{ related_pin : "{pin}"; rise_power (scalar) {{ values ("0.008"); }}
          fall_power (scalar) {{ values ("0.004"); }} }}"""
        for place, pin in enumerate(pins)
    )
    return f'pin ({name}) {{ direction : output; function : "{function}";\n{groups} }}'


def library(kinds=tuple(GATES)):
    cells = [
        f"cell ({kind}) {{ area : {len(pins) + 2 * (kind == 'XOR')};\n"
        f"pin ({', '.join(pins)}) {{ direction : input; capacitance : 0.005; }}\n"
        f"{_output('Y', function, pins, 0.05 + 0.03 * len(pins))} }}"
        for kind, (pins, function, _) in GATES.items()
        if kind in kinds
    ]
    return f"""library (small) {{
time_unit : "1ns"; capacitive_load_unit (1, pf); voltage_unit : "1V"; nom_voltage : 2;
lu_table_template (t) {{ variable_1 : input_net_transition; variable_2 : total_output_net_capacitance;
  index_1 ("0, 1"); index_2 ("0, 0.1"); }}
{chr(10).join(cells)}
cell (DFF) {{ area : 9; ff (IQ, IQN) {{ next_state : "D"; clocked_on : "CK"; }}
pin (CK) {{ direction : input; }}
pin (D) {{ direction : input; capacitance : 0.005;
  timing () {{ related_pin : "CK"; timing_type : setup_rising;
  rise_constraint (scalar) {{ values ("0.06"); }} }} }}
{_output("Q", "IQ", ["CK"], 0.2, "rising_edge")}
{_output("QN", "IQN", ["CK"], 0.3, "rising_edge")} }}
}}
"""


def load(folder, verilog, sdf=None, liberty=None):
    """The module `top`, with the library's cells or as RTL."""
    (path := folder / "small.lib").write_text(liberty or library())
    used = {kind for kind in (*GATES, "DFF") if f"{kind} " in verilog}
    files = {"top.v": verilog, **liberty_models([path], used, [verilog])[0]}
    if sdf:
        (folder / "top.sdf").write_text(sdf)
    circuit = Circuit(files, "top", "clk")
    return LoadedDesign(Design(circuit, None, None, liberty=(path,), sdf=sdf and folder / "top.sdf"))


def random_netlist(seed, gates=60):
    """Verilog, its SDF, and the same as primitives with delays of 10 ps a unit. All nets are in `y`."""
    rng, first = np.random.default_rng(seed), 2 * REGISTERS
    nets = [f"a[{bit}]" for bit in range(INPUTS)] + [f"y[{bit}]" for bit in range(first)]
    cells, entries, twins = [], [], []

    def delays():
        rise, fall = rng.integers(1, 40 if rng.random() < 0.2 else 9, 2)
        return f"(0:{rise}:99) ({fall}::{fall})", f"#({rise}, {fall})"

    for number in range(gates):
        kind, (in_sdf, in_verilog), output = (
            rng.choice([*GATES, "XOR", "XOR"]),
            delays(),
            f"y[{first + number}]",
        )
        pins = dict(zip(GATES[kind][0], rng.choice(nets[-24:], 4, replace=False), strict=False))
        cells.append(
            f"{kind} \\u/g[{number}] ({''.join(f'.{p}({net}), ' for p, net in pins.items())}.Y({output}));"
        )
        paths = " ".join(f"(IOPATH {pin} Y {in_sdf})" for pin in pins)
        entries.append(
            f'(CELL (CELLTYPE "{kind}") (INSTANCE u\\/g\\[{number}\\]) (DELAY (ABSOLUTE {paths})))'
        )
        wires = [output, *pins.values()]
        twins.append(
            f"p{kind} {in_verilog} ({', '.join(wires)});".replace("y[", "y_")
            .replace("a[", "a_")
            .replace("]", "")
        )
        nets.append(output)
    for bit in range(REGISTERS):
        data, q, qn = first + gates - 1 - 3 * bit, delays(), delays()
        cells.append(f"DFF r{bit} (.CK(clk), .D(y[{data}]), .Q(y[{2 * bit}]), .QN(y[{2 * bit + 1}]));")
        entries.append(
            f'(CELL (CELLTYPE "DFF") (INSTANCE r{bit})\n (DELAY (ABSOLUTE (IOPATH (posedge CK) Q {q[0]})'
            f" (IOPATH CK QN {qn[0]})))\n (TIMINGCHECK (SETUP (posedge D) (posedge CK) (0))))"
        )
        twins.append(
            f"reg r{bit} = 0; buf {q[1]} (y_{2 * bit}, r{bit}); not {qn[1]} (y_{2 * bit + 1}, r{bit});"
        )
    ports = f"input clk, input [{INPUTS - 1}:0] a, output [{first + gates - 1}:0] y"
    verilog = "\n".join([f"module top({ports});", *cells, "endmodule\n"])
    sdf = "\n".join(['(DELAYFILE (SDFVERSION "3.0") (DIVIDER /) (TIMESCALE 10 ps)', *entries, ")\n"])
    return verilog, sdf, "\n".join(twins)


def primitives():
    def rows(pins, table):
        return " ".join(
            f"{' '.join(str(row >> place & 1) for place in range(len(pins)))} : {table >> row & 1};"
            for row in range(1 << len(pins))
        )

    return "\n".join(
        f"primitive p{kind}(Y, {', '.join(pins)}); output Y; input {', '.join(pins)}; "
        f"table {rows(pins, table)} endtable endprimitive"
        for kind, (pins, _, table) in GATES.items()
    )
