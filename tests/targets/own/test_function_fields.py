"""Shares, ranges and vectors as a C function's arguments, calls that prepare them, and expected results."""

from types import SimpleNamespace

import numpy as np
import pytest

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.locate import locate
from sidelab.campaigns.run import run
from sidelab.lab.bench import open_bench
from sidelab.lab.chipwhisperer.virtual.board import SimulatedBoard
from sidelab.lab.errors import SidelabError
from sidelab.targets.registry import load_target
from support.serial import ask


@pytest.fixture
def described(tmp_path):
    def write(code, table):
        (tmp_path / "f.c").write_text(f"#include <stdint.h>\n{code}")
        (tmp_path / "f.toml").write_text(f'[firmware]\nfiles = ["f.c"]\nfunction = "f"\n{table}')
        return tmp_path / "f.toml"

    return write


LAYOUTS = """
int f(uint8_t key[3][5], const int16_t poly[4][2], uint16_t sum[2][4], uint8_t *c0, int8_t small, uint32_t a0,
      uint32_t a1, uint64_t b0, uint64_t b1, uint64_t *b, uint8_t *c1, uint32_t *seen) {
    for (int i = 0; i < 5; i++) key[2][i] ^= i;
    for (int i = 0; i < 4; i++) sum[0][i] = (poly[i][0] + 3329 + small) % 3329, sum[1][i] = poly[i][1];
    *c0 = a0, *c1 = a1, *b = b0 ^ b1, *seen = a1;
    return small < 0 ? -1 : 0;
}"""
ARGUMENTS = """arguments = [
    { name = "key", role = "secret", bytes = 5, shares = 3, in_place = true },
    { name = "poly", role = "secret", bytes = 8, count = 4, modulus = 3329, shares = 2, interleaved = true },
    { name = "sum", role = "output", bytes = 8, count = 4, modulus = 3329, shares = 2 },
    { name = "c0", share_of = "c", role = "output", bytes = 1, modulus = 256 },
    { name = "small", role = "public", bits = 8, range = [-1, 6] },
    { name = "a0", share_of = "a", role = "secret", bits = 32, modulus = 0x1_0000_0000 },
    { name = "a1", share_of = "a", bits = 32 },
    { name = "b0", share_of = "b", role = "secret", bits = 64 },
    { name = "b1", share_of = "b", bits = 64 },
    { name = "joined", role = "output", bytes = 8 },
    { name = "c1", share_of = "c", bytes = 1 },
    { name = "seen", role = "output", bytes = 4, random = true },
]
returns = { bits = 32, expect = 0 }"""


def check_layouts(answers):
    for answer in answers:
        given, got = answer.inputs, answer.outputs
        assert answer.status == ("rejected" if given["small"] == 0xFF else "ok")
        if answer.status == "ok":
            assert given["small"] <= 6 and got["c"] == given["a"] % 256
            assert got["key"] == bytes(byte ^ i for i, byte in enumerate(given["key"]))
            assert got["sum"].tolist() == ((given["poly"] + given["small"]) % 3329).tolist()
            assert got["joined"] == given["b"].to_bytes(8, "little")


def test_every_layout_of_shares(described):
    target = load_target(described(LAYOUTS, ARGUMENTS))
    answers = run(target, 40, seed=1, jobs=1).results
    check_layouts(answers)
    masks = [answer.outputs["seen"] for answer in answers if answer.status == "ok"]
    assert len(set(masks)) == len(masks) < 40

    experiment = Experiment.plan(target, {"seed": 1, "inputs": [{"small": 1}]})
    columns = experiment.columns(range(4))
    pairs = experiment.consecutive(range(4), columns, experiment.columns_before(range(4), columns))
    alone = experiment.execute(experiment.executions(range(4), columns))
    assert [each.outputs for each in experiment.execute(pairs)] == [each.outputs for each in alone]


def test_a_board_gets_shares_too(described):
    target = load_target(described(LAYOUTS, ARGUMENTS))
    board, link = SimulatedBoard(target.design), target.link()
    board.configure()
    board.advance(5000, measured=False)
    link._ask = lambda command, data, *_: ask(board, command, data)[0]
    link._seconds = lambda _: 0
    experiment = Experiment.plan(target, {"seed": 1, "inputs": [{"small": 2}, {"small": 2}, {"small": -1}]})
    for index in (0, 0, 2):
        execution = experiment.execution(index)
        link.load(execution)
        link._serial = SimpleNamespace(
            read_acknowledgement=lambda _, seed=execution.entropy: ask(board, "x", seed)[0][0]
        )
        (simulated,) = experiment.execute([execution])
        assert link.finish(execution, 0) == (simulated.status, simulated.outputs)


FRESH = """
uint32_t f(uint8_t *copy, const uint16_t *masks, const uint8_t *odd, uint32_t r, uint32_t coins) {
    __builtin_memcpy(copy, masks, 6), __builtin_memcpy(copy + 6, odd, 3), copy[9] = coins;
    return r;
}"""
FRESH_ARGUMENTS = """arguments = [
    { name = "copy", role = "output", bytes = 10 },
    { name = "masks", role = "fresh", bytes = 6, count = 3, modulus = 3329 },
    { name = "odd", role = "fresh", bytes = 3 },
    { name = "r", role = "fresh", bits = 32 },
    { name = "coins", role = "random", bits = 32 },
]
returns = { bits = 32 }"""


def test_fresh_bits_follow_the_generator(described):
    target = load_target(described(FRESH, FRESH_ARGUMENTS))
    on, off = (run(target, 20, seed=1, jobs=1, generator=generator).results for generator in (True, False))
    assert len({each.outputs["result"] for each in on}) == len({e.outputs["copy"][6:9] for e in on}) == 20
    masks = np.array([np.frombuffer(each.outputs["copy"], "<u2", 3) for each in on])
    assert 3000 < masks.max() < 3329 and list(on[0].inputs) == ["coins"]
    for each in off:
        assert each.outputs == {"copy": bytes(9) + bytes([each.inputs["coins"] % 256]), "result": 0}


def test_a_signed_number_may_be_given_as_negative(described):
    table = 'arguments = [{ name = "x", role = "secret", bits = 16, signed = true }]\nreturns = { bits = 32 }'
    target = described("int f(int16_t x) { return -x; }", table)
    answers = run(target, inputs=[{"x": -3}, {"x": "fffb"}], jobs=1).results
    assert [answer.outputs["result"] for answer in answers] == [3, 5]


def test_a_wrong_sharing_is_refused(described):
    wrong = ARGUMENTS.replace("shares = 2, interleaved = true", "shares = 2")
    with pytest.raises(SidelabError, match="shares of the output sum join to a value that changes"):
        run(described(LAYOUTS, wrong), seed=1)


def test_so_it_is_if_the_function_unmasks_its_output(described):
    code = (
        "uint32_t f(const uint32_t key[2][2]) { return (key[0][0] ^ key[0][1]) + (key[1][0] ^ key[1][1]); }"
    )
    table = (
        'returns = { bits = 32 }\narguments = [{ name = "key", role = "secret", bytes = 8, shares = 2%s }]'
    )
    with pytest.raises(SidelabError, match="output result has no shares and changes with the masks"):
        run(described(code, table % ""), seed=1)
    key = bytes([1, 0, 0, 0, 2, 0, 0, 0])
    right = described(code, table % ", interleaved = 4")
    assert run(right, inputs={"key": key}, jobs=1).results[0].outputs == {"result": 3}


# It gives back one share through memory and the other in a register, and keeps them apart itself.
APART = """__asm__(".globl f; f: nop; nop; sw a1, (a2); nop; nop; nop; %s; nop; nop; nop; ret;"
                  "nop; nop; nop; nop");"""
APART_ARGUMENTS = """arguments = [
    { name = "a0", share_of = "a", role = "secret", bits = 32 }, { name = "a1", share_of = "a", bits = 32 },
    { name = "c0", share_of = "c", role = "secret-output", bytes = 4 },
    { name = "b0", share_of = "b", role = "secret", bits = 8 }, { name = "b1", share_of = "b", bits = 8 },
    { name = "k", role = "secret", bytes = 16, shares = 2, in_place = true },
    { value = 1 }, { name = "y", share_of = "d", role = "secret", bits = 32 },
    { name = "d0", share_of = "d", bits = 32 },
]
returns = { name = "c1", share_of = "c", bits = 32 }
"""


@pytest.mark.parametrize(
    ("cpu", "planted"),
    [
        ("standard", "nop"),
        ("standard", "mv t3, a3; mv t4, a4"),
        pytest.param("lite", "nop", marks=pytest.mark.slow),
        pytest.param("minimal", "nop", marks=pytest.mark.slow),
    ],
)
def test_the_caller_keeps_shares_apart(described, tmp_path, cpu, planted):
    target = described(APART % planted, f'{APART_ARGUMENTS}cpu = "{cpu}"')
    result = locate(target, 2048, tests="toggles", seed=1, jobs=1, folder=tmp_path / "run")
    assert result.leaks == (planted != "nop"), result.verdict


KEYS = """
int make(uint32_t *key, uint8_t seed) {
    volatile uint32_t spilled[16];
    for (int i = 0; i < 16; i++) spilled[i] = seed;
    key[0] = spilled[seed & 15] * 3, key[1] = ~key[0];
    return seed == 7;
}
int f(uint32_t *out, const uint32_t *key, uint32_t data) {
    volatile uint32_t spilled[32];
    for (int i = 0; i < 32; i++) spilled[i] = data;
#if USES_KEY
    if (key[0] != ~key[1]) return -3;
    data += key[0];
#endif
    *out = data;
    return 0;
}"""
PREPARED = """defines = { USES_KEY = 1 }
arguments = [
    { name = "out", role = "output", bytes = 4 }, "key", { name = "data", role = "public", bits = 32 },
]
returns = { bits = 32, expect = 0 }
[[firmware.prepare]]
function = "make"
arguments = [{ name = "key", role = "internal", bytes = 8 }, { name = "seed", role = "secret", bits = 8 }]
returns = { bits = 32, expect = 0 }
"""


def test_a_preparing_call_makes_a_valid_key(described):
    inputs = [{"seed": seed, "data": 100} for seed in (5, 7, 200)]
    result = run(described(KEYS, PREPARED), inputs=inputs, jobs=1)
    answers = result.results
    assert "Input 2 was rejected by make, which returned 1 and not 0." in result.verdict.summary
    assert [answer.status for answer in answers] == ["ok", "rejected", "ok"]
    assert [np.frombuffer(answers[i].outputs["out"], "<u4")[0] for i in (0, 2)] == [115, 700]


def test_it_leaves_nothing_in_the_trace(described):
    target = load_target(described(KEYS, PREPARED), {"USES_KEY": 0})
    experiment = Experiment.plan(target, {"seed": 1, "inputs": [{"data": 5}], "generator": False})
    executions = experiment.executions(range(16))
    traces = open_bench(noise=0).capture(target.design, executions, 100_000)[1]
    assert traces.shape[1] > 100 and (traces == traces[0]).all()


SECRET = '{ name = "a", role = "secret", '


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (SECRET + "bits = 32, shares = 2 }", "each take share_of"),
        (SECRET + 'bits = 32, share_of = "s" }', "only share of s"),
        (
            SECRET + 'bits = 32, share_of = "s" }, { name = "b", share_of = "s", bits = 8 }',
            "secret and 32 bits",
        ),
        (SECRET + "bytes = 6, shares = 2, interleaved = 4 }", "do not divide into elements of 4"),
        (SECRET + "bytes = 4, shares = 2, interleaved = true }", "bytes of an element"),
        (SECRET + "bits = 8, modulus = 3329 }", r"f.toml:4 .*8 bits hold a modulus"),
        pytest.param(SECRET + f"bits = 8, modulus = 0x{'f' * 4000} }}", "12,288 bits", id="huge modulus"),
        (SECRET + "bytes = 2048, range = [0, 5] }", "give count"),
        (SECRET + 'bytes = 4 }, "b"', "argument of another call 'b'"),
        ('{ name = "a", role = "internal", bytes = 4, shares = 2 }', "takes no shares"),
        ('{ name = "a", role = "random", bytes = 4, shares = 2 }', "no shares"),
    ],
)
def test_refusals(described, arguments, message):
    with pytest.raises(SidelabError, match=message):
        load_target(described("", f"arguments = [{arguments}]\nreturns = {{ bits = 32 }}"))
