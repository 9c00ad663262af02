"""SimpleSerial 2.1 on the SoC's UART pins, against frames that ChipWhisperer's own class exchanged."""

import numpy as np
import pytest

from sidelab.lab.sim.layout import lane_bits
from sidelab.lab.sim.loaded import loaded
from support.software import SoftwareTarget

DESIGN = SoftwareTarget().design
BIT_CYCLES = 32
OK = bytes.fromhex("03 65 01 02 eb 00")


def crc(data):
    value = int.from_bytes(data) << 8
    while value >> 8:
        value ^= 0x14D << value.bit_length() - 9
    return value


def stuffed(body):
    return b"".join(bytes([len(run) + 1]) + run for run in (body + bytes([crc(body)])).split(b"\0")) + b"\0"


def request(command, data=b"", subcommand=0):
    return stuffed(bytes([ord(command), subcommand, len(data)]) + data)


def reply(data):
    return stuffed(b"r" + bytes([len(data)]) + data) + OK


def acknowledgement(code):
    return stuffed(bytes([ord("e"), 1, code]))


def exchange(simulation, requests, listen_bytes):
    """Sends one request in each lane, and returns what each lane answered."""
    line = np.ones((128, 10 * (max(map(len, requests)) + listen_bytes)), np.uint8)
    for lane, data in enumerate(requests):
        bits = [bit for byte in data for bit in (0, *(byte >> place & 1 for place in range(8)), 1)]
        line[lane, : len(bits)] = bits
    heard = []
    for levels in line.T:
        simulation.drive("uart_rx", levels[:, None])
        heard.append(lane_bits(simulation.run(BIT_CYCLES, record=["uart_tx"]).planes[::4, 0]))
    return [decoded(levels) for levels in np.concatenate(heard).T[: len(requests)]]


def decoded(levels, per_bit=BIT_CYCLES // 4):
    data, ready = bytearray(), 0
    for start in np.flatnonzero(levels == 0):
        if start >= ready:
            middles = levels[start + per_bit * 3 // 2 :: per_bit][:8]
            data += np.packbits(middles, bitorder="little").tobytes()
            ready = start + per_bit * 19 // 2
    return bytes(data)


@pytest.fixture
def soc():
    return loaded(DESIGN).booted(128)


def test_published_frames_and_every_error(soc):
    assert crc(b"123456789") == 0xC3
    version = bytes.fromhex("02 76 01 02 79 00")
    cases = {
        version: bytes.fromhex("05 72 01 03 4e 00") + OK,
        bytes.fromhex("02 71 01 02 6b 00"): bytes.fromhex("05 65 01 01 a6 00"),
        b"\0\0": b"",
        request("i"): reply(DESIGN.identifier.encode()),
        version[:4] + b"\x78\0": acknowledgement(2),
        stuffed(b"v\0\x02a"): acknowledgement(4),
        b"\x09vabcd\0": acknowledgement(5),
        request("x", bytes(32), subcommand=4): acknowledgement(1),
        request("x", bytes(31)): acknowledgement(4),
        request("l", (299).to_bytes(3, "little") + b"ab"): acknowledgement(4),
        request("g", b"\0\0\0\x01"): acknowledgement(4),
    }
    assert exchange(soc, list(cases), 40) == list(cases.values())


def test_operands_longer_than_a_frame(soc, rng):
    data = rng.bytes(300)
    for offset in (0, 246):
        assert exchange(soc, [request("l", offset.to_bytes(3, "little") + data[offset:][:246])], 60) == [OK]
    assert exchange(soc, [request("x", bytes(32), subcommand=1)], 30) == [OK]
    parts = [request("g", bytes([0, 0, 0, 249])), request("g", bytes([249, 0, 0, 51]))]
    assert exchange(soc, parts[:1], 340) == [reply(data[::-1][:249])]
    assert exchange(soc, parts[1:], 90) == [reply(data[::-1][249:])]


def test_a_rejection_an_alarm_and_a_trap_are_reported_and_release_nothing(soc):
    words = [(1, 0), (4, 0), (1, 0)]
    assert (
        exchange(soc, [request("l", bytes(3) + np.array(w, "<u4").tobytes()) for w in words], 15) == [OK] * 3
    )
    answers = exchange(soc, [request("x", bytes(32), subcommand=operation) for operation in (0, 3, 3)], 25)
    assert answers == [acknowledgement(code) for code in (16, 17, 18)]
    assert exchange(soc, [request("g", b"\0\0\0\x04")] * 2, 15) == [acknowledgement(4)] * 2


def test_it_still_answers_after_any_garbage(soc, rng):
    garbage = [
        rng.integers(low, 256, size, np.uint8).tobytes() + b"\0"
        for low in (0, 1)
        for size in range(1, 320, 5)
    ]
    exchange(soc, garbage, 80)
    exchange(soc, [b"\0\0"] * 128, 20)
    assert set(exchange(soc, [request("v")] * 128, 20)) == {reply(b"\x03")}
    assert not soc.read("monitor_unmapped").any()
