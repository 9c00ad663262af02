"""Puts a bitstream into each kind of board, and checks that it took, which the package does not."""

import itertools
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.package import SetupError, chipwhisperer, connection_failures
from sidelab.lab.errors import UsageError

PROGRAMMING_REMEDY = "Check the board's power, and that `board=` names the FPGA that is fitted."
_PROGRAMMERS = "chipwhisperer.hardware.naeusb.programmer_targetfpga"
_USB_BOARDS = {"cw305": "CW305", "cw310": "CW310", "cw340": "CW340"}
_XILINX_SYNC = bytes.fromhex("aa995566")
_ICE40_SYNC = bytes.fromhex("7eaa997e")
#: The package drops this many bytes, which in a `.bit` file are its header.
_DROPPED_BYTES = 124
_RESET_S = 0.01
_PLL_HZ = 630e3, 167e6


class Programmer:
    def __init__(self, scope: Any, board: str) -> None:
        self._scope, self._board = scope, board
        #: The package's object for a board with a USB port of its own, once it is programmed.
        self.handle: Any = None
        #: A sign that programming failed, which counts only if the design then does not answer.
        self.doubt = ""

    def program(self, bitstream: bytes) -> None:
        self._require_kind(bitstream)
        with tempfile.TemporaryDirectory(prefix="sidelab-", ignore_cleanup_errors=True) as folder:
            path = Path(folder) / "top.bit"
            path.write_bytes(bitstream)
            done = self._program(str(path))
        if not done:
            problem = f"the FPGA of the {self._board} did not accept the bitstream"
            raise SetupError("bitstream", problem, PROGRAMMING_REMEDY)

    def _require_kind(self, bitstream: bytes) -> None:
        ice40 = self._board == "cw312-ice40"
        position = bitstream.find(_ICE40_SYNC if ice40 else _XILINX_SYNC, 0, 4096)
        if position < 0 or (self._board.partition("-")[0] in _USB_BOARDS and position < _DROPPED_BYTES):
            remedy = (
                "Give the .bin file of icepack." if ice40 else "Give the .bit file of Vivado, not a .bin."
            )
            raise SetupError("bitstream", f"the file is not a bitstream for the {self._board}", remedy)

    def _program(self, path: str) -> bool:
        if self._board == "cw312-ice40":
            # The package's own refusal of old firmware gets lost in its cleaning up.
            self._scope.check_feature("TARGET_SPI", raise_exception=True)
            ice40 = import_module(_PROGRAMMERS).LatticeICE40(self._scope)
            ice40.erase_and_init()
            ice40.program(path, sck_speed=20e6, start=True, use_fast_usb=False)
            # The package never looks at DONE. The design's own answer shows that it runs.
            return True
        if self._board == "cw312-a35":
            return self._program_artix(path)
        self.close()
        package, kind = chipwhisperer(), _USB_BOARDS[self._board.partition("-")[0]]
        try:
            self.handle = package.target(
                None, getattr(package.targets, kind), bsfile=path, force=True, slurp=False
            )
        except connection_failures() as error:
            remedy = "Connect the board's own USB port too, switch it on, and check `board=`."
            raise SetupError("bitstream", f"the {kind} could not be programmed ({error})", remedy) from error
        return bool(self.handle.fpga.isFPGAProgrammed())

    def _program_artix(self, path: str) -> bool:
        artix, io = import_module(_PROGRAMMERS).CW312T_XC7A35T(self._scope), self._scope.io
        if not self._scope._is_husky:
            # Only Husky can read DONE. The package asks twice, and wants it low and then high.
            artix.done_state = itertools.chain([False], itertools.repeat(True)).__next__
        # NewAE finds programming less reliable while the clock runs.
        source, io.hs2 = io.hs2, None
        try:
            artix.program(path, sck_speed=10e6)
        except OSError:  # Its DONE and INIT pins do not answer. USB's own errors are of another class.
            return False
        finally:
            io.hs2 = source
        # A resistor on the module can move DONE to another pin, so the package only warns of this.
        self.doubt = "" if artix.done_state() else "the FPGA's DONE pin stayed low"
        return True

    def start_clock(self, clock_hz: float) -> None:
        """Has the board's PLL1 make the clock."""
        if not _PLL_HZ[0] <= clock_hz <= _PLL_HZ[1]:
            raise UsageError("the board's PLL takes a `clock=` of 0.63 to 167 MHz")
        pll = self.handle.pll
        pll.pll_enable_set(True)
        pll.pll_outenable_set(True, 1)
        pll.pll_outfreq_set(clock_hz, 1)
        self._stop_outputs(0, 2)

    def stop_clocks(self) -> None:
        """For a design that runs on the scope's clock alone."""
        self._stop_outputs(0, 1, 2)
        if self._board.startswith("cw305"):
            self.handle.usb_clk_setenabled(False)

    def _stop_outputs(self, *outputs: int) -> None:
        """They add noise. On the larger boards, designs may need them."""
        for output in outputs if self._board.startswith("cw305") else ():
            self.handle.pll.pll_outenable_set(False, output)

    def pulse_reset(self) -> None:
        self._scope.io.nrst = "low"
        clock.sleep(_RESET_S)
        self._scope.io.nrst = "high"

    def close(self) -> None:
        if self.handle is not None:
            self.handle.dis()
            self.handle = None
