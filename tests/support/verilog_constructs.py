"""Bodies of modules for `many_modules`, each with a construct that some front end refuses or misreads."""

from support.many_modules import PORTS

_Q = "reg [7:0] q; assign y = q;"
_PULSES = "reg c = 0, s = 0; always @(posedge clk) {c, s} <= {a[9:8] == 0, a[9:8] == 1 && !c};"
FILES = {
    "plain.hex": "01 2_3 // 45\n/* 67\n89 */ AB\ncd",
    "long.hex": "".join(f"{7 * word & 255:02x}\n" for word in range(64)),
    "placed.hex": "@6 11 22 @1 33 x4",
    "plain.bin": "0101 1_1\n10",
}


def _table(declared, load, index="[a[2:0]]"):
    return f"reg [7:0] m {declared}; integer i; initial begin {load} end assign y = m{index};"


VERILOG = {
    "repeat": _Q + "always @* begin q = a; repeat (3) repeat (2) q = q * 3 + 1; end",
    "inout_argument": _Q
    + """task bump(inout [7:0] v, input [7:0] by); v = v + by; endtask
    task swap; inout [3:0] u, v; reg [3:0] t; begin t = u; u = v; v = t; end endtask
    always @* begin q = a; bump(q, b); swap(q[3:0], q[7:4]); end""",
    "supplies": "supply1 high, also; supply0 [3:0] low; assign y = {high, also, low} ^ a;",
    "set_and_reset": _Q
    + _PULSES
    + """always @(posedge clk or posedge rst or posedge s) if (rst) q <= 3;
    else if (s) q <= 250; else q <= q + a;""",
    "set_of_a_part": "reg [7:0] q = 0, p = 0; assign y = {p, q};"
    + _PULSES
    + """always @(posedge clk, posedge c, posedge s)
    if (c) begin q <= 3; p <= 9; end else if (s) q <= 250; else begin q <= q + a; p <= p ^ b; end""",
    "reset_without_else": _Q + "always @(posedge clk or posedge rst) if (rst) q <= 77;",
    "reset_at_the_end": _Q + "always @(posedge clk or posedge rst) begin q <= q + a; if (rst) q <= 5; end",
    "two_resets_in_a_block": """reg [7:0] p, q; assign y = {p, q}; wire rst_n = !rst;
    always @(posedge clk or negedge rst_n) begin : both
        if (rst_n != 1) p <= 1; else p <= p + a; if (rst_n) q <= q - b; else q <= 2; end""",
    "reset_or_clear": _Q + "always @(posedge clk or posedge rst) if (rst || a[9]) q <= 5; else q <= q + a;",
    "reset_in_generate": _Q
    + "generate if (1) always @(posedge clk or posedge rst) q <= rst ? 4 : q + a; endgenerate",
    "nonblocking_initial": _Q + "initial q <= 9; always @(posedge clk) q <= q + a;",
    "both_assignments": """reg [7:0] q = 1, p = 0; assign y = {p, q};
    always @(posedge clk) begin if (a[8]) q[5:2] <= b; q = q + a; p <= q; if (b[8]) q <= q ^ 3; end""",
    "both_in_an_array": """reg [7:0] m [0:3]; integer i; assign y = m[b[1:0]];
    always @(posedge clk) if (rst) for (i = 0; i < 4; i = i + 1) m[i] = i; else m[a[9:8]] <= a;""",
    "both_with_reset": _Q + "always @(posedge clk or posedge rst) if (rst) q = 7; else q <= q + a;",
    "both_in_logic": _Q + "always @* if (a[8]) q = a; else q <= b;",
    "shared_counter": """reg [7:0] p, q, r = 0; integer i; assign y = {p, q, r};
    always @* for (i = 0; i < 8; i = i + 1) p[i] = a[7 - i];
    always @(b) for (i = 0; i < 4; i = i + 1) q[2 * i +: 2] = {2{b[i]}};
    always @(posedge clk) for (i = 0; i < 7; i = i + 1) r[i] <= a[i] ^ b[i];""",
    "parallel_case": _Q
    + """always @* (* parallel_case, full_case *) case (1'b1) a[0]: q = 1;
    a[1]: q = 2; default: q = 4; endcase""",
    "full_case_after_a_default": _Q
    + "always @* begin q = b; (* full_case *) case (a[1:0]) 0: q = 1; 1: q = 2; endcase end",
    "full_case_in_a_register": "reg [7:0] q = 0; assign y = q;"
    + "always @(posedge clk) case (a[1:0]) // synopsys full_case\n 0: q <= b; 1: q <= 2; endcase",
    "full_case_for_no_latch": _Q
    + """wire [1:0] s = a[0] ? 1 : a[1] ? 2 : 0;
    always @* case (s) // synopsys full_case parallel_case\n 0: q = b; 1: q = 2; 2: q = ~b; endcase""",
    "x_in_a_label": _Q + "always @* case (a[1:0]) 2'b0x, 2'b11: q = 1; 2'bzz: q = 2; default: q = 3; endcase",
    "x_in_a_comparison": """localparam P = 2'bx1;
    assign y = {a[0] === 1'bx, a[1] !== 1'bz, a[2] == 1'bx, P === 2'bx1, a[3] != 1'bx};""",
    "outside_a_vector": "wire [4:0] v = a; assign y = {v[b[2:0]], v[b[5:3] +: 3], v[6:3], v[7]};",
    "outside_an_array": """reg [7:0] m [2:6]; integer i; initial for (i = 2; i < 7; i = i + 1) m[i] = i;
    always @(posedge clk) if (!rst) m[a[11:8]] <= a; assign y = {m[b[3:0]], m[b[4]], m[b[6:5]]};""",
    "negative_index": """reg [7:0] m [0:31]; integer i; initial for (i = 0; i < 32; i = i + 1) m[i] = i;
    wire signed [4:0] w = a[12:8], r = b; always @(posedge clk) m[w] <= a; assign y = {m[r], m[b[9:5]]};""",
    "by_zero": "assign y = {a[7:0] / b[1:0], a[7:0] % b[1:0], $signed(a[7:0]) % $signed(b[1:0])};",
    "powers": "assign y = 16'd2 ** a[2:0] + 2 ** b[3:0];",
    "defparam": "with_parameter inner(a[7:0], y[7:0]); defparam inner.K = 9; assign y[127:8] = 0;",
    "implicit_net": "assign made = a[0] ^ b[0]; assign y = made;",
    "gate_primitives": """wire p, q, r; nand #1 (p, a[0], a[1], a[2]);
    xor x(q, p, b[0]); not (r, q); assign y = r;""",
    "wired_logic": "wand p; wor q; assign p = a[0], p = a[1], q = b[0], q = b[1]; assign y = {p, q};",
    "delays": "reg [7:0] q = 0; assign #1 y = q; always @(posedge clk) q <= #2 q + a;",
    "output_tasks": """reg [7:0] q = 0; assign y = q; initial $display("%m at %t", $time);
    always @(posedge clk) begin q <= a; if (b == 1) $write("%0d", $random); if (b == 2) $finish; end""",
    "instance_array": "with_parameter inner[1:0](a[15:0], y[15:0]); assign y[127:16] = 0;",
    "old_ports": "old_style inner(a[7:0], , y[8:0]); assign y[127:9] = 0;",
    "real_parameter": """localparam real R = 2.6; localparam integer N = R * 2;
    assign y = a[7:0] + N + $rtoi(R);""",
    "string_parameter": 'localparam S = "fast"; assign y = S == "fast" ? {a[7:0], "ok"} : 0;',
    "while_loop": _Q
    + "integer i; always @* begin q = 0; i = 0; while (i < 5) begin q = q + a[i]; i = i + 1; end end",
    "function_of_signals": "function [7:0] f(input [7:0] v); f = v ^ b; endfunction reg [7:0] q = 0;"
    + "always @(posedge clk) q <= f(a); assign y = q;",
    "block_variable": "reg [7:0] q = 0; assign y = q; always @(posedge clk) begin : named reg [7:0] t;"
    + "if (rst) t = 0; t = t + a; q <= t; end",
    "net_array": "wire [7:0] w [1:3]; assign w[1] = a, w[2] = b, w[3] = a + b; assign y = w[a[9:8]];",
    "load": _table("[0:3]", '$readmemh("plain.hex", m);', "[a[1:0]]"),
    "load_short": _table("[7:0]", 'for (i = 0; i < 8; i = i + 1) m[i] = 5; $readmemh("plain.hex", m, 0);'),
    "load_long": _table("[0:7]", '$readmemh("long.hex", m);'),
    "load_backwards": _table("[0:7]", '$readmemh("plain.hex", m, 5, 2);'),
    "load_placed": _table("[0:7]", '$readmemh("placed.hex", m); m[6] = 99;'),
    "load_binary": _table("[1:4]", '$readmemb("plain.bin", m);'),
    "load_negative": _table("[-4:3]", '$readmemh("long.hex", m);', "[$signed(a[2:0])]"),
    "load_by_parameter": """wire [7:0] p, q, r; assign y = {p, q, r};
    rom #("plain.hex") one(a[1:0], p); rom #("long.hex") two(a[1:0], q); rom none(a[1:0], r);""",
}
#: These need the words of SystemVerilog to be free.
KEYWORDS = {
    "keywords": "wire [7:0] logic = a, bit = b, do = logic + bit, final = ~do, int = final; assign y = int;"
}
#: Yosys then dissolves all instances, so these are a design of their own.
HIERARCHICAL = {
    "read_inside": "with_parameter inner(a[7:0], ); assign y = inner.o + inner.K;",
    "read_outside": "wire [7:0] here = a; reaches_up inner(y[7:0]); assign y[127:8] = 0;",
}
#: Icarus cannot run these, or runs them wrongly, so each has a function of (a, b) for what it computes.
SYSTEM_VERILOG = {
    "unique_case": (
        """logic [7:0] q; assign y = q; always_comb begin q = 9;
    unique case (1'b1) a[0]: q = 1; a[1]: q = 2; endcase end""",
        lambda a, b: 1 if a & 1 else 2 if a & 2 else 9,
    ),
    "unique_case_without_default": (
        "logic [7:0] q; assign y = q; always_comb unique case (a[1:0]) 0: q = 5; 1: q = b; endcase",
        lambda a, b: (5, b & 255, 0, 0)[a & 3],
    ),
    # IEEE 1800, 12.5: one unsigned label makes the whole comparison unsigned.
    "signed_selector": (
        """logic [7:0] q; assign y = q;
        always_comb case ($signed(a[1:0])) 3'b110: q = 1; 3'sb010: q = 2; default: q = 3; endcase""",
        lambda a, b: 2 if a & 3 == 2 else 3,
    ),
    "outside_one_dimension": (
        "logic [3:0] m [2][3] = '{'{1, 2, 3}, '{4, 5, 6}}; assign y = m[a[1:0]][b[1:0]];",
        lambda a, b: 3 * (a & 3) + (b & 3) + 1 if a & 3 < 2 and b & 3 < 3 else 0,
    ),
    "load_of_two_dimensions": (
        'logic [7:0] m [1:0][3:1]; initial $readmemh("long.hex", m); assign y = m[a[0]][b[1:0]];',
        lambda a, b: 7 * (3 * (a & 1) + (b & 3) - 1) if b & 3 else 0,
    ),
    "inout_of_a_function": (
        """function automatic logic [3:0] step(inout logic [3:0] v); v++; return v ^ 1; endfunction
        logic [3:0] p, q; always_comb begin p = a; q = step(p); end assign y = {q, p};""",
        lambda a, b: (a + 1 & 15) * 17 ^ 16,
    ),
}
_HELPERS = """
module with_parameter(input [7:0] i, output [7:0] o); parameter K = 1; assign o = i + K; endmodule
module old_style(i, spare, o); input [7:0] i; input spare; output [8:0] o; reg [8:0] o;
    always @(i) o = i + i; endmodule
module rom #(parameter FILE = "") (input [1:0] i, output [7:0] o); reg [7:0] m [0:3];
    initial if (FILE != "") $readmemh(FILE, m); else {m[0], m[1], m[2], m[3]} = 32'h01020304;
    assign o = m[i]; endmodule
module reaches_up(output [7:0] o); assign o = ~m_read_outside.here; endmodule
"""


def as_modules(bodies):
    texts = {f"m_{name}": f"module m_{name}({PORTS});\n{body}\nendmodule" for name, body in bodies.items()}
    first = next(iter(texts))
    return texts | {first: _HELPERS + texts[first]}
