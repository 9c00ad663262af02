"""Random VHDL with the ports of `many_modules`, and its outputs in GHDL's own simulation."""

import random
import re

import numpy as np

from sidelab.lab.support.tools import run_tool
from sidelab.lab.verilog.ghdl import Ghdl
from sidelab.lab.verilog.vhdl import write_verilog
from support.many_modules import Y_BITS, in_sidelab

IEEE = "library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all;"
_VECTOR = "std_logic_vector"


def entity(name, declarations, body):
    """It has `ua`, `ub`, `sa` and `sb`, the inputs as numbers."""
    return f"""{IEEE}
entity {name} is port (clk, rst: in std_logic; a, b: in {_VECTOR}(63 downto 0);
    y: out {_VECTOR}({Y_BITS - 1} downto 0)); end;
architecture rtl of {name} is
    signal ua, ub: unsigned(63 downto 0); signal sa, sb: signed(63 downto 0);
    {declarations}
begin
    ua <= unsigned(a); ub <= unsigned(b); sa <= signed(a); sb <= signed(b);
    {body}
end;
"""


def random_entity(seed):
    rng = random.Random(seed)
    widths = [rng.choice([1, 3, 7, 8, 13, 33, 40]) for _ in range(3)]

    def small(bits):
        low = rng.randrange(60)
        return f"to_integer(u{rng.choice('ab')}({low + bits - 1} downto {low}))"

    def condition(depth):
        kind, bits = rng.choice(["signed", "unsigned"]), rng.choice([2, 5, 34])
        left, right = (f"{kind}({number(bits + extra, depth)})" for extra in (0, rng.randrange(2)))
        return f"{left} {rng.choice(['<', '<=', '>', '>=', '=', '/='])} {right}"

    def number(bits, depth):
        """An unsigned of this width."""
        if not depth:
            low, index = rng.randrange(65 - bits), rng.randrange(3)
            constant = f'unsigned\'("{rng.getrandbits(bits):0{bits}b}")'
            inputs = [f"u{name}({low + bits - 1} downto {low})" for name in "ab"]
            return rng.choice(
                [*inputs, *inputs, f"resize(r{index}, {bits})", f"({constant} xor {inputs[0]})"]
            )
        kind = rng.choice(["signed", "unsigned"])
        x, z = (f"{kind}({number(bits, depth - 1)})" for _ in range(2))
        narrow = f"{kind}({number(min(bits, 6), depth - 1)})"
        divisor = f"({kind}({number(3, 0)}) & '1')"
        forms = [
            *(f"{x} {operator} {z}" for operator in ("+", "-", "and", "or", "xor", "nand", "nor", "xnor")),
            *(f"{narrow} {operator} {divisor}" for operator in ("*", "/", "mod", "rem")),
            *(f"shift_{side}({x}, {small(3)})" for side in ("left", "right")),
            *(f"rotate_{side}(unsigned({x}), {rng.randrange(bits)})" for side in ("left", "right")),
            *(f"abs signed({x})", f"-signed({x})", f"not {x}", f"{x} + {rng.randrange(2)}", narrow),
            *(f"pick({condition(depth - 1)}, unsigned({x}), unsigned({z}))", f"{narrow} & {x}"),
            *(f"words({small(3)})", f"TABLE({small(3)})"),
        ]
        return f"unsigned(resize({rng.choice(forms)}, {bits}))"

    def update(index):
        def assigned():
            return f"r{index} <= {number(widths[index], 2)};"

        choices = "".join(
            f"when {value} => {assigned()} " for value in rng.sample(range(4), rng.randint(1, 3))
        )
        return rng.choice(
            [
                assigned(),
                f"if {condition(1)} then {assigned()} elsif {condition(0)} then {assigned()} end if;",
                f"case {small(2)} is {choices} when others => {rng.choice([assigned(), 'null;'])} end case;",
                f"r{index}({small(3)} mod {widths[index]}) <= a({small(4)});",
            ]
        )

    table = ", ".join(f'x"{rng.getrandbits(40):010x}"' for _ in range(8))
    declarations = [
        "function pick(c: boolean; p, q: unsigned) return unsigned is",
        "begin if c then return p; else return q; end if; end;",
        f"type rows is array ({rng.choice(['0 to 7', '7 downto 0'])}) of unsigned(39 downto 0);",
        f"constant TABLE: rows := ({table}); signal words: rows := TABLE;",
    ]
    body = [
        "process (clk) begin if rising_edge(clk) then",
        f"if a(0) = '1' then words({small(3)}) <= {number(40, 1)}; end if; end if; end process;",
        f"y <= {_VECTOR}(resize(r0 & r1 & r2 & {number(8, 2)}, {Y_BITS}));",
    ]
    for index, bits in enumerate(widths):
        first, cleared = (f'"{rng.getrandbits(bits):0{bits}b}"' for _ in range(2))
        declarations.append(f"signal r{index}: unsigned({bits - 1} downto 0) := {first};")
        reset, step = f"if rst = '1' then r{index} <= {cleared};", update(index)
        styles = [
            f"{reset} elsif rising_edge(clk) then {step} end if;",
            f"if clk'event and clk = '1' then {reset} else {step} end if; end if;",
            f"if rising_edge(clk) then {step} end if;",
        ]
        body.append(f"process (clk, rst) begin {rng.choice(styles)} end process;")
    return entity(f"random_{seed}", "\n".join(declarations), "\n".join(body))


def in_sidelab_from_vhdl(entities, inputs):
    def verilog(name, text):
        return write_verilog(Ghdl({f"{name}.vhd": text.encode()}, [f"{name}.vhd"], name, {}), name)

    return in_sidelab({name: verilog(name, text) for name, text in entities.items()}, inputs, ".v")


def in_ghdl(entities, inputs):
    """As `many_modules.in_icarus`."""
    edge = "wait for 20 ns; clk <= '1'; wait for 20 ns; clk <= '0'; wait for 1 ns;"
    steps = (
        f'a <= x"{a:016x}"; b <= x"{b:016x}"; wait for 20 ns; write(l, to_string(y)); writeline(f, l); {edge}'
        for a, b in inputs.tolist()
    )
    instances = (
        f"u{i}: entity work.{name} port map (clk, rst, a, b, y({(i + 1) * Y_BITS - 1} downto {i * Y_BITS}));"
        for i, name in enumerate(entities)
    )
    bench = f"""{IEEE} use std.textio.all; entity bench is end; architecture t of bench is
        signal clk, rst: std_logic := '0'; signal a, b: {_VECTOR}(63 downto 0) := (others => '0');
        signal y: {_VECTOR}({Y_BITS * len(entities) - 1} downto 0);
        begin {" ".join(instances)}
        process file f: text open write_mode is "y.txt"; variable l: line; begin
        wait for 1 ns; rst <= '1'; {edge} {edge} rst <= '0'; {" ".join(steps)} wait; end process; end;"""
    command = [
        "ghdl",
        "-c",
        "--std=08",
        "-frelaxed",
        "-fsynopsys",
        "all.vhd",
        "-r",
        "bench",
        "--ieee-asserts=disable",
    ]
    (lines,) = run_tool("GHDL", command, {"all.vhd": "".join(entities.values()) + bench}, ["y.txt"])
    rows = [int(re.sub(b"[^01]", b"0", line), 2) for line in lines.split()]
    mask = (1 << Y_BITS) - 1
    return np.array([[row >> Y_BITS * i & mask for i in range(len(entities))] for row in rows], object)


def differing(entities, inputs):
    ours, theirs = in_sidelab_from_vhdl(entities, inputs), in_ghdl(entities, inputs)
    assert (theirs != theirs[0]).any(axis=0).all()
    return [name for name, wrong in zip(entities, (ours != theirs).T, strict=True) if wrong.any()]
