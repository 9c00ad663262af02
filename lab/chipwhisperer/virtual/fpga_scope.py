"""The scopes with an FPGA: the register bus, and the registers that Lite, Pro and Husky have in common."""

from abc import abstractmethod
from collections import defaultdict
from typing import ClassVar

from sidelab.lab.chipwhisperer.virtual.board import BULK, FPGA_PROGRAM, Board
from sidelab.lab.chipwhisperer.virtual.scope import (
    READ_BULK,
    READ_CONTROL,
    WRITE_BULK,
    WRITE_CONTROL,
    ModelledScope,
    Pulse,
)
from sidelab.lab.timing.glitches import cycle_lengths

GAIN, SETTINGS, STATUS, SAMPLE_DATA, EXTERNAL_HZ, CLOCKS, SYSTEM_HZ, ADC_HZ = 0, 1, 2, 3, 5, 6, 7, 8
VERSION, SAMPLES, TRIGGER_LENGTH, GLITCH_DELAY, OFFSET = 10, 16, 20, 25, 26
CLOCK_PINS, TRIGGER_PINS, GLITCH, ROUTING, PIN_LEVELS = 38, 39, 51, 55, 59
#: Bits of SETTINGS.
RESET, HIGH_GAIN, ARM, STREAM, TRIGGER_NOW = 0x01, 0x02, 0x08, 0x10, 0x40
SYSTEM_CLOCK_HZ = 96_000_000
_FPGA_STATUS, _STREAM_REQUEST, _BUS_SPEED = 0x15, 0x14, 0x27
#: The programming requests for the target's FPGA have these upper bits.
_TARGET_FPGA = 0xB0
_IO4, _HS2_CLOCK, _HS2_GLITCH = 0x20, 2, 3
_EXTERNAL_CONTINUOUS, _EXTERNAL_SINGLE, _CLOCK_XOR, _GLITCH_ONLY = 1, 3, 0, 2


class FpgaScope(ModelledScope):
    """Its own FPGA is configured already. A register holds what is written, unless `read` knows better."""

    master_hz = SYSTEM_CLOCK_HZ
    hardware_type: ClassVar[int]

    def __init__(self, board: Board, noise_ma: float = 0.0) -> None:
        super().__init__(board, noise_ma)
        self.registers = defaultdict[int, bytearray](lambda: bytearray(8))
        self.put(VERSION, self.hardware_type << 11 | 1)
        self.put(SYSTEM_HZ, SYSTEM_CLOCK_HZ)
        self.put(CLOCK_PINS, 3)
        self.put(ROUTING, 0x0201)
        self.single_shot = self._programming = False
        #: What the bulk endpoint has to send.
        self.outgoing = b""
        self._address, self._stream_bytes = 0, 0

    def get(self, address: int, size: int = 4) -> int:
        return int.from_bytes(self.registers[address][:size], "little")

    def put(self, address: int, value: int) -> None:
        self.registers[address][:] = value.to_bytes(8, "little")

    @property
    def armed(self) -> bool:
        return bool(self.registers[SETTINGS][0] & ARM)

    @property
    def streaming(self) -> bool:
        return bool(self.registers[SETTINGS][0] & STREAM)

    @property
    def crowbar(self) -> bool:
        return bool(self.registers[ROUTING][4] & 3)

    @abstractmethod
    def capturing(self) -> bool:
        """As the status register tells it."""

    @abstractmethod
    def sample_data(self, size: int) -> bytes: ...

    @abstractmethod
    def stream_data(self, requested: int) -> bytes | None:
        """All that the stream sends, or None until it has ended."""

    @abstractmethod
    def glitch_shape(self) -> tuple[float, float] | None:
        """Width and offset in percent of a period, if the glitch module has its clock."""

    def disarmed(self) -> None:
        pass

    def control_write(self, request: int, value: int, data: bytes) -> None:
        size, address = (int.from_bytes(data[at : at + 4], "little") for at in (0, 4))
        if request in (READ_CONTROL, READ_BULK):
            self.run_board(waiting=address == STATUS and self.awaited_samples() is not None)
            self.outgoing = self.read(address, size)
            return
        self.run_board()
        if request == WRITE_CONTROL:
            self.write(address, data[8:])
        elif request == WRITE_BULK:
            self._address, self._programming = address, False
        elif request == FPGA_PROGRAM:
            self._programming = value & 0xF0 == _TARGET_FPGA
            if self._programming:
                self.program(request, value, data)
        elif request == _STREAM_REQUEST:
            self.outgoing, self._stream_bytes = b"", int.from_bytes(data[-4:], "little")
        elif request != _BUS_SPEED:
            super().control_write(request, value, data)

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == READ_CONTROL:
            return self.bulk_read(size)
        return b"\1\1\0\0" if request == _FPGA_STATUS else super().control_read(request, value, size)

    def bulk_write(self, data: bytes) -> None:
        if self._programming:
            self.program(BULK, 0, data)
        else:
            self.write(self._address, data)

    def bulk_read(self, size: int) -> bytes:
        sent, self.outgoing = self.outgoing[:size], self.outgoing[size:]
        return sent

    def stream_ready(self) -> bool:
        self.run_board(waiting=self.awaited_samples() is not None)
        if self._stream_bytes and (data := self.stream_data(self._stream_bytes)) is not None:
            self.outgoing, self._stream_bytes = data, 0
        return not self._stream_bytes

    def read(self, address: int, size: int) -> bytes:
        if address == SAMPLE_DATA:
            return self.sample_data(size)
        if address == STATUS:
            waits = self.sampling() and not self.recordings
            self.put(STATUS, waits | (not self.capturing()) << 1 | self.trigger_high << 2)
        elif address == TRIGGER_LENGTH:
            self.put(address, round(self.high_cycles * self.samples_per_cycle) % 2**32)
        elif address in (EXTERNAL_HZ, ADC_HZ):
            hertz = self.clock_hz * self.samples_per_cycle if address == ADC_HZ else self.board.own_clock_hz
            self.put(address, round(hertz * 2**23 / SYSTEM_CLOCK_HZ))
        elif address == PIN_LEVELS:
            levels = {2: "tio3", 6: "pdic", 7: "pdid", 8: "nrst"}
            high = sum(self.pin_level(pin) << bit for bit, pin in levels.items())
            self.put(address, high | self.trigger_high << 3 | 3)
        return bytes(self.registers[address][:size]).ljust(size, b"\0")

    def write(self, address: int, data: bytes) -> None:
        register = self.registers[address]
        earlier = bytes(register)
        register[: len(data)] = data
        if address == SETTINGS:
            risen, fallen = data[0] & ~earlier[0], earlier[0] & ~data[0]
            if risen & ARM:
                self.start_capture()
            if risen & TRIGGER_NOW:
                self.force_trigger()
            if fallen & ARM:
                self.disarmed()
        elif address == GLITCH:
            self.single_shot |= bool(register[5] & ~earlier[5] & 0x80)
        elif address == ROUTING:
            for index, pin in enumerate(("nrst", "pdid", "pdic")):
                mode = register[6] >> 2 * index
                self.set_pin(pin, bool(mode & 2) if mode & 1 else None)
            self.set_pin("tio3", bool(register[2] & 0x40) if register[2] & 0x80 else None)
            self.set_pin("power", not register[5] & 2)

    def start_capture(self) -> None:
        super().start_capture()
        # The counter is cleared only if the trigger is low at this moment.
        self.high_cycles *= self.trigger_high

    def serial_routed(self) -> bool:
        return self.registers[ROUTING][:2] == b"\2\1"

    def trigger_routed(self) -> bool:
        return bool(self.registers[TRIGGER_PINS][0] & _IO4)

    def sampling(self) -> bool:
        return self.armed and bool(self.samples_per_cycle)

    def hs2_hz(self, generated_hz: float) -> float:
        return generated_hz if self.registers[CLOCK_PINS][0] >> 5 & 3 in (_HS2_CLOCK, _HS2_GLITCH) else 0.0

    def pulse(self) -> Pulse | None:
        settings = self.registers[GLITCH]
        source, output = settings[5] >> 2 & 3, settings[5] >> 4 & 7
        if not (source == _EXTERNAL_CONTINUOUS or (source == _EXTERNAL_SINGLE and self.single_shot)):
            return None
        voltage = output == _GLITCH_ONLY and self.crowbar
        on_clock = output == _CLOCK_XOR and self.registers[CLOCK_PINS][0] >> 5 & 3 == _HS2_GLITCH
        if not (voltage or on_clock) or (shape := self.glitch_shape()) is None:
            return None
        repeat = 1 + settings[6] + (settings[7] >> 2 << 8)
        return Pulse(self.get(GLITCH_DELAY), repeat, cycle_lengths(*shape, voltage))

    def trigger_rose(self, cycle: int) -> None:
        self.single_shot = False
