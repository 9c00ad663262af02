"""Multipliers and banks of registers, which loops stand for, against NumPy on the gates as written."""

from collections import Counter

import numpy as np
import pytest

from sidelab.lab.power.model import PowerModel
from sidelab.lab.sim.codegen.unit_calls import with_units
from sidelab.lab.sim.codegen.units import Unit
from sidelab.lab.sim.kernel import compile_kernel, widest_lanes
from sidelab.lab.sim.observing import with_observed_nets
from sidelab.lab.sim.simulation import Simulation
from support.naive import as_device, assert_naive_counts

MODEL = PowerModel(multiplier=3, logic=5, register=256)


def units(netlist, counted):
    """How many of each kind a kernel has, and how many gates it has left."""
    fewer, _ = with_units(*(with_observed_nets(netlist, counted, ())[:2] if counted else (netlist, {})))
    return Counter(type(m).__name__ for m in fewer.memories if isinstance(m, Unit)), len(fewer.gates)


def uneven(counted, rng, share):
    """Some nets weigh otherwise, and some not at all."""
    return {net: w + (draw < share) for net, w in counted.items() if (draw := rng.random()) > share / 2}


def operands(rng, lanes):
    def stimulus(cycle):
        extremes = {3: (1 << 40) - 1, 4: 0, 5: (1 << 40) - 1}
        changing = {8: "", 9: "b"}.get(cycle, "ab")
        return {
            port: rng.integers(1 << 40, size=lanes) * (cycle not in extremes) + extremes.get(cycle, 0)
            for port in changing
        }

    return stimulus


def multipliers(products):
    """Each of `products` is an expression with its width."""
    ports = "".join(f", output [{width - 1}:0] y{index}" for index, width in enumerate(products.values()))
    body = "".join(f"assign y{index} = {product};\n" for index, product in enumerate(products))
    return as_device(body, f"input clk, input [39:0] a, input [39:0] b{ports}")


@pytest.mark.usefixtures("any_processor")
def test_toggles_of_whole_signed_and_truncated_products(rng):
    netlist = multipliers(
        {"a[15:0] * b[15:0]": 32, "$signed(a[39:26]) * $signed(b[39:29])": 25, "b[28:16] * a[28:16]": 13}
    )
    counted = MODEL.weigh_nets(netlist)
    kinds, gates = units(netlist, counted)
    assert kinds == {"CountedArray": 3} and gates < 10
    assert_naive_counts(netlist, counted, 128, operands(rng, 128), range(12))


@pytest.mark.parametrize(
    "products",
    [
        {"a[11:0] * a[11:0]": 24, "a[21:12] * b[9:0]": 20, "a[21:12] * {b[39], b[8:0]}": 20},
        {"a[9:0] * b[11:0]": 22, "y0[20:11] * b[21:12]": 20, "(~a[29:20] * {1'b1, b[29:22], 1'b0}) >> 6": 20},
        pytest.param(
            {"a[31:0] * b[31:0]": 64, "a * b[12:0]": 53, "b[27:13] * a": 55}, marks=pytest.mark.slow
        ),
        pytest.param(
            {"$signed(a[19:0]) * $signed(b)": 70, "$signed(a[39:20]) * $signed({1'b0, b[15:0]})": 30},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_toggles_of_products_that_share_gates_or_have_lost_some(products, rng):
    netlist = multipliers(products)
    counted = MODEL.weigh_nets(netlist)
    for weights in (counted, uneven(counted, rng, 0.04)):
        assert units(netlist, weights)[0]["CountedArray"] >= 2
        assert_naive_counts(netlist, weights, 128, operands(rng, 128), range(12))


@pytest.mark.usefixtures("any_processor")
def test_products_of_several_words_equal_pythons(rng):
    products = {"{a, b} * {b[29:0], a}": 150, "$signed({a, b[9:0]}) * $signed(b[34:0])": 100, "a * b": 40}
    netlist = multipliers(products | {"$signed(a[16:0]) * $signed(b[16:0])": 34, "a[15:0] * b[15:0]": 32})
    assert units(netlist, {})[0] == {"WordProduct": 5}
    simulation = Simulation(compile_kernel(netlist, 128))
    a, b = (np.append(rng.integers(1 << 40, size=125), [0, 1 << 16, 2**40 - 1]).astype(object) for _ in "ab")
    simulation.drive("a", a)
    simulation.drive("b", b)
    simulation.run(1)

    def signed(values, bits):
        return (values + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)

    expected = [
        (a << 40 | b) * (b % 2**30 << 40 | a),
        signed(a << 10 | b % 1024, 50) * signed(b, 35) % 2**100,
        a * b % 2**40,
        signed(a, 17) * signed(b, 17) % 2**34,
        a % 2**16 * (b % 2**16),
    ]
    assert [simulation.read(f"y{index}").tolist() for index in range(5)] == [
        each.tolist() for each in expected
    ]


def test_a_signed_product_leaves_no_array_for_its_highest_bit(rng):
    netlist = as_device(
        """reg [33:0] p = 0; assign y = p;
        always @(posedge clk) if (a[39]) p <= $signed(a[16:0]) * $signed({1'b0, b[15:0]});""",
        "input clk, input [39:0] a, input [39:0] b, output [33:0] y",
    )
    assert units(netlist, {})[1] < 40
    assert_naive_counts(netlist, MODEL.weigh_nets(netlist), 128, operands(rng, 128), range(12))


BANK_PORTS = (
    "input clk, input [3:0] w, input [3:0] r, input [3:0] s, input [3:0] e, input [15:0] d, output [31:0] y"
)
BANKS = {
    "two reads, of which one holds": """
        reg [8:0] m [0:15]; reg [8:0] q = 0;
        always @(posedge clk) begin if (e[0]) m[w] <= d; if (e[1]) q <= m[r]; end
        assign y = {q, m[s]};""",
    "addresses outside, and a word that is read directly": """
        reg [9:0] m [2:12];
        always @(posedge clk) if (!e[0]) m[w] <= {1'b1, ~d[3:0], d[0], 1'b0, d[6:4]};
        assign y = {m[r], m[5], m[{s[3:1], r[0]}]};""",
    "byte enables, and data from the array itself": """
        reg [15:0] m [0:7];
        always @(posedge clk) begin
            if (e[0]) m[w[2:0]][7:0] <= d[7:0];
            if (e[1]) m[w[2:0]][15:8] <= m[s[2:0]][15:8] + d[15:8];
        end
        assign y = m[r[2:0]];""",
    "registers with enables of their own, and ANDs and ORs": """
        reg [7:0] r0 = 1, r1 = 2, r2 = 3, r3 = 4, r4 = 5;
        always @(posedge clk) begin
            if (w[0]) r0 <= d; if (w[1]) r1 <= d; if (w[2]) r2 <= d; if (!w[3]) r3 <= d; if (w[0]) r4 <= d;
        end
        assign y[7:0] = {8{r[0]}} & r0 | {8{r[1]}} & r1 | {8{r[2]}} & r2 | {8{r[3]}} & r3;
        assign y[31:8] = s[0] ? r4 : s[1] ? r1 : r2;""",
    "an address from the array itself": """
        reg [7:0] m [0:7];
        always @(posedge clk) if (e[0]) m[w[2:0]] <= d;
        wire [7:0] first = m[r[2:0]];
        assign y = {first[0] ? first : 8'd0, m[{first[1], s[1:0]}]};""",
}


def accesses(rng, lanes):
    """Turns in which the lanes are in step, in which some ports differ, and in which nothing changes."""

    def stimulus(cycle):
        common = "wrse" if cycle % 24 < 14 else rng.choice(list("wrse"), 2)
        drawn = {p: np.resize(rng.integers(16, size=1 if p in common else lanes), lanes) for p in "wrse"}
        drawn["d"] = rng.integers(1 << 16, size=lanes)
        if cycle % 2:
            drawn["r"] = 1 << drawn["r"] % 4
        return {port: values for port, values in drawn.items() if rng.random() < 0.7 and cycle % 12 < 10}

    return stimulus


@pytest.mark.parametrize("name", BANKS)
def test_toggles_of_banks(name, rng):
    netlist = as_device(BANKS[name], BANK_PORTS)
    counted = MODEL.weigh_nets(netlist)
    assert units(netlist, counted)[0]["Bank"] >= 1
    for weights in (counted, uneven(counted, rng, 0.01)):
        assert_naive_counts(netlist, weights, 128, accesses(rng, 128), range(96))


@pytest.mark.usefixtures("any_processor")
def test_a_bank_leaves_only_its_decoder_and_sees_changes_from_outside(rng):
    netlist, lanes = as_device(BANKS["two reads, of which one holds"], BANK_PORTS), min(256, widest_lanes())
    counted = MODEL.weigh_nets(netlist)
    assert max(units(netlist, counted)[1], units(netlist, {})[1]) < 70
    assert_naive_counts(netlist, counted, lanes, accesses(rng, lanes), range(48))
    simulation = Simulation(compile_kernel(netlist, lanes))
    simulation.drive("s", 9)
    simulation.run(2)
    simulation.write("m[9]", 77, [5])
    simulation.run(1)
    assert {lane: y for lane, y in enumerate(simulation.read("y")) if y} == {5: 77}
