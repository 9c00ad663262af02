"""Holds the programmers, and the messages about connecting, to the installed package."""

import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from sidelab.campaigns.cli import main
from sidelab.lab.chipwhisperer.package import SetupError, chipwhisperer, connect_scope
from sidelab.lab.chipwhisperer.programming import Programmer

pytestmark = pytest.mark.chipwhisperer
HARDWARE = "capture.scopes.cwhardware.ChipWhisperer"
XILINX, ICE40 = bytes(130) + bytes.fromhex("aa995566"), bytes(4) + bytes.fromhex("7eaa997e")


def real(module, name):
    chipwhisperer()
    return getattr(import_module(f"chipwhisperer.{module}"), name)


@pytest.mark.parametrize(
    ("board", "kind"), [("cw312-ice40", "LatticeICE40"), ("cw312-a35", "CW312T_XC7A35T")]
)
def test_programming_through_the_scope(board, kind):
    real("hardware.naeusb.programmer_targetfpga", kind)
    with mock.patch(
        f"chipwhisperer.hardware.naeusb.programmer_targetfpga.{kind}", autospec=True
    ) as programmer:
        sent = []
        programmer.return_value.program.side_effect = lambda path, **_: sent.append(Path(path).read_bytes())
        bitstream, foreign = (ICE40, XILINX) if "ice40" in board else (XILINX, ICE40)
        Programmer(mock.Mock(), board).program(bitstream)
        assert sent == [bitstream]
        with pytest.raises(SetupError, match="not a bitstream for"):
            Programmer("scope", board).program(foreign)


@pytest.mark.parametrize("board", ["cw305", "cw310-k160", "cw340"])
def test_programming_through_the_boards_own_port(board):
    kind = getattr(chipwhisperer().targets, board[:5].upper())
    handle = mock.create_autospec(kind, instance=True)
    handle.fpga = mock.create_autospec(real("hardware.naeusb.fpga", "FPGA"), instance=True)
    handle.pll = mock.create_autospec(real("hardware.naeusb.pll_cdce906", "PLLCDCE906"), instance=True)

    def target(scope, target_type, **options):
        inspect.signature(kind._con).bind("self", scope, **options)
        assert target_type is kind and options["force"] and Path(options["bsfile"]).read_bytes() == XILINX
        return handle

    with mock.patch.object(chipwhisperer(), "target", target):
        (programmer := Programmer("scope", board)).program(XILINX)
        programmer.start_clock(10e6)
        handle.pll.pll_outfreq_set.assert_called_once_with(10e6, 1)
        handle.fpga_write(5, [1]), handle.fpga_read(5, 1)
        assert "bytecount_size" in inspect.getsource(chipwhisperer().targets.CW305.fpga_read)
        with pytest.raises(SetupError, match=r"not a \.bin"):
            programmer.program(XILINX[100:])
        handle.fpga.isFPGAProgrammed.return_value = False
        with pytest.raises(SetupError, match="did not accept"):
            programmer.program(XILINX)
    assert real(f"{HARDWARE}Extra", "GPIOSettings").nrst.fset


@pytest.mark.parametrize(
    ("error", "check"),
    [
        (OSError("Could not import libusb dll"), "driver"),
        (OSError("Could not find ChipWhisperer"), "scope"),
        (OSError("Unable to communicate"), "permissions"),
        (Warning("Multiple ChipWhisperers connected"), "scope"),
    ],
)
def test_each_failure_to_connect_has_its_remedy(error, check):
    assert str(error) in inspect.getsource(import_module("chipwhisperer.hardware.naeusb.naeusb"))
    with mock.patch.object(chipwhisperer(), "scope", autospec=True, side_effect=error):
        with pytest.raises(SetupError) as caught:
            connect_scope(None)
        assert caught.value.check == check and "--" not in caught.value.remedy
        remedy = caught.value.remedy.replace("`bench=`", "--bench")
        remedy = remedy.replace("`serial_number=`", "--serial-number")
        for command in (["capture", "ecc", "--bench", "chipwhisperer"], ["doctor"]):
            done = CliRunner().invoke(main, command, catch_exceptions=False)
            assert done.exit_code == 1 and remedy in done.output


def test_importing_the_package_leaves_logging_alone():
    script = "from sidelab.lab.chipwhisperer.package import *; chipwhisperer(); print(logging.root.handlers)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
