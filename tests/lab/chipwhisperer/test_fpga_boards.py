"""FPGA boards under the package's real programmers, and the descriptions of NewAE's bitstreams."""

import re
from pathlib import Path

import pytest

import sidelab as sl
from sidelab.lab.chipwhisperer.package import SetupError, chipwhisperer
from sidelab.lab.chipwhisperer.programming import Programmer
from sidelab.lab.chipwhisperer.virtual import fpga_boards
from sidelab.lab.chipwhisperer.virtual.bench import VirtualBench
from sidelab.lab.chipwhisperer.virtual.board import Board
from sidelab.targets.registry import load_target
from support.hardware import (
    CIPHERTEXT,
    PLAINTEXT,
    AesBoard,
    AesHusky,
    AesLite,
    AesPro,
    connected_scope,
    encrypt,
    write_target,
)
from support.software import SoftwareTarget

pytestmark = pytest.mark.chipwhisperer
NEWAE = {name: load_target(name).settings[0].choices for name in ("newae-aes", "newae-ecc")}


def assert_encrypts(target, bench):
    (answer,) = sl.run(target, bench=bench).results
    assert answer.outputs["ciphertext"] == encrypt(answer.inputs["key"], answer.inputs["plaintext"])


@pytest.mark.parametrize(
    ("scope", "board"),
    [(AesLite, "cw305"), (AesHusky, "cw305-a35"), (AesLite, "cw312-a35"), (AesPro, "cw312-ice40")],
)
def test_the_packages_aes_bitstream_is_programmed_and_runs(monkeypatch, scope, board):
    monkeypatch.setattr(VirtualBench, "_bitstream", lambda _, device, *rest: device.bitstream(board, 0))
    monkeypatch.setattr(AesBoard, "k16", False)
    assert_encrypts("newae-aes", scope(board=board))
    whole = load_target("newae-aes", {"board": board}).device.bitstream(board, 0)
    assert whole[124:] in connected_scope().board.mount.bitstream


@pytest.mark.parametrize(("name", "board"), [(name, board) for name in NEWAE for board in NEWAE[name]])
def test_the_descriptions_agree_with_the_packages_files(name, board):
    target, folder = load_target(name, {"board": board}), Path(chipwhisperer().__file__).parent
    part = {"cw305": b"7a100tftg256", "cw305-a35": b"7a35tftg256", "cw312-a35": b"7a35tcsg324"}
    assert part.get(board, b"\x7e\xaa\x99\x7e") in target.device.bitstream(board, 0)[:200]
    file = f"cw305_{'aes' if name == 'newae-aes' else 'pmul'}_defines.v"
    defined = re.findall(r"REG_CRYPT_(\w+) +'h(\w+)", (folder / "hardware/firmware/cw305" / file).read_text())
    registers, link = {title: int(number, 16) for title, number in defined}, target.device.link()
    used = ("KEY TEXTIN CIPHEROUT" if name == "newae-aes" else "K GX GY RX RY").split()
    assert [each.register for each in (*link.inputs, *link.outputs)] == [registers[each] for each in used]
    assert (link.start_register, link.identity[0][0]) == (registers["GO"], registers["TYPE"])


def test_another_design_is_refused():
    failure = sl.doctor("newae-ecc", bench=AesHusky(board="cw312-a35")).failure
    assert failure.check == "bitstream" and "reads 02, and 03" in failure.problem


def test_the_cw305_is_quiet_during_a_capture(monkeypatch):
    advance, clocks = AesBoard.advance, []

    def watched(board, cycles, measured):
        clocks.extend([board.usb.usb_clock] * (measured and len(board.left) > 0))
        return advance(board, cycles, measured)

    monkeypatch.setattr(AesBoard, "advance", watched)
    for scope in (AesLite, AesHusky):
        sl.capture("newae-aes", 3, bench=scope(board="cw305", gain=10))
    pll = connected_scope().board.usb.pll
    assert clocks and not any(clocks) and [pll[at] & 8 for at in (19, 20, 23)] == [0, 8, 0]


def test_our_soc_stops_all_of_the_cw305s_clocks(monkeypatch):
    board = Board()
    monkeypatch.setattr(VirtualBench, "_simulated_board", lambda *_: board)
    sl.doctor(SoftwareTarget(), bench=sl.open_bench("virtual-lite", board="cw305"))
    assert not board.usb.usb_clock and not any(board.usb.pll[at] & 8 for at in (19, 20, 23))


@pytest.mark.parametrize("board", ["cw310", "cw340"])
def test_registers_on_the_larger_boards(tmp_path, board):
    assert_encrypts(write_target(tmp_path, "cw305-registers", 'clock_source = "board"', board), AesHusky())
    assert connected_scope().board.count_bits == (0 if board == "cw340" else 7)


def test_a_core_that_works_in_its_input_register(tmp_path, monkeypatch):
    def in_place(board, start=AesBoard.start):
        start(board)
        board.registers[PLAINTEXT] = board.registers[CIPHERTEXT]

    monkeypatch.setattr(AesBoard, "start", in_place)
    target, inputs = write_target(tmp_path, "cw305-registers"), [{"key": "00" * 16, "plaintext": "00" * 16}]
    for answer in sl.run(target, 2, inputs=inputs, bench=AesLite(retries=0)).results:
        assert answer.outputs["ciphertext"] == encrypt(bytes(16), bytes(16))


def test_the_a35_is_programmed_with_its_clock_off_and_needs_no_done(tmp_path, monkeypatch):
    load, clocked = fpga_boards.Artix.load, []
    monkeypatch.setattr(
        fpga_boards.Artix, "load", lambda *given: (clocked.append(connected_scope()._clocked), load(*given))
    )
    monkeypatch.setattr(fpga_boards.Artix, "pin", lambda _, pin: pin == "tio3")
    target = write_target(tmp_path, board="cw312-a35", max_cycles=2000)
    assert sl.doctor(target, bench=AesHusky()).ok and set(clocked) == {False}
    monkeypatch.setattr(AesBoard, "answer", lambda *_: None)
    assert "DONE pin stayed low" in sl.doctor(target, bench=AesHusky()).failure.problem


@pytest.mark.parametrize("board", ["cw305", "cw312-a35"])
def test_an_fpga_that_does_not_configure(tmp_path, monkeypatch, board):
    monkeypatch.setattr(fpga_boards.Fpga, "load", lambda *_: None)
    monkeypatch.setattr(fpga_boards.Artix, "pin", lambda *_: False)
    assert (
        "did not accept" in sl.doctor(write_target(tmp_path, board=board), bench=AesHusky()).failure.problem
    )


@pytest.mark.parametrize(
    ("board", "content"),
    [("cw305", fpga_boards.BITSTREAM[100:]), ("cw312-a35", b"\x7e\xaa\x99\x7e"), ("cw312-ice40", bytes(9))],
)
def test_a_file_of_another_kind(board, content):
    with pytest.raises(SetupError, match="not a bitstream for"):
        Programmer(None, board).program(content)
