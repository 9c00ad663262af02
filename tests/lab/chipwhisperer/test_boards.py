import re
import sys

import pytest
from migen import Module

from sidelab.campaigns.build import build
from sidelab.campaigns.run import run
from sidelab.gateware.boards import BOARDS
from sidelab.gateware.boards.platforms import board_platform, pin_constraints
from sidelab.lab.chipwhisperer import toolchains
from sidelab.lab.chipwhisperer.virtual.bench import VirtualHusky
from sidelab.lab.errors import SidelabError
from sidelab.targets.boards.build import BoardDesign
from sidelab.targets.boards.device import fitted
from sidelab.targets.fields import format_fields
from sidelab.targets.registry import load_target
from support.netlist_board import NetlistBoard
from support.software import SoftwareTarget

COLUMNS = ["cw305", "cw312-a35", "cw312-ice40", "cw310", "cw340"]
ROWS = {"clk": "HS2 clock in", "serial_tx": "IO1", "serial_rx": "IO2", "trigger": "IO4", "reset_n": "Reset"}


@pytest.mark.parametrize("name", BOARDS)
def test_pins_match_the_fact_sheet(shared_data, name):
    sheet = (shared_data.parent / "chipwhisperer.md").read_text()
    column = 2 + next(index for index, board in enumerate(COLUMNS) if name.startswith(board))
    cells = {
        port: re.search(rf"^\| {row}\b.*", sheet, re.M)[0].split("|")[column] for port, row in ROWS.items()
    }
    expected = {port: pin[1] for port, cell in cells.items() if (pin := re.match(r" ([A-Z]+\d+)", cell))}
    platform, design = board_platform(BOARDS[name]), Module()
    serial = platform.request("serial")
    design.comb += [serial.tx.eq(serial.rx), platform.request("trigger").eq(platform.request("clk"))]
    if BOARDS[name].reset:
        platform.request("reset_n")
    (text,) = pin_constraints(BOARDS[name], platform, platform.get_verilog(design.get_fragment()).ns).values()
    placed = re.findall(r"set_io (\w+) (\w+)", text)
    placed += [(port, pin) for pin, port in re.findall(r"PACKAGE_PIN (\w+) .*get_ports (\w+)", text)]
    assert dict(placed) == expected
    assert ("LVCMOS18" in text) == ("1.8 V" in cells["reset_n"])


def test_settings_left_out_fit_the_board():
    values = fitted(load_target("ecc", {"blocks": 4}), "cw312-ice40", {"blocks"}).values
    assert (values["cpu"], values["blocks"]) == ("minimal", 4)
    assert fitted(load_target("ecc"), "cw305", set()).values == load_target("ecc").values


def test_a_design_that_does_not_fit_names_the_settings_to_lower(monkeypatch, tmp_path):
    size = {"luts": 7000, "ram_blocks": 20, "multipliers": 16}
    monkeypatch.setattr(toolchains, "synthesize_for", lambda *_: toolchains.Synthesis(b"", size))
    monkeypatch.setattr(toolchains, "ice40_tools_version", str)
    monkeypatch.setattr(BoardDesign, "files", {})
    with pytest.raises(
        SidelabError, match="7,000 LUTs, of 5,280 and 16 multipliers, of 8; try --set multipliers=1, or"
    ):
        build("ecc", "cw312-ice40", settings={"multipliers": 4}, folder=tmp_path / "out")
    assert not (tmp_path / "out").exists()


STAND_IN = f"""#!{sys.executable}
import pathlib, re, sys
script = pathlib.Path(sys.argv[-1]).read_text()
for name in " ".join(re.findall(r"^read_\\w+ {{(.*)}}", script, re.M)).split():
    pathlib.Path(name).read_text()
pathlib.Path("top.bit").write_text(re.search(r"-part (\\S+)", script)[1])
pathlib.Path("summary.txt").write_text("20.0\\n11\\n12\\n")
"""


def test_a_vivado_project_is_whole_and_runs_when_vivado_is_there(monkeypatch, tmp_path):
    size = dict.fromkeys(("luts", "flip_flops", "ram_blocks", "multipliers"), 1)
    monkeypatch.setattr(toolchains, "synthesize_for", lambda *_: toolchains.Synthesis(b"", size))
    (tools := tmp_path / "tools").mkdir()
    monkeypatch.setenv("PATH", str(tools))
    target = SoftwareTarget()
    assert build(target, "cw305", folder="project").to_json()["bitstream"] is None
    verilog = (tmp_path / "project/top.v").read_text()
    for image in re.findall(r'readmemh\("(.*?)"', verilog):
        assert (tmp_path / "project" / image).is_file()
    assert (tmp_path / "project/top_ram.init").read_text() == target.design.standalone_files()["top_ram.init"]
    for port in re.findall(r"get_ports (\w+)", (tmp_path / "project/top.xdc").read_text()):
        assert re.search(rf"(in|out)put +\w+ +{port}\b", verilog)
    constraints = (tmp_path / "project/top.xdc").read_text()
    assert all(word in constraints for word in ("clk_IBUF", "CFGBVS VCCO", "CONFIG_VOLTAGE 3.3"))
    (tools / "vivado").write_text(STAND_IN)
    (tools / "vivado").chmod(0o755)
    result = build(target, "cw305", folder="built").to_json()
    assert (result["fmax_mhz"], result["luts"]) == (50, 11)
    assert (tmp_path / "built/top.bit").read_text() == "xc7a100tftg256-2"


@pytest.mark.slow
@pytest.mark.parametrize("board", ["cw312-a35", "cw340"])
def test_xilinx_designs_synthesize(board):
    result = build("ecc", board).to_json()
    assert 1000 < result["luts"] < 10_000 and result["multipliers"] and result["ram_blocks"]


@pytest.mark.slow
@pytest.mark.chipwhisperer
@pytest.mark.parametrize(("name", "settings"), [("ecc", {"scalar_bits": 8}), ("ntt", {"impl": "hw"})])
def test_ice40_bitstreams_route_and_their_netlists_compute(tmp_path, name, settings):
    result = build(name, "cw312-ice40", settings=settings, folder="out").to_json()
    assert result["fmax_mhz"] >= 7.37
    assert bytes.fromhex("7eaa997e") in (tmp_path / "out/top.bin").read_bytes()[:200]

    class OnNetlist(VirtualHusky):
        def _simulated_board(self, device):
            return NetlistBoard((tmp_path / "out/top.json").read_bytes())

    # The bench sends the firmware to the loader, checks the build, and runs the operation.
    done = run(name, settings=settings, bench=OnNetlist(board="cw312-ice40", gain=20, retries=0))
    (answer,), operation = done.results, done.experiment.operation
    expected = operation.reference(answer.inputs)
    assert format_fields(operation.outputs, answer.outputs) == format_fields(operation.outputs, expected)


@pytest.mark.slow
@pytest.mark.chipwhisperer
def test_a_virtual_scope_runs_a_boards_own_verilog():
    bench = VirtualHusky(board="cw312-ice40", gain=20, retries=0)
    (answer,) = run(SoftwareTarget({"cpu": "minimal"}), inputs=[{"exponent": 5}], bench=bench).results
    assert answer.outputs["result"] == pow(answer.inputs["base"], answer.inputs["exponent"], 1 << 32)
