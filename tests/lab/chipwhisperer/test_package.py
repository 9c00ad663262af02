"""Holds the virtual scopes and the programmers to the installed package's real classes.

The bench can use nothing that a virtual scope lacks, so checking the model's members checks the bench's.
"""

import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner

from sidelab.campaigns.cli import main
from sidelab.lab import chipwhisperer as ours
from sidelab.lab.chipwhisperer.models import HUSKY, LITE, MODELS, PRO, Shot
from sidelab.lab.chipwhisperer.package import SetupError, chipwhisperer, connect_scope
from sidelab.lab.chipwhisperer.programming import Programmer
from sidelab.lab.chipwhisperer.scope import Scope
from sidelab.lab.chipwhisperer.virtual.scope import VirtualScope, _Usart
from sidelab.lab.chipwhisperer.virtual.settings import Group

pytestmark = pytest.mark.chipwhisperer
INTERFACE, HARDWARE = "capture.scopes._OpenADCInterface", "capture.scopes.cwhardware.ChipWhisperer"
SCOPE_CALLS = ["get_name", "default_setup", "glitch_disable", "dis", "arm", "capture", "get_last_trace"]
XILINX, ICE40 = bytes(130) + bytes.fromhex("aa995566"), bytes(4) + bytes.fromhex("7eaa997e")


def real(module, name):
    chipwhisperer()
    return getattr(import_module(f"chipwhisperer.{module}"), name)


def real_groups(model):
    husky = {
        "clock": real(f"{HARDWARE}HuskyClock", "ChipWhispererHuskyClock"),
        "errors": real(f"{HARDWARE}HuskyMisc", "HuskyErrors"),
    }
    others = {
        "clock": real(INTERFACE, "ClockSettings"),
        "errors": real(f"{HARDWARE}HuskyMisc", "HuskyErrors"),
    }
    return (husky if model.is_husky else others) | {
        "adc": real(INTERFACE, "TriggerSettings"),
        "gain": real(INTERFACE, "GainSettings"),
        "glitch": real(f"{HARDWARE}Glitch", "GlitchSettings"),
        "io": real(f"{HARDWARE}Extra", "GPIOSettings"),
    }


@pytest.mark.parametrize("model", [HUSKY, PRO, LITE], ids=lambda model: model.title)
def test_every_setting_of_the_model_is_real(model):
    groups = {name: group for name, group in vars(VirtualScope(model, 0)).items() if isinstance(group, Group)}
    assert groups.keys() == real_groups(model).keys()
    for name, group in groups.items():
        for member, setting in group.settings.items():
            found = inspect.getattr_static(real_groups(model)[name], member)
            if callable(getattr(group, member)):
                inspect.signature(found).bind("self")
            else:
                assert isinstance(found, property) and (found.fset or setting.valid is None), (name, member)


def test_every_call_of_the_model_is_real():
    pairs = [
        (VirtualScope, chipwhisperer().scopes.OpenADC, name)
        for name in [*SCOPE_CALLS, "_get_usart", "_getNAEUSB"]
    ]
    pairs += [
        (_Usart, real("hardware.naeusb.serial", "USART"), name) for name in vars(_Usart) if name[0] != "_"
    ]
    for model, original, name in pairs:
        ours, theirs = (
            inspect.signature(getattr(kind, name)).parameters.values() for kind in (model, original)
        )
        assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs][: len(ours)], name


def test_the_bench_uses_only_those_calls():
    sources = "".join(
        path.read_text() for path in Path(ours.__file__).parent.glob("*.py") if path.stem != "programming"
    )
    used = set(re.findall(r"(?<!programmer\.)handle\.(\w+)", sources))
    assert used == {*SCOPE_CALLS, *real_groups(HUSKY), "connectStatus", "sc"}
    assert "self.connectStatus = False" in inspect.getsource(chipwhisperer().scopes.OpenADC.dis)


def test_the_scopes_names():
    names = set()
    for kind in ("cwlite", "cw1200", "cwhusky", "cwhuskyplus"):
        names.add(chipwhisperer().scopes.OpenADC.get_name(mock.Mock(_getCWType=lambda kind=kind: kind)))
    assert names == MODELS.keys()


def registers():
    """Stands in for the USB connection: every register reads as zeros."""
    interface = mock.MagicMock(hwMaxSamples=24_400, _is_husky=False)
    interface.sendMessage.side_effect = lambda *_, maxResp=8, **__: bytearray(maxResp or 8)
    return interface


def real_adc(model):
    adc = real(INTERFACE, "TriggerSettings")(registers())
    adc._is_husky, adc._is_pro, adc._is_lite = model is HUSKY, model is PRO, model is LITE
    adc.oa.presamples_desired = 0
    return adc


def accepts(group, name, value):
    try:
        setattr(group, name, value)
    except (ValueError, AttributeError, OverflowError, TypeError):
        return False
    return True


@pytest.mark.parametrize("model", [HUSKY, PRO, LITE], ids=lambda model: model.title)
def test_the_model_accepts_what_the_real_setters_accept(model):
    virtual, adc = VirtualScope(model, 0), real_adc(model)
    numbers = [-1, 0, 1, 8, 12, 2**16 - 1, 2**16, 2**20 - 1, 2**20, 2**32 - 1, 2**32, 8.0, np.int64(8)]
    for name in ("samples", "offset", "segments", "segment_cycles", "bits_per_sample"):
        for value in [n for n in numbers if name != "samples" or n < 2**32]:
            assert accepts(virtual.adc, name, value) == accepts(adc, name, value), (name, value)
    assert accepts(virtual.adc, "stream_mode", True) == accepts(adc, "stream_mode", True)
    gain = real(INTERFACE, "GainSettings")(registers(), adc)
    gain._is_husky = model is HUSKY
    for decibels in (-15.1, -15, -6.6, -6.5, 56, 56.1, 65, 65.1):
        assert accepts(virtual.gain, "db", decibels) == accepts(gain, "db", decibels), decibels
    module = real(f"{HARDWARE}Glitch", "GlitchSettings")
    for name, choices in (("output", module._output_modes), ("trigger_src", module._glitch_triggers)):
        assert all(accepts(virtual.glitch, name, choice) for choice in choices)


@pytest.mark.parametrize("model", [HUSKY, PRO, LITE], ids=lambda model: model.title)
def test_the_real_adc_settings_take_what_the_bench_sets(model):
    handle = mock.Mock(adc=real_adc(model), get_name=lambda: model.title)
    Scope(handle).arm(Shot(np.int64(70), np.int64(900), model.bits, streamed=bool(model.stream_rates)), 1.5)
    assert (handle.adc.offset, handle.adc.samples, handle.adc.timeout) == (70 + model.early_samples, 900, 1.5)


def real_husky_clock():
    """The package's own class, on registers that hold what is written. Its PLL is always locked."""
    pll, fpga, last = {7: [0, 8]}, {}, [0]

    def send(command, data):
        writes, last[0] = data[:2]
        if writes and last[0] != 7:
            pll[last[0]] = data[3:]

    def message(mode, address, payload=None, **_):
        fpga[address] = payload or fpga.get(address, [0])
        return bytearray(fpga[address])

    usb = mock.Mock(sendCtrl=send, readCtrl=lambda command, dlen: [2, *pll.get(last[0], [0, 0])])
    interface = mock.Mock(serial=usb, sendMessage=message, hwInfo=mock.Mock(sysFrequency=lambda: 96e6))
    clock = real_groups(HUSKY)["clock"](interface, mock.Mock(freq_ctr=0), *(mock.Mock() for _ in range(3)))
    clock.pll._glitch, clock.pll._reset_time = mock.Mock(), 0
    clock.clkgen_freq = 7.37e6
    return clock


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(("hertz", "samples"), [(7_372_800, 1), (7_372_800, 4), (10e6, 7), (1e8 / 3, 2)])
def test_the_real_husky_samples_in_step_with_the_target(monkeypatch, external, hertz, samples):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    clock = real_husky_clock()
    Scope(mock.Mock(clock=clock, get_name=lambda: HUSKY.title)).set_clock(hertz, samples, external)
    assert clock.clkgen_src == ("extclk" if external else "system")
    assert clock.adc_freq == pytest.approx(samples * clock.clkgen_freq)
    assert clock.clkgen_freq == pytest.approx(hertz, rel=0.002)


def test_a_sample_rate_that_the_real_husky_only_logs_is_refused(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    scope = Scope(mock.Mock(clock=real_husky_clock(), get_name=lambda: HUSKY.title))
    with pytest.raises(SetupError, match="cannot take"):
        scope.set_clock(7_372_800, 16, True)


def test_the_lock_is_awaited():
    handle, reads = mock.Mock(get_name=lambda: LITE.title), []
    handle.clock.reset_adc = reads.clear
    type(handle.clock).adc_locked = property(lambda _: reads.append(1) or len(reads) > 2)
    Scope(handle).set_clock(10e6, 1, True)
    assert len(reads) > 2


def test_the_real_registers_are_reached_after_an_interrupted_read():
    kind = real(INTERFACE, "OpenADCInterface")
    with mock.patch.object(kind, "_slurp_registers"), mock.patch.object(kind, "_address_str2int", hash):
        interface = kind(mock.Mock(stream=False, cmdReadMem=lambda address, size: bytes(size)), None)
        handle = mock.Mock(sc=interface, get_name=lambda: HUSKY.title)
        handle.glitch_disable = lambda: interface.msg_read("CW_IOROUTE_ADDR")
        scope = Scope(handle)
        interface.setFastSMC(1)
        with pytest.raises(ValueError):
            handle.glitch_disable()
        scope.stop_glitches()


def test_the_real_decoder_gives_codes_as_the_model_does():
    interface = mock.Mock(_bits_per_sample=12, offset=0.5)
    real(INTERFACE, "OpenADCInterface").processHuskyData(
        interface, 4, np.frombuffer(bytes.fromhex("000fff800801"), "u1")
    )
    handle = mock.Mock(get_name=lambda: HUSKY.title, get_last_trace=lambda as_int: interface._int_data)
    handle.adc.errors = False
    assert Scope(handle).samples(Shot(0, 4, 12), True).tolist() == [2048, -2047, 0, -1]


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
        Programmer("scope", board).program(bitstream)
        assert sent == [bitstream]
        with pytest.raises(SetupError, match="not a bitstream for"):
            Programmer("scope", board).program(foreign)
        if "a35" in board:
            programmer.return_value.done_state.return_value = False
            for failure in (None, OSError("Erase Error")):
                programmer.return_value.program.side_effect = failure
                with pytest.raises(SetupError, match="did not accept"):
                    Programmer("scope", board).program(bitstream)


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
