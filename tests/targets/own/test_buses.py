"""Each adapter drives a slave that others wrote, with wait states."""

import hashlib
import hmac

import pytest
from litex.soc.interconnect import ahb, csr_bus, stream, wishbone
from migen import ClockDomain, Module
from migen.fhdl import verilog

from sidelab.campaigns.faults import faults
from sidelab.campaigns.locate import locate
from sidelab.campaigns.run import run
from sidelab.campaigns.tvla import tvla
from support.own_designs import assert_agrees_with_verilator
from support.stepped_cores import LOGIKBENCH, answers, described

HMAC = LOGIKBENCH / "blocks/hmac/rtl/hmac.sv"
FIELDS = """
[fields]
a = { role = "secret", bits = 96 }
b = { role = "public", bits = 16 }
y = { role = "output", bits = 96 }
"""
# The short word replaces two bytes, by its strobes.
RAM = f"""{FIELDS}
[operations]
run = [{{ write = "a", at = 8 }}, {{ write = "b", at = 8, order = "bytes" }}, {{ read = "y", at = 8 }}]
"""
# A memory of the description stands behind a bridge: `a` is read through it, and `y` written.
BRIDGE = """
[fields]
a = { role = "secret", bits = 64 }
b = { role = "public", bits = 64 }
y = { role = "output", bits = 64 }
z = { role = "output", bits = 64 }
[operations]
run = [{ write = "b", at = 8 }, { read = "z", at = 0 }]
"""
SYS = 'clock = "sys_clk"\nreset = "sys_rst"\n[interfaces]\n'


def litex_verilog(parts, ports):
    module = Module()
    module.submodules += parts
    module.clock_domains.cd_sys = domain = ClockDomain("sys")
    for name, signal in ports.items():
        signal.name_override = name
    return str(verilog.convert(module, {domain.clk, domain.rst, *ports.values()}, name="slave"))


def signals(record, names, prefix=""):
    return {prefix + name: getattr(record, name) for name in names.split()}


def assert_is_a_ram(target, strobes=True):
    for answer in answers(target):
        swapped = int.from_bytes(answer.inputs["b"].to_bytes(2, "big"), "little")
        kept = 16 if strobes else 32
        assert answer.outputs["y"] == answer.inputs["a"] >> kept << kept | swapped
    return answer.cycles


def assert_is_a_bridge(target):
    results = answers(target, 64)
    assert all(each.outputs == {"y": each.inputs["b"], "z": each.inputs["a"]} for each in results)
    assert len({each.cycles for each in results}) > 3


@pytest.mark.parametrize("kind", ["wishbone", "plain"])
def test_litex_wishbone_ram(tmp_path, kind):
    ram = wishbone.SRAM(128)
    source = litex_verilog([ram], signals(ram.bus, "cyc stb we adr dat_w dat_r sel ack cti bte", "wb_"))
    bus = "bus = { type = 'wishbone' }"
    if kind == "plain":
        bus = (
            "bus = { type = 'plain', select = 'wb_stb', write_data = 'wb_dat_w', read_data = 'wb_dat_r', "
            "ready = 'wb_ack', strobes = 'wb_sel', prefix = 'wb' }\n"
            "[ports]\nwb_cyc = 1\nwb_cti = 0\nwb_bte = 0"
        )
    # Each of seven words takes a wait state and an idle cycle too.
    assert assert_is_a_ram(described(tmp_path, source, "slave", SYS + bus + RAM)) == 21


def ahb_ram():
    bus, ram = ahb.AHBInterface(), wishbone.SRAM(128)
    ports = signals(bus, "addr burst mastlock prot size trans wdata write sel rdata readyout resp", "s_h")
    return litex_verilog([ram, ahb.AHB2Wishbone(bus, ram.bus)], ports)


def test_litex_ahb_bridge(tmp_path):
    source = ahb_ram()
    assert (
        assert_is_a_ram(described(tmp_path, source, "slave", SYS + "bus = { type = 'ahb-lite' }" + RAM)) > 21
    )


@pytest.mark.parametrize(("order", "kept"), [("bytes", 0xFF000000), ("bytes-big", 0xFF)])
def test_ahb_writes_three_bytes_by_size_and_address(tmp_path, order, kept):
    rest = RAM.replace("bits = 16", "bits = 24").replace('"bytes"', f'"{order}"')
    for each in answers(described(tmp_path, ahb_ram(), "slave", SYS + "bus = { type = 'ahb-lite' }" + rest)):
        given = each.inputs["b"]
        word = int.from_bytes(given.to_bytes(3, "big"), "little") if order == "bytes" else given << 8
        assert each.outputs["y"] % (1 << 32) == each.inputs["a"] & kept | word


def test_litex_csr_ram_answers_a_cycle_late(tmp_path):
    ram = csr_bus.SRAM(128, 0, bus=csr_bus.Interface(32))
    source = litex_verilog([ram], signals(ram.bus, "adr we re dat_w dat_r"))
    bus = "bus = { type = 'plain', write_data = 'dat_w', read_data = 'dat_r', read = 're', latency = 1 }"
    assert_is_a_ram(described(tmp_path, source, "slave", SYS + bus + RAM), strobes=False)


@pytest.mark.parametrize("tight", ["false", "true"])
def test_axi_ram(tmp_path, tight):
    rest = (
        "parameters = { AW = 6, PIPELINE_OUTPUT = 1 }\nclock = 'clk'\nreset = 'rst'\n"
        f"[interfaces]\nbus = {{ type = 'axi4-lite', back_to_back = {tight} }}{RAM}"
    )
    assert (
        assert_is_a_ram(described(tmp_path, LOGIKBENCH / "blocks/axiram/rtl/axiram.v", "axiram", rest)) > 14
    )


def test_nvdla_apb_bridge_with_random_wait_states(tmp_path):
    rest = f"""clock = "pclk"
        reset = "!prstn"
        [ports]
        csb2nvdla_ready = "fresh"
        nvdla2csb_valid = "fresh"
        [interfaces]
        bus = {{ type = "apb" }}
        [interfaces.csb]
        type = "memory"
        fields = ["a", "y"]
        latency = 0
        address = "csb2nvdla_addr[3:0]"
        write = "csb2nvdla_write"
        write_data = "csb2nvdla_wdat"
        read_data = "nvdla2csb_data"
        {BRIDGE}"""
    source = LOGIKBENCH / "large/nvdlafull/rtl/apb2csb/NV_NVDLA_apb2csb.v"
    assert_is_a_bridge(described(tmp_path, source, source.stem, rest))


def test_opentitan_adapter_checks_our_integrity_bits(tmp_path):
    rest = f"""clock = "clk_i"
        reset = "!rst_ni"
        alarm = "intg_error_o"
        parameters = {{ CmdIntgCheck = 1, EnableRspIntgGen = 1, EnableDataIntgGen = 1 }}
        [ports]
        en_ifetch_i = 9
        busy_i = "fresh"
        error_i = 0
        [interfaces]
        bus = {{ type = "tl-ul" }}
        registers = {{ type = "memory", fields = ["a", "y"], address = "addr_o[7:2]", latency = 0 }}
        {BRIDGE}"""
    assert_is_a_bridge(described(tmp_path, HMAC, "tlul_adapter_reg", rest))


def test_litex_streams_hold_the_sender_back(tmp_path):
    narrow = stream.Converter(32, 8)
    ports = signals(narrow.sink, "data valid ready last", "in_")
    source = litex_verilog([narrow], ports | signals(narrow.source, "data valid ready last", "out_"))
    rest = f"""{SYS}in = {{ type = "stream" }}\nout = {{ type = "stream" }}{FIELDS}
        [operations]
        run = [
            {{ send = [0x04030201, "a", "b"], background = true }},
            {{ wait = 5 }},
            {{ receive = [1, "_", "_", 4, "y", "_", "_", 0] }},
            {{ expect = "!out_last" }},
            {{ receive = 0 }},
            {{ expect = "out_last" }},
        ]"""
    target = described(tmp_path, source, "slave", rest)
    assert all(each.outputs["y"] == each.inputs["a"] and each.cycles == 25 for each in answers(target))


@pytest.mark.slow
def test_the_sequencer_agrees_with_verilator(tmp_path):
    rest = (
        f"parameters = {{ AW = 6 }}\nclock = 'clk'\nreset = 'rst'\n[interfaces]\nbus.type = 'axi4-lite'{RAM}"
    )
    target = described(tmp_path, LOGIKBENCH / "blocks/axiram/rtl/axiram.v", "axiram", rest)
    assert assert_agrees_with_verilator(target, 40)


def assert_campaigns_run(target, folder):
    options = {"seed": 1, "jobs": 1}
    assert tvla(target, 512, folder=folder / "tvla", **options).verdict.found
    assert locate(target, 512, folder=folder / "locate", **options).verdict.found
    counts = faults(target, 512, folder=folder / "faults", **options).counts
    assert counts["SDC"]
    assert sum(counts.values()) == 512


@pytest.mark.slow
def test_opentitan_hmac(tmp_path):
    rest = """clock = "clk_i"
        reset = "!rst_ni"
        alarm = "alert_tx_o[1]"
        [ports]
        alert_rx_i = 0b0101
        [interfaces]
        bus = { type = "tl-ul", request = "tl_i", response = "tl_o", order = "big" }
        [fields]
        key = { role = "secret", bits = 256 }
        message = { role = "public", bits = 224 }
        tag = { role = "output", bits = 256 }
        [operations]
        hmac = [
            { write = 0x423, at = 0x10 },
            { write = "key", at = 0x24 },
            { write = 1, at = 0x14 },
            { write = "message", at = 0x1000, stride = 0, order = "bytes" },
            { write = 2, at = 0x14 },
            { poll = 0x00, mask = 1 },
            { write = 1, at = 0x00 },
            { read = "tag", at = 0xa4 },
        ]"""
    target = described(tmp_path, HMAC, "hmac", rest)
    # RFC 4231, test case 2.
    key, message = b"Jefe".ljust(32, b"\0"), b"what do ya want for nothing?"
    (answer,) = answers(target, 1, inputs=[{"key": key.hex(), "message": message.hex()}])
    assert answer.outputs["tag"].to_bytes(32, "big") == hmac.digest(key, message, hashlib.sha256)
    assert_campaigns_run(target, tmp_path)


@pytest.mark.slow
def test_opentitan_masked_aes(tmp_path):
    rest = """clock = ["clk_i", "clk_edn_i"]
        reset = ["!rst_ni", "!rst_shadowed_ni", "!rst_edn_ni"]
        alarm = ["alert_tx_o[1]", "alert_tx_o[3]"]
        [ports]
        lc_escalate_en_i = 0b1010
        keymgr_key_i = 0
        alert_rx_i = 0b0101_0101
        "edn_i[33:32]" = 0b11
        "edn_i[31:0]" = "fresh"
        [interfaces]
        bus = { type = "tl-ul", request = "tl_i", response = "tl_o", order = "bytes" }
        [fields]
        key = { role = "secret", bits = 128, shares = 2 }
        plaintext = { role = "public", bits = 128 }
        ciphertext = { role = "output", bits = 128 }
        [operations]
        encrypt = [
            { poll = 0x84, mask = 1 },
            { write = [0x1105, 0x1105], at = 0x74, stride = 0 },
            { poll = 0x84, mask = 1 },
            { write = ["key", 0, 0, 0, 0], share = 0, at = 0x04 },
            { write = ["key", 0, 0, 0, 0], share = 1, at = 0x24 },
            { poll = 0x84, mask = 1 },
            { write = "plaintext", at = 0x54 },
            { poll = 0x84, mask = 8 },
            { read = "ciphertext", at = 0x64 },
        ]"""
    target = described(tmp_path, LOGIKBENCH / "large/aes/rtl/aes.sv", "aes", rest)
    # FIPS 197, appendix C.1.
    given = {"key": bytes(range(16)).hex(), "plaintext": bytes(range(0, 256, 17)).hex()}
    results = run(target, 8, inputs=[given], seed=1, jobs=1).results
    assert {each.outputs["ciphertext"] for each in results} == {0x69C4E0D86A7B0430D8CDB78070B4C55A}
    # The ciphertext comes out unmasked, and depends on the key.
    assert_campaigns_run(target, tmp_path)
