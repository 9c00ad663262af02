"""NewAE's `chipwhisperer` package, which is an extra, and what its failures to connect mean."""

import logging
from functools import cache
from importlib import import_module
from typing import Any

from sidelab.lab.errors import SidelabError

INSTALL = "pip install 'sidelab[chipwhisperer]'"


class SetupError(SidelabError):
    """Something on the bench needs the user's hand. `check` names it as `sidelab doctor` does."""

    def __init__(self, check: str, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}. {remedy}")
        self.check, self.problem, self.remedy = check, problem, remedy


@cache
def chipwhisperer() -> Any:
    """The package, imported without its changes to the logging of the whole process."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        package = import_module("chipwhisperer")
    except ImportError as error:
        raise SetupError(
            "driver",
            f"the chipwhisperer package is not installed ({error})",
            f"Install it with {INSTALL}, on Python 3.11 or 3.12.",
        ) from error
    finally:
        logging.root.removeHandler(placeholder)
    # It warns of each time-out, which the bench counts and retries.
    package.scope_logger.setLevel(logging.ERROR)
    return package


def usb_failures() -> tuple[type[Exception], ...]:
    """What a call raises once the cable is out."""
    chipwhisperer()
    return OSError, import_module("usb1").USBError


def firmware_failure() -> type[Exception]:
    """What a call raises if the scope's firmware lacks a feature."""
    chipwhisperer()
    return import_module("chipwhisperer.hardware.naeusb.naeusb").CWFirmwareError


def old_firmware(cause: object) -> SetupError:
    remedy = 'Upgrade it with: python -c "import chipwhisperer as cw; cw.scope().upgrade_firmware()"'
    return SetupError("scope", f"the scope's firmware is too old ({cause})", remedy)


def connection_failures() -> tuple[type[Exception], ...]:
    """The package raises `Warning` when it finds several devices."""
    return Warning, *usb_failures()


def connect_scope(serial_number: str | None) -> Any:
    try:
        return chipwhisperer().scope(sn=serial_number)
    except connection_failures() as error:
        raise _explained(error) from error


def _explained(error: Exception) -> SetupError:
    said = " ".join(str(error).split()).rstrip(".")
    if isinstance(error, Warning):
        return SetupError("scope", said, "Choose one scope with `serial_number=`.")
    if "libusb" in said.lower() and "import" in said.lower():
        remedy = "Install it: apt install libusb-1.0-0, or brew install libusb."
        return SetupError("driver", "the libusb library is missing", remedy)
    if "Could not find" in said:
        remedy = "Plug it in with a USB data cable; or try `bench=` virtual-husky, which needs no hardware."
        return SetupError("scope", "no ChipWhisperer is connected", remedy)
    if "Unable to communicate" in said or "ACCESS" in said or "BUSY" in said:
        remedy = (
            "Close any notebook that holds it. On Linux, install NewAE's udev rules (50-newae.rules), "
            "join the group that they name, log in again and replug the scope."
        )
        return SetupError("permissions", "the ChipWhisperer is busy, or you may not open it", remedy)
    remedy = "Check that this machine has USB and the scope is plugged in; or try `bench=` virtual-husky."
    return SetupError("driver", f"no ChipWhisperer could be reached over USB ({said})", remedy)
