"""Users' C runs as its standard says, or is refused with the cause."""

import re

import numpy as np
import pytest

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.faults import faults
from sidelab.campaigns.run import run
from sidelab.lab.chipwhisperer.virtual.board import SimulatedBoard
from sidelab.lab.errors import SidelabError
from sidelab.lab.sim.traps import trap_cause
from sidelab.lab.support.source_lines import SourceLines
from sidelab.targets.fields import pack_fields
from sidelab.targets.registry import load_target
from support.paths import ROOT
from support.serial import ask

CASES = ROOT / "tests/cases/language"
NUMBER = 'arguments = [{ name = "x", role = "secret", bits = 32 }]\nreturns = { bits = 32 }'


@pytest.fixture
def described(tmp_path):
    """A target whose function is `f`. Of the further files, `g_c` is g.c, and is only included."""

    def write(code, table="", signature=NUMBER, **others):
        for name, text in {"f_c": code, **others}.items():
            (tmp_path / name.replace("_", ".")).write_bytes(
                text if isinstance(text, bytes) else text.encode()
            )
        (tmp_path / "f.toml").write_text(f'[firmware]\nfiles = ["f.c"]\nfunction = "f"\n{table}\n{signature}')
        return tmp_path / "f.toml"

    return write


def results(target, *numbers, **options):
    answers = run(target, inputs=[{"x": x} for x in numbers], jobs=1, **options).results
    return [answer.outputs.get("result", answer.status) for answer in answers]


def cause(target, x):
    experiment = Experiment.plan(target, {"inputs": [{"x": x}]})
    return trap_cause(experiment.target.design, experiment.execution(0, experiment.values(0)), 100_000)


@pytest.mark.parametrize(("case", "right"), [("c-constructor", 0x1234), ("c-latin1-literal", 0x2E9)])
def test_cases(case, right):
    assert results(CASES / case / "f.toml", 0) == [right]


def test_a_stack_that_would_overwrite_data():
    with pytest.raises(SidelabError, match=r"stack overflowed, near f\.c:\d in f.* ram_kib = 64; raise"):
        results(CASES / "c-stack-overflow/f.toml", 0xDEADBEEF)


STACKS = """static unsigned down(unsigned n) {
    volatile unsigned a[200];
    a[n] = n;
    return n ? down(n - 1) + a[n] : 0;
}
static unsigned kept = 7;
unsigned f(unsigned x) {
    unsigned n = x >> 2;
    if (x % 4 == 0) return down(n);
    if (x % 4 == 1) { volatile char sized[n]; sized[0] = 1; return sized[0] + kept++; }
    volatile char *taken = __builtin_alloca(n);
    taken[0] = 2;
    return taken[0] + kept++;
}"""


def test_stacks_that_depend_on_the_input(described):
    target = described(STACKS)
    fitting, deep = (40 << 2, 50_000 << 2 | 1, 50_000 << 2 | 2), (90 << 2, 70_000 << 2 | 1, 1 << 29 | 2)
    assert results(target, *fitting) == [820, 8, 9]
    for number in deep:
        with pytest.raises(SidelabError, match=r"stack overflowed.*f\.c.*ram_kib"):
            results(target, *fitting, number)


@pytest.mark.parametrize("data", ["char big[64000]", "char big[70000] = {1}", "char big[300 << 20]"])
def test_data_that_does_not_fit(described, data):
    with pytest.raises(SidelabError, match=r"take [\d,]+ bytes, and do not fit in ram_kib = 64"):
        results(described(f"{data}; unsigned f(unsigned x) {{ return big[x]++; }}"), 0)


START = """static unsigned order;
#define STEP(name, digit) static void name(void) { *(volatile unsigned *)&order = order << 4 | digit; }
__attribute__((constructor)) STEP(plain, 4)
__attribute__((constructor(2000))) STEP(late, 3)
__attribute__((constructor(101))) STEP(early, 2)
STEP(first, 1)
__attribute__((used, section(".preinit_array"))) static void (*before)(void) = first;
__attribute__((destructor)) STEP(never, 15)
void prepare(void) { order = order << 4 | 5; }

_Thread_local unsigned given = 0x11, zero;
_Alignas(64) _Thread_local char line[3] = {5};
__attribute__((section(".ccmram"))) unsigned fast = 0x22;
__attribute__((section(".flash"))) const unsigned slow[2] = {0x33, 0x44};
__attribute__((section(".ramfunc"), noinline)) unsigned twice(unsigned x) { return 2 * x; }
__attribute__((used, section("hooks"))) static const unsigned one = 1, two = 2;
extern const unsigned __start_hooks[], __stop_hooks[];
_Alignas(1024) char page[5] = {1};

unsigned f(unsigned x) {
    void *volatile pointers[] = {page, line};
    switch (x) {
    case 0: return order;
    case 1: return given++ + zero++ + line[x - 1]++;
    case 2: return twice(fast++ + slow[x - 1]);
    case 3: return __stop_hooks - __start_hooks;
    default: return (unsigned)pointers[0] % 1024 + (unsigned)pointers[1] % 64;
    }
}"""


@pytest.mark.parametrize("level", ["O0", "O2"])
def test_constructors_threads_and_sections(described, level):
    target = described(START, 'setup = "prepare"')
    assert results(target, *range(5), settings={"optimize": level}) == [0x12345, 0x16, 0xCC, 2, 0]


def test_a_thread_local_zero_has_room_of_its_own(described):
    code = """_Thread_local volatile unsigned zero[8]; volatile unsigned data[8] = {5};
        unsigned f(unsigned x) { for (int i = 0; i < 8; i++) zero[i] += x; return data[0] + zero[x]; }"""
    assert results(described(code), 1) == [6]


def test_the_runtimes_names_and_macros_are_the_users(described):
    names = ["main", "execute", "on_trap", "op_run", "target_init", "released_bytes", "random_word"]
    names += ["random_restart", "simpleserial_receive", "simpleserial_acknowledge"]
    code = "".join(f"__attribute__((noinline)) int {name}(void) {{ return 1; }}\n" for name in names)
    code += f"""#include "runtime.h"
        static volatile unsigned command = 1;
        void *memset(void *to, int value, unsigned count) {{ return to; }}
        void *memcpy(void *to, const void *from, unsigned count) {{ return to; }}
        unsigned f(unsigned x) {{ return {" + ".join(f"{name}()" for name in names)}
                                        + command + OWN + size; }}"""
    macros = "defines = { size = 100, OK = 1, VERSION = 9, t0 = 1, out = 2 }"
    signature = NUMBER.replace("{ bits", '{ name = "default", bits')
    target = described(code, macros, signature, runtime_h="#define OWN 1000")
    assert run(target).results[0].outputs == {"default": 1111}


@pytest.mark.parametrize(
    ("code", "table", "message"),
    [
        ("unsigned f(unsigned x) {\nreturn g(x); }", "", r"f\.c:2:.*undeclared function 'g'"),
        ("unsigned g(void);\nunsigned f(unsigned x) { return g(); }", "", r"symbol: g\n.*f\.c:2"),
        ("\nunsigned f(unsigned x) { return x * 1.5f; }", "", r"undefined symbol: __\w+sf(.*\n)+.*f\.c:2"),
        (
            "\nint command; unsigned f(unsigned x) { return command++; }",
            "",
            r"symbol: command(.*\n)+.*f\.c:2",
        ),
        ("unsigned f(unsigned x) { return x; }".encode("utf-16"), "", r"UTF-16.*f\.c"),
        ("unsigned f(unsigned x) { return x; }".encode("utf-16-le"), "", r"f\.c:1:"),
        ("unsigned f[4] = {1};", "", "unknown function"),
        (
            "__attribute__((used, retain)) static unsigned f(unsigned x) { return x; }",
            "",
            "must not be static",
        ),
        ("void s(int n) {} unsigned f(unsigned x) { return x; }", 'setup = "s"', "must take no arguments"),
        (
            "void s(void) {\n*(volatile int *)0 = 1;\n} unsigned f(unsigned x) { return x; }",
            'setup = "s"',
            "setup or a constructor trapped: .*null pointer",
        ),
    ],
)
def test_refusals(described, code, table, message):
    with pytest.raises(SidelabError, match=message):
        results(described(code, table), 0)


def test_sources_as_windows_saves_them(described):
    code = (
        '\ufeff#include "g.c"\r\n#define SUM(a) \\\r\n (a + g())\r\nunsigned f(unsigned x) { return SUM(x); }'
    )
    part = '\ufeffstatic unsigned g(void) {\r\n return sizeof "é" + sizeof __FILE__; }\r\n'
    assert results(described(code, g_c=part), 16) == [16 + 3 + 4]


def test_included_files_keep_their_names(described):
    code = '#include "g.c"\n#include "h.c.inc"\nunsigned f(unsigned x) { return g(x) + h(x); }'
    parts = {
        f"{name}_c{end}": f"\nunsigned {name}(unsigned x) {{ return x * x >> {shift}; }}"
        for name, end, shift in (("g", "", 1), ("h", "_inc", 9))
    }
    design = load_target(described(code, 'optimize = "O0"', **parts)).design
    lines, words = SourceLines(design.elf), len(design.images["ram"].words)
    places = {lines.at(0x1000_0000 + 4 * word) for word in range(words - 4096, words)}
    assert {("g", "g.c", 2), ("h", "h.c.inc", 2)} <= places
    with pytest.raises(SidelabError, match=r"\ng\.c:2:1: error"):
        results(described(code, g_c="\nnonsense"), 0)


TRAPS = """#include <assert.h>
#include <string.h>
static unsigned words[4];
unsigned f(unsigned x) {
    char *volatile odd = (char *)words + 1, *volatile null = 0;
    assert(x != 1);
    assert(x != 2);
    if (x == 3) __builtin_trap();
    if (x == 4) return *(unsigned *)odd;
    if (x == 5) *(unsigned short *)odd = x;
    if (x == 6) return ((unsigned (*)(void))null)() + 1;
    if (x == 7) *(unsigned *)0 = x;
    if (x == 8) memset(null, 1, 8 * x);
    if (x == 9) return *null;
    return words[x % 4]++;
}"""
CAUSES = [
    r"assertion.*, at f\.c:6 in f",
    r"assertion.*, at f\.c:7 in f",
    r"abort.*, at f\.c:8 in f",
    r"misaligned load, at f\.c:9 in f",
    r"misaligned store, at f\.c:10 in f",
    r"jump to 0x0, .* f\.c:11 in f",
    "null pointer",
    r"null pointer, near f\.c:13 in f",
    "null pointer",
]


@pytest.mark.parametrize(
    "cpu", ["standard", *(pytest.param(cpu, marks=pytest.mark.slow) for cpu in ("lite", "minimal"))]
)
def test_traps_and_their_causes(described, cpu):
    target = load_target(described(TRAPS, f'cpu = "{cpu}"'))
    assert results(target, *range(10)) == [0, *["trap"] * 9]
    assert cause(target, 0) is None
    assert (
        "Input 2 trapped on a failed assertion" in run(target, inputs=[{"x": 0}, {"x": 1}]).report().verdict
    )
    with pytest.raises(SidelabError, match=r"ended in a trap: a failed assertion.*f\.c:6"):
        faults(target, 8, inputs=[{"x": 0}, {"x": 1}], jobs=1)
    for x, expected in enumerate(CAUSES, 1):
        assert re.search(expected, cause(target, x))


BUFFERS = """arguments = [
    { name = "x", role = "public", bits = 32 }, { name = "a", role = "public", bytes = 5 },
    { name = "b", role = "secret", bytes = 16, in_place = true },
    { name = "c", role = "output", bytes = 3 }, { name = "d", role = "output", bytes = 260 },
]"""
WRITES = """void f(unsigned x, char *a, char *b, char *c, char *d) {
    char *buffers[] = {a, b, c, d};
    c[0] = a[4], c[1] = b[15]++, c[2] = ((unsigned)a | (unsigned)b | (unsigned)c | (unsigned)d) % 16;
    for (int i = 0; i < 260; i++) d[i] = i;
    buffers[x % 4][(int)x >> 2] = 7;
}"""


def test_writes_past_an_argument(described):
    target = load_target(described(WRITES, signature=BUFFERS))
    last = [4 << 2, 15 << 2 | 1, 2 << 2 | 2, 259 << 2 | 3]
    assert results(target, *last) == ["ok"] * 4
    for name, x in zip("abcd", last, strict=True):
        with pytest.raises(SidelabError, match=f"wrote past the end of its argument {name}, which has bytes"):
            results(target, 0, x + 4)
    with pytest.raises(SidelabError, match="wrote before the start of its argument d"):
        results(target, 0xFFFFFFFF)


def test_the_serial_protocol_reaches_the_guarded_arguments(described):
    target = load_target(described(WRITES, signature=BUFFERS))
    inputs = {"x": 0, "a": bytes(range(5)), "b": bytes(range(16))}
    right = {"b": bytes([*range(15), 16]), "c": bytes([4, 15, 0]), "d": bytes(i % 256 for i in range(260))}
    assert run(target, inputs=inputs).results[0].outputs == right
    board, operation = SimulatedBoard(target.design), target.operation()
    board.configure()
    board.advance(5000, measured=False)
    assert ask(board, "l", bytes(3) + pack_fields(operation.inputs, inputs)) == [b"\0"]
    assert ask(board, "x", bytes(32)) == [b"\0"]
    replies = (ask(board, "g", bytes([offset, 0, 0, 140]))[0] for offset in (0, 140))
    assert b"".join(replies) == pack_fields(operation.outputs, right)


@pytest.mark.slow
def test_a_board_starts_again_after_an_overflow(described):
    code = """unsigned f(unsigned x) {
        volatile unsigned words[x];
        while (x--) words[x] = 0;
        return 1;
    }"""
    board = SimulatedBoard(load_target(described(code, "ram_kib = 16")).design)
    board.configure()
    for words, status in ((5000, 18), (5, 0)):
        board.advance(5000, measured=False)
        ask(board, "l", bytes(3) + words.to_bytes(4, "little"))
        assert ask(board, "x", bytes(32)) == [bytes([status])]
        board.reset()


def test_narrow_arguments_are_converted_to_their_types(described):
    code = (
        "int f(_Bool x, unsigned char a, signed char b, _Bool c) { return x + 2 * a + 1024 * b + 512 * c; }"
    )
    signature = """arguments = [{ name = "x", role = "secret", bits = 8 }, { value = -1 }, { value = 255 },
                                { value = 4 }]\nreturns = { bits = 32 }"""
    assert results(described(code, signature=signature), 0, 1, 0xFE) == [2**32 - 2, 2**32 - 1, 2**32 - 2]


def test_long_shifts_when_optimising_for_size(described, rng):
    code = """typedef unsigned long long wide;
        wide f(wide x) { int n = x % 64; return (x << n) + 3 * (x >> n) + 5 * ((long long)x >> n); }"""
    numbers = [int(x) << 6 | n for n, x in enumerate(rng.integers(1 << 58, size=64, dtype=np.int64))]
    right = [
        ((x << x % 64) + 3 * (x >> x % 64) + 5 * (x - (x >> 63 << 64) >> x % 64)) % 2**64 for x in numbers
    ]
    assert results(described(code, 'optimize = "Oz"', NUMBER.replace("32", "64")), *numbers) == right
