"""SimpleSerial 1.0, 1.1 and 2.1, for microcontrollers and users' own bitstreams."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from sidelab.lab.chipwhisperer.frames import (
    ACKNOWLEDGEMENT,
    FRAME_OVERHEAD,
    REPLY,
    Serial,
    framed,
)
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident, corrupt_frame
from sidelab.lab.chipwhisperer.links import LAST_PROTOCOL_CODE, SERIAL_REMEDY, Link, Wiring
from sidelab.lab.chipwhisperer.package import SetupError
from sidelab.lab.design import Execution, Status

#: The usual rate of each version.
BAUD_RATES = {"2.1": 230_400, "1.1": 38_400, "1.0": 38_400}
BAUD_RANGE = 300, 3_000_000
_OTHER_RATES = (115_200, 38_400, 230_400, 9600)
#: A UART takes a rate that is off by so much.
_TOLERANCE = 0.02
_CODES = {1: "unknown command", 2: "bad CRC", 3: "time-out", 4: "bad length", 5: "unexpected zero"}
#: Version 1.0 never says that an input has been taken. Expanding an AES key takes a tenth of this.
_UNACKNOWLEDGED_CYCLES = 75_000
_FIRMWARE_REMEDY = (
    "It may hold another program than the target describes: `firmware=` flashes a microcontroller, and "
    "for the target aes that is NewAE's simpleserial-aes."
)


@dataclass(frozen=True)
class Transfer:
    """One field's way to or from the device."""

    #: Its bytes within an execution's inputs or outputs.
    offset: int
    size: int
    register: int = 0
    reversed: bool = False

    def taken_from(self, inputs: bytes) -> bytes:
        return inputs[self.offset : self.offset + self.size][:: -1 if self.reversed else 1]

    def put_into(self, outputs: bytearray, data: bytes) -> None:
        outputs[self.offset : self.offset + self.size] = data[:: -1 if self.reversed else 1]


def scatter(data: bytes, transfers: Sequence[Transfer], fields: bytearray) -> None:
    for transfer in transfers:
        transfer.put_into(fields, data[: transfer.size])
        data = data[transfer.size :]


@dataclass(frozen=True)
class Command:
    #: In version 1; and the command and subcommand in version 2.1.
    letter: int
    numbers: tuple[int, int]
    #: The payload is `constant`, then the inputs. The `r` replies, joined, are the outputs.
    constant: bytes = b""
    inputs: tuple[Transfer, ...] = ()
    outputs: tuple[Transfer, ...] = ()
    #: Whether version 1 states the payload's length, as for a command with CMD_FLAG_LEN.
    length_byte: bool = False

    def payload(self, inputs: bytes) -> bytes:
        return self.constant + b"".join(transfer.taken_from(inputs) for transfer in self.inputs)

    @property
    def sent_bytes(self) -> int:
        return len(self.constant) + sum(transfer.size for transfer in self.inputs)

    @property
    def reply_bytes(self) -> int:
        return sum(transfer.size for transfer in self.outputs)


_VERSION_COMMAND = Command(ord("v"), (ord("v"), 0))


class Dialect(NamedTuple):
    version: str
    baud: float

    def __str__(self) -> str:
        return f"SimpleSerial {self.version} at {self.baud:,.0f} baud"


@dataclass
class SimpleSerialLink(Link):
    """It finds the version and the rate that are not stated, and names the right ones if those are wrong."""

    #: Sent after each reset; whenever their inputs change; to start the operation; and for more outputs.
    setup: Sequence[Command]
    loads: Sequence[Command]
    starter: Command
    fetches: Sequence[Command]
    max_cycles: int
    #: Shows that the commands are known, and is all that a device of version 1.0 answers.
    trial: Execution
    #: The clock at which the usual rates hold.
    nominal_hz: float
    version: str | None = None
    baud: float | None = None
    #: Codes of an acknowledgement, beside 0, with which the outputs count.
    ok_codes: Sequence[int] = ()
    #: What the device holds. A fixed key is sent only once.
    _held: dict[Command, bytes] = field(default_factory=dict, init=False)
    _keeps_inputs: bool = field(default=True, init=False)
    _proven: Dialect | None = field(default=None, init=False)

    def open(self, wiring: Wiring) -> None:
        self._wiring, self._work_s = wiring, self.max_cycles / wiring.clock_hz
        self.version, self.baud = wiring.simpleserial or self.version, wiring.baud or self.baud
        self._speak(self._proven or next(self._candidates()))

    def _speak(self, dialect: Dialect) -> None:
        self._dialect, self._serial = dialect, Serial(self._wiring.scope, dialect.baud, self._wiring.slack_s)

    def _candidates(self) -> Iterator[Dialect]:
        """The likeliest first. A UART that runs on the target's clock changes its rate with it."""
        versions = dict.fromkeys([self.version or "2.1", "2.1", "1.1"])
        factor, tried = self._wiring.clock_hz / self.nominal_hz, list[Dialect]()
        rates = [(version, self.baud or BAUD_RATES[version] * factor) for version in versions]
        rates += [(version, BAUD_RATES[version] * scale) for scale in (1, factor) for version in versions]
        rates += [(version, rate * factor) for rate in _OTHER_RATES for version in versions]
        for version, rate in rates:
            if not any(each.version[0] == version[0] and _agree(each.baud, rate) for each in tried):
                tried.append(Dialect(version, rate))
                yield tried[-1]

    def check(self) -> str:
        self.remedy = SERIAL_REMEDY
        if self._proven is None:
            self._require_stated(self._identified())
            self.remedy = _FIRMWARE_REMEDY
            self.forget()
            try:
                first = self._run_trial()
                # Work in place uses an input up, and a command that carries two takes them in their order.
                distinct = {(each.letter, each.numbers) for each in (*self.loads, self.starter)}
                self._keeps_inputs = len(distinct) > len(self.loads) and self._run_trial() == first
                self._held.clear()
            except AttemptError as error:
                if error.incident is Incident.NO_ANSWER:
                    self.remedy += f" {self._if_slow}"
                detail = f"it speaks {self._dialect}, but the target's commands end in: {error}"
                raise AttemptError(Incident.WRONG_OUTPUT, detail) from error
            self._proven, self.remedy = self._dialect, SERIAL_REMEDY
        elif self._proven.version == "1.0":
            self.forget()
            self._run_trial()
        elif not self._answers():
            raise AttemptError(Incident.NO_ANSWER, f"in {self._dialect}")
        return f"it answers in {self._dialect}"

    def _identified(self) -> Dialect:
        for dialect in self._candidates():
            self._speak(dialect)
            if self._answers():
                return self._dialect
        rates = sorted({round(dialect.baud) for dialect in self._candidates()})
        self.remedy += " A blank chip needs `firmware=`, and another rate `baud=`."
        if self.version in (None, "1.0"):
            self.remedy += f" Version 1.0 answers only after the operation. {self._if_slow}"
        tried = ", ".join(f"{rate:,}" for rate in rates[:-1])
        raise AttemptError(Incident.NO_ANSWER, f"in any SimpleSerial, at {tried} or {rates[-1]:,} baud")

    @property
    def _if_slow(self) -> str:
        return f"If the operation takes over {self.max_cycles:,} cycles, raise max_cycles in its file."

    def _require_stated(self, found: Dialect) -> None:
        stated = Dialect(self.version or found.version, self.baud or found.baud)
        changes = [f"`simpleserial=` {found.version}"] * (stated.version != found.version)
        changes += [f"`baud=` {found.baud:.0f}"] * (not _agree(stated.baud, found.baud))
        if changes:
            asked = f"at {stated.baud:,.0f}" if stated.version == found.version else stated.version
            remedy = f"Give {' and '.join(changes)}, or state neither, here or in the target's file."
            raise SetupError("serial link", f"the target speaks {found}, not {asked}", remedy)

    def _answers(self) -> bool:
        """Whether it does at this rate. Versions 1.0 and 1.1 are told apart on the way."""
        version, baud = self._dialect
        self.forget()
        with suppress(AttemptError):
            self._send(_VERSION_COMMAND, b"")
            # Any sound answer will do: a design need not know the command.
            kind = self._read(self.start_seconds())[0]
            if version == "2.1" or kind == ACKNOWLEDGEMENT:
                self._dialect = Dialect(version.replace("1.0", "1.1"), baud)
                self._serial.drain(16 * self._serial.byte_s)
                return True
        if version == "2.1":
            return False
        if not any(command.outputs for command in (self.starter, *self.fetches)):
            # Such a device never says anything.
            return version == self.version == "1.0"
        self._dialect = Dialect("1.0", baud)
        with suppress(AttemptError):
            self.forget()
            self._run_trial()
            if self._serial.read(4).startswith(b"z"):
                self._dialect = Dialect("1.1", baud)
            return True
        self._dialect = Dialect(version, baud)
        return False

    def _run_trial(self) -> tuple[Status, bytes]:
        self.load(self.trial)
        self.start(self.trial)
        return self.finish(self.trial, self._work_s)

    def forget(self) -> None:
        self._held.clear()
        # These end whatever the device has of a request, even a length byte that it waits for.
        self._serial.write(bytes(2) if self._dialect.version == "2.1" else b"\n\n")
        self._serial.drain(16 * self._serial.byte_s)

    def load(self, execution: Execution) -> None:
        for command in (*self.setup, *self.loads):
            if self._held.get(command) != (data := command.payload(execution.inputs)):
                self._held.pop(command, None)
                self._send(command, data)
                if self._dialect.version == "1.0":
                    self._serial.discard(_UNACKNOWLEDGED_CYCLES / self._wiring.clock_hz)
                elif code := self._replies(command, self._work_s)[0]:
                    raise corrupt_frame(f"the target answered an input with code {code}")
                self._held[command] = data

    def start(self, execution: Execution) -> None:
        self._send(self.starter, self.starter.payload(execution.inputs))
        for command in () if self._keeps_inputs else self.loads:
            self._held.pop(command, None)

    def start_seconds(self) -> float:
        return (2 * self.starter.sent_bytes + 16) * self._serial.byte_s

    def finish(self, execution: Execution, wait_s: float) -> tuple[Status, bytes]:
        outputs = bytearray(execution.output_bytes)
        for command in (self.starter, *self.fetches):
            if command is not self.starter:
                self._send(command, command.payload(b""))
            code, data = self._replies(command, wait_s)
            if code:
                return Status.REJECTED, b""
            if len(data) != command.reply_bytes:
                raise corrupt_frame(
                    f"{len(data)} bytes came back, and the outputs have {command.reply_bytes}"
                )
            scatter(data, command.outputs, outputs)
        return Status.OK, bytes(outputs)

    def _line_bytes(self, command: Command) -> int:
        """Of its answer, if that comes in one piece."""
        size, version = command.reply_bytes, self._dialect.version
        if version == "2.1":
            return (size and size + FRAME_OVERHEAD) + FRAME_OVERHEAD + 1
        return (size and 2 * size + 2) + 4 * (version == "1.1")

    def _send(self, command: Command, data: bytes) -> None:
        if self._dialect.version == "2.1":
            request = framed(bytes([*command.numbers, len(data)]) + data)
        else:
            digits = (bytes([len(data)] * command.length_byte) + data).hex().upper()
            request = bytes([command.letter]) + digits.encode() + b"\n"
        self._serial.write(request, self._line_bytes(command))

    def _read(self, wait_s: float) -> tuple[int, bytes]:
        return (self._serial.read_frame if self._dialect.version == "2.1" else self._serial.read_line)(wait_s)

    def _replies(self, command: Command, wait_s: float) -> tuple[int, bytes]:
        """The code of a refusal or else 0, and all that came before the acknowledgement."""
        version, data = self._dialect.version, b""
        for _ in range(command.reply_bytes + 2):
            if version == "1.0" and len(data) >= command.reply_bytes:
                return 0, data
            kind, payload = self._read(wait_s)
            if kind == ACKNOWLEDGEMENT and len(payload) == 1:
                code = 0 if payload[0] in self.ok_codes else payload[0]
                if version == "2.1" and 0 < code <= LAST_PROTOCOL_CODE:
                    raise corrupt_frame(
                        f"the target answered with code {code}: {_CODES.get(code, 'reserved')}"
                    )
                return code, data
            if kind != REPLY:
                break
            data += payload
        raise corrupt_frame("no acknowledgement")


def _agree(first: float, second: float) -> bool:
    return abs(first / second - 1) <= _TOLERANCE
