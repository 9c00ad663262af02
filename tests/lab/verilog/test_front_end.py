import pytest

from sidelab.campaigns.run import run
from sidelab.lab.errors import SidelabError
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.targets.registry import load_target
from support.own_designs import assert_agrees_with_verilator, small_core

GATE = """
module gate(input wire clk, input wire enable, output wire gated);
    reg held;
    always @* if (!clk) held = enable;
    assign gated = clk & held;
endmodule
"""
CLOCKING = """
    reg [7:0] count = 0, outer = 0, inner = 0, ored = 0, fallen = 0, cleared, late;
    reg [7:0] words [0:31], few [0:3];
    reg falling = 0, clear = 0;
    wire first, second;
    gate one(clk, count[0] ^ d[count[2:0]], first), two(first, e[count[2:0]], second);
    wire third = clk | d[count[3:1]], fourth = clk & falling;
    always @(posedge clk) begin count <= count + 1; clear <= count[2:0] == e[2:0]; end
    always @(negedge clk) falling <= e[count[2:0]];
    always @(posedge first) begin outer <= outer + d; words[count[4:0]] <= e - count; end
    always @(posedge second) begin inner <= inner - e; few[count[1:0]] <= count; end
    always @(posedge third) ored <= ored + 3;
    always @(posedge fourth) fallen <= fallen + 5;
    always @(posedge second or posedge rst) if (rst) late <= 8'h5a; else late <= late + 1;
    always @(posedge first or posedge clear) if (clear) cleared <= 8'h11; else cleared <= cleared + 7;
    assign y = outer ^ inner ^ ored ^ fallen ^ late ^ cleared ^ words[d[4:0] ^ count[5:1]] ^ few[e[1:0]];
"""


@pytest.mark.parametrize("suffix", [".v", ".sv"])
def test_gated_clocks_and_asynchronous_resets_agree_with_verilator(tmp_path, suffix):
    # What an asynchronous clear does to a register shows at its output at once, and is stored a cycle later.
    target = small_core(tmp_path, CLOCKING, suffix, GATE, "cycles = 100\nidle_cycles = 0")
    assert assert_agrees_with_verilator(target, 80, range(0, 128, 16), unlike={"cleared"}) >= 7


REFUSED = {
    "open latches in a ring": (
        "reg [7:0] p, q;\nalways @* if (e[0]) q = p + d;\nalways @* if (e[1]) p = q; assign y = q;",
        r"loop through latches that can be open together: .*q \(small.s?v:3\)",
    ),
    "oscillator": (
        "reg p, q; wire tick = p == q;\nalways @(posedge tick) p <= !p; always @(negedge tick) q <= !q;"
        "assign y = q;",
        r"loop through storage that clocks or resets itself: .*p \(small.s?v:3\)",
    ),
    "loop": (
        "wire [7:0] p;\nassign p = d & y;\nassign y = p ^ e;",
        r"combinational loop through .*p.*small.s?v:3",
    ),
    "tristate against a driver": (
        "assign y = d;\nassign y = e[0] ? e : 8'bz;",
        r"two drivers of y \(small.s?v:[23], small.s?v:[23]\)",
    ),
    "stored z": (
        "reg [7:0] q; always @(posedge clk) q <= e[0] ? d : 8'bz;\n"
        "assign y = e[1] ? q : 8'bz; assign y = e[2] ? d : 8'bz;",
        r"two drivers of y \(small.s?v:3",
    ),
    "wired AND of a tristate": (
        "\nwand w; assign w = e[0] ? d[0] : 1'bz; assign w = d[1]; assign y = w;",
        r"small.s?v:3: .*wand net",
    ),
    "weak tristate": (
        "wire w; assign w = e[0] ? d[0] : 1'bz;\nassign (weak1, weak0) w = e[1] ? 1'b0 : 1'bz; assign y = w;",
        r"small.s?v:3: .*drive strength",
    ),
    "open drain": ("\nassign (highz1, strong0) y[0] = d[0];", r"small.s?v:3: .*drive strength"),
    "test for z": (
        "wire w = e[0] ? d[0] : 1'bz;\nassign y = w === 1'bz;",
        r"small.s?v:3: .*test for z",
    ),
    "two drivers": (
        "assign y = d & e;\nassign y = d ^ e;",
        r"two drivers of y \(small.s?v:[23], small.s?v:[23]\)",
    ),
    "unknown cell": ("\nvendor_ram store(.a(d), .q(y));", r"small.s?v:3.*vendor_ram"),
    "syntax": ("\nassign y = d +;", r"small.s?v:3"),
}


@pytest.mark.parametrize("suffix", [".v", ".sv"])
@pytest.mark.parametrize("kind", REFUSED)
def test_what_cannot_be_simulated_is_named_with_its_line(tmp_path, kind, suffix):
    body, message = REFUSED[kind]
    with pytest.raises(SidelabError, match=message):
        synthesize(load_target(small_core(tmp_path, body, suffix)).design.circuit)


def test_a_latch_that_nothing_reads_is_no_obstacle(tmp_path):
    target = small_core(tmp_path, "reg [7:0] q; always @* if (e[0]) q = d; assign y = d + e;")
    assert run(target, inputs=[{"d": "05", "e": "07"}]).results[0].outputs == {"y": 12}


@pytest.mark.parametrize("suffix", [".v", ".sv"])
def test_equal_registers_and_named_wires_survive(tmp_path, suffix):
    body = """reg [7:0] a, b, pair [0:1];
    wire [7:0] joined = a ^ e;
    always @(posedge clk) begin a <= d; b <= d; pair[0] <= d; pair[1] <= d; end
    assign y = (joined ^ b) + (pair[0] ^ pair[1]);"""
    netlist = synthesize(load_target(small_core(tmp_path, body, suffix)).design.circuit)
    physical = netlist.physical_nets()
    assert {ff.register for ff in netlist.flip_flops if ff.q in physical} == {"a", "b", "pair[0]", "pair[1]"}
    assert set(netlist.declared["joined"]) <= netlist.gates.keys()


def test_includes_macros_parameters_and_memory_files(tmp_path):
    for name, text in {
        "my rtl/top.v": """`include "offset.vh"
            module top #(parameter SHIFT = 0, FILE = "none") (input wire [4:0] x, output wire [39:0] y);
            reg [7:0] words [0:31]; initial $readmemh(FILE, words);
            assign y = (words[x] + `OFFSET + `EXTRA + 40'd0) << SHIFT; endmodule""",
        "headers/offset.vh": '`include "deeper/more.vh"\n`define OFFSET (`MORE + 1)',
        "headers/deeper/more.vh": "`define MORE 99 // Größe",
        "project/words.hex": "\n".join(f"{3 * i:02x}" for i in range(32)),
        "project/top.toml": """[core]
            files = ["../my rtl/*.v"]\ntop = "top"\ninclude = ["../headers"]\ncycles = 0
            defines = { EXTRA = 1000 }\nparameters = { SHIFT = 1, FILE = '"words.hex"' }
            [ports]\nx = "public"\ny = "output" """,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="latin-1")
    answer = run(tmp_path / "project/top.toml", inputs=[{"x": "07"}], settings={"SHIFT": 28}).results[0]
    assert answer.outputs == {"y": 1121 << 28}
