"""SimpleSerial's frames and lines, over the package's class for the scope's UART.

The package's SimpleSerial classes are not used: in version 6.0.0 they return a payload despite a bad CRC or
an error's acknowledgement, and sleep 10 ms in many reads whose data has come.
"""

from contextlib import suppress
from typing import Any

from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident, corrupt_frame

ACKNOWLEDGEMENT, REPLY = ord("e"), ord("r")
#: What the scope holds for the host: 127 bytes with old firmware, and 199 with new.
BUFFERED_BYTES = 127
#: Stuffing, kind, length, CRC and the final zero.
FRAME_OVERHEAD = 5
_CRC_POLYNOMIAL = 0x4D
_BITS_A_BYTE = 10
_LONGEST_LINE = 520
_FLUSHED_BYTES = 1 << 14
#: Of a long reply, so many bytes arrive between two polls.
_POLLED_BYTES = 32
_QUIET_S = 0.05


def crc8(data: bytes | bytearray) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc << 1 ^ (_CRC_POLYNOMIAL if crc & 0x80 else 0)) & 0xFF
    return crc


def framed(content: bytes) -> bytes:
    """With its CRC, stuffed by COBS, and ended by a zero."""
    parts = (content + bytes([crc8(content)])).split(b"\0")
    return b"".join(bytes([len(part) + 1]) + part for part in parts) + b"\0"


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
    """The target's UART, reached through the scope. Each poll takes all that the scope holds."""

    def __init__(self, scope: Any, baud: float, slack_s: float) -> None:
        self._usart = scope._get_usart()
        self._usart.init(round(baud))
        self.byte_s, self.slack_s = _BITS_A_BYTE / baud, slack_s
        self._arrived = bytearray()
        #: When the last request will have left the scope, and how much of its reply is still due.
        self._sent_at, self._due = 0.0, 0

    def write(self, data: bytes, reply_bytes: int = 0) -> None:
        """Knowing the length of the whole reply saves polls, and keeps a long one from being lost."""
        self._sent_at = max(self._sent_at, clock.now()) + len(data) * self.byte_s
        self._due = reply_bytes
        self._usart.write(bytearray(data))

    def read(self, size: int, wait_s: float = 0.0) -> bytes:
        """`size` bytes, or fewer if they are late."""
        if len(self._arrived) < size:
            self._await(size, wait_s + size * self.byte_s + self.slack_s)
        data = bytes(self._arrived[:size])
        del self._arrived[:size]
        return data

    def _await(self, size: int, timeout_s: float) -> None:
        start = max(clock.now(), self._sent_at)
        poll_at = self._sent_at + self._pause(size, 0.0)
        while len(self._arrived) < size:
            if (pause := min(poll_at, start + timeout_s) - clock.now()) > 0:
                clock.sleep(pause)
            late = clock.now() >= start + timeout_s
            # With a negative time-out the package reads once, and does not sleep.
            data = self._usart.read(0, -1)
            self._arrived += data
            self._due -= len(data)
            if late and not data:
                return
            poll_at = clock.now() + self._pause(size, clock.now() - start)

    def _pause(self, size: int, waited_s: float) -> float:
        """Until all that is missing can have come. A slow target is polled ever less often."""
        missing = max(self._due, size - len(self._arrived))
        if missing > BUFFERED_BYTES:
            return _POLLED_BYTES * self.byte_s
        return max(missing * self.byte_s, min(waited_s / 8, self._longest_pause(missing)))

    def _longest_pause(self, missing: int) -> float:
        """More than was asked for may follow, unless the reply's length is known."""
        return _QUIET_S if self._due >= missing else _POLLED_BYTES * self.byte_s

    def discard(self, wait_s: float) -> bool:
        """Waits so long after the last request. Returns whether anything came."""
        self._arrived.clear()
        self._due = 0
        self._await(BUFFERED_BYTES, wait_s)
        came = bool(self._arrived)
        self._arrived.clear()
        return came

    def drain(self, wait_s: float) -> None:
        """Discards what arrives until the line is quiet."""
        for _ in range(_FLUSHED_BYTES // BUFFERED_BYTES):
            if not self.discard(wait_s + min(self.slack_s, _QUIET_S)):
                return

    def send_frame(self, command: int, subcommand: int, data: bytes, reply_bytes: int = 0) -> None:
        """`reply_bytes` is the payload that is due before the acknowledgement."""
        due = (reply_bytes and reply_bytes + FRAME_OVERHEAD) + FRAME_OVERHEAD + 1
        self.write(framed(bytes([command, subcommand, len(data)]) + data), due)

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
        """The kind and payload of a version 1 line, which has no checksum."""
        line = self.read(1, wait_s)
        if not line:
            raise AttemptError(Incident.NO_ANSWER)
        while not line.endswith(b"\n") and len(line) < _LONGEST_LINE and (more := self.read(1)):
            line += more
        if line.endswith(b"\n"):
            with suppress(ValueError):
                return ACKNOWLEDGEMENT if line[0] == ord("z") else line[0], bytes.fromhex(line[1:].decode())
        raise corrupt_frame("not a line of hex")

    def read_acknowledgement(self, wait_s: float) -> int:
        """The code in a version 2.1 frame that must be one."""
        kind, payload = self.read_frame(wait_s)
        if kind != ACKNOWLEDGEMENT or len(payload) != 1:
            raise corrupt_frame("no acknowledgement")
        return payload[0]
