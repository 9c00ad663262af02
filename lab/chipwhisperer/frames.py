"""SimpleSerial over the package's classes, with the checks that their own reads leave out.

In version 6.0.0 those return a payload despite a bad CRC or an error's acknowledgement.
"""

import math
from contextlib import suppress
from typing import Any

from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident, corrupt_frame
from sidelab.lab.chipwhisperer.package import chipwhisperer

ACKNOWLEDGEMENT, REPLY = ord("e"), ord("r")
_CRC_POLYNOMIAL = 0x4D
_BITS_A_BYTE = 10
_LONGEST_LINE = 520
_FLUSHED_BYTES = 1 << 14


def crc8(data: bytes | bytearray) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc << 1 ^ (_CRC_POLYNOMIAL if crc & 0x80 else 0)) & 0xFF
    return crc


def unstuffed(frame: bytes) -> bytes:
    """The content of a COBS frame, whose final zero has been taken off."""
    plain, position = bytearray(frame), 0
    while position < len(frame) and frame[position]:
        plain[position] = 0
        position += frame[position]
    if position != len(frame) or 0 in frame:
        raise corrupt_frame("bad stuffing")
    return bytes(plain[1:])


class Serial:
    """The target's UART, reached through the scope."""

    def __init__(self, scope: Any, version: int, baud: float, slack_s: float) -> None:
        package = chipwhisperer()
        self.target = package.target(
            scope, package.targets.SimpleSerial2 if version == 2 else package.targets.SimpleSerial
        )
        self.target.baud = round(baud)
        self.byte_s, self.slack_s = _BITS_A_BYTE / baud, slack_s

    def write(self, data: bytes) -> None:
        self.target.write(bytearray(data))

    def read(self, size: int, wait_s: float = 0.0) -> bytes:
        """`size` bytes, or fewer if they are late."""
        timeout_ms = math.ceil(1e3 * (wait_s + size * self.byte_s + self.slack_s))
        return self.target.read(size, timeout=timeout_ms).encode("latin-1")

    def drain(self, wait_s: float) -> None:
        """Discards what arrives until the line is quiet."""
        for _ in range(_FLUSHED_BYTES):
            if not self.read(1, wait_s):
                return

    def send_frame(self, command: int, subcommand: int, data: bytes) -> None:
        self.target.send_cmd(command, subcommand, bytearray(data))

    def read_frame(self, wait_s: float) -> tuple[int, bytes]:
        """The kind and payload of a version 2.1 frame."""
        head = self.read(3, wait_s)
        if not head:
            raise AttemptError(Incident.NO_ANSWER)
        # A length of zero is stuffed, so that the first byte points at it.
        size = 0 if len(head) < 3 or head[0] == 2 else head[2]
        frame = head + self.read(size + 2)
        if len(frame) != size + 5 or frame[-1]:
            raise corrupt_frame("bad length")
        plain = unstuffed(frame[:-1])
        if crc8(plain[:-1]) != plain[-1] or plain[1] != size:
            raise corrupt_frame("bad CRC")
        return plain[0], plain[2:-1]

    def read_line(self, wait_s: float) -> tuple[int, bytes]:
        """The kind and payload of a version 1.1 line, which has no checksum."""
        line = self.read(1, wait_s)
        if not line:
            raise AttemptError(Incident.NO_ANSWER)
        while not line.endswith(b"\n") and len(line) < _LONGEST_LINE and (more := self.read(1)):
            line += more
        if line.endswith(b"\n"):
            with suppress(ValueError):
                return ACKNOWLEDGEMENT if line[0] == ord("z") else line[0], bytes.fromhex(line[1:].decode())
        raise corrupt_frame("not a line of hex")
