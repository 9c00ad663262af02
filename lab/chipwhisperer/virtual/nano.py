"""The ChipWhisperer Nano: a microcontroller that samples by DMA, and glitches from an interrupt handler."""

import struct

import numpy as np

from sidelab.lab.chipwhisperer.virtual.board import Board
from sidelab.lab.chipwhisperer.virtual.scope import READ_BULK, READ_CONTROL, ModelledScope, Pulse
from sidelab.lab.timing.glitches import cycle_lengths

_PINS, _TARGET_CLOCK, _ADC_CLOCK, _ARM, _SAMPLES, _GLITCH = 0x25, 0x27, 0x28, 0x29, 0x2A, 0x2C
_PIN_MASKS = {0x04: "tio3", 0x10: "pdic", 0x20: "pdid", 0x40: "nrst"}
_OUTPUT, _INPUT, _LOW, _HIGH = 1, 2, 3, 4
_PLL_HZ, _BUFFER = 240e6, 100_000


class Nano(ModelledScope):
    product_id, product, bits, master_hz = 0xACE0, "ChipWhisperer Nano", 8, 120e6
    firmware = 0, 66, 0
    # Assumed, as is its amplifier's gain. Its USB is full-speed.
    latency = 3
    transfer_s, bytes_per_s = 250e-6, 1e6

    def __init__(self, board: Board, noise_ma: float = 0.0) -> None:
        super().__init__(board, noise_ma)
        #: Each of these requests reads back what was written.
        self.settings = {
            _TARGET_CLOCK: bytes(3),
            _ADC_CLOCK: bytes(5),
            _SAMPLES: _BUFFER.to_bytes(4, "little"),
            _GLITCH: bytes(8),
        }
        self._armed = self._glitch_enabled = False
        self._outgoing = b""
        #: Assumed: the transistor's edges take up to one step off a pulse, and differ each time.
        self._edges = 0.0

    @property
    def crowbar(self) -> bool:
        return any(self.settings[_GLITCH][4:])

    @property
    def _samples(self) -> int:
        return min(_BUFFER, int.from_bytes(self.settings[_SAMPLES], "little"))

    def follow_clocks(self) -> None:
        target, (adc, _, _, external, enabled) = self.settings[_TARGET_CLOCK][0], self.settings[_ADC_CLOCK]
        adc_hz = self.board.own_clock_hz if external else adc and _PLL_HZ / adc
        self.set_clocks(target and _PLL_HZ / target, adc_hz * enabled)

    def serial_routed(self) -> bool:
        return True

    def gain_db(self) -> float:
        return 15.0

    def awaited_samples(self) -> range | None:
        return (
            range(self._samples) if self._armed and self.samples_per_cycle and not self.recordings else None
        )

    def pulse(self) -> Pulse | None:
        """Delay and width count the microcontroller's own cycles."""
        if not (self._glitch_enabled and self.crowbar):
            return None
        delay, width = struct.unpack("<II", self.settings[_GLITCH])
        share = self.clock_hz / self.master_hz
        percent = min(50, 100 * (width - self._edges) * share)
        return Pulse(round(delay * share - 0.01), 1, cycle_lengths(percent, 0, voltage=True))

    def trigger_rose(self, cycle: int) -> None:
        self._glitch_enabled &= not self.crowbar

    def control_write(self, request: int, value: int, data: bytes) -> None:
        self.run_board()
        if request in self.settings:
            self.settings[request] = data
        elif request == _ARM:
            self.start_capture()
            self._armed = self._glitch_enabled = True
            self._edges = self.rng.random() if self.crowbar else 0.0
        elif request in (READ_BULK, READ_CONTROL):
            size = min(_BUFFER, int.from_bytes(data[:4], "little")) >> (self.mishap == "short read")
            codes = self.digitized(self.recordings[0], np.arange(size)) if self.recordings else np.zeros(size)
            self._outgoing = codes.astype(np.uint8).tobytes()
        elif request == _PINS:
            # An output starts low.
            levels = {_OUTPUT: False, _INPUT: None, _LOW: False, _HIGH: True}
            for mask, pin in _PIN_MASKS.items():
                if data[0] & mask and value in levels:
                    self.set_pin(pin, levels[value])
        else:
            super().control_write(request, value, data)

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == _ARM:
            self.run_board(waiting=self.awaited_samples() is not None)
            return bytes([any(self.ticks_since(each.trigger) >= self._samples for each in self.recordings)])
        if request == READ_CONTROL:
            return self.bulk_read(size)
        return (
            self.settings[request] if request in self.settings else super().control_read(request, value, size)
        )

    def bulk_read(self, size: int) -> bytes:
        sent, self._outgoing = self._outgoing[:size], b""
        return sent
