"""Idioms of real designs, each against Icarus: on the same text, or on plain Verilog that means the same."""

import numpy as np
import pytest

from sidelab.lab.errors import SidelabError
from support.many_modules import PORTS, in_icarus, in_sidelab, stimulus

Q = "reg [7:0] q; assign y = q;"
FILES = {"words.hex": "02 05 01 07"}
TABLES = "reg [7:0] m [0:3], v [0:255]; integer i; assign y = {v[a[2:0]], m[b[1:0]]};"
CLEARED = "for (i = 0; i < 256; i = i + 1) v[i] = 0;"
PARTIAL = "case (a[1:0]) // synopsys full_case\n 0: q = b; 1: q = ~b; endcase"
RESET = Q + "always @(posedge clk or posedge rst)"

VERILOG = {
    "inverse_table": f"""{TABLES} initial begin $readmemh("words.hex", m); {CLEARED}
        for (i = 0; i < 4; i = i + 1) v[m[i]] = i + 1; end""",
    "table_through_a_function": f"""{TABLES} function [7:0] f(input [1:0] k); f = m[k]; endfunction
        initial $readmemh("words.hex", m);
        initial begin {CLEARED} for (i = 0; i < 4; i = i + 1) v[f(i)] = i + 1; end""",
    "local_table": f"""{TABLES} initial begin : fill reg [7:0] t [0:3]; {CLEARED}
        for (i = 0; i < 4; i = i + 1) begin t[i] = 7 - i; m[i] = i; end
        for (i = 0; i < 4; i = i + 1) v[t[i]] = i + 1; end""",
    "powers_in_a_ram": """reg [7:0] m [0:31]; integer i; assign y = m[a[4:0]];
        initial begin m[0] = 1; for (i = 1; i < 20; i = i + 1) m[i] = m[i - 1] * 3; end
        always @(posedge clk) if (b[9]) m[b[4:0]] <= a;""",
    "swap_at_the_start": """reg [7:0] p = 1, q = 2, r; assign y = {p, q, r};
        initial begin p <= q; q <= p; r = p; end always @(posedge clk) if (!rst) q <= q + a;""",
    "outputs_of_other_widths": """reg [3:0] p; reg [15:0] q; assign y = {p, q};
        task t(output [7:0] u, output signed [7:0] v); {u, v} = a; endtask always @(a) t(p, q[11:0]);
        always @* q[15:12] = b;""",
    "no_delay": Q + "initial #0 q = 3; always @(posedge clk) if (!rst) q <= q + a;",
    "default_by_a_task": f"{Q} task preset; q = 7; endtask always @* begin preset; {PARTIAL} end",
    "default_by_an_argument": f"""{Q} task preset(output [7:0] o); o = 7; endtask
        always @* begin preset(q); {PARTIAL} end""",
    "default_of_one_operand": """reg [3:0] p, q; assign y = p;
        always @* begin p = 5; (* full_case *) case (a[1:0]) 0: {p, q} = b; endcase end""",
    "default_from_an_earlier_pass": Q
    + """integer i; always @* for (i = 0; i < 4; i = i + 1)
        (* full_case *) case (a[i] || i == 0) 1: q = b + i; endcase""",
    "both_in_a_concatenation": """reg [3:0] p, q; assign y = {p, q};
        always @(posedge clk) begin if (rst) p = 0; {p, q} <= rst ? 1 : {q, p} + a; end""",
    "asynchronous_load": RESET + "if (rst == 1) q <= a; else q <= q + b;",
    "clock_after_reset": RESET + "if (rst) q <= 3; else if (clk) q <= q + b;",
    "clock_tested": Q + "always @(posedge clk) if (clk == 1'b1) q <= b;",
    "kept_hierarchy": "(* keep_hierarchy *) kept inner(a[7:0], y[7:0]); assign y[127:8] = 0;",
}
#: A design with one of these is elaborated twice.
REPAIRED = {
    "body_parameter": "both #(.B(3), .W(8)) inner(a[7:0], y[7:0]); assign y[127:8] = 0;",
    "ordered_parameters": "both #(8, 2, 3) inner(a[7:0], y[7:0]); assign y[127:8] = 0;",
    "reversed_in_a_block": Q + "parameter W = 1; always @* if (W > 1) q = {a[W-2:0], 1'b0}; else q = b[7:3];",
    "reversed_in_an_assignment": "parameter W = 1; wire [0:7] v = b; assign y = W > 1 ? a[W-2:0] : v[W:4];",
    "pragma": Q + "always @* case (a[0] + 2'd0) // synopsys full_case\n 0: q = b; 1: q = 3; endcase",
}
EITHER = "assign y = a[0] ? 8'd2 : b[7:0];"
SYSTEM_VERILOG = {
    "default_in_a_declaration": (
        Q + "always_comb begin automatic byte t = 2; unique case (a[0]) 0: t = b; endcase q = t; end",
        EITHER,
    ),
    "loop_in_an_item": (
        Q + "always_comb unique case (a[0]) 0: for (int i = 0; i < 8; i += 1) q[i] = b[i]; 1: q = 2; endcase",
        EITHER,
    ),
    "variable_of_an_item": (
        Q + "always_comb unique case (a[0]) 0: begin logic [7:0] t; t = b; q = t; end 1: q = 2; endcase",
        EITHER,
    ),
    "default_by_a_stream": (
        Q + "always_comb begin {>>{q}} = b[7:0]; unique case (a[0]) 1: q = 2; endcase end",
        EITHER,
    ),
    "default_of_other_bits": (
        Q + "always_comb begin q[7:4] = b; unique case (a[1:0]) 0: q[3:0] = 1; 1, 2: q[3:0] = 2; endcase end",
        "assign y = {b[3:0], a[1:0] == 3 ? 4'd0 : a[1:0] ? 4'd2 : 4'd1};",
    ),
    "whole_array": (
        """logic [7:0] m [2]; assign y = m[1];
        always_comb unique case (a[0]) 0: m = '{1, b}; 1: m = '{3, 2}; endcase""",
        EITHER,
    ),
    "both_in_a_structure": (
        """struct packed {logic [3:0] p, q;} s; assign y = s;
        always @(posedge clk) if (rst) s = 0; else s.q <= a;""",
        Q + "always @(posedge clk) q <= rst ? 0 : a[3:0];",
    ),
}
HELPERS = """
(* keep_hierarchy = "yes" *) module kept(input [7:0] i, output [7:0] o); assign o = i + 1; endmodule
module both #(parameter W = 4, A = 1) (input [W-1:0] i, output [W-1:0] o);
    parameter B = 2; assign o = i + A * B; endmodule
"""


def as_modules(bodies):
    texts = {f"m_{name}": f"module m_{name}({PORTS});\n{body}\nendmodule" for name, body in bodies.items()}
    first = next(iter(texts))
    return texts | {first: HELPERS + texts[first]}


def differing(bodies, references, suffix):
    inputs = stimulus(0, 64)
    expected = in_icarus(as_modules(references), inputs, FILES)
    differs = (in_sidelab(as_modules(bodies), inputs, suffix, FILES) != expected).any(axis=0)
    return list(np.array(list(bodies))[differs])


@pytest.mark.parametrize("bodies", [VERILOG, REPAIRED], ids=["plain", "repaired"])
def test_idioms_of_verilog(bodies):
    assert differing(bodies, bodies, ".v") == []


def test_idioms_of_system_verilog():
    bodies, references = ({name: pair[side] for name, pair in SYSTEM_VERILOG.items()} for side in (0, 1))
    assert differing(bodies, references, ".sv") == []


@pytest.mark.parametrize("statement", ["if (a[0] && q++ > 3) q = 1;", "q = a[0] ? (q += 1) : b;"])
def test_a_write_that_may_be_skipped_is_refused(statement):
    modules = as_modules({"skip": f"{Q} always_comb begin q = b; {statement} end"})
    with pytest.raises(SidelabError, match=r"top:6: .*may be skipped"):
        in_sidelab(modules, stimulus(0, 1), ".sv")
