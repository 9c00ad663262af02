"""The package's failures to connect, and its import."""

import inspect
import subprocess
import sys
from importlib import import_module
from unittest import mock

import pytest
from click.testing import CliRunner

from sidelab.campaigns.cli import main
from sidelab.lab.chipwhisperer.package import SetupError, chipwhisperer, connect_scope

pytestmark = pytest.mark.chipwhisperer
HARDWARE = "capture.scopes.cwhardware.ChipWhisperer"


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
