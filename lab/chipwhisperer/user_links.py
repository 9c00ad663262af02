"""The protocols of users' own bitstreams: SimpleSerial 1.1 and 2.1, and the CW305's registers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from sidelab.lab.chipwhisperer.frames import ACKNOWLEDGEMENT, REPLY, Serial
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident, corrupt_frame
from sidelab.lab.chipwhisperer.links import LAST_PROTOCOL_CODE, Link, Wiring
from sidelab.lab.design import Execution, Status


@dataclass(frozen=True)
class Transfer:
    """One field's way to or from the device."""

    #: Its bytes within an execution's inputs or outputs.
    offset: int
    size: int
    #: A SimpleSerial command, or a register.
    address: int = 0
    subcommand: int = 0
    reversed: bool = False

    def taken_from(self, inputs: bytes) -> bytes:
        return inputs[self.offset : self.offset + self.size][:: -1 if self.reversed else 1]

    def put_into(self, outputs: bytearray, data: bytes) -> None:
        outputs[self.offset : self.offset + self.size] = data[:: -1 if self.reversed else 1]


@dataclass
class _FieldLink(Link):
    """Each field of an operation travels by itself."""

    inputs: Sequence[Transfer]
    outputs: Sequence[Transfer]
    #: What the device holds. A fixed key is sent only once.
    _held: dict[Transfer, bytes] = field(default_factory=dict, init=False)


@dataclass
class SimpleSerialLink(_FieldLink):
    """Each input is one command, and the last starts the operation. Its replies, joined, are the outputs."""

    version: int
    baud: float
    max_cycles: int

    def open(self, wiring: Wiring) -> None:
        self._serial = Serial(wiring.scope, self.version, self.baud, wiring.slack_s)
        self._work_s = self.max_cycles / wiring.clock_hz

    def check(self) -> str:
        self.forget()
        self._send(ord("v"), 0, b"")
        # Any sound answer will do: a design need not know the command.
        self._replies(self.start_seconds())
        return f"it answers in SimpleSerial {self.version}.1"

    def forget(self) -> None:
        self._held.clear()
        self._serial.write(bytes(2) if self.version == 2 else b"\n")
        self._serial.drain(self.start_seconds())

    def load(self, execution: Execution) -> None:
        for transfer in self.inputs[:-1]:
            if self._held.get(transfer) != (data := transfer.taken_from(execution.inputs)):
                self._send(transfer.address, transfer.subcommand, data)
                if code := self._replies(self.start_seconds() + self._work_s)[0]:
                    raise corrupt_frame(f"the target answered an input with code {code}")
                self._held[transfer] = data

    def start(self, execution: Execution) -> None:
        last = self.inputs[-1]
        self._send(last.address, last.subcommand, last.taken_from(execution.inputs))

    def start_seconds(self) -> float:
        return (2 * max(transfer.size for transfer in self.inputs) + 16) * self._serial.byte_s

    def finish(self, execution: Execution, wait_s: float) -> tuple[Status, bytes]:
        code, data = self._replies(wait_s)
        if code and self.version == 2 and code <= LAST_PROTOCOL_CODE:
            raise corrupt_frame(f"the target answered with code {code}")
        if code:
            return Status.REJECTED, b""
        if len(data) != (expected := sum(transfer.size for transfer in self.outputs)):
            raise corrupt_frame(f"{len(data)} bytes came back, and the outputs have {expected}")
        outputs = bytearray(execution.output_bytes)
        for transfer in self.outputs:
            transfer.put_into(outputs, data[: transfer.size])
            data = data[transfer.size :]
        return Status.OK, bytes(outputs)

    def _send(self, command: int, subcommand: int, data: bytes) -> None:
        if self.version == 2:
            self._serial.send_frame(command, subcommand, data)
        else:
            self._serial.write(bytes([command]) + data.hex().encode() + b"\n")

    def _replies(self, wait_s: float) -> tuple[int, bytes]:
        """The acknowledgement's code, and all that came before it."""
        read, data = self._serial.read_frame if self.version == 2 else self._serial.read_line, b""
        for _ in range(sum(transfer.size for transfer in self.outputs) + 2):
            kind, payload = read(wait_s)
            if kind == ACKNOWLEDGEMENT and len(payload) == 1:
                return payload[0], data
            if kind != REPLY:
                break
            data += payload
        raise corrupt_frame("no acknowledgement")


@dataclass
class RegisterLink(_FieldLink):
    """Writes the inputs and 1 to `start_register`, waits for 0 in `busy_register`, and reads the outputs."""

    answers_by_uart = False

    start_register: int
    busy_register: int
    setup: Sequence[tuple[int, bytes]]
    count_bits: int

    def open(self, wiring: Wiring) -> None:
        self._board, self._slack_s = wiring.board, wiring.slack_s
        self._board.bytecount_size = self.count_bits

    def check(self) -> str:
        self.forget()
        for register, value in self.setup:
            self._board.fpga_write(register, list(value))
        self._wait(0)
        return "its busy register reads 0"

    def forget(self) -> None:
        self._held.clear()

    def load(self, execution: Execution) -> None:
        for transfer in self.inputs:
            if self._held.get(transfer) != (data := transfer.taken_from(execution.inputs)):
                self._board.fpga_write(transfer.address, list(data))
                self._held[transfer] = data

    def start(self, execution: Execution) -> None:
        self._board.fpga_write(self.start_register, [1])

    def start_seconds(self) -> float:
        return 0.0

    def finish(self, execution: Execution, wait_s: float) -> tuple[Status, bytes]:
        self._wait(wait_s)
        outputs = bytearray(execution.output_bytes)
        for transfer in self.outputs:
            data = bytes(self._board.fpga_read(transfer.address, transfer.size))
            if len(data) != transfer.size:
                raise corrupt_frame("a register was read short")
            transfer.put_into(outputs, data)
        return Status.OK, bytes(outputs)

    def _wait(self, wait_s: float) -> None:
        deadline = time.monotonic() + wait_s + self._slack_s
        while True:
            late = time.monotonic() > deadline
            if not self._board.fpga_read(self.busy_register, 1)[0] & 1:
                return
            if late:
                raise AttemptError(Incident.NO_ANSWER, "the busy register stays set")
