"""What the models of all scopes share: time, the board's pins and UART, the programmers, and the ADC.

The models follow NewAE's firmware and HDL, and import none of the driver's limits.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from sidelab.lab.chipwhisperer import usb
from sidelab.lab.chipwhisperer.virtual.board import AVR_ISP, PDI, SPI, Activity, Board
from sidelab.lab.chipwhisperer.virtual.usart import Usart
from sidelab.lab.chipwhisperer.virtual.usb_device import UsbDevice
from sidelab.lab.errors import unknown

MISHAPS = ("missed trigger", "short read", "clipping", "FIFO error", "corrupt frame", "hang", "disconnection")
READ_BULK, WRITE_BULK, READ_CONTROL, WRITE_CONTROL = 0x10, 0x11, 0x12, 0x13
_USART_DATA, _USART_CONFIG, _SETTINGS, _CDC, _BUILD_DATE = 0x1A, 0x1B, 0x22, 0x31, 0x40
_INITIALIZE, _ENABLE, _DISABLE, _RECEIVED, _UNSENT = 0x10, 0x11, 0x12, 0x14, 0x18
#: The share of the ADC's range by which a milliampere lowers the signal at 0 dB.
_RANGE_PER_MA = 0.004
_STEP_CYCLES, _FIRST_STEP_CYCLES = 8192, 1024
#: Of a sleep before the host starts to poll, an idle board runs so many cycles.
_AWAITED_CYCLES = 16_384


class Pulse(NamedTuple):
    """A glitch that waits for the trigger."""

    delay: int
    repeat: int
    #: As `cycle_lengths` gives them.
    lengths: tuple[float, ...]


@dataclass
class Recording:
    """The current around one rise of the trigger."""

    #: The cycle of the rise.
    trigger: int
    #: The cycles that are sampled.
    wanted: range
    rng: np.random.Generator
    #: Each with its first cycle.
    currents: list[tuple[int, np.ndarray]] = field(default_factory=list)


class ModelledScope(UsbDevice, ABC):
    """The board runs when a transfer needs its state, and only as far as time has come by then."""

    #: Assumed: one microframe of high-speed USB for a transfer, and what a SAM3U sustains.
    transfer_s, bytes_per_s = 125e-6, 24e6
    master_hz: ClassVar[float]
    bits: ClassVar[int]
    #: By how many samples the converter and the registers after it lag behind the trigger's logic.
    latency: int

    def __init__(self, board: Board, noise_ma: float = 0.0) -> None:
        self.board, self.noise_ma, self.rng = board, noise_ma, np.random.default_rng(0)
        self.usart = Usart(self.master_hz, 200)
        self.now, self.cycle = 0.0, 0
        #: What is to go wrong, by the number of the capture. Tests and users' own scripts add to it.
        self.mishaps: dict[int, str] = {}
        self.counts: Counter[str] = Counter()
        self.mishap = ""
        self.recordings: list[Recording] = []
        self.trigger_high, self.high_cycles = False, 0
        #: Set by `set_clocks`.
        self.clock_hz, self.samples_per_cycle, self._clocked = 1e6, 0.0, False
        self._pins: dict[str, bool | None] = {"power": True}
        self._hung = self._polling = False
        self._owed = 0.0
        self._glitched, self._lengths = range(0), tuple[float, ...]()
        self._earlier = 0, np.zeros(0)

    # What a kind of scope adds.

    @abstractmethod
    def follow_clocks(self) -> None:
        """Calls `set_clocks` with what the settings and the board's own clock give now."""

    @abstractmethod
    def serial_routed(self) -> bool:
        """Whether the USART listens on IO1 and sends on IO2."""

    @abstractmethod
    def gain_db(self) -> float: ...

    @abstractmethod
    def awaited_samples(self) -> range | None:
        """What a rise of the trigger would record now, in ticks of the ADC since that rise."""

    @abstractmethod
    def pulse(self) -> Pulse | None:
        """What a rise of the trigger would fire now."""

    def trigger_rose(self, cycle: int) -> None:
        """Comes after its recording and its glitch have been started."""

    def trigger_routed(self) -> bool:
        return True

    def stream_ready(self) -> bool:
        return False

    # For tests and dry runs.

    def schedule(self, mishap: str, after: int = 0, times: int = 1) -> None:
        """Spoils `times` captures, once `after` more have been taken."""
        if mishap not in MISHAPS:
            raise unknown("mishap", mishap, MISHAPS)
        first = self.counts["captures"] + after
        self.mishaps |= dict.fromkeys(range(first, first + times), mishap)

    def start_capture(self) -> None:
        self.mishap = self.mishaps.pop(self.counts["captures"], "")
        self.counts["captures"] += 1
        self.plugged_in &= self.mishap != "disconnection"
        self._hung |= self.mishap == "hang"
        self.recordings = []

    # The requests that every scope's firmware has.

    def control_write(self, request: int, value: int, data: bytes) -> None:
        if request == _USART_DATA:
            if (sent := self.usart.queue(data, self.now)) and self.serial_routed():
                self.board.send(sent)
        elif request == _USART_CONFIG and value == _INITIALIZE:
            self.usart.initialize(data)
        elif request == _USART_CONFIG:
            self.usart.enabled = {_ENABLE: True, _DISABLE: False}.get(value, self.usart.enabled)
        elif request in (PDI, AVR_ISP, SPI):
            self.program(request, value, data)
        elif request not in (_SETTINGS, _CDC):
            super().control_write(request, value, data)

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == _USART_CONFIG and value == _RECEIVED:
            self.run_board(waiting=not self.usart.received)
            return len(self.usart.received).to_bytes(4, "little")
        self.run_board()
        if request == _USART_CONFIG:
            return (self.usart.unsent(self.now) * (value == _UNSENT)).to_bytes(4, "little")
        if request == _USART_DATA:
            data = self.usart.take(min(size, 128))
            if self.mishap == "corrupt frame":
                self.mishap, data = "", bytes([data[0] ^ 0x10]) + data[1:]
            return data
        if request in (PDI, AVR_ISP, SPI):
            return self.board.programmer_read(request, value, size)
        return (
            bytes(4)
            if request in (_SETTINGS, _CDC, _BUILD_DATE)
            else super().control_read(request, value, size)
        )

    def program(self, request: int, value: int, data: bytes) -> None:
        self._hung = False
        self.board.programmer_write(request, value, data)

    def board_addressed(self, transfer: usb.Transfer) -> None:
        """The host turns to the board's own USB port."""
        self.run_board(waiting=transfer.kind == usb.CONTROL_IN)
        self._hung &= transfer.kind != usb.BULK_OUT

    def set_pin(self, pin: str, level: bool | None) -> None:
        if self._pins.get(pin) != level:
            self._pins[pin] = level
            self._hung &= not (pin in ("nrst", "power") and level is False)
            self.board.set_pin(pin, level)

    def pin_level(self, pin: str) -> bool:
        driven = self._pins.get(pin)
        return bool(self.board.pin(pin) if driven is None else driven)

    # Time.

    def set_clocks(self, driven_hz: float, adc_hz: float) -> None:
        """What HS2 carries, and what the ADC runs at. Either is 0 if it stands still."""
        board = self.board
        board_hz = board.own_clock_hz or driven_hz
        self._clocked, self.clock_hz = bool(board_hz), board_hz or self.clock_hz
        self.samples_per_cycle = round(adc_hz / self.clock_hz, 9)
        board.clock_hz, board.baud, board.parity = self.clock_hz, self.usart.baud, self.usart.parity
        board.cycles_a_bit = self.clock_hz / self.usart.baud

    def elapse(self, seconds: float) -> None:
        self.now += seconds
        self._owed += seconds * self.clock_hz

    def ticks_since(self, cycle: int) -> float:
        return (self.cycle - cycle) * self.samples_per_cycle

    def run_board(self, waiting: bool = False) -> None:
        """Catches up with the time. An idle board is skipped, unless the host is `waiting` for it."""
        self.follow_clocks()
        cycles, self._owed = int(self._owed), self._owed % 1
        end = self.cycle + cycles
        awaited = self.cycle + waiting * (cycles if self._polling else _AWAITED_CYCLES)
        self._polling, heard = waiting, len(self.usart.received)
        self._listen()
        while self.cycle < end and self._clocked and not self._hung and self._pins["power"]:
            awaited = awaited if len(self.usart.received) == heard else 0
            recorded = self.recordings[-1].wanted.stop if self.recordings else 0
            due = max(awaited, recorded, self._glitched.stop)
            if not (self.board.busy or self.trigger_high or self.cycle < due):
                break
            self._step(end - self.cycle)
        self.cycle = end

    def _listen(self) -> None:
        if self.board.received:
            if self.serial_routed():
                self.usart.hear(self.board.received)
            self.board.received.clear()

    def _step(self, most: int) -> None:
        pulse, samples, first = self.pulse(), self.awaited_samples(), self.cycle
        count = min(most, _STEP_CYCLES if self.trigger_high else _FIRST_STEP_CYCLES)
        if pulse:
            self.board.expect_glitches()
            # A glitch must not be due before the end of the step in which the trigger rises.
            count = min(count, max(1, pulse.delay))
        if first < self._glitched.start:
            count = min(count, self._glitched.start - first)
        # Only the cycles that are sampled need their current, and that of a glitched run is not modelled.
        wanted = self.recordings[-1].wanted if self.recordings else range(0)
        measured = (samples is not None and samples.start < _STEP_CYCLES * self.samples_per_cycle) or (
            wanted.start - _STEP_CYCLES < first + count and first < wanted.stop
        )
        measured &= not pulse and first >= self._glitched.stop
        activity = (
            self.board.disturb(self._lengths)
            if first in self._glitched
            else self.board.advance(count, measured)
        )
        self.cycle += len(activity.trigger)
        self._watch(first, activity if measured else activity._replace(current=np.zeros(0)))
        self._listen()

    def _watch(self, first: int, activity: Activity) -> None:
        trigger = activity.trigger.astype(bool) & (self.trigger_routed() and self.mishap != "missed trigger")
        part, earlier = (first, activity.current), self._earlier
        self._earlier = part
        if self.recordings and first < self.recordings[-1].wanted.stop:
            self.recordings[-1].currents.append(part)
        if not (trigger.any() or self.trigger_high):
            return
        rises = first + np.flatnonzero(trigger & ~np.append(self.trigger_high, trigger[:-1]))
        self.trigger_high = bool(trigger[-1])
        self.high_cycles += int(trigger.sum())
        for rise in rises.tolist():
            if (samples := self.awaited_samples()) is not None:
                start, stop = (
                    (tick - self.latency) / self.samples_per_cycle for tick in (samples.start, samples.stop)
                )
                wanted = range(rise + math.floor(start), rise + math.ceil(stop))
                self.recordings.append(Recording(rise, wanted, self.rng, [earlier, part]))
            if pulse := self.pulse():
                onset = max(self.cycle, rise + pulse.delay)
                self._glitched, self._lengths = range(onset, onset + pulse.repeat), pulse.lengths
                self.counts["glitches"] += 1
            self.trigger_rose(rise)

    # The analogue side.

    def digitized(self, recording: Recording, ticks: np.ndarray) -> np.ndarray:
        """The ADC's codes at these ticks since the trigger. Cycles that nobody asked for draw no current."""
        wanted = recording.wanted
        held = np.zeros(len(wanted) + 1)
        for first, current in recording.currents:
            start, stop = max(first, wanted.start), min(first + len(current), wanted.stop)
            if start < stop:
                held[start - wanted.start : stop - wanted.start] = current[start - first : stop - first]
        cycles = np.floor((ticks - self.latency) / (self.samples_per_cycle or 1)).astype(int)
        places = cycles + recording.trigger - wanted.start
        current = held[np.where((places >= 0) & (places < len(wanted)), places, -1)]
        noisy = current + self.noise_ma * recording.rng.standard_normal(len(current))
        level = 0.5 - noisy * _RANGE_PER_MA * 10 ** (self.gain_db() / 20)
        if self.mishap == "clipping":
            level[::16] = -1
        return np.clip(np.rint(level * 2**self.bits), 0, 2**self.bits - 1).astype(np.uint32)

    def force_trigger(self) -> None:
        if self.awaited_samples() is not None:
            self.recordings.append(Recording(self.cycle, range(0), self.rng))
