"""Flashes a microcontroller with the package's programmers, and resets it."""

import contextlib
import io
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.microcontrollers import CHIPS
from sidelab.lab.chipwhisperer.package import SetupError, chipwhisperer, firmware_failure
from sidelab.lab.chipwhisperer.programming import Programmer
from sidelab.lab.progress import step

_LAST_RECORD = ":00000001FF\n"


class Flasher(Programmer):
    def __init__(self, scope: Any, board: str) -> None:
        super().__init__(scope, board)
        self._chip = CHIPS[board]

    def program(self, bitstream: bytes) -> None:
        """Erases, writes and verifies."""
        chip, package = self._chip, chipwhisperer()
        if chip.programmer is None:
            raise SetupError(
                "firmware",
                f"the chipwhisperer package has no programmer for the {self._board}",
                "Flash it with its maker's tool, and name no firmware file.",
            )
        text = self._checked(bitstream)
        passed_on = import_module("usb1").USBError, firmware_failure()
        with tempfile.TemporaryDirectory(prefix="sidelab-", ignore_cleanup_errors=True) as folder:
            # The programmers tell a file's kind by its suffix, and print their progress.
            (path := Path(folder) / "firmware.hex").write_text(text, encoding="ascii")
            try:
                with step(f"Flashing the {chip.title}"), contextlib.redirect_stdout(io.StringIO()):
                    package.program_target(
                        self._scope, getattr(package.programmers, chip.programmer), str(path)
                    )
            except passed_on:
                raise
            except Exception as error:  # They fail with whatever a missing or strange answer leads to.
                said = (str(error) or type(error).__name__).splitlines()[0][:120]
                raise SetupError(
                    "firmware",
                    f"the {chip.title} of the {self._board} could not be flashed ({said})",
                    "Check that `board=` names the chip that is fitted, its power, and the 20-pin cable.",
                ) from error

    def _checked(self, image: bytes) -> str:
        """Before anything is erased."""
        module, chip = import_module("chipwhisperer.capture.utils.IntelHex"), self._chip
        try:
            text = "\n".join(image.decode("utf-8-sig").rstrip("\x1a").split()) + "\n"
            records = module.IntelHex(io.StringIO(text))
            if not (len(records) and text.upper().endswith(_LAST_RECORD)):
                raise ValueError("it is empty or cut short")
            if text.upper().count(_LAST_RECORD) > 1:
                raise ValueError("it is several files in a row, of which only the first would be flashed")
        except (module.IntelHexError, ValueError) as error:
            cause = "it is binary" if isinstance(error, UnicodeDecodeError) else error
            remedy = "Give the .hex file that the build makes, or convert it with objcopy -O ihex."
            raise SetupError("firmware", f"the firmware is not Intel hex ({cause})", remedy) from error
        first, last = records.minaddr(), records.maxaddr()
        if first != chip.flash.start or last not in chip.flash:
            raise SetupError(
                "firmware",
                f"the firmware lies at {first:#x} to {last:#x}, and the flash memory of the {chip.title} "
                f"at {chip.flash.start:#x} to {chip.flash[-1]:#x}",
                f"Build it for the {self._board}, from the start of that memory, or check `board=`.",
            )
        return text

    def pulse_reset(self) -> None:
        # An XMEGA takes a pin that is driven high for the start of programming.
        for level in ("low", "high_z"):
            setattr(self._scope.io, self._chip.reset_pin, level)
            clock.sleep(self._chip.reset_s)
