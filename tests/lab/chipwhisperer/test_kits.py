"""Microcontrollers under virtual scopes, through the package's real serial and programmer classes."""

import json
from pathlib import Path

import numpy as np
import pytest

import sidelab as sl
from sidelab.campaigns.core.experiment import Experiment
from sidelab.lab.bench import open_bench
from sidelab.lab.chipwhisperer.bench import disconnect
from sidelab.lab.chipwhisperer.flashing import Flasher
from sidelab.lab.chipwhisperer.microcontrollers import CHIPS
from sidelab.lab.chipwhisperer.virtual.bench import VirtualBench
from sidelab.lab.chipwhisperer.virtual.bus import modelled_scope
from sidelab.lab.chipwhisperer.virtual.microcontroller import Microcontroller
from sidelab.targets.registry import load_target
from support.command_line import sidelab
from support.kits import write_chip, write_hex
from support.paths import ROOT

pytestmark = pytest.mark.chipwhisperer
KITS = {"cwlite-arm": "lite", "cwnano": "nano", "cw312-sam4s": "husky", "cwlite-xmega": "lite"}
VERSIONS = ("1.1", "1.0", "2.1")
PROGRAM = np.random.default_rng(0).bytes(1030)


def kit(board="cwlite-arm", **settings):
    return open_bench(f"virtual-{KITS.get(board, 'lite')}", board=board, **settings)


def fit_chip(monkeypatch, version="2.1", baud=None, prepare=lambda chip: None, name=None):
    """A chip that does not follow the bench's settings."""

    def board(bench, device):
        chip = Microcontroller(CHIPS[name or bench.board], device.stand_in(), version, baud)
        prepare(chip)
        return chip

    monkeypatch.setattr(VirtualBench, "_simulated_board", board)


def spread(inputs):
    return bytes((inputs["key"][i % 4] + inputs["data"][i % 2] + i) % 256 for i in range(600))


@pytest.mark.parametrize(
    ("board", "version"),
    [
        pytest.param(board, version, marks=[pytest.mark.slow] * ((board, version) != ("cwnano", "1.1")))
        for board in KITS
        for version in VERSIONS
    ],
)
def test_cpa_verifies_a_key_of_the_stock_firmware(monkeypatch, board, version):
    fit_chip(monkeypatch, version)
    result = sl.cpa("aes", 64, seed=1, orderings=0, bench=kit(board, noise=0.02), folder="run")
    assert result.verified and result.to_json()["model"] == "aes-sbox"
    assert sl.open_source("run").experiment["target"] == "simpleserial-aes"


@pytest.mark.parametrize(("board", "version"), list(zip(KITS, [*VERSIONS, "1.1"], strict=True)))
def test_a_hex_file_is_flashed_and_the_chip_is_reset(board, version, capsys):
    firmware = write_hex("Mine.HEX", CHIPS[board].flash.start, PROGRAM)
    bench = kit(board, firmware=firmware, simpleserial=version, samples=64)
    experiment = Experiment.plan("aes", {"bench": bench})
    scope = modelled_scope()
    flash, resets = scope.board.bootloader, scope.board.resets
    assert flash.flash.rstrip(b"\xff") == PROGRAM and not capsys.readouterr().out
    erasures = flash.erasures
    scope.board._crashed = True
    execution = experiment.execution(0, values := experiment.values(0))
    (outcome,) = experiment.execute([execution])
    assert experiment.operation.agrees(values, outcome.status, outcome.outputs)
    assert (scope.board.resets, flash.erasures) == (resets + 1, erasures)


@pytest.mark.parametrize("version", VERSIONS)
def test_any_firmware_with_a_long_reply(version):
    (answer,) = sl.run(write_chip(), bench=kit(simpleserial=version, gain=10, retries=0)).results
    assert answer.outputs == {"wide": spread(answer.inputs), "tail": spread(answer.inputs)[-1:]}


def test_firmware_that_uses_its_inputs_up(monkeypatch):
    def in_place(chip, command, payload, run=Microcontroller._run):
        run(chip, command, payload)
        if command is chip._program.link.starter:
            chip._inputs[0] ^= 1

    monkeypatch.setattr(Microcontroller, "_run", in_place)
    inputs = [{"key": "01020304", "data": "0506"}]
    for answer in sl.run(write_chip(), 2, inputs=inputs, bench=kit(gain=10)).results:
        assert answer.outputs["wide"] == spread(answer.inputs)


@pytest.mark.parametrize("version", ["1.0", "2.1"])
def test_an_operation_that_outlasts_its_limit(version):
    path = Path(write_chip())
    path.write_text(path.read_text().replace("60_000", "100"))
    assert "over 100 cycles, raise max_cycles" in str(
        sl.doctor(path, bench=kit(simpleserial=version)).failure
    )


def test_version_1_takes_the_time_of_its_bytes():
    experiment = Experiment.plan("aes", {"bench": kit(simpleserial="1.1", gain=10)}, one_secret=True)
    before = modelled_scope().now
    experiment.execute(experiment.executions(range(4)))
    # Two lines of 34 bytes and an acknowledgement take 19 ms.
    assert (modelled_scope().now - before) / 4 < 0.03


@pytest.mark.parametrize(
    ("chip", "settings", "found"),
    [
        (("1.0", 115_200), {}, "1.0 at 115,385"),
        (("1.1", None), {"clock": 12e6}, "1.1 at 62,500"),
        (("1.1", None), {"simpleserial": "2.1"}, "not 2.1. Give `simpleserial=` 1.1,"),
        (("1.0", None), {"simpleserial": "1.1"}, "not 1.1. Give `simpleserial=` 1.0,"),
        (("2.1", None), {"baud": 38_400}, "not at 38,400. Give `baud=` 230400,"),
        (("2.1", 57_600), {}, "another rate `baud=`"),
    ],
)
def test_the_version_and_the_rate_are_found_or_named(monkeypatch, chip, settings, found):
    fit_chip(monkeypatch, *chip)
    result = sl.doctor(bench=kit(**settings))
    assert found in (result.passed.get("serial link") or str(result.failure))
    assert result.ok == ("=" not in found)


def test_a_blank_chip_and_other_firmware_are_told_apart(monkeypatch):
    fit_chip(monkeypatch, prepare=lambda chip: chip.bootloader.erase())
    assert "A blank chip needs `firmware=`" in sl.doctor(bench=kit()).failure.remedy
    fit_chip(monkeypatch, prepare=lambda chip: setattr(chip._program.link, "loads", []))
    assert "another program" in sl.doctor(bench=kit()).failure.remedy


@pytest.mark.parametrize("board", ["cwlite-arm", "cwlite-xmega", "cw312-sam4s", "cw308-avr"])
def test_flashing_another_chip_than_is_fitted(monkeypatch, board):
    fit_chip(monkeypatch, name="cw308-other")
    firmware = write_hex("a.hex", CHIPS[board].flash.start, PROGRAM)
    failure = sl.doctor(bench=kit(board, firmware=firmware)).failure
    assert failure.check == "firmware" and "could not be flashed" in failure.problem


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: b"\xef\xbb\xbf" + text.replace(b"\r\n", b" \n\n").lower(), None),
        (lambda text: b"\x7fELF\xff\0", "it is binary"),
        (lambda text: text[: text.rindex(b":")], "cut short"),
        (lambda text: text.replace(b":10", b":11", 1), "not Intel hex"),
        (lambda text: text.split(b"\n", 1)[1], "lies at 0x0 to 0x405"),
        (lambda text: text * 2, "several files in a row"),
        (lambda text: b"", "missing, empty"),
    ],
)
def test_a_hex_file_is_checked_before_anything_is_erased(monkeypatch, change, cause):
    fit_chip(monkeypatch, prepare=(chips := []).append)
    path = Path(write_hex("a.hex", 0x0800_0000, PROGRAM))
    path.write_bytes(change(path.read_bytes()))
    failure = sl.doctor(bench=kit(firmware=path)).failure
    assert (cause in failure.problem) if cause else not failure
    assert sum(chip.bootloader.erasures for chip in chips) == (not cause)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("aes --bench virtual-husky --board cwnano", "part of a ChipWhisperer Nano"),
        ("aes --bench virtual-nano --board cwlite-xmega", "Its own target is --board cwnano"),
        ("aes --bench virtual-lite --board cwlite-arm --protect mask", "takes neither --set nor --protect"),
        ("ecc --bench virtual-lite --board cwlite-arm", "is a microcontroller"),
        ("aes --bench virtual-lite --board cw308-stm32", "unknown board"),
        ("aes --bench virtual-lite --firmware a.hex", "not --firmware"),
        ("aes --bench virtual-lite --simpleserial 1.1", "are for microcontrollers"),
        ("aes --bench virtual-lite --board cw308-k82f --firmware a.hex", "has no programmer"),
        ("simpleserial-aes --bench virtual-lite --board cw305", "runs on a microcontroller"),
        ("newae-aes --bench virtual-lite --board cwlite-arm", "unknown value of board"),
    ],
)
def test_what_does_not_go_together(arguments, message):
    write_hex("a.hex", 0, PROGRAM)
    done = sidelab("capture", *arguments.split(), "-n", 1)
    assert done.exit_code in (1, 2) and message in " ".join(done.stderr.split())


def test_bit_flips_are_refused_before_the_chip_is_touched():
    with pytest.raises(sl.UsageError, match="only the simulated bench flips bits"):
        sl.fault_attack("aes", attack="dfa", bench=kit(firmware="absent.hex"))


def test_a_chip_is_flashed_once_for_each_file(monkeypatch):
    flashed = []
    monkeypatch.setattr(Flasher, "program", lambda _, image: flashed.append(image))
    target, firmware = load_target("simpleserial-aes"), Path(write_hex("a.hex", 0x0800_0000, PROGRAM))
    # It changes the sampling rate to measure the lag.
    assert "measured" in sl.doctor(target, bench=kit(firmware=firmware, noise=0.02)).passed["lag"]
    assert len(flashed) == 1
    for program in (PROGRAM, PROGRAM[::-1]):
        write_hex("a.hex", 0x0800_0000, program)
        for _ in range(2):
            sl.run(target, bench=kit(firmware=firmware, gain=10))
    assert len(flashed) == 3 and flashed[-1] == firmware.read_bytes()


def edit_bench(run, **settings):
    manifest = json.loads((path := Path(run, "manifest.json")).read_text())
    del manifest["checksum"]
    manifest["experiment"]["bench"] |= settings
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: write_hex("a.hex", 0x0800_0000, PROGRAM[::-1]), "a.hex has changed since"),
        (lambda: edit_bench("run", name="virtual-husky"), "begun on a ChipWhisperer Lite"),
        (lambda: edit_bench("run", lag=None, scope_model=None), "4 samples earlier"),
    ],
)
def test_a_run_is_not_continued_with_other_samples(change, message):
    bench = kit(firmware=write_hex("a.hex", 0x0800_0000, PROGRAM), gain=10, batch=1)
    sl.capture("aes", 2, bench=bench, folder="run")
    disconnect()
    Path("run/result.json").unlink()
    max(Path("run/traces").iterdir()).unlink()
    change()
    with pytest.raises(sl.SidelabError, match=message):
        sl.resume("run")
    assert len(list(Path("run/traces").iterdir())) == 1


def test_calibrate_says_why_a_real_chip_has_no_power_model():
    sl.capture("aes", 1, bench=kit(gain=10), folder="run")
    edit_bench("run", name="chipwhisperer")
    for target, traces in (("aes", "run"), ("simpleserial-aes", np.eye(99))):
        with pytest.raises(sl.UsageError, match="`snr` measures what this chip leaks"):
            sl.calibrate(target, traces)


POWER = f"""
[microcontroller]
simulate = "{(ROOT / "examples/branch/power.toml").as_posix()}"
[inputs]
exponent = {{ bytes = 8, role = "secret", command = "k" }}
base = {{ bytes = 2, command = "p" }}
[outputs]
result = {{ bytes = 2 }}
"""


@pytest.mark.slow
def test_spa_reads_a_secret_of_a_users_firmware():
    Path("power.toml").write_text(POWER)
    inputs = [{"exponent": np.random.default_rng(1).bytes(8).hex(), "base": "3412"}]
    result = sl.spa("power.toml", seed=1, inputs=inputs, bench=kit(noise=0.05)).to_json()
    assert result["bits_correct"] == result["bits_total"] > 56


@pytest.mark.slow
def test_tvla_and_calibrate_on_the_stock_firmware():
    assert sl.tvla("aes", 64, seed=1, bench=kit(noise=0.05)).to_json()["leaks"]
    sl.capture("aes", 8, seed=1, bench=kit(noise=0.05), folder="run")
    for target in ("aes", "simpleserial-aes"):
        assert sl.calibrate(target, traces="run").to_json()["correlation"] > 0.9


@pytest.mark.slow
def test_glitches_change_the_count_of_the_stock_firmware():
    ranges = {"width": "3:8", "offset": "1:6", "cycle": "100:2000", "refine": 0}
    counts = sl.glitch("simpleserial-glitch", 24, seed=1, bench=kit(simpleserial="1.1"), **ranges).counts()
    assert counts["SDC"] and counts["H"]
