"""Speaks SimpleSerial to a simulated board."""

import pytest

from sidelab.lab.chipwhisperer.frames import ACKNOWLEDGEMENT, framed, unstuffed


def ask(board, command, data=b""):
    """The payloads of the firmware's answer on the UART. The last is the acknowledgement."""
    board.send(framed(bytes([ord(command), 0, len(data)]) + data))
    board.received.clear()
    for _ in range(100):
        board.advance(4000, measured=False)
        frames = [unstuffed(frame) for frame in bytes(board.received).split(b"\0")[:-1]]
        if frames and frames[-1][0] == ACKNOWLEDGEMENT:
            return [frame[2:-1] for frame in frames]
    pytest.fail("no answer")
