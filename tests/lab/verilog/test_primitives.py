"""FPGA primitives compute in our simulator what Yosys's unchanged models do in Icarus."""

from sidelab.lab.verilog.primitives import FAMILIES, _read, primitive_models
from sidelab.targets.own.selection import undefined_modules
from support.many_modules import PORTS, in_icarus, in_sidelab, stimulus

#: Each with the number of bits of `o` that it drives.
INSTANCES = {
    "luts": (5, """LUT6 #(.INIT(64'h96c3_1e78_a5f0_3b2d)) l6(o[0], a[0], a[1], a[2], a[3], a[4], a[5]);
        LUT6_2 #(.INIT(64'h1234_5678_9abc_def0)) l62(o[1], o[2], b[0], b[1], b[2], b[3], b[4], b[5]);
        LUT2 #(.INIT(4'h6)) l2(.O(o[3]), .I0(a[7]), .I1(b[7])); MUXF7 m(o[4], o[0], o[1], a[9]);"""),
    "carry": (8, "CARRY4 c(.CO(o[3:0]), .O(o[7:4]), .CI(a[8]), .CYINIT(1'b0), .DI(a[3:0]), .S(b[3:0]));"),
    "flip_flops": (4, """wire c; BUFG g(.O(c), .I(clk));
        FDRE #(.INIT(1'b1)) r(.Q(o[0]), .C(c), .CE(a[0]), .D(a[1]), .R(&b[1:0]));
        FDSE s(.Q(o[1]), .C(c), .CE(a[2]), .D(a[3]), .S(&b[3:2]));
        FDCE e(.Q(o[2]), .C(c), .CE(a[4]), .D(a[5]), .CLR(rst));
        FDPE p(.Q(o[3]), .C(c), .CE(a[6]), .D(a[7]), .PRE(rst));"""),
    "stores": (4, """SRLC32E #(.INIT(32'h12345678)) s(.Q(o[0]), .Q31(o[1]), .A(b[4:0]), .CE(a[0]),
    .CLK(clk), .D(a[1]));
        RAM32X1D #(.INIT(32'hc3a5_0ff0)) r(.DPO(o[2]), .SPO(o[3]), .D(a[2]), .WCLK(clk), .WE(a[3]), .A0(a[4]),
        .A1(a[5]), .A2(a[6]), .A3(1'b0), .A4(1'b1), .DPRA0(b[5]), .DPRA1(b[6]), .DPRA2(b[7]),
        .DPRA3(1'b0), .DPRA4(b[8]));"""),
    "dsp": (48, """DSP48E1 d(.P(o[47:0]), .CLK(clk), .A(a[29:0]), .B(b[17:0]), .C(b[63:16]),
    .D(25'b0), .ACIN(30'b0),
        .BCIN(18'b0), .PCIN(48'b0), .ALUMODE({2'b0, {2{a[40]}}}), .INMODE(5'b0), .OPMODE({2'b01,
        a[41], 4'b0101}),
        .CARRYIN(a[42]), .CARRYINSEL(3'b0), .CARRYCASCIN(1'b0), .MULTSIGNIN(1'b0), .CEA1(1'b1), .CEA2(1'b1),
        .CEAD(1'b1), .CEALUMODE(1'b1), .CEB1(1'b1), .CEB2(1'b1), .CEC(1'b1), .CECARRYIN(1'b1), .CECTRL(1'b1),
        .CED(1'b1), .CEINMODE(1'b1), .CEM(1'b1), .CEP(1'b1), .RSTA(rst), .RSTALLCARRYIN(rst),
        .RSTALUMODE(rst),
        .RSTB(rst), .RSTC(rst), .RSTCTRL(rst), .RSTD(rst), .RSTINMODE(rst), .RSTM(rst), .RSTP(rst));"""),
    "ice_logic": (4, """SB_LUT4 #(.LUT_INIT(16'h96e8)) l(.O(o[0]), .I0(a[0]), .I1(a[1]), .I2(a[2]));
        SB_CARRY c(o[1], a[3], a[4], a[5]); SB_DFFESR f(.Q(o[2]), .C(clk), .E(b[0]), .R(&b[2:1]), .D(b[3]));
        SB_DFFES s(.Q(o[3]), .C(clk), .E(b[4]), .S(rst), .D(b[5]));"""),
    "ice_ram": (16, """SB_RAM40_4K #(.INIT_0(256'h1234_5678_9abc_def0)) r(.RDATA(o[15:0]),
    .RCLK(clk), .RCLKE(1'b1),
        .RE(1'b1), .RADDR({8'b0, a[2:0]}), .WCLK(clk), .WCLKE(1'b1), .WE(a[3]), .WADDR({8'b0, a[6:4]}),
        .MASK(b[31:16]), .WDATA(b[15:0]));"""),
    "ice_mac": (32, """SB_MAC16 #(.TOPOUTPUT_SELECT(2'b11), .BOTOUTPUT_SELECT(2'b11),
    .A_SIGNED(1'b1)) m(.O(o[31:0]),
        .CLK(clk), .CE(1'b1), .A(a[15:0]), .B(b[15:0]), .C(16'b0), .D(16'b0));"""),
}  # fmt: skip


def test_primitives_agree_with_icarus():
    modules = {
        name: f"module {name}({PORTS}); wire [{bits - 1}:0] o; assign y = o; {text} endmodule"
        for name, (bits, text) in INSTANCES.items()
    }
    models, absent = primitive_models(undefined_modules(modules.values()))
    inputs = stimulus(3, 64)
    ours = in_sidelab(modules, inputs, ".v", models)
    assert not absent
    assert (ours != ours[0]).any(axis=0).all()
    # Icarus knows no default values of ports, so SB_LUT4's open input is tied for it.
    modules["ice_logic"] = modules["ice_logic"].replace(".I2(a[2])", ".I2(a[2]), .I3(1'b0)")
    modules["luts"] += "\n`define NO_ICE40_DEFAULT_ASSIGNMENTS"
    modules["luts"] += "".join(f'\n`include "{family}.v"\n' for family in FAMILIES)
    whole = {f"{family}.v": _read(family, "cells_sim.v") for family in FAMILIES}
    theirs = in_icarus(modules, inputs, whole, "2012")
    assert [name for name, wrong in zip(modules, (ours != theirs).T, strict=True) if wrong.any()] == []
