import pytest

from sidelab.campaigns.new import new
from sidelab.campaigns.run import run
from sidelab.lab.errors import UsageError
from sidelab.targets.registry import load_target
from support.command_line import sidelab
from support.own_designs import small_core

CORE_MISTAKES = [
    ('clock = "clk"', 'clok = "clk"', "unknown key 'clok'; valid: files, top, .*Did you mean 'clock'"),
    ('top = "mixer"', 'top = "mixr"', "unknown top module 'mixr'; valid: mixer"),
    ('top = "mixer"', 'top = "mixer; shell"', "top must be a name"),
    ('top = "mixer"', "", "'top' is missing; valid: mixer"),
    ('["mixer.v"]', '["mixer.sv"]', "no file 'mixer.sv'; .* has: .*mixer.v"),
    ("{ DUPLICATE = 0 }", "{ DUPLICAT = 0 }", "unknown parameter of mixer 'DUPLICAT'; valid: DUPLICATE"),
    ("{ DUPLICATE = 0 }", "{ DUPLICATE = 0.5 }", "DUPLICATE must be a whole number or"),
    (
        'clock = "clk"',
        'clock = "clock"',
        "unknown input of mixer 'clock'; valid: clk, rst_n, start, key, data",
    ),
    ('done = "done"', 'done = "result"', "result has 32 bits, and the done takes 1; valid: done, alarm"),
    ('done = "done"', 'done = "start"', "start is no output of mixer.*valid: result, done, alarm"),
    ('done = "done"', "", "either done, .* or else cycles"),
    ('done = "done"', 'cycles = "5"', "cycles must be a whole number"),
    ('start = "start"', 'start = "clk"', "clk cannot be both the clock and the start"),
    ('key = "secret"', 'kee = "secret"', "unknown input of mixer 'kee'.*Did you mean 'key'"),
    ('key = "secret"', 'key = "private"', "unknown role 'private'; valid: secret, public, shared, random"),
    ('key = "secret"', "", 'key has none; valid: "secret", "public"'),
    ('key = "secret"', 'key = { role = "secret", bits = 128 }', "it has 32 bits in mixer, not 128"),
    (
        'key = "secret"',
        'key = { role = "secret", shares = 3 }',
        "do not divide into 3 shares; valid: 2, 4, 8",
    ),
    ('key = "secret"', 'key = { role = "secret", shares = ["key"] }', "two or more different ports"),
    ('key = "secret"', "key = 0x1_0000_0000", "takes 0 to 4294967295"),
    ('result = "output"', "", 'no port is an "output"; mixer has the outputs result, done, alarm'),
    ("[ports]", "[port]", "unknown key 'port'.*Did you mean 'ports'"),
    ("[ports]", "[ports", r"not valid TOML.*line \d+"),
    ("parameters = { DUPLICATE = 1 }", "", r"\[protections.duplicate\]: it changes nothing"),
]
FIRMWARE_MISTAKES = [
    ('function = "mix"', 'function = "mixx"', "unknown function .*'mixx'; valid: mix"),
    ('function = "mix"', 'function = "substitute"', "must not be static"),
    ('{ name = "length", value = 4 },', "", r"mix takes 4 arguments \(result, key, data, length\), not 3"),
    ('"secret", bytes = 4', '"secret", bits = 32', r"argument 2 of mix, key, is a pointer"),
    (
        'name = "length", value = 4',
        'name = "length", role = "public", bits = 8',
        r"is a number \(bits = 32\)",
    ),
    ('"secret", bytes = 4', '"secret"', "give key either bytes, .* or bits"),
    ('"secret", bytes = 4', '"secret", size = 4', "argument 2: unknown key 'size'; valid: name, role, bytes"),
    ('name = "key"', 'name = "data"', "two arguments have the name data"),
    ('name = "result"', 'name = "length"', "length is not argument 1 of mix; the order is result, key"),
    ("# returns = {", 'returns = { name = "code",', "mix returns nothing, not a number"),
    ('# optimize = "Os"', 'optimize = "-fplugin=x"', "unknown optimize '-fplugin=x'; valid: O0"),
]


@pytest.mark.parametrize(
    ("kind", "right", "wrong", "message"),
    [*(("core", *row) for row in CORE_MISTAKES), *(("firmware", *row) for row in FIRMWARE_MISTAKES)],
)
def test_a_mistake_is_named_with_the_valid_choices(tmp_path, kind, right, wrong, message):
    path = new(kind, tmp_path / "mine").target
    assert right in path.read_text()
    path.write_text(path.read_text().replace(right, wrong, 1))
    with pytest.raises(UsageError, match=f"mine.toml.*{message}"):
        _ = load_target(path).design


def test_a_file_from_windows_reads_the_same(tmp_path):
    starter = new("core", tmp_path / "mine")
    expected = run(starter.target, seed=1).results
    for path in starter.files:
        text = path.read_text().replace('"mixer.v"', "'.\\mixer.v'")
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert run(starter.target, seed=1).results == expected


def test_shares_in_one_port_and_of_unequal_widths(tmp_path):
    path = tmp_path / "small.toml"
    small_core(tmp_path, "assign y = {d[7:4] ^ e[3:0], d[3:0]};")
    path.write_text(
        path.read_text()
        .replace('"secret"', '"shared"')
        .replace('"output"', '{ role = "output", shares = 2 }')
    )
    for answer in run(path, 20, seed=1).results:
        assert answer.outputs["y"] == answer.inputs["d"] ^ answer.inputs["e"] & 15
    path.write_text(
        path.read_text()
        .replace('"shared"', '{ role = "secret", shares = ["d", "rst"] }')
        .replace('reset = "rst"', "")
    )
    with pytest.raises(UsageError, match="same number of bits, but d has 8, rst has 1"):
        run(path)


def test_a_core_that_is_ready_while_idle_is_waited_for(tmp_path):
    (tmp_path / "slow.v").write_text("""
        module slow(input clk_i, rst_ni, start_i, test_i, input [7:0] key_i,
                    output reg [7:0] sum_o, output busy_o);
        reg [3:0] steps; assign busy_o = |steps[3:1];
        always @(posedge clk_i) begin
            steps <= rst_ni ? {steps[2:0], start_i} : 0;
            sum_o <= start_i ? 0 : sum_o + (busy_o ? key_i : 0);
        end
        endmodule""")
    target = new("core", tmp_path / "drafted", [tmp_path / "slow.v"]).target
    for line in ('reset = "!rst_ni"', 'done = "!busy_o"', 'key_i = "secret"', "test_i = 0"):
        assert line in target.read_text()
    assert run(target, inputs=[{"key_i": "05"}]).results[0].outputs == {"sum_o": 15}


@pytest.mark.parametrize(
    "names",
    [
        "aclk aresetn en s_axis_tvalid m_axis_tready round_key m_axis_tvalid",
        "CLK RSTB ce Drdy Krdy Kin Dvld",
    ],
)
def test_the_draft_of_a_core_with_a_handshake_computes(tmp_path, names):
    clock, reset, enable, valid, ready, key, done = names.split()
    (tmp_path / "c.v").write_text(f"""
        module c #(parameter W = 8) (input {clock}, {reset}, {enable}, {valid}, {ready}, scan_en,
                                     input [W-1:0] {key}, output reg [W-1:0] y, output reg {done});
        always @(posedge {clock})
            if (!{reset}) {{{done}, y}} <= 0;
            else if ({enable} & {ready} & !scan_en) {{{done}, y}} <= {{{valid}, ~{key}}};
        endmodule
        module bench; c device(); endmodule""")
    target = new("core", tmp_path / "drafted", [tmp_path / "c.v"]).target
    assert f'{key} = "secret"' in target.read_text() and "--set of: W" in target.read_text()
    assert run(target, inputs=[{key: "05"}]).results[0].outputs == {"y": 0xFA}


def test_a_draft_needs_verilog_and_its_folders(tmp_path):
    (path := tmp_path / "c.vhd").write_text("package c is end;")
    with pytest.raises(UsageError, match=r"no Verilog module or VHDL entity in .*c\.vhd"):
        new("core", tmp_path / "drafted", [path])
    with pytest.raises(UsageError, match="there is no folder"):
        new("core", tmp_path / "drafted", [path], include=[tmp_path / "none"])


def test_arguments_by_value_in_place_and_the_c_library(tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/offset.h").write_text('#include <string.h>\n#include <assert.h>\n#include "../part.c"\n')
    (tmp_path / "part.c").write_text("int offset;\n")
    (tmp_path / "f.c").write_text("""#include <offset.h>
        void prepare(void) { offset = OFFSET; }
        unsigned long long f(char *text, unsigned long long x, int step) {
            assert(x); memmove(text + 1, text, 4); return x + step + offset;
        }""")
    (tmp_path / "f.toml").write_text("""[firmware]
        files = "f.c"\nfunction = "f"\nsetup = "prepare"\ninclude = "inc"\ndefines = { OFFSET = 1 }
        arguments = [{ name = "text", role = "public", bytes = 5, in_place = true },
                     { name = "x", role = "secret", bits = 64 }, { value = -3 }]
        returns = { bits = 64 }""")
    inputs = [{"text": "0102030405", "x": "100000000"}, {"x": "0"}]
    good, failed = run(tmp_path / "f.toml", inputs=inputs, settings={"OFFSET": 2, "optimize": "O0"}).results
    assert good.outputs == {"text": bytes([1, 1, 2, 3, 4]), "result": 0xFFFFFFFF}
    assert failed.status == "trap"


def test_short_numbers_keep_the_sign_of_their_type(rng, tmp_path):
    (tmp_path / "f.c").write_text("""#include <stdint.h>
        int16_t f(int16_t a, const int8_t b, uint8_t c) { return (a >> 1) + (b >> 2) + (c >> 3); }""")
    (tmp_path / "f.toml").write_text("""[firmware]\nfiles = "f.c"\nfunction = "f"\nreturns = { bits = 16 }
        arguments = [{ name = "a", role = "secret", bits = 16 }, { name = "b", role = "public", bits = 8 },
                     { name = "c", role = "public", bits = 8 }]""")
    numbers = rng.integers((-32768, -128, 0), (32768, 128, 256), (40, 3)).tolist()
    inputs = [{"a": a % 65536, "b": b % 256, "c": c} for a, b, c in numbers]
    results = [answer.outputs["result"] for answer in run(tmp_path / "f.toml", inputs=inputs).results]
    assert results == [((a >> 1) + (b >> 2) + (c >> 3)) % 65536 for a, b, c in numbers]


def test_errors_reach_the_command_line_without_a_traceback(tmp_path):
    missing = sidelab("run", tmp_path / "none.toml")
    assert missing.exit_code == 1 and "there is no file" in missing.stderr
    new("core", tmp_path / "mine")
    again = sidelab("new", "core", tmp_path / "mine")
    assert again.exit_code == 1 and "nothing is overwritten" in again.stderr
    wrong = sidelab("run", tmp_path / "mine/mine.toml", "--set", "WIDTH=8")
    assert wrong.exit_code == 2 and "valid: DUPLICATE" in wrong.stderr
