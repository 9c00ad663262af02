"""Seeded random Verilog: several instances with registers, arithmetic and memories."""

from itertools import pairwise

import numpy as np

from sidelab.lab.design import Circuit, Reset

OPERATORS = ["+", "-", "*", "&", "|", "^", "<", ">=", "==", ">>", "<<"]
WIDTH = 40


def random_module(rng, name):
    signals, lines, clocked = [("a", WIDTH), ("b", WIDTH)], [], []

    def operand():
        signal, width = signals[rng.integers(len(signals))]
        low = rng.integers(width)
        return f"{signal}[{rng.integers(low, min(width, low + 12))}:{low}]"

    def bit():
        signal, width = signals[rng.integers(len(signals))]
        return f"{signal}[{rng.integers(width)}]"

    def bits(count):
        return "{" + ", ".join(bit() for _ in range(count)) + "}"

    def expression():
        operator = rng.choice(OPERATORS)
        match rng.integers(5):
            case 0:
                return f"{bit()} ? {operand()} : ~{operand()}"
            case 1 if operator not in (">>", "<<"):
                return f"$signed({operand()}) {operator} $signed({operand()})"
            case 2:
                return f"{operand()} + {operand()} - {operand()} + 3"
        return f"{operand()} {operator} {bits(3) if operator in ('>>', '<<') else operand()}"

    def declare(kind, prefix, width, initial=""):
        signal = f"{prefix}{len(signals)}"
        lines.append(f"{kind} [{width - 1}:0] {signal}{initial};")
        signals.append((signal, width))
        return signal

    registers = [declare("reg", "r", int(rng.integers(2, 20)), f" = {rng.integers(4)}") for _ in range(6)]
    for index in range(14):
        value = expression()
        lines.append(f"assign {declare('wire', 'w', int(rng.integers(1, 24)))} = {value};")
        if index % 7 == 3:
            memory, width, address = f"m{index}", int(rng.choice([5, 32, 45])), int(rng.integers(1, 6))
            lines.append(f"reg [{width - 1}:0] {memory} [0:{(1 << address) - 1}];")
            lines.append(f"initial {memory}[1] = {rng.integers(32)};")
            clocked.append(f"if ({bit()}) {memory}[{bits(address)}] <= {bits(width)};")
            clocked.append(f"if ({bit()}) {memory}[{bits(address)}][3:1] <= {bits(3)};")
            now, later, enable = bits(address), bits(address), bit()
            lines.append(f"assign {declare('wire', 'w', width)} = {memory}[{now}];")
            clocked.append(f"if ({enable}) {declare('reg', 'q', width, ' = 0')} <= {memory}[{later}];")
    clocked += [f"if ({bit()}) {register} <= {expression()};" for register in registers[2:]]
    for _ in range(2):
        stages = [declare("reg", "s", 3, " = 0") for _ in range(4)]
        chain = [bits(3), *rng.permutation(stages)]
        clocked += [f"{later} <= {earlier};" for earlier, later in pairwise(chain)]
    # Two registers that swap, which no order of updating in place can do.
    clocked.append(f"{registers[0]} <= {registers[1]}; {registers[1]} <= {{{bit()}, {registers[0]}}};")
    clocked.append(f"if (rst) {registers[2]} <= 1;")
    shown = [signal for signal, _ in signals[2:] if signal[0] != "s"] + [f"r{len(signals)}"]
    clocked.append(f"{declare('reg', 'r', 3, ' = 0')} <= {chain[-1]} ^ {signals[-7][0]};")
    result = " ^ ".join(f"({signal} << {rng.integers(WIDTH - 8)})" for signal in shown)
    ports = (
        f"input clk, input rst, input [{WIDTH - 1}:0] a, input [{WIDTH - 1}:0] b, output [{WIDTH - 1}:0] y"
    )
    body = "\n".join([*lines, "always @(posedge clk) begin", *clocked, "end", f"assign y = {result};"])
    return f"module {name}({ports});\n{body}\nendmodule\n"


TOP = """
module top(input clk, input rst, input [39:0] a, input [39:0] b, input [1:0] wake, output [39:0] y, z, w);
reg [39:0] back = 0;
always @(posedge clk) if (wake[0]) back <= z;
first one(clk, rst, a, back, y);
second two(clk, rst, wake[0] ? y : 40'd0, b, z);
third three(clk, rst, wake[1] ? z : 40'd0, wake[1] ? back : 40'd0, w);
endmodule
"""


def random_circuit(seed, as_written=True):
    rng = np.random.default_rng(seed)
    modules = "".join(random_module(rng, name) for name in ("first", "second", "third"))
    return Circuit({"top.v": modules + TOP}, "top", "clk", Reset("rst"), as_written=as_written)


def random_stimulus(rng, lanes):
    """Turns of differing inputs, equal inputs and none: scattered addresses, common ones, and sleep."""

    def stimulus(cycle):
        if cycle % 40 > 25:
            return {"wake": np.zeros(lanes, int)} if cycle % 40 == 26 else {}
        drawn = {"a": 1 << WIDTH, "b": 1 << WIDTH, "wake": 4}
        count = 1 if cycle < 40 else lanes
        return {port: np.resize(rng.integers(limit, size=count), lanes) for port, limit in drawn.items()}

    return stimulus
