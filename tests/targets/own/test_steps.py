"""What steps do in every campaign, and what is refused in them."""

import re

import pytest

from sidelab.campaigns.faults import faults
from sidelab.campaigns.locate import locate
from sidelab.campaigns.run import run
from sidelab.campaigns.tvla import tvla
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.sim.loaded import loaded
from sidelab.targets.registry import load_target
from support.stepped_cores import APB_AES, CHI, answers, described

pytestmark = pytest.mark.usefixtures("without_plots")

# Four bytes on pipelined Wishbone. Address 4 says whether `ready` is set, and any other is an error.
REGISTERS = """
module registers(input clk, input rst, input stb, input we, input [2:0] adr, input [7:0] dat_i,
                 output reg [7:0] dat_o, output reg ack, output reg err, output stall,
                 input go, input [3:0] mode, inout [3:0] pad, inout [3:0] seen, output open,
                 output reg ready, output reg never);
    reg [7:0] r0, r1, r2, r3;
    reg broken, waited;
    wire takes = stb && !stall;
    wire [7:0] inverted = ~dat_i, chosen = (takes && !we) << adr;
    assign stall = !waited, seen = mode ^ pad;
    always @(posedge clk) begin
        waited <= stb && !waited;
        {ack, err} <= !takes ? 0 : broken || adr > 4 ? 1 : 2;
        dat_o <= chosen[4] & ready | ~r0 & {8{chosen[0]}} | ~r1 & {8{chosen[1]}} | ~r2 & {8{chosen[2]}}
            | ~r3 & {8{chosen[3]}};
        if (takes && we && adr == 0) r0 <= inverted;
        if (takes && we && adr == 1) r1 <= inverted;
        if (takes && we && adr == 2) r2 <= inverted;
        if (takes && we && adr == 3) r3 <= inverted;
        if (go) ready <= 1;
        if (mode == 0) never <= 1;
        if (rst) {broken, ready, never} <= 0;
    end
endmodule
"""
HEAD = """clock = "clk"
reset = "rst"
max_cycles = 200
[ports]
go = 0
mode = 3
[interfaces]
bus = { type = "wishbone" }
[fields]
a = { role = "secret", bits = 16 }
y = { role = "output", bits = 16 }
[operations]
"""
#: Of the first step, with one on each line.
FIRST_LINE = 17
WRITE, READ = '{ write = "a", at = 0 }', '{ read = "y", at = 0 }'


def registers(folder, *steps, head=HEAD, more=""):
    listed = "".join(f"    {step},\n" for step in steps)
    return described(folder, REGISTERS, "registers", f"{head}run = [\n{listed}]\n{more}")


def options(folder):
    return {"seed": 1, "jobs": 1, "folder": folder / "out"}


def test_the_example_of_a_bus_encrypts_and_has_phases():
    given = {"key": bytes(range(16)).hex(), "plaintext": bytes(range(0, 256, 17)).hex()}
    (answer,) = answers(APB_AES, 1, inputs=[given])
    assert answer.outputs["ciphertext"] == 0x69C4E0D86A7B0430D8CDB78070B4C55A
    assert load_target(APB_AES).operation().phases == ("load", "rounds", "unload")


def test_the_example_of_a_stream_is_right():
    def chi(row):
        return row ^ ~(row >> 1 | row << 4) & (row >> 2 | row << 3) & 31

    for answer in answers(CHI):
        rows = [answer.inputs["rows"] >> first & 31 for first in range(0, 20, 5)]
        assert answer.outputs["result"] == sum(chi(row) << 5 * n for n, row in enumerate(rows))


@pytest.mark.slow
def test_the_example_of_a_stream_leaks_only_without_masks(tmp_path):
    assert tvla(CHI, **options(tmp_path)).verdict.finding == "none"
    assert tvla(CHI, generator=False, **options(tmp_path / "off")).verdict.found


def test_orders_bits_and_several_operations(tmp_path):
    head = HEAD.replace(
        "[operations]", 'v = { role = "public", bits = 12, count = 3, modulus = 13 }\n[operations]'
    )
    more = f"""
        big = [{{ write = "a", at = 0, order = "big" }}, "fetch"]
        back = [{{ write = ["y[7:0]", "y[15:8]"], at = 1, stride = -1 }}, {{ read = "a", at = 0 }}]
        spread = [{{ write = "v", at = 0, width = 4 }}, {{ read = ["_", "y"], at = 0 }}]
        [steps]
        fetch = [{READ}]"""
    target = registers(tmp_path, WRITE, '"fetch"', head=head, more=more)

    def swapped(number):
        return number >> 8 | number % 256 << 8

    assert all(each.outputs["y"] == each.inputs["a"] for each in answers(target))
    assert all(each.outputs["y"] == swapped(each.inputs["a"]) for each in answers(target, operation="big"))
    assert all(each.outputs["a"] == swapped(each.inputs["y"]) for each in answers(target, operation="back"))
    for each in answers(target, operation="spread"):
        assert each.inputs["v"].max() < 13
        assert each.outputs["y"] == each.inputs["v"][1] + 256 * each.inputs["v"][2]


def test_ports_are_set_pulsed_and_read_even_if_they_are_inout(tmp_path):
    steps = (
        *('{ set = { pad = "a[3:0]" } }', "{ wait = 3 }", '{ read = "y[3:0]", from = "seen" }'),
        *('{ pulse = "go", with = { mode = "a[7:4]" } }', '{ read = "y[7:4]", from = "seen" }'),
        *(
            '{ set = { pad = "a[11:8]", mode = 0 } }',
            '{ wait = "ready" }',
            '{ read = "y[11:8]", from = "seen" }',
        ),
        *('{ set = { pad = "a[15:12]" } }', "{ wait = 1 }", '{ read = "y[15:12]", from = "!seen" }'),
    )
    for each in answers(registers(tmp_path, *steps)):
        a = each.inputs["a"]
        assert (each.outputs["y"], each.cycles) == (a ^ 0xF003 ^ a % 16 << 4, 6)


@pytest.mark.parametrize(("tight", "leaks"), [("false", False), ("true", True)])
def test_shares_follow_each_other_only_if_the_description_says_so(tmp_path, tight, leaks):
    head = HEAD.replace('"wishbone"', f'"wishbone", back_to_back = {tight}, interleaved = true')
    head = head.replace("bits = 16", "bits = 16, shares = 2, modulus = 65521").replace(
        '"output"', '"secret-output"'
    )
    target = registers(tmp_path, WRITE, "{ trigger = false }", READ, head=head)
    assert all(each.outputs["y"] == each.inputs["a"] for each in answers(target))
    result = locate(target, **options(tmp_path))
    assert result.verdict.finding == ("found" if leaks else "none")
    assert leaks or any("outside the trigger (my.toml:19" in phrase for phrase in result.verdict.not_covered)
    assert "sidelab" not in str(result.values()["signals"])


def test_faults_meet_errors_hangs_and_checks_but_never_the_sequencer(tmp_path):
    steps = (WRITE, '{ pulse = "go" }', "{ trigger = true }", "{ wait = 5 }", "{ trigger = false }")
    checked = '{ expect = 2, equals = 0xff, otherwise = "alarm" }'
    target = registers(tmp_path, *steps, "{ poll = 4, mask = 1 }", checked, READ)

    def outcomes(scope):
        result = faults(target, scope=scope, exhaustive=True, inputs=[{"a": 7}], **options(tmp_path / scope))
        assert not result.unknown
        return {name: count for name, count in result.counts.items() if count}, result.undetected_sdc

    assert outcomes("broken") == ({"UT": 5}, 0)
    assert outcomes("ready") == ({"H": 5}, 0)
    assert outcomes("r2") == ({"SDC": 40}, 0)
    assert outcomes("r1") == ({"SDC": 40}, 40)
    with pytest.raises(UsageError, match="matches nothing"):
        outcomes("sidelab*")
    netlist = loaded(load_target(target).design).netlist.hardware
    physical = netlist.physical_nets()
    assert {netlist.gates[net].origin.source[:6] for net in physical & netlist.gates.keys()} <= {"core.v", ""}


def test_a_hang_an_error_and_a_rejection_name_their_steps(tmp_path):
    more = f"""error = [{{ write = "a", at = 4 }}, {READ}]\ncheck = [{WRITE}, {{ expect = "ready" }}]
        endless = [{WRITE}, {{ wait = "never" }}, {READ}]"""
    target = registers(tmp_path, WRITE, "{ poll = 4, mask = 1 }", "{ trigger = true }", READ, more=more)
    poll = "my.toml:18 { poll = 4, mask = 1 }"
    assert f"1 hang. Input 1 still waits in {poll}." in run(target, vcd=tmp_path / "hang.vcd").verdict.summary
    waveform = (tmp_path / "hang.vcd").read_text()
    assert re.findall(r"(?m)^s(\S+) ", waveform)[-1] == "my.toml:18:{poll=4,mask=1}"
    assert re.search(r"\$var wire 3 \S+ adr ", waveform)
    with pytest.raises(SidelabError, match="exists"):
        run(target, vcd=tmp_path / "hang.vcd")
    for campaign in (tvla, faults):
        with pytest.raises(SidelabError, match=re.escape(poll)):
            campaign(target, **options(tmp_path / campaign.__name__))
    with pytest.raises(UsageError, match=r'^my.toml:24 { wait = "never" } can never end'):
        run(target, operation="endless")
    assert "trapped on a bus error in my.toml:22" in run(target, operation="error").verdict.summary
    assert "was rejected by my.toml:23" in run(target, operation="check").verdict.summary


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('{ pulse = "og" }', "unknown input of registers 'og'"),
        ('{ pulse = "mode" }', "mode has 4 bits, and a pulse takes 1"),
        ('{ pulse = "stb" }', "stb cannot be both the stb of bus and driven by a step"),
        ('{ pulse = "!go" }', "go rests at 0"),
        ("{ pulse = [] }", "names no"),
        ('{ wait = "go" }', "go is no output"),
        ('{ wait = "dat_o" }', "needs a mask"),
        ('{ wait = "dat_o[8]" }', r"has the bits \[7:0\]"),
        ('{ wait = "ready", equals = 2 }', "takes 0 to 1, not 2"),
        ("{ wait = 0 }", "between 1 and"),
        ("{ wait = 1.5 }", "whole number"),
        ("{ poll = 4, mask = 1, equals = 2 }", "can never end"),
        ("{ poll = 4, mask = 0 }", "no bit"),
        ("{ poll = 8, mask = 1 }", "are 0 to 0x7, so not 0x8"),
        ('{ write = "a", at = 7 }', "so not 0x8"),
        ('{ write = "a" }', "'at' is missing"),
        ("{ write = 256, at = 0 }", "takes 0 to 255"),
        ("{ write = true, at = 0 }", "a field or a whole number"),
        ("{ write = [], at = 0 }", "empty"),
        ('{ write = "b", at = 0 }', "unknown field 'b'"),
        ('{ write = "a[3:9]", at = 0 }', "has the bits"),
        ('{ write = "a", at = 0, share = 1 }', "a has no shares"),
        ('{ write = "a[3:0]", at = 0, order = "bytes" }', "whole bytes"),
        ('{ write = "a", at = 0, on = "other" }', "unknown bus 'other'"),
        ('{ write = "a", adr = 0 }', "unknown key 'adr'"),
        ('{ wirte = "a", at = 0 }', "Did you mean 'write'"),
        ('{ write = "a", read = "y" }', "exactly one"),
        ('{ send = "a" }', "needs a stream into the core"),
        ('{ set = { mode = "a" } }', "mode has 4 bits, and a has 16"),
        ("{ set = { mode = 16 } }", "takes 0 to 15"),
        ('{ phase = "1:2" }', "starts with a letter"),
        ('"load"', r"unknown entry of \[steps\] 'load'"),
        ("7", "expected a table"),
    ],
)
def test_a_wrong_step_is_refused_with_its_line(tmp_path, step, message):
    with pytest.raises(
        UsageError, match=rf"^my.toml:{FIRST_LINE + 1} \[operations\] run, step 2: .*{message}"
    ):
        load_target(registers(tmp_path, WRITE, step, READ)).operation()


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ('"wishbone"', '"wishbone", ack = "seen"', 11, "seen has 4 bits, and ack takes 1"),
        ('"wishbone"', '"wishbone", dat_r = "seen"', 11, "dat_w has 8, dat_r has 4"),
        ('"wishbone"', '"wishbone", ack = "akc"', 11, "unknown output of registers 'akc'"),
        ('"wishbone"', '"apb"', 11, "found no port for psel"),
        ('"wishbone"', '"tl-ul", request = "mode", response = "seen"', 11, "mode has 4 bits"),
        ('"wishbone"', '"usb"', 11, "unknown type"),
        ("mode = 3", '"mode[1:0]" = 3', 7, r"mode\[3:2\] has none"),
        ("mode = 3", "mdoe = 3", 9, "Did you mean 'mode'"),
        ('reset = "rst"', 'reset = "rst"\nclocks = { og = 2 }', 6, "unknown input of registers 'og'"),
        ('reset = "rst"', 'reset = "rst"\ndone = "ready"', 6, "in place of done"),
        (WRITE, '{ write = "a[7:0]", at = 0 }', 16, r"no step writes a\[15:8\]"),
        (
            "bits = 16 }\ny",
            'bits = 8, shares = 2 }\nb = { role = "public", bits = 1 }\ny',
            14,
            "no step uses b",
        ),
        (READ, '{ read = "a", at = 0 }', 16, "both writes and reads a"),
        (READ, "{ wait = 1 }", 16, "no output"),
        (READ, f"{READ}, {{ wait = 300 }}", 6, "can never end within max_cycles"),
        (READ, f"{READ}, {{ trigger = true }}", 18, "no step takes a cycle"),
        (READ, f"{{ trigger = false }}, {{ trigger = true }}, {READ}", 18, "once"),
        (f"{READ},\n]", '"x"]\n[steps]\nx = ["x"]', 20, "contains itself"),
    ],
)
def test_a_wrong_table_is_refused_with_its_line(tmp_path, old, new, line, message):
    target, path = registers(tmp_path, WRITE, READ), tmp_path / "my.toml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=f"^my.toml:{line} .*{message}"):
        load_target(target).operation()
