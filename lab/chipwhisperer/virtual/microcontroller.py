"""A microcontroller under a virtual scope. The simulated SoC does its work, and a model its SimpleSerial.

The model answers as NewAE's library does, mistakes included, and costs nothing while bytes travel.
"""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress

import numpy as np

from sidelab.lab.chipwhisperer.device import StandIn
from sidelab.lab.chipwhisperer.frames import ACKNOWLEDGEMENT, REPLY, crc8, framed, unstuffed
from sidelab.lab.chipwhisperer.incidents import AttemptError
from sidelab.lab.chipwhisperer.microcontrollers import Chip
from sidelab.lab.chipwhisperer.user_links import BAUD_RATES, Command, scatter
from sidelab.lab.chipwhisperer.virtual.board import Activity, Board, SimulatedBoard, UartPins
from sidelab.lab.chipwhisperer.virtual.bootloaders import BOOTLOADERS, Bootloader
from sidelab.lab.design import Status

_UNKNOWN_COMMAND, _BAD_CRC, _BAD_LENGTH, _UNEXPECTED_ZERO, _REFUSED = 1, 2, 4, 5, 16
_LONGEST_REPLY = 249
_UART_TOLERANCE = 0.04
#: An input keeps the firmware from its UART for about as long as expanding a key does.
_INPUT_CYCLES = 6000
_STEP_CYCLES = 1024

#: It is sent each byte that arrives.
_Parser = Generator[None, int, None]


class _Processor(SimulatedBoard):
    """Takes its inputs in RAM, as on the simulated bench, and so takes the same cycles."""

    def __init__(self, program: StandIn) -> None:
        super().__init__(program.design)
        self._program = program
        self._model.boot(self._simulation)

    def begin(self, inputs: bytes) -> None:
        self._execution = self._program.execution(inputs)
        self._model.boot(self._simulation)
        self._program.design.driver.start(self._simulation, [self._execution] * self._simulation.lanes)

    def result(self) -> tuple[Status, bytes] | None:
        design = self._program.design
        if not self._simulation.read(design.probes.done)[0]:
            return None
        status, outputs = design.driver.collect(
            self._simulation, np.array([0]), self._execution.output_bytes
        )[0]
        return status, self._program.outputs(outputs) if status is Status.OK else b""


class Microcontroller(Board):
    """Whatever is flashed into it, it runs `program`, unless it is blank or in its bootloader."""

    def __init__(self, chip: Chip, program: StandIn, version: str, baud: float | None = None) -> None:
        super().__init__()
        self.version, self._chip, self._program = version, chip, program
        self.own_cycles_a_bit = program.link.nominal_hz / (baud or BAUD_RATES[version])
        self.mount = self.bootloader = BOOTLOADERS.get(chip.programmer or "", Bootloader)(chip.flash)
        self._processor = _Processor(program)
        self._pins: dict[str, bool | None] = {"power": True}
        self._now = 0.0
        #: Bytes on the two lines, each with the cycle in which its stop bit ends.
        self._incoming: deque[tuple[float, int]] = deque()
        self._outgoing: deque[tuple[float, int]] = deque()
        self.resets = 0
        self._restart()

    def _restart(self) -> None:
        self._outgoing.clear()
        self._inputs = bytearray(len(self._program.link.trial.inputs))
        self._outputs = bytes(self._program.link.trial.output_bytes)
        #: The cycles that the operation may still take, and the cycle until which no byte is read.
        self._left, self._deaf_until, self._unread = 0, 0.0, bytearray()
        self._crashed = False
        self.bootloader.restart(self._pins)
        self._parser = self._frames() if self.version == "2.1" else self._lines()
        next(self._parser)

    # Its pins.

    @property
    def _stopped(self) -> bool:
        return self._pins.get(self._chip.reset_pin) is False or self._pins["power"] is False

    def set_pin(self, pin: str, level: bool | None) -> None:
        was_stopped, self._pins[pin] = self._stopped, level
        self.bootloader.set_pin(pin, level)
        if was_stopped != self._stopped:
            self.resets += was_stopped
            self._restart()

    @property
    def busy(self) -> bool:
        moving = self._incoming or self._outgoing or self._unread
        return bool(self._left or moving or self._now < self._deaf_until)

    def send(self, data: bytes) -> None:
        if self.bootloader.active:
            # It finds the rate by itself, and runs on a clock of its own.
            self.received += b"" if self._stopped else self.bootloader.receive(data)
        else:
            self._queue(self._incoming, data, self.cycles_a_bit, self.own_cycles_a_bit)

    def _queue(self, line: deque[tuple[float, int]], data: bytes, sent: float, heard: float) -> None:
        """`sent` and `heard` are the cycles of a bit at the two ends."""
        start, cycles = max(self._now, line[-1][0] if line else 0), 10 * sent * len(data)
        if abs(sent / heard - 1) > _UART_TOLERANCE:
            pins = UartPins()
            pins.cycles_a_bit = sent
            pins.send(data)
            levels, counts = zip(*pins.levels(round(cycles + 12 * heard)), strict=True)
            pins.cycles_a_bit = heard
            pins.listen(np.repeat(np.array(levels, np.uint8), counts))
            data = bytes(pins.received)
        line.extend((start + cycles * place / len(data), byte) for place, byte in enumerate(data, 1))

    def advance(self, cycles: int, measured: bool) -> Activity:
        trigger, current, done = np.zeros(cycles, np.uint8), np.zeros(cycles * measured), 0
        while done < cycles:
            count = cycles - done
            if self._left:
                count = min(count, _STEP_CYCLES)
                activity = self._processor.advance(count, measured)
                trigger[done : done + count], current[done : done + count] = activity
            elif self._unread or self._incoming:
                due = self._deaf_until if self._unread else self._incoming[0][0]
                count = int(np.clip(due - self._now + 1, 1, count))
            self._pass(count)
            done += count
        return Activity(trigger, current)

    def expect_glitches(self) -> None:
        self._processor.expect_glitches()

    def disturb(self, lengths: Sequence[float]) -> Activity:
        if not self._left:
            return self.advance(1, False)
        activity = self._processor.disturb(lengths)
        self._pass(1)
        return activity

    def _pass(self, cycles: int) -> None:
        self._now += cycles
        if self._left:
            self._work(cycles)
        while True:
            deaf = self._left or self._now < self._deaf_until
            if self._unread and not deaf:
                self._parser.send(self._unread.pop())
            elif self._incoming and self._incoming[0][0] <= self._now:
                byte = self._incoming.popleft()[1]
                # The UART holds one byte, and loses those that follow it.
                if not (self._unread or self._stopped or self._crashed or self.bootloader.blank):
                    self._unread.append(byte)
            else:
                break
        while self._outgoing and self._outgoing[0][0] <= self._now:
            self.received.append(self._outgoing.popleft()[1])

    # Its firmware.

    def _work(self, cycles: int) -> None:
        self._left, result = max(0, self._left - cycles), self._processor.result()
        if result is None or result[0] is Status.TRAP:
            self._crashed = result is not None or not self._left
            self._left *= not self._crashed
        elif result[0] is Status.OK:
            self._left, self._outputs = 0, result[1]
            self._answer(self._program.link.starter)
        else:
            self._left = 0
            self._acknowledge(_REFUSED)

    @property
    def _commands(self) -> list[Command]:
        link = self._program.link
        return [*link.setup, *link.loads, link.starter, *link.fetches]

    def _run(self, command: Command, payload: bytes) -> None:
        scatter(payload[len(command.constant) :], command.inputs, self._inputs)
        if command is self._program.link.starter:
            self._processor.begin(bytes(self._inputs))
            self._left = self._program.max_cycles
        else:
            self._deaf_until = self._now + _INPUT_CYCLES * bool(command.inputs)
            self._answer(command)

    def _answer(self, command: Command) -> None:
        data = b"".join(transfer.taken_from(self._outputs) for transfer in command.outputs)
        for first in range(0, len(data), _LONGEST_REPLY):
            self._put(REPLY, data[first : first + _LONGEST_REPLY])
        self._acknowledge(0)

    def _acknowledge(self, code: int) -> None:
        if self.version != "1.0":
            self._put(ACKNOWLEDGEMENT if self.version == "2.1" else ord("z"), bytes([code]))

    def _put(self, kind: int, data: bytes) -> None:
        if self.version == "2.1":
            message = framed(bytes([kind, len(data)]) + data)
        else:
            message = bytes([kind]) + data.hex().upper().encode() + b"\n"
        now, self._now = self._now, max(self._now, self._deaf_until)
        self._queue(self._outgoing, message, self.own_cycles_a_bit, self.cycles_a_bit)
        self._now = now

    def _lines(self) -> _Parser:
        """Whatever is wrong with a line, nothing is said, and the next byte counts as a command."""
        commands = {command.letter: command for command in self._commands}
        while True:
            command = commands.get(letter := (yield))
            if command is None and letter != ord("v"):
                continue
            digits, size = bytearray(), command.sent_bytes + command.length_byte if command else 0
            while (byte := (yield)) not in b"\r\n" and len(digits) < 2 * size:
                digits.append(byte)
            if byte in b"\r\n" and len(digits) == 2 * size:
                if command is None:
                    self._acknowledge(1)
                elif not digits.translate(None, b"0123456789abcdefABCDEF"):
                    self._run(command, bytes.fromhex(digits.decode())[command.length_byte :])

    def _frames(self) -> _Parser:
        """An error is answered as soon as it shows, and the rest of its frame counts as the next."""
        known = {ord("v"), *(command.numbers[0] for command in self._commands)}
        while True:
            frame = bytearray()
            if not (yield from _filled(frame, 4)):
                self._acknowledge(_UNEXPECTED_ZERO)
                continue
            head, next_zero = frame[:], 0
            while next_zero < len(head):
                head[next_zero], next_zero = 0, next_zero + frame[next_zero]
            if head[1] not in known:
                self._acknowledge(_UNKNOWN_COMMAND)
            elif next_zero > head[3] + 5:
                self._acknowledge(_BAD_LENGTH)
            elif not (yield from _filled(frame, head[3] + 5)):
                self._acknowledge(_UNEXPECTED_ZERO)
            elif (yield):
                self._acknowledge(_BAD_LENGTH)
            else:
                self._take(bytes(frame))

    def _take(self, frame: bytes) -> None:
        plain = b""
        with suppress(AttemptError):
            plain = unstuffed(frame)
        command = next((each for each in self._commands if bytes(each.numbers) == plain[:2]), None)
        if not plain or crc8(plain[:-1]) != plain[-1]:
            self._acknowledge(_BAD_CRC)
        elif command is None and plain[0] == ord("v"):
            self._put(REPLY, b"\3")
            self._acknowledge(0)
        elif command is None or plain[2] != command.sent_bytes:
            self._acknowledge(_BAD_LENGTH)
        else:
            self._run(command, plain[3:-1])


def _filled(frame: bytearray, size: int) -> Generator[None, int, bool]:
    """False if a zero comes first."""
    while len(frame) < size and (byte := (yield)):
        frame.append(byte)
    return len(frame) == size
