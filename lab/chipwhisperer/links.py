"""How the bench talks to a device: the interface, and the protocol of sidelab's SoC (see docs/soc.md)."""

import itertools
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from sidelab.lab.chipwhisperer.device import LOADER_GREETING, STATUS_CODES, Firmware
from sidelab.lab.chipwhisperer.frames import REPLY, Serial
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident, corrupt_frame
from sidelab.lab.chipwhisperer.package import SetupError
from sidelab.lab.design import Execution, Status

#: SimpleSerial's own codes, all of which mean that a request was damaged, end here.
LAST_PROTOCOL_CODE = 15
SERIAL_REMEDY = (
    "Check the target's power, the 20-pin cable, and the board's page in the manual for its switches."
)


class Wiring(NamedTuple):
    """The package's objects for the scope and for the board's own USB port, and the timing between them."""

    scope: Any
    board: Any
    clock_hz: float
    #: What USB may add to any wait.
    slack_s: float
    #: The user's choices, which override a description's.
    simpleserial: str | None = None
    baud: float | None = None


class Link(ABC):
    """Every method may raise `AttemptError`."""

    #: Whether `finish` only listens, and so can run while the scope records.
    answers_by_uart = True
    #: What to do if `check` keeps failing.
    remedy = SERIAL_REMEDY

    def configure(self, board: Any) -> None:  # noqa: B027
        """What a fresh design needs through its board's USB port before it sends its clock."""

    @abstractmethod
    def open(self, wiring: Wiring) -> None: ...

    def send_firmware(self, firmware: Firmware) -> None:
        raise NotImplementedError

    @abstractmethod
    def check(self) -> str:
        """Makes sure that a fresh device answers and is the right one. Returns what it said."""

    @abstractmethod
    def forget(self) -> None:
        """Clears the line after a failure, and assumes nothing about what the device holds."""

    @abstractmethod
    def load(self, execution: Execution) -> None:
        """Sends all that can be sent before the scope is armed."""

    @abstractmethod
    def start(self, execution: Execution) -> None: ...

    @abstractmethod
    def start_seconds(self) -> float:
        """The longest time from `start` to the trigger."""

    @abstractmethod
    def finish(self, execution: Execution, wait_s: float) -> tuple[Status, bytes]:
        """Waits for the end, and fetches the outputs if there are any."""


class SocLink(Link):
    _LOADED_BYTES = 246
    #: A reply and its acknowledgement fit the 128 bytes that old scope firmware can hold.
    _FETCHED_BYTES = 112
    #: The slowest processor's share of each byte, most of it for the CRC.
    _CYCLES_A_BYTE = 600
    _BOOT_CYCLES = 300_000

    def __init__(self, identifier: str, cycles_a_bit: float) -> None:
        self._identifier, self._cycles_a_bit = identifier, cycles_a_bit
        #: The inputs that the device holds. A fixed key is sent only once.
        self._held = b""

    def open(self, wiring: Wiring) -> None:
        self._clock_hz = wiring.clock_hz
        self._serial = Serial(wiring.scope, wiring.clock_hz / self._cycles_a_bit, wiring.slack_s)

    def send_firmware(self, firmware: Firmware) -> None:
        serial, image = self._serial, firmware.image
        serial.drain(0)
        serial.write(bytes([LOADER_GREETING]))
        answer = serial.read(4, 4 * serial.byte_s)
        if len(answer) < 4:
            raise AttemptError(Incident.NO_ANSWER, "from the bitstream's loader")
        if answer != firmware.gateware_identifier:
            self._refuse(answer.hex(), firmware.gateware_identifier.hex())
        serial.write((len(image) // 4).to_bytes(2, "little") + image)
        checksum = sum(itertools.accumulate(image)) & 0xFFFF_FFFF
        if serial.read(4, (len(image) + 4) * serial.byte_s) != checksum.to_bytes(4, "little"):
            raise corrupt_frame("the firmware arrived damaged")

    def check(self) -> str:
        self.forget()
        found = self._ask("i", b"", len(self._identifier), self._BOOT_CYCLES).decode(errors="replace")
        if found != self._identifier:
            self._refuse(found, self._identifier)
        return f"build {found}"

    @staticmethod
    def _refuse(found: str, expected: str) -> None:
        raise SetupError(
            "bitstream",
            f"the board runs the build {found!r}, not {expected!r}",
            "Give the `settings=` and `protect=` with which the bitstream was built, "
            "or leave out `bitstream=`.",
        )

    def forget(self) -> None:
        self._held = b""
        # A zero ends whatever the firmware has of a frame.
        self._serial.write(bytes(2))
        self._serial.drain(self._seconds(16))

    def load(self, execution: Execution) -> None:
        inputs, held, self._held = execution.inputs, self._held, b""
        for offset in range(0, len(inputs), self._LOADED_BYTES):
            part = slice(offset, offset + self._LOADED_BYTES)
            if inputs[part] != held[part]:
                self._ask("l", offset.to_bytes(3, "little") + inputs[part])
        self._held = inputs

    def start(self, execution: Execution) -> None:
        self._serial.send_frame(ord("x"), execution.operation, execution.entropy)

    def start_seconds(self) -> float:
        return self._seconds(48)

    def finish(self, execution: Execution, wait_s: float) -> tuple[Status, bytes]:
        code = self._serial.read_acknowledgement(wait_s + self._seconds(8))
        if code not in STATUS_CODES:
            raise corrupt_frame(f"the target answered with code {code}")
        outputs = b""
        while not code and (size := min(self._FETCHED_BYTES, execution.output_bytes - len(outputs))):
            outputs += self._ask("g", len(outputs).to_bytes(3, "little") + bytes([size]), size)
        return STATUS_CODES[code], outputs

    def _seconds(self, size: int) -> float:
        return size * (self._serial.byte_s + self._CYCLES_A_BYTE / self._clock_hz)

    def _ask(self, command: str, data: bytes, reply_bytes: int = 0, extra_cycles: int = 0) -> bytes:
        self._serial.send_frame(ord(command), 0, data, reply_bytes)
        wait_s, reply = self._seconds(len(data) + reply_bytes + 16) + extra_cycles / self._clock_hz, b""
        if reply_bytes:
            kind, reply = self._serial.read_frame(wait_s)
            if kind != REPLY or len(reply) != reply_bytes:
                raise corrupt_frame(f"the answer to {command!r} was {chr(kind)!r} {reply.hex()}")
        if code := self._serial.read_acknowledgement(wait_s):
            raise corrupt_frame(f"the target answered {command!r} with code {code}")
        return reply
