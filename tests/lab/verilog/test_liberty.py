"""Gate netlists compute what their cells' Verilog does, and leak only at the cells' pins."""

import gzip
import random
import re

import pytest

import sidelab as sl
from sidelab.lab.errors import SidelabError
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.support.tools import run_yosys
from sidelab.lab.verilog.liberty import Library, parse_function
from sidelab.lab.verilog.liberty_models import liberty_models
from sidelab.lab.verilog.options import CELL_MODELS
from sidelab.lab.verilog.standard_cells import StandardCell
from sidelab.lab.verilog.truth_tables import Table, all_levels, evaluate, split
from sidelab.targets.own.selection import undefined_modules
from sidelab.targets.registry import load_target
from support.many_modules import PORTS, in_icarus, in_sidelab, stimulus
from support.paths import EXAMPLES

IN, OUT = "{ direction : input; }", "direction : output; function :"
LIBRARY = f"""/* cell (COMMENTED) {{ */ library (small) {{
type (two) {{ base_type : array; bit_from : 1; bit_to : 0; }}
cell ("AOI221") {{ pg_pin (VDD) {{ pg_type : primary_power; }} pin (A, B, C, D, E) {IN}
  pin (Y) {{ {OUT} "!(A B + (C*D) \\
  | E)"; timing () {{ values ("1, }}", "3"); }} }} }}
cell (FA) {{ pin (A, B, C) {IN} pin (S) {{ {OUT} "A^B^C" }}
  pin (CO) {{ {OUT} "A&B | C&A^B"
  }} }}
cell (TIE) {{ pin (HI) {{ {OUT} "1"; }} pin (LO) {{ {OUT} "0"; }} }}
cell (INV) {{ pin (A) {IN} pin (Y) {{ {OUT} "A'"; }} }}
cell (TBUF) {{ pin (A, OFF) {IN} pin (Z) {{ {OUT} "A"; three_state : "OFF"; }} }}
cell (SDFF) {{ pin (D, SI, SE, CK, RN, SN) {IN} pin (Q) {{ {OUT} "IQ"; }} pin (QN) {{ {OUT} "IQN"; }}
  ff (IQ, IQN) {{ next_state : "SE SI + SE' D"; clocked_on : "CK"; clear : "!RN"; preset : "!SN";
    clear_preset_var1 : H; clear_preset_var2 : H; }}
  test_cell () {{ ff (IQ, IQN) {{ next_state : "D"; clocked_on : "CK"; }} }} }}
cell (DFFN) {{ pin (D, CKN) {IN} pin (Q) {{ {OUT} IQ; }}
  ff (IQ, IQN) {{ next_state : D; clocked_on : "!CKN"; }} }}
cell (LATCH) {{ pin (D, GN, R) {IN} pin (Q) {{ {OUT} "IQ"; }}
  latch (IQ, IQN) {{ data_in : "D"; enable : "GN'"; clear : "R"; }} }}
cell (ICG) {{ pin (CK, E, SE) {IN} pin (M) {{ direction : internal; internal_node : "N"; }}
  statetable ("CK E SE", "N") {{ table : "L L L : - : L, L H - : - : H, \\
    L - H : - : H, H - - : - : N"; }}
  pin (GCK) {{ direction : output; state_function : "CK * M"; }} }}
cell (BANK) {{ pin (CK) {IN} bundle (D) {{ members (D0, D1); direction : input; }}
  bus (Q) {{ bus_type : two; {OUT} "IQ"; }} ff_bank (IQ, IQN, 2) {{ next_state : "D"; clocked_on : "CK"; }} }}
cell (RAM) {{ pin (A) {IN}
  pin (Y) {{ direction : output; }} }}
}}"""
MODELS = """
module AOI221(input VDD, VSS, A, B, C, D, E, output Y); assign Y = !(A & B | C & D | E); endmodule
module FA(input A, B, C, output S, CO); assign {CO, S} = 2'b0 + A + B + C; endmodule
module TIE(output HI, LO); assign {HI, LO} = 2; endmodule
module INV(input A, output Y); assign Y = !A; endmodule
module TBUF(input A, OFF, output Z); assign Z = OFF ? 1'bz : A; endmodule
module SDFF(input D, SI, SE, CK, RN, SN, output reg Q = 0, output QN); assign QN = !Q | !RN & !SN;
  always @(posedge CK) Q <= !SN ? 1 : !RN ? 0 : SE ? SI : D; always @(RN,
    SN) if (!SN | !RN) Q <= !SN; endmodule
module DFFN(input D, CKN, output reg Q = 0); always @(negedge CKN) Q <= D; endmodule
module LATCH(input D, GN, R, output reg Q = 0); always @* if (R) Q <= 0; else if (!GN) Q <= D; endmodule
module ICG(input CK, E, SE, output GCK); reg m = 0; always @* if (!CK) m = E | SE;
    assign GCK = CK & m; endmodule
module BANK(input CK, D0, D1, output reg [1:0] Q = 0); always @(posedge CK) Q <= {D0, D1}; endmodule
module TAP(input VDD, VSS); endmodule
"""
ONE_EDGE = r"""supply1 VDD; supply0 VSS; wire [8:0] o; wire \n[3] , hi, lo, gated; assign y = o;
    AOI221 \u/1 (.VDD(VDD), .VSS(VSS), .A(a[0]), .B(a[1]), .C(a[2]), .D(a[3]), .E(lo), .Y(\n[3] ));
    assign o[0] = \n[3] ; TAP tap (.VDD(VDD), .VSS(VSS)); TIE tie (.HI(hi), .LO(lo));
    FA add (.A(b[0]), .B(b[1]), .C(b[2]), .S(o[1]), .CO(o[2]));
    SDFF \r_reg[0] (.D(\n[3] ), .SI(a[4]), .SE(a[5]), .CK(clk), .RN(|a[7:6]), .SN(|b[7:6]),
    .Q(o[3]), .QN(o[4]));
    ICG gate (.CK(clk), .E(a[8]), .SE(&b[9:8]), .GCK(gated));
    BANK bank (.CK(gated), .D0(a[10]), .D1(a[11]), .Q(o[6:5]));
    wire n1, n2; INV i1 (.A(clk), .Y(n1)); INV i2 (.A(n1), .Y(n2));
    SDFF s (.D(o[7]), .SI(o[8]), .SE(a[12]), .CK(n2), .RN(hi), .SN(hi), .Q(o[7]), .QN(o[8]));"""
TICKS = """wire [2:0] o; wire off; assign y = o; INV i (.A(a[0]), .Y(off));
    TBUF t1 (.A(a[1]), .OFF(a[0]), .Z(o[0])), t2 (.A(a[2]), .OFF(off), .Z(o[0]));
    wire [1:0] q; BANK bank (.CK(clk), .D0(a[3]), .D1(a[4]), .Q(q));
    DFFN f (.D(q[0]), .CKN(clk), .Q(o[1])); LATCH l (.D(q[1]), .GN(clk), .R(&a[6:5]), .Q(o[2]));"""


def test_functions_keep_libertys_precedence():
    assert parse_function(list("A+B C^D'".replace(" ", ""))) == ("|", "A", ("&", "B", ("^", "C", ("!", "D"))))
    assert evaluate(parse_function(list("!(A|0)'")), {"A": 1}) == 1


def test_a_complement_follows_its_own_level_under_clear_and_preset():
    library = Library("small.lib", LIBRARY.replace("var1 : H", "var1 : X").replace("var2 : H", "var2 : L"))
    (part,) = (
        part for part in StandardCell(library.group("cell", "SDFF"), library).parts if part.output == "QN"
    )
    assert Table(tuple(part.inputs), part.table).at({"IQ": 0, "RN": 0, "SN": 0}) == 0


@pytest.mark.parametrize("seed", range(8))
def test_split_tables_compute_the_same_with_three_inputs_each(seed):
    rng, gates = random.Random(seed), []
    names = tuple("abcdef"[: rng.randint(4, 6)])
    table = Table(names, rng.getrandbits(1 << len(names)) & rng.getrandbits(1 << len(names)))
    gates.append(split(table, lambda gate: gates.append(gate) or str(len(gates) - 1)))
    assert max(len(gate.inputs) for gate in gates) <= 3
    for levels in all_levels(names):
        for number, gate in enumerate(gates):
            levels[str(number)] = last = gate.at(levels)
        assert last == table.at(levels)


@pytest.mark.parametrize("body", [ONE_EDGE, TICKS], ids=["one edge", "latches and tristates"])
def test_cells_agree_with_icarus(tmp_path, body):
    (path := tmp_path / "small.lib.gz").write_bytes(gzip.compress(LIBRARY.replace("\n", "\r\n").encode()))
    netlist, inputs = f"module gates({PORTS}); {body} endmodule\n", stimulus(4, 200)
    files, _ = liberty_models([path], undefined_modules([netlist]), [netlist])
    theirs = in_icarus({"gates": netlist + MODELS}, inputs, standard="2012")
    assert len(set(theirs[:, 0])) > 6
    assert (in_sidelab({"gates": netlist}, inputs, ".v", files) == theirs).all()


def described(folder, body, library=LIBRARY):
    ports = "input clk, inout VDD, inout VSS, input [4:0] d, output y"
    (folder / "gates.v").write_text(f"module gates({ports});\n{body}\nendmodule")
    (folder / "small.lib").write_text(library)
    head = '[core]\nfiles = "gates.v"\nliberty = "small.lib"\ntop = "gates"\nclock = "clk"\ncycles = 2\n'
    (folder / "gates.toml").write_text(f'{head}[ports]\nd = "secret"\ny = "output"\n')
    return str(folder / "gates.toml")


def test_only_pins_leak_and_instances_name_them(tmp_path):
    flip_flop = "(.D(n), .SI(d[0]), .SE(d[1]), .CK(clk), .RN(VDD), .SN(VDD)"
    body = f"""wire n, p, q; AOI221 U1 (.VDD(VDD), .A(d[0]), .B(d[1]), .C(d[2]), .D(d[3]), .E(d[4]), .Y(n));
        SDFF \\r_reg[0] {flip_flop}, .Q(p)); SDFF copy {flip_flop}, .Q(q));
        FA U2 (.A(p), .B(q), .C(VSS), .CO(y));"""
    target = described(tmp_path, body)
    netlist = synthesize(load_target(target).design.circuit).hardware
    registers = {ff.register: ff.source for ff in netlist.flip_flops if "sidelab" not in ff.block}
    assert registers == {"r_reg[0]": "gates.v:3", "copy": "gates.v:3"}
    origins = [netlist.gates[net].origin for net in netlist.physical_nets() if net in netlist.gates]
    assert [origin.source for origin in origins if origin.instance == "U1"] == ["gates.v:2"]
    found = str(sl.locate(target, seed=1, jobs=1, folder=tmp_path / "run").values())
    assert "'U1'" in found and "'r_reg[0]'" in found


@pytest.mark.parametrize(
    ("body", "library", "message"),
    [
        ("INV u (y, d[0]);", LIBRARY, "gates.v:2: the pins of u must be named"),
        ("INV u (.Y(y));", LIBRARY, "gates.v:2: nothing drives the pin A of u"),
        ("wire n; INV u (.A(n), .Y(y));", LIBRARY, r"nothing drives n \(gates.v:2\)"),
        ("NOR9 u (.A(d[0]), .Y(y));", LIBRARY, "gates.v:2: unknown module 'NOR9'"),
        ("RAM u (.A(d[0]), .Y(y));", LIBRARY, r"small.lib:\d+: .* RAM: its pin Y has no function"),
        (
            "INV u (.A(d[0]), .Y(y));",
            LIBRARY.replace('"A\'"', '"A +"'),
            ("small.lib:10: function is no Boolean"),
        ),
        ("INV u (.A(d[0]), .Y(y));", LIBRARY.replace('"A\'"', '"B"'), "small.lib:10: function names B"),
        ("INV u (.A(d[0]), .Y(y));", LIBRARY.partition("A'")[0], "small.lib:10: the file ends"),
        ("INV u (.A(d[0]), .Y(y));", "module INV; endmodule", "small.lib has no cell"),
    ],
    ids=range(9),
)
def test_what_is_wrong_is_refused_with_its_line(tmp_path, body, library, message):
    with pytest.raises(SidelabError, match=message):
        synthesize(load_target(described(tmp_path, body, library)).design.circuit)


@pytest.fixture
def foundry_library(shared_data):
    return shared_data / "liberty" / "sg13g2_stdcell_typ_1p20V_25C.lib"


@pytest.mark.slow
def test_a_foundrys_cells_agree_with_yosyss_reading_in_icarus(foundry_library):
    library = Library("cells.lib", text := foundry_library.read_text())
    names = [
        name for name in library.cells if name.endswith("_1") and not re.search("lgcp|fill|_dl[hl]", name)
    ]
    instances, outputs = [], 0
    for number, name in enumerate(names):
        pins = []
        for index, (pin, (way, _)) in enumerate(
            StandardCell(library.group("cell", name), library).ports.items()
        ):
            # Yosys ignores what the library says of a clear and a preset at once.
            special = {"CLK": "clk", "RESET_B": "!rst", "SET_B": "1'b1"}
            outputs += way == "output"
            pins.append(
                f".{pin}({f'o[{outputs - 1}]' if way == 'output' else special.get(pin, f'a[{index}]')})"
            )
        instances.append(f"{name} u{number} ({', '.join(pins)});")
    netlist = (
        f"module gates({PORTS}); wire [{outputs - 1}:0] o; assign y = o; {' '.join(instances)} endmodule\n"
    )
    files, _ = liberty_models([foundry_library], set(names), [netlist])
    script = "read_liberty -ignore_miss_func -ignore_miss_data_latch cells.lib\nwrite_verilog -noattr cells.v"
    (models,) = run_yosys(script, {"cells.lib": text}, ["cells.v"])
    inputs = stimulus(5, 256)
    ours = in_sidelab({"gates": netlist}, inputs, ".v", files)
    for cells in (models.decode(), files[CELL_MODELS]):
        assert (ours == in_icarus({"gates": netlist + cells}, inputs, standard="2012")).all()


@pytest.mark.slow
def test_the_mapped_example_gives_its_vector_and_verdicts(tmp_path, foundry_library):
    script = """read_verilog aes.v; synth -top aes -flatten; rename -wire -suffix _reg t:$*DFF*
        dfflibmap -liberty cells.lib; abc -liberty cells.lib; opt_clean; write_verilog -noattr gates.v"""
    files = {"aes.v": (EXAMPLES / "aes/aes.v").read_bytes(), "cells.lib": foundry_library.read_bytes()}
    (tmp_path / "aes.v").write_bytes(run_yosys(script, files, ["gates.v"])[0])
    description = (
        (EXAMPLES / "aes/aes.toml").read_text().replace("[core]", (f'[core]\nliberty = "{foundry_library}"'))
    )
    (target := tmp_path / "aes.toml").write_text(description)
    vector = {"key": bytes(range(16)).hex(), "plaintext": bytes(range(0, 256, 17)).hex()}
    assert sl.run(target, inputs=[vector]).results[0].outputs == {
        "ciphertext": 0x69C4E0D86A7B0430D8CDB78070B4C55A
    }
    for campaign in (sl.tvla, sl.locate, sl.faults):
        result = campaign(target, seed=1, jobs=1, folder=tmp_path / campaign.__name__)
        assert result.verdict.finding == "found"
        assert campaign is sl.tvla or "_reg" in str(result.values())
