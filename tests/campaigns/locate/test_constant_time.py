"""Planted timing leaks are found at their lines, and constant-time idioms raise no alarm."""

import re

import pytest

from sidelab.campaigns.locate import locate
from sidelab.campaigns.resume import resume
from sidelab.lab.errors import UsageError
from support.own_designs import AES
from support.paths import ROOT

HEAD = """#include <stdint.h>
#include <string.h>
#include <valgrind/memcheck.h>
#define APART __attribute__((noinline))
volatile uint32_t sink, seven = 7;
volatile uint8_t table[256];
"""
CALL = """function = "f"
arguments = [{ name = "s", role = "secret", bytes = 16 }, { name = "p", role = "public", bytes = 16 }]
returns = { bits = 32 }
"""
LEAKY = """
APART void one(void) { sink = 1; }
APART void two(void) { sink = 2; }
uint32_t f(const uint32_t *s, const uint32_t *p) {
    static volatile uint32_t kept;
    if (kept == 77) sink = 1; // branch
    kept = s[3];
    if (s[0] == 0xdeadbeef) sink = 1; // branch
    volatile uint32_t late = 0;
    for (int i = 0; i < 300; i++) {
        if (late == 12345) sink = 1; // branch
        late = i == 277 ? s[1] : p[1];
    }
    volatile int8_t narrow = s[2];
    if (narrow & 0x10000 * seven) sink = 1; // branch
    uint32_t entry = table[s[1] >> 31]; // address
    if (entry == 9) sink = 1; // branch
    table[s[2] & 1] = 0; // address
    sink = seven % (s[0] | 1); // division
    sink = s[0] / seven; // division
    sink = seven << (s[0] & 31); // shift
    sink = s[0] * s[1] << seven;
    ((void (*)(void))((uintptr_t)one ^ (((uintptr_t)one ^ (uintptr_t)two) & -(s[0] & 1))))(); // branch
    volatile uint32_t small = s[3] & 15;
    if (small - 15 < 25) sink = 1; // branch
    uint32_t marked = p[0];
    VALGRIND_MAKE_MEM_UNDEFINED(&marked, 4);
    if (marked == 5) sink = 1; // branch
    uint32_t half[2] = {s[0], s[1]};
    VALGRIND_MAKE_MEM_DEFINED(half, 7);
    if (half[0] == 5) sink = 1;
    if (half[1] >> 24 == 5) sink = 1; // branch
    return 0;
}
"""
CLEAN = """
uint32_t f(const uint32_t *s, const uint32_t *p) {
    uint32_t differs = 0, chosen = 0;
    for (int i = 0; i < 4; i++) differs |= s[i] ^ p[i];
    for (uint32_t i = 0; i < 16; i++) {
        uint32_t mask = (int32_t)((i ^ (s[0] & 15)) - 1) >> 31;
        __asm__("" : "+r"(mask));
        chosen |= table[i] & mask;
    }
    volatile uint32_t reused = s[1], packed = s[2] << 8 | (p[0] & 255), small = s[3] & 15;
    reused = p[1];
    if (reused & 1) sink = reused / seven;
    sink = table[packed & 255];
    if (small > 100) sink = 0;
    if (small + 3 > 100) sink = 0;
    uint32_t result = differs;
    VALGRIND_MAKE_MEM_DEFINED(&result, sizeof result);
    if (result & 1) sink = 1;
    if ((p[2] ^ p[3]) == 0xdeadbeef)
        sink = table[s[0] & 255]; // unreached
    return chosen * s[0] << (s[1] & 31);
}
"""


RARE = """
uint32_t f(const uint8_t *s, const uint8_t *p) {
    if (*(uint32_t *)(p + 4) == 0xcafe1234) {
        sink = 1;
        if ((p[0] << 8 | p[1]) == 0x4243) sink = table[s[0]]; // address
    }
    if (*(uint32_t *)(p + 8) == 77) __builtin_trap();
    switch (*(uint32_t *)(p + 12)) {
    case 100: sink = 4; break;
    case 101: sink = seven; break;
    case 102: sink += 9; break;
    case 103: sink = s[1] / seven; break; // division
    case 104: sink ^= 9; break;
    case 106: table[1] = 9;
    }
    return s[2];
}
"""


def marked(code):
    lines = enumerate((HEAD + code).splitlines(), 1)
    return {(number, match[1]) for number, line in lines if (match := re.search(r"// (\w+)", line))}


def flagged(result):
    return {(leak["line"], leak["kind"]) for leak in result.values()["timing_leaks"]}


@pytest.fixture
def check(tmp_path):
    def run(code, table=CALL, **options):
        (tmp_path / "f.c").write_text(HEAD + code)
        (tmp_path / "f.toml").write_text(f'[firmware]\nfiles = ["f.c"]\n{table}')
        return locate(tmp_path / "f.toml", tests="constant-time", seed=1, jobs=1, **options)

    return run


@pytest.mark.parametrize(("name", "line"), [("c-memcmp", (4, "branch")), ("c-kyberslash", (7, "division"))])
def test_it_is_a_default(name, line):
    result = locate(ROOT / "tests/cases/designs" / name / "f.toml", seed=1, jobs=1)
    assert flagged(result) == {line} and f"f.c:{line[0]}" in str(result.verdict)


@pytest.mark.parametrize("cpu", ["standard", pytest.param("lite", marks=pytest.mark.slow)])
def test_each_planted_leak_is_found_and_nothing_else(check, tmp_path, cpu):
    result = check(LEAKY, settings={"cpu": cpu}, folder=tmp_path / "run")
    assert flagged(result) == {line for line in marked(LEAKY) if line[1] != "shift" or cpu == "lite"}
    assert resume(tmp_path / "run").values()["timing_leaks"] == result.values()["timing_leaks"]


@pytest.mark.parametrize("level", ["O2", pytest.param("O0", marks=pytest.mark.slow)])
def test_idioms_pass_and_unreached_code_is_named(check, level):
    result, ((line, _),) = check(CLEAN, settings={"optimize": level}), marked(CLEAN)
    assert result.finding == "none"
    assert line in [place["line"] for place in result.values()["unreached"]]
    reaching = [{}] * 70 + [{"p": "00" * 8 + "efbeadde" + "00" * 4}]
    (leak,) = check(CLEAN, settings={"optimize": level}, inputs=reaching).values()["timing_leaks"]
    assert (leak["line"], leak["kind"], leak["inputs"]["p"]) == (line, "address", reaching[-1]["p"])


def test_inputs_are_made_for_code_behind_rare_public_values(check, tmp_path):
    result = check(RARE, folder=tmp_path / "run")
    leaks = result.values()["timing_leaks"]
    assert flagged(result) == marked(RARE) and not result.verdict.doubts
    assert leaks[0]["inputs"]["p"].startswith("4243") and leaks[0]["inputs"]["p"][8:16] == "3412feca"
    assert resume(tmp_path / "run").values()["timing_leaks"] == leaks
    # A value that the user gave stays. It enters the jump table, whose other cases are named.
    held = check(RARE, inputs={"p": "00" * 12 + "64000000"}).values()
    assert not held["timing_leaks"]
    assert {line for line, _ in marked(RARE)} <= {place["line"] for place in held["unreached"]}


def test_a_leak_in_the_library_names_its_caller(check):
    result = check("int f(const void *s, const void *p) { return !memcmp(s, p, 9 + seven); }")
    assert "in memcmp as called from f.c:7" in str(result.verdict)
    result = check("int f(const uint64_t *s, const void *p) { return 1 + *s % seven; }")
    assert "as called from f.c:7" in str(result.verdict)


PREPARED = """function = "f"
arguments = ["key", "shown"]
returns = { bits = 32 }
[[firmware.prepare]]
function = "make"
arguments = [
    { name = "key", role = "internal", bytes = 4 }, { name = "shown", role = "output", bytes = 4 },
    { name = "seed", role = "secret", bits = 32 },
]"""


@pytest.mark.parametrize(
    ("making", "using", "finding"),
    [
        ("*key = seed", "if (*shown & 1) sink = *key", "none"),
        ("*key = seed", "if (*key & 1) sink = *shown", "found"),
        (
            "*key = 0; if (seed & 1) *key = seven; sink = seed",
            "if (*key) sink = 1",
            "inconclusive",
        ),
    ],
)
def test_the_secret_is_followed_through_prepare(check, making, using, finding):
    code = f"void make(uint32_t *key, uint32_t *shown, uint32_t seed) {{ *shown = 3 * seed; {making}; }}\n"
    result = check(f"{code}int f(uint32_t *key, uint32_t *shown) {{ {using}; return sink; }}", PREPARED)
    assert result.finding == finding
    assert ("steers a branch" in str(result.verdict)) == (finding == "inconclusive")


def test_a_function_that_refuses_every_input_does_not_pass(check):
    work = "sink = s[1] + seven; " * 20
    result = check(f"int f(int *s, int *p) {{ if (p[0] * p[1] != 12345678) return *s; {work} return 0; }}")
    assert result.finding == "inconclusive" and "never ran" in str(result.verdict)


def test_its_omission_from_the_default_is_named():
    result = locate(ROOT / "tests/cases/designs/c-memcmp/f.toml", 256, contrast="input", seed=1, jobs=1)
    assert "constant time, whose test does not apply (it follows" in "; ".join(result.verdict.not_covered)


def test_it_needs_firmware():
    with pytest.raises(UsageError, match="has no firmware"):
        locate(AES, tests="constant-time", jobs=1)


@pytest.mark.slow
def test_accelerators_and_public_parts_of_keys():
    options = {"tests": "constant-time", "seed": 1, "jobs": 1}
    assert locate("mlkem", **options).finding == "none"
    assert {"branch", "duration"} <= {kind for _, kind in flagged(locate("ecc", **options))}
