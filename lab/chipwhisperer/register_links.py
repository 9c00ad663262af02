"""The CW305's registers: through a board's own USB port, or wrapped in SimpleSerial 2.1 as on the CW312."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.frames import Serial
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident, corrupt_frame
from sidelab.lab.chipwhisperer.links import Link, Wiring
from sidelab.lab.chipwhisperer.package import SetupError
from sidelab.lab.chipwhisperer.user_links import Transfer
from sidelab.lab.design import Execution, Status

_WRAPPER_COMMAND, _WRITE, _READ = 0x23, ord("W"), ord("R")
_WRAPPER_CYCLES_A_BIT = 32
#: A reply and its acknowledgement fit the scope's buffer.
_WRAPPED_BYTES = 112


@dataclass
class RegisterLink(Link):
    """Writes the inputs and 1 to `start_register`, waits for 0 in `busy_register`, and reads the outputs."""

    answers_by_uart = False

    inputs: Sequence[Transfer]
    outputs: Sequence[Transfer]
    start_register: int
    busy_register: int
    #: Registers and their bytes: those that are written after programming, and those that tell the design.
    setup: Sequence[tuple[int, bytes]]
    identity: Sequence[tuple[int, bytes]]
    count_bits: int
    #: Starts by the CW305's `usb_trigger` pin, with the noisy clock of its USB interface stopped.
    usb_trigger: bool = False

    def configure(self, board: Any) -> None:
        self._board = board
        board.bytecount_size = self.count_bits
        # The CW340's class would remind the user of a wire in every run.
        board.jumper_warned = True
        self._set_up()

    def open(self, wiring: Wiring) -> None:
        self._slack_s = wiring.slack_s
        self.configure(wiring.board)

    def _set_up(self) -> None:
        self.forget()
        for register, value in self.setup:
            self._write(register, value)

    def check(self) -> str:
        self._set_up()
        for register, value in self.identity:
            if (found := self._read(register, len(value))) != value:
                problem = f"register {register:#x} reads {found.hex()}, and {value.hex()} in the right design"
                raise SetupError(
                    "bitstream", problem, "Check `bitstream=`, `board=` and the board's switches."
                )
        self._wait(0)
        return "its busy register reads 0"

    def forget(self) -> None:
        if self.usb_trigger:
            self._board.usb_clk_setenabled(True)

    def load(self, execution: Execution) -> None:
        # All of them, since a core may work in its input registers.
        for transfer in self.inputs:
            self._write(transfer.register, transfer.taken_from(execution.inputs))

    def start(self, execution: Execution) -> None:
        if self.usb_trigger:
            self._board.usb_clk_setenabled(False)
            self._board.usb_trigger_toggle()
        else:
            self._write(self.start_register, b"\1")

    def start_seconds(self) -> float:
        return 0.0

    def finish(self, execution: Execution, wait_s: float) -> tuple[Status, bytes]:
        if self.usb_trigger:
            self._board.usb_clk_setenabled(True)
        self._wait(wait_s)
        outputs = bytearray(execution.output_bytes)
        for transfer in self.outputs:
            transfer.put_into(outputs, self._read(transfer.register, transfer.size))
        return Status.OK, bytes(outputs)

    def _wait(self, wait_s: float) -> None:
        start = clock.now()
        while True:
            waited = clock.now() - start
            if not self._read(self.busy_register, 1)[0] & 1:
                return
            if waited > wait_s + self._slack_s:
                raise AttemptError(Incident.NO_ANSWER, "the busy register stays set")
            clock.sleep(waited / 8)

    def _write(self, register: int, data: bytes) -> None:
        self._board.fpga_write(register, list(data))

    def _read(self, register: int, size: int) -> bytes:
        if len(data := bytes(self._board.fpga_read(register, size))) != size:
            raise corrupt_frame("a register was read short")
        return data


@dataclass
class WrappedRegisterLink(RegisterLink):
    """Each access is a frame with a four-byte address. The package's own calls only log a bad one."""

    baud: float | None = None

    def configure(self, board: Any) -> None:
        pass

    def open(self, wiring: Wiring) -> None:
        self._slack_s = wiring.slack_s
        baud = self.baud or wiring.clock_hz / _WRAPPER_CYCLES_A_BIT
        self._serial = Serial(wiring.scope, baud, wiring.slack_s)

    def forget(self) -> None:
        self._serial.write(bytes(2))
        self._serial.drain(16 * self._serial.byte_s)

    def start(self, execution: Execution) -> None:
        self._request(_WRITE, self.start_register, 0, b"\1")

    def start_seconds(self) -> float:
        return 16 * self._serial.byte_s

    def finish(self, execution: Execution, wait_s: float) -> tuple[Status, bytes]:
        self._require_acknowledgement()
        return super().finish(execution, wait_s)

    def _write(self, register: int, data: bytes) -> None:
        for first in range(0, len(data), _WRAPPED_BYTES):
            self._request(_WRITE, register, first, data[first : first + _WRAPPED_BYTES])
            self._require_acknowledgement()

    def _read(self, register: int, size: int) -> bytes:
        data = b""
        while part := min(_WRAPPED_BYTES, size - len(data)):
            self._request(_READ, register, len(data), bytes([part]), part)
            kind, payload = self._serial.read_frame(self.start_seconds())
            if kind != _WRAPPER_COMMAND or len(payload) != part:
                raise corrupt_frame(f"a register was read as {chr(kind)!r} {payload.hex()}")
            self._require_acknowledgement()
            data += payload
        return data

    def _request(self, kind: int, register: int, first: int, data: bytes, reply_bytes: int = 0) -> None:
        address = ((register << self.count_bits) + first).to_bytes(4, "little")
        self._serial.send_frame(_WRAPPER_COMMAND, kind, address + data, reply_bytes)

    def _require_acknowledgement(self) -> None:
        if code := self._serial.read_acknowledgement(self.start_seconds()):
            raise corrupt_frame(f"the target answered with code {code}")
