"""The assembler, formulas, scheduler and recodings, and the manual's example."""

import re
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sidelab.gateware.curve.assembler import assemble
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.fields import PrimeField
from sidelab.gateware.curve.formula import Formula
from sidelab.gateware.curve.inversion import emit_inversion
from sidelab.gateware.curve.isa import INSTRUCTIONS
from sidelab.gateware.curve.listing import Listing
from sidelab.gateware.curve.recodings import RECODINGS, scalar_of
from sidelab.gateware.curve.scheduler import schedule
from sidelab.targets.ecc.chains import chain_scalar, find_chain, longest_chain
from sidelab.targets.ecc.curves import CURVES
from support.curve_bench import curve_bench
from support.paths import ROOT

MANUAL = ROOT / "docs/curve-accelerator.md"
NAMES = st.sampled_from(["a", "b", "c", "d"])
EXPRESSIONS = st.recursive(
    NAMES,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("({} * {})".format, st.integers(1, 9), inner)
        | st.builds("({} ** {})".format, inner, st.integers(1, 3))
        | st.builds("(-{})".format, inner)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize("name", ["binary", "p192", "naf4"])
@given(lines=st.lists(st.tuples(NAMES, EXPRESSIONS), min_size=1, max_size=6), seed=st.integers(2, 2**64))
@example(lines=[("c", "a"), ("a", "b"), ("b", "c")], seed=2)
@example(lines=[("c", "a * b"), ("d", "a + a"), ("a", "a * b")], seed=2)
def test_a_formula_means_the_same_in_python_and_on_the_core(name, design, lines, seed):
    target = design(name)
    config, field = target.config, target.group.field
    inputs = {name: pow(seed, 100 + place, field.modulus) for place, name in enumerate("abcd")}
    expected = dict(inputs)
    for result, expression in lines:
        expected[result] = eval(expression, {}, expected) % field.modulus
    formula = Formula("\n".join(f"{a} = {b}" for a, b in lines), " ".join({result for result, _ in lines}))
    assert inputs | formula.evaluate(field, inputs) == expected

    listing, bench = Listing(config), curve_bench(config)
    listing.declare(*inputs)
    listing.emit("go:")
    listing.compute(formula)
    listing.emit("HALT")
    stored = {name: config.to_montgomery(field, value) for name, value in inputs.items()}
    bench.load(listing.assemble(), field, stored | {"zero": 0})
    assert bench.run("go") == listing.schedule_of(formula).cycles + config.words + 3
    assert all(bench.get(name) == config.to_montgomery(field, expected[name]) for name in inputs)


@pytest.mark.parametrize("prime", [3, 5, 7, 131, 257, 65537, 2**127 - 1, 2**255 - 19, CURVES["p256"].order])
def test_inversion_modulo_any_prime(prime):
    config, field = Config(), PrimeField(prime)
    listing, bench = Listing(config), curve_bench(config)
    listing.emit("go:", "CALL invert", "HALT")
    emit_inversion(listing, field)
    bench.load(listing.assemble(), field, {"zero": 0, "inverse": config.to_montgomery(field, 2)})
    bench.run("go")
    assert bench.get("inverse") == config.to_montgomery(field, (prime + 1) // 2)


def test_more_multipliers_make_a_shorter_schedule(design):
    double = design("hecc").model.double
    cycles = [
        schedule(double, Config(127, multipliers=n, blocks=1, registers=64), 40).cycles for n in (1, 2, 4)
    ]
    assert cycles[0] > 1.8 * cycles[1] > 1.8 * 1.5 * cycles[2]
    with pytest.raises(ValueError, match="temporary registers"):
        schedule(double, Config(127), 3)


@pytest.mark.parametrize(
    "source, message",
    [
        ("FLY", "line 1 .*unknown instruction 'FLY'"),
        (".reg a\n\nREAD a, b", "line 3 .*unknown register 'b'; valid: a"),
        (".reg a\nREAD a", "READ takes register, register"),
        (".reg a\nREAD a[d], a", r"unknown register 'a\[0\]'"),
        (".reg a, a", "declared twice"),
        (".reg a[3]", "expected a name"),
        (".reg a[16], b[16], c", "no room for c"),
        ("x:\nx: HALT", "defined twice"),
        ("JMP nowhere", "unknown label"),
        ("LAUNCH mul1", "unknown unit 'mul1'; valid: add, mul0"),
        ("SETC 0", "from 1 to 511"),
        ("CMPD 32", "from -32 to 31"),
        ("SET value", "can only be tested"),
        ("HALT\n" * 1025, "1025 instructions"),
    ],
    ids=lambda text: text[:20],
)
def test_the_assembler_names_the_mistake(source, message):
    with pytest.raises(ValueError, match=message):
        assemble(source, Config())


def test_the_assembler_takes_source_as_editors_save_it():
    plain = assemble(".reg a[2], b\ngo: READ a[1^d], b\nCMPD -1\nJMP go", Config())
    saved = assemble(
        "\ufeff.REG a[2] ,b ; é\r\n\r\ngo :\r\n\tread\ta[1^d],b \r\n cmpd -1;\r\njmp go\r\n", Config()
    )
    assert plain.words == saved.words == (0b00_1000001_0000010, 0b110011_0000_111111, 0b1000 << 12)


@pytest.mark.parametrize(
    "text, message",
    [
        ("r = a / b", "cannot compute a / b"),
        ("r = a + 1", "cannot compute 1"),
        ("r += a", "not of the form"),
        ("r = (", "line 1"),
        ("s = a", "never assigns r"),
    ],
)
def test_a_bad_formula_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Formula(text, "r")


@pytest.mark.parametrize("name", RECODINGS)
@given(k=st.integers(1, 2**256), coins=st.randoms())
def test_digits_spell_the_scalar(name, k, coins):
    recoding = RECODINGS[name]
    digits = recoding.digits(k, iter(lambda: coins.getrandbits(1), None))
    assert scalar_of(digits) == k
    assert digits[0] > 0 and len(digits) <= k.bit_length() + 1
    added = [place for place, digit in enumerate(reversed(digits)) if digit % 2]
    assert all(abs(digits[-1 - place]) < 2 * recoding.table_size for place in added)
    if name.startswith("naf"):
        assert all(later - earlier >= recoding.width for earlier, later in pairwise(added))
    if recoding.fixed:
        assert len({place // recoding.width for place in added}) == len(added)


def test_every_short_scalar_has_a_chain_within_the_limit():
    for k in range(1, 4096):
        assert chain_scalar(find_chain(k, 256, longest_chain(k.bit_length()))) == k


def test_the_manual_lists_every_instruction():
    assert set(re.findall(r"^\| `([A-Z]+)\b", MANUAL.read_text(encoding="utf-8"), re.MULTILINE)) >= set(
        INSTRUCTIONS
    )
