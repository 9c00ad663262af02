"""Random designs with both edges, derived clocks, latches and tristates, free of races, and Icarus for them.

Modules have the ports of `PORTS`. Inputs change as a flip-flop of `clk` would, and `run` rises after cycle 0.
"""

import random
from fractions import Fraction

import numpy as np

from sidelab.lab.design import Circuit
from sidelab.lab.netlist.graph import CYCLE
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.netlist.waveforms import Waveform
from sidelab.lab.sim.kernel import compile_kernel
from sidelab.lab.sim.observing import SHOWN
from sidelab.lab.sim.simulation import Simulation
from sidelab.lab.support.tools import run_tool

Y_BITS = 64
PORTS = f"input clk, input c2, input c3, input run, input [15:0] a, output [{Y_BITS - 1}:0] y"
_STEPS = 2400
_PAD = "module pad(inout [3:0] w, input e, input [3:0] d); assign w = e ? d : 'bz; endmodule\n"


def random_module(seed):
    rng = random.Random(seed)
    count = Y_BITS // 4
    names = [f"r{index}" for index in range(count)]
    kinds = ["flop"] * 3 + rng.choices(
        ["flop", "reset", "latch", "pair", "hold", "memory", "bus"], [3, 2, 3, 1, 1, 1, 1], k=count - 3
    )
    flops = [name for name, kind in zip(names, kinds, strict=True) if kind in ("flop", "reset")]
    flops += [f"a[{low} +: 4]" for low in range(0, 16, 4)]
    #: Variables and ports, which a process sees change at once, and all clocks.
    direct, lines = ["clk", "clk", "c2", "c3"], []
    clocks = list(direct)

    def edge():
        return f"{rng.choice(['posedge', 'negedge'])} {rng.choice(clocks)}"

    def value(pool):
        p, q, r = rng.choices(pool, k=3)
        return rng.choice(
            [f"{p} + {q} + 4'd1", f"{p} ^ ~{q}", f"({p} & {q}) ^ {r}", f"{p} < {q} ? {r} : ~{p}"]
        )

    def condition():
        return f"^({rng.choice(flops)} ^ a[{rng.randrange(12)} +: 4])"

    for index in range(rng.randrange(2, 5)):
        name, source = f"k{index}", rng.choice(direct)
        kind = rng.choice(["divided", "divided", "at once", "gate", "bare gate"])
        if kind == "gate":
            lines.append(f"reg e{index} = 0; always @* if (!{source}) e{index} = run & {condition()};")
            lines.append(f"wire {name} = {source} & e{index};")
        elif kind == "bare gate":
            lines.append(f"wire {name} = clk {rng.choice('&|^')} a[{rng.randrange(16)}];")
        else:
            # Behind a derived clock, a blocking assignment would race with the latches that it opens.
            event = edge()
            assign = "=" if kind == "at once" and event.split()[1] in ("clk", "c2", "c3") else "<="
            lines.append(f"reg {name} = 0; always @({event}) if (run) {name} {assign} !{name};")
            direct.append(name)
        clocks.append(name)
    readable = [name for name, kind in zip(names, kinds, strict=True) if kind not in ("memory", "bus")]
    for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        anything, earlier = readable + flops, flops + [n for n in names[:index] if n in readable]
        level = rng.choice(["", "!"]) + rng.choice(direct)
        if kind == "flop":
            lines.append(f"always @({edge()}) if (run) {name} <= {value(anything)};")
        elif kind == "reset":
            lines.append(
                f"reg x{index} = 0; always @({edge()}) if (run) x{index} <= {condition()} & a[{index}];\n"
                f"always @({edge()} or posedge x{index}) if (x{index}) {name} <= 4'd{rng.randrange(16)}; "
                f"else if (run) {name} <= {value(anything)};"
            )
        elif kind == "latch":
            opens = rng.choice([level, condition(), f"{level} && {condition()}"])
            lines.append(f"always @* if (run && {opens}) {name} <= {value(earlier)};")
        elif kind == "hold":
            lines.append(f"always @* if (run && {level}) {name} <= a[{index}] ? {value(flops)} : {name};")
        elif kind == "pair":
            lines.append(
                f"reg [3:0] m{index} = 0;\n"
                f"always @* if (run && !({level})) m{index} <= {name} + ({value(flops)});\n"
                f"always @* if (run && {level}) {name} <= m{index};"
            )
        elif kind == "memory":
            words, read = rng.choice([8, 24]), rng.choice(readable)
            lines.append(
                f"reg [3:0] m{index} [0:{words - 1}]; integer i{index};\n"
                f"initial for (i{index} = 0; i{index} < {words}; i{index} = i{index} + 1) "
                f"m{index}[i{index}] = 0;\n"
                f"always @({edge()}) if (run) m{index}[{{a[3:2], {rng.choice(flops)} < 4'd8, a[0]}}] "
                f"<= {value(anything)};\n"
                f"assign {name} = m{index}[{{a[3:2], {read}[1:0]}}];"
            )
        else:
            lines.append(
                f"assign {name} = a[1:0] == 0 ? {value(anything)} : a[1:0] == 1 ? {{2'bz, a[9:8]}} : 4'hz;\n"
                f"pad p{index}({name}, a[1:0] == 2 || a[7:5] == 0, {rng.choice(readable)});\n"
                f"bufif0 ({name}[3], {rng.choice(readable)}[0], a[1:0] != 1);"
            )
    declared = [
        f"reg [3:0] {n} = {rng.randrange(16)};" if n in readable else f"wire [3:0] {n};" for n in names
    ]
    body = "\n".join([*declared, *lines, f"assign y = {{{', '.join(reversed(names))}}};"])
    return f"module m{seed}({PORTS});\n{body}\nendmodule\n"


def design(modules):
    """`modules` has the text of each module by its name."""
    ports = PORTS.replace(f"[{Y_BITS - 1}:", f"[{Y_BITS * len(modules) - 1}:")
    inner = (
        f"{name} u{i}(clk, c2, c3, run, a, y[{i * Y_BITS} +: {Y_BITS}]);" for i, name in enumerate(modules)
    )
    return "\n".join([_PAD, *modules.values(), f"module top({ports});", *inner, "endmodule\n"])


def netlist_of(modules, c2=(1, 0), c3=(1, 0)):
    clocks = {"c2": tuple(map(Fraction, c2)), "c3": tuple(map(Fraction, c3))}
    return synthesize(Circuit({"top.v": design(modules)}, "top", "clk", clocks=clocks))


def in_sidelab(netlist, inputs):
    """The time of each tick, and `y` in it: (tick, bit)."""
    ticks, count = netlist.ticks, len(netlist.ticks.times[0])
    copies = [ticks.copies.get(net, (net,) * count) for net in netlist.hardware.wires["y"]]
    showing = Simulation(compile_kernel(netlist, 128, shown=tuple(np.transpose(copies).ravel().tolist())))
    plain, times, rows = Simulation(compile_kernel(netlist, 128)), [], []
    for cycle, word in enumerate(inputs):
        times += [cycle + part for part in ticks.times[showing.read(CYCLE)[0] if ticks.times[1:] else 0]]
        for simulation in (showing, plain):
            simulation.drive("a", word)
            simulation.drive("run", int(cycle > 0))
            simulation.run(1)
        rows += list(showing.read_bits(SHOWN)[0].reshape(count, -1))
        assert (plain.read_bits("y")[0] == rows[-1]).all()
    return times, np.array(rows)


def in_icarus(modules, inputs, times, c2=(1, 0), c3=(1, 0)):
    """`y` just after each of `times`, with x and z as zeros. Its clocks run by themselves."""
    clocks = []
    for name, timing in {"clk": (1, 0), "c2": c2, "c3": c3}.items():
        period, delay = Waveform(*map(Fraction, timing))
        level, first = Waveform(period, delay).level(0), delay % (period / 2) or period / 2
        clocks.append(
            f"reg {name} = {level}; initial begin #{first * _STEPS} "
            f"forever begin {name} = !{name}; #{period / 2 * _STEPS}; end end"
        )
    drives = "".join(f"@(posedge clk) begin a <= {word}; run <= 1; end\n" for word in inputs[1:])
    waits = np.diff([0, *(round(time * _STEPS) + 1 for time in times)])
    looks = "".join(f'#{wait} $fdisplay(f, "%b", y);\n' for wait in waits)
    bench = f"""module bench; {" ".join(clocks)} reg run = 0; reg [15:0] a = {inputs[0]}; integer f;
        wire [{Y_BITS * len(modules) - 1}:0] y; top top(clk, c2, c3, run, a, y);
        initial begin #1; {drives} end initial begin f = $fopen("y.txt"); {looks} $finish; end endmodule"""
    command = ["sh", "-c", "iverilog -g2005 -s bench all.v && vvp -n a.out"]
    (text,) = run_tool("Icarus", command, {"all.v": design(modules) + bench}, ["y.txt"])
    return np.array([np.frombuffer(line, np.uint8)[::-1] == ord("1") for line in text.split()])
