"""Gadgets whose security is published, and the traps of proving from samples."""

import pytest

from sidelab.campaigns.core.groups import Groups
from sidelab.campaigns.locate.proving import judge_gadget, make_prover
from sidelab.lab.probing.proofs import UNKNOWN, Argument, Decision
from sidelab.lab.sim.loaded import loaded
from support.own_designs import MASKED

BODY = """
module d(input clk, input [31:0] k0, k1, p, input [3:0] u0, u1, input [2:0] v0, v1, input [1:0] w0, w1, m,
         input r, s, n, output [17:0] y);
    reg rare, old, first, second, masked, stale, reused, both, biased, by_public, once, twice, ranged;
    reg [3:0] sum; reg [2:0] wide; reg rare_public;
    always @(posedge clk) begin
        rare <= &k0[7:0] & &k1[7:0];
        rare_public <= p[11:0] == 12'h5a3 & (k0[0] ^ k1[0]);
        old <= r;
        first <= k0[0] ^ r; second <= k1[0] ^ r; stale <= k1[0] ^ old;
        masked <= ^{k0, k1, s};
        once <= k0[1] ^ k1[1] ^ n; twice <= n;
        biased <= k0[1] ^ k1[1] ^ m[0];
        by_public <= k0[1] ^ k1[1] ^ p[0];
        sum <= u0 + u1; wide <= v0 ^ v1; ranged <= &(w0 ^ w1);
    end
    assign y = {rare, old, first, second, masked, stale, biased, by_public, once, twice, ranged, sum, wide}
        ^ rare_public;
endmodule
"""
PORTS = """
k = { role = "secret", shares = ["k0", "k1"] }
u = { role = "secret", shares = ["u0", "u1"], modulus = 16 }
v = { role = "secret", shares = ["v0", "v1"], modulus = 5 }
w = { role = "secret", shares = ["w0", "w1"], range = [0, 2] }
m = { role = "random", range = [0, 2] }
p = "public"
n = "random"
r = "fresh"
s = "fresh"
y = "output"
"""


def plan(folder, verilog, ports, cycles, **options):
    (folder / "d.v").write_text(verilog)
    core = f'[core]\nfiles = ["d.v"]\ntop = "d"\nclock = "clk"\ncycles = {cycles}\n'
    (folder / "d.toml").write_text(f"{core}[ports]\n{ports}")
    return Groups.plan(str(folder / "d.toml"), None, {"seed": 1, **options})


@pytest.fixture(scope="module")
def observe(tmp_path_factory):
    groups = plan(tmp_path_factory.mktemp("proofs"), BODY, PORTS, 3)
    declared = loaded(groups.experiment.target.design).netlist.declared

    def observe(text):
        """`name@cycle` for each wire, in cycle 1 by default."""
        wires = [(*word.split("@"), 1)[:2] for word in text.split()]
        return [(net, int(cycle)) for name, cycle in wires for net in declared[name]]

    observe.prover = make_prover(groups)
    return observe


def leak(*secrets, publics=()):
    return Decision(False, Argument.ENUMERATION, secrets, publics)


@pytest.mark.parametrize(
    ("seen", "decision"),
    [
        ("k0 u0 v1 w0 first", Decision(True, Argument.SHARES)),
        ("masked", Decision(True, Argument.MASKS)),
        ("masked k0 masked@2", Decision(True, Argument.MASKS)),
        ("masked s@0", UNKNOWN),
        ("k0 k1", leak("k")),
        ("first second", leak("k")),
        ("first second@2", Decision(True, Argument.MASKS)),
        ("first stale@2", leak("k")),
        ("rare", leak("k")),
        ("rare_public", leak("k", publics=("p",))),
        ("by_public", leak("k", publics=("p",))),
        ("once once@2", Decision(True, Argument.MASKS)),
        ("once twice@3", leak("k")),
        ("sum", leak("u")),
        ("wide", leak("v")),
        # These leak, or not, through values that a range excludes.
        ("biased", UNKNOWN),
        ("ranged", UNKNOWN),
        ("first@4", UNKNOWN),
    ],
)
def test_a_set_is_decided(observe, seen, decision):
    assert observe.prover.decide([observe(seen)]) == [decision]


def test_arithmetic_shares_are_not_taken_bit_by_bit(observe):
    u0, u1, v0, v1 = map(observe, ["u0", "u1", "v0", "v1"])
    sets = [[u0[0], u1[1]], [u0[3], u1[0]], [u0[0], u1[0]], [v0[0], v1[2]]]
    assert [each.secure for each in observe.prover.decide(sets)] == [True, True, False, False]


def test_a_leak_shrinks_to_its_cause(observe):
    assert observe.prover.shrink(observe("masked first u0 second old@2")[:-1]) == tuple(
        observe("first second")
    )


def test_without_steps_only_shares_are_counted(observe):
    decisions = observe.prover.decide(map(observe, ["first", "masked", "sum"]), steps=0)
    assert [each.secure for each in decisions] == [True, None, None]


def test_public_values_can_be_held(tmp_path):
    verilog = """module d(input clk, input a0, a1, input [7:0] p, output reg y);
        always @(posedge clk) y <= p == 8'h5a & (a0 ^ a1); endmodule"""
    ports = 'a = { role = "secret", shares = ["a0", "a1"] }\np = "public"\ny = "output"\n'
    for public, secure in (("5a", False), ("5b", True)):
        groups = plan(tmp_path, verilog, ports, 1, inputs=[{"p": public}])
        (y,) = loaded(groups.experiment.target.design).netlist.declared["y"]
        assert make_prover(groups, hold_public=True).decide([[(y, 1)]])[0].secure is secure
        assert make_prover(groups).decide([[(y, 1)]]) == [UNKNOWN]


def test_nothing_is_proved_without_the_generator():
    assert make_prover(Groups.plan(MASKED, None, {"seed": 1, "generator": False})) is None


def test_nothing_is_proved_once_the_duration_depends_on_data(tmp_path):
    verilog = """module d(input clk, input [31:0] a0, a1, output reg y, output done);
        reg [2:0] n = 0; always @(posedge clk) begin n <= n + 1; y <= a0[0]; end
        assign done = n == 7 | n == 6 & &a0; endmodule"""
    (tmp_path / "d.v").write_text(verilog)
    (tmp_path / "d.toml").write_text(
        '[core]\nfiles = ["d.v"]\ntop = "d"\nclock = "clk"\ndone = "done"\n'
        '[ports]\na = { role = "secret", shares = ["a0", "a1"] }\ny = "output"\n'
    )
    groups = Groups.plan(str(tmp_path / "d.toml"), None, {"seed": 1})
    prover, (y,) = make_prover(groups), loaded(groups.experiment.target.design).netlist.declared["y"]
    assert [each.secure for each in prover.decide([[(y, 1)], [(y, 2)]])] == [True, None]
    assert prover.unrolling.count_cycles() is None


def multiplier(kind, shares):
    """The Verilog of an AND gadget, and its latency."""
    pairs = [(i, j) for i in range(shares) for j in range(shares) if i != j]
    registers, terms = {}, [[] for _ in range(shares)]

    def register(value):
        return registers.setdefault(value, f"q{len(registers)}")

    for i in range(shares):
        terms[i].append(register(f"a[{i}] & b[{i}]"))
    for i, j in pairs:
        r = f"r[{[pair for pair in pairs if pair[0] < pair[1]].index((min(i, j), max(i, j)))}]"
        if kind == "hpc2":
            terms[i] += [
                register(f"~a[{i}] & {register(r)}"),
                register(f"a[{i}] & {register(f'b[{j}] ^ {r}')}"),
            ]
        elif kind == "isw":
            terms[i].append(f"(a[{i}] & b[{j}] ^ {r})")
        else:
            terms[i].append(register(f"a[{i}] & b[{j}] ^ {r}"))
    sums = [" ^ ".join(each) for each in terms]
    sums = [*map(register, sums)] if kind == "dom-registered" else sums
    body = "".join(f"reg {q}; always @(posedge clk) {q} <= {value};\n" for value, q in registers.items())
    width = f"[{shares - 1}:0]"
    ports = f"input clk, input {width} a, b, input [{len(pairs) // 2 - 1}:0] r, output {width} c"
    verilog = f"module d({ports});\n{body}assign c = {{{', '.join(reversed(sums))}}};\nendmodule\n"
    return verilog, 2 if kind in ("hpc2", "dom-registered") else 1


@pytest.mark.parametrize(
    ("kind", "shares", "with_glitches", "without"),
    [
        ("dom", 2, (True, False, False), (True, True, False)),
        pytest.param("dom-registered", 3, (True, True, False), (True, True, False), marks=pytest.mark.slow),
        ("isw", 2, (False, False, False), (True, True, False)),
        ("hpc2", 2, (True, False, True), (True, True, True)),
        pytest.param("hpc2", 3, (True, False, True), (True, True, True), marks=pytest.mark.slow),
    ],
)
def test_known_gadgets_are_ni_sni_and_pini_as_published(tmp_path, kind, shares, with_glitches, without):
    verilog, cycles = multiplier(kind, shares)
    roles = {"a": "secret", "b": "secret", "c": "output"}
    ports = "".join(f'{name} = {{ role = "{role}", shares = {shares} }}\n' for name, role in roles.items())
    groups = plan(tmp_path, verilog, ports + 'r = "fresh"\n', cycles)
    prover = make_prover(groups)
    assert judge_gadget(groups, prover, True, False) == (shares - 1, *with_glitches)
    assert judge_gadget(groups, prover, False, False) == (shares - 1, *without)
