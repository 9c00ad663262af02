"""The ChipWhisperer Husky and Husky Plus: a PLL on I2C, segments, streams, and a register of errors."""

from collections import defaultdict
from typing import ClassVar

import numpy as np

from sidelab.lab.chipwhisperer.virtual import fpga_scope as fpga
from sidelab.lab.chipwhisperer.virtual.board import Board

_EIGHT_BITS, _SEGMENTS, _SEGMENT_PERIOD, _ERRORS, _GLITCH_OFF = 29, 32, 33, 44, 49
_GAIN_RANGE, _GLITCH_MMCM, _DONE, _TIMED_SEGMENTS, _MAX_SAMPLES, _MAX_SEGMENTED = 61, 62, 89, 92, 93, 94
#: The address register of each clock manager's reconfiguration port. Its data register follows it.
_MMCM_PORTS = (30, 41, _GLITCH_MMCM, 64, 68)
_MMCM_FEEDBACK = 0x14
_PATTERN_SAMPLES = 104
#: Bits of _ERRORS.
_UNDERFLOW, _OVERFLOW, _SEGMENTING, _TOO_SOON = 0x001, 0x002, 0x080, 0x200
_PLL_REQUEST, _CRYSTAL_HZ, _VCO_HZ = 0x29, 12e6, (2.39e9, 2.81e9)
#: Assumed: how long the glitch module's clocks take to lock once they have power.
_POWER_UP_S = 0.02


class Pll:
    """A CDCI6214. Its first output clocks the target, and its third the ADC."""

    def __init__(self) -> None:
        self.registers = defaultdict[int, int](int)

    def outputs(self, external_hz: float) -> tuple[float, float] | None:
        """None unless it is locked."""
        at = self.registers
        reference = (external_hz if at[1] & 0x100 else _CRYSTAL_HZ) / (at[27] & 0xFF or 0.5)
        vco = reference * (at[29] & 0x3FFF) * (4 + (at[29] >> 14))
        if not _VCO_HZ[0] <= vco <= _VCO_HZ[1]:
            return None
        target, adc = (4 + (at[30] >> 2 & 3)) * (at[37] & 0x3FFF), (4 + (at[30] & 3)) * (at[49] & 0x3FFF)
        return target and vco / target, adc and vco / adc


class Husky(fpga.FpgaScope):
    product_id, product, hardware_type, bits = 0xACE5, "ChipWhisperer Husky", 10, 12
    firmware = 1, 5, 0
    # Ten stages in the ADS4128 and two registers, less the five through which the trigger passes.
    latency = 7
    fifo_samples: ClassVar[int] = 131_124
    segmented_samples: ClassVar[int] = 98_352
    #: Of so many single-shot glitches one is left out, as NewAE reports without a rate. 0 is none.
    drops_one_in = 0

    def __init__(self, board: Board, noise_ma: float = 0.0) -> None:
        super().__init__(board, noise_ma)
        self.put(_MAX_SAMPLES, self.fifo_samples)
        self.put(_MAX_SEGMENTED, self.segmented_samples)
        self.put(_SEGMENTS, 1)
        # The package reads the size of the pattern trigger, which is not modelled, when it connects.
        self.put(_PATTERN_SAMPLES, 192)
        self.put(_GLITCH_OFF, 1)
        self.pll, self._pll_address = Pll(), 0
        self._mmcms = defaultdict[tuple[int, int], int](int)
        self._width = self._offset = self._errors = 0
        self._glitch_locks_at, self._cut_short = 0.0, False

    def follow_clocks(self) -> None:
        target_hz, adc_hz = self.pll.outputs(self.board.own_clock_hz) or (0.0, 0.0)
        self.set_clocks(self.hs2_hz(target_hz), adc_hz)

    def gain_db(self) -> float:
        return 50 * self.get(fpga.GAIN, 1) / 109 + (15 if self.get(_GAIN_RANGE, 1) else -15)

    def control_write(self, request: int, value: int, data: bytes) -> None:
        if request != _PLL_REQUEST:
            super().control_write(request, value, data)
            return
        self.run_board()
        self._pll_address = data[1]
        if data[0]:
            self.pll.registers[data[1]] = int.from_bytes(data[3:5], "little")

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request != _PLL_REQUEST:
            return super().control_read(request, value, size)
        self.pll.registers[7] = bool(self.pll.outputs(self.board.own_clock_hz)) << 11
        return b"\2" + self.pll.registers[self._pll_address].to_bytes(2, "little")

    def _glitch_locked(self) -> bool:
        source = (
            self.samples_per_cycle if self.registers[fpga.GLITCH][7] & 3 == 2 else self.board.own_clock_hz
        )
        return bool(source) and not self.get(_GLITCH_OFF, 1) and self.now >= self._glitch_locks_at

    def glitch_shape(self) -> tuple[float, float] | None:
        if not self._glitch_locked():
            return None
        feedback = self._mmcms[_GLITCH_MMCM, _MMCM_FEEDBACK]
        steps = 56 * ((feedback & 63) + (feedback >> 6 & 63))
        width, offset = ((100 * phase / steps + 50) % 100 - 50 for phase in (self._width, self._offset))
        return width, offset

    def read(self, address: int, size: int) -> bytes:
        if address == fpga.GLITCH:
            settings, locked = self.registers[address], self._glitch_locked()
            # Both phases are loaded at once.
            settings[4], settings[5] = 0x60 | locked << 7, settings[5] & ~1 | locked
        elif address == _ERRORS:
            self.put(address, self._errors)
        elif address == _DONE:
            self.put(address, self._done())
        return super().read(address, size)

    def write(self, address: int, data: bytes) -> None:
        if address == _GLITCH_OFF and self.get(address, 1) and not data[0]:
            self._glitch_locks_at = self.now + _POWER_UP_S
        super().write(address, data)
        if address == fpga.GLITCH:
            phase, settings = self.get(address, 2), self.registers[address]
            if settings[5] & 2:
                self._width = self._offset = 0
            self._offset = phase if settings[2] & 1 else self._offset
            self._width = phase if settings[2] & 2 else self._width
            settings[2] &= ~3
            if data[5] & 0x80 and self.drops_one_in and self.counts["captures"] % self.drops_one_in == 0:
                self.single_shot = False
        elif address in _MMCM_PORTS and data[0] & 0x80:
            self._mmcms[address, data[0] & 0x7F] = self.get(address + 1, 2)
        elif address in _MMCM_PORTS:
            self.put(address + 1, self._mmcms[address, data[0]])
        elif address == _ERRORS:
            self._errors = 0

    def start_capture(self) -> None:
        super().start_capture()
        self._errors, self._cut_short = _OVERFLOW * (self.mishap == "FIFO error"), False

    @property
    def _period(self) -> int:
        """Of the segments, or 0 if each waits for its own trigger."""
        return self.get(_SEGMENT_PERIOD, 3) * self.get(_TIMED_SEGMENTS, 1)

    @property
    def _triggers(self) -> int:
        return 1 if self._period else self.get(_SEGMENTS, 2)

    def _ticks(self) -> range:
        """What one trigger records."""
        offset = self.get(fpga.OFFSET)
        return range(offset, offset + (self.get(_SEGMENTS, 2) - 1) * self._period + self.get(fpga.SAMPLES))

    def _in_segment(self) -> bool:
        return bool(self.recordings) and self.ticks_since(self.recordings[-1].trigger) < self._ticks().stop

    def _done(self) -> bool:
        return len(self.recordings) == self._triggers and not self._in_segment() and not self._cut_short

    def awaited_samples(self) -> range | None:
        ready = self.sampling() and len(self.recordings) < self._triggers
        return self._ticks() if ready else None

    def trigger_rose(self, cycle: int) -> None:
        """A rise is out of turn during a segment, or after the last."""
        super().trigger_rose(cycle)
        earlier = [recording.trigger for recording in self.recordings if recording.trigger < cycle]
        if earlier and (cycle - earlier[-1]) * self.samples_per_cycle < self._ticks().stop:
            self._errors |= _SEGMENTING * (not self._period)
            del self.recordings[len(earlier) :]
        elif len(earlier) == len(self.recordings):
            self._errors |= _TOO_SOON

    def capturing(self) -> bool:
        return self.armed and bool(self.recordings) and not self._done()

    def disarmed(self) -> None:
        self._cut_short = not self._done()

    def _packed(self) -> bytes:
        samples, period = self.get(fpga.SAMPLES), self._period
        if period and period < samples + 10:
            self._errors |= _SEGMENTING
        starts = self._ticks().start + period * np.arange(self.get(_SEGMENTS, 2) if period else 1)
        ticks = (starts[:, None] + np.arange(samples)).ravel()
        parts = [self.digitized(recording, ticks) for recording in self.recordings]
        codes = np.concatenate([*parts, np.zeros(0, np.uint32)])
        codes = np.pad(codes, (0, -len(codes) % 6))
        if self.get(_EIGHT_BITS, 1):
            return (codes >> 4).astype(np.uint8).tobytes()
        return (codes[::2] << 12 | codes[1::2]).astype(">u4").view(np.uint8).reshape(-1, 4)[:, 1:].tobytes()

    def sample_data(self, size: int) -> bytes:
        """An empty FIFO reads as zeros."""
        held = self.fifo_samples if self.get(_SEGMENTS, 2) == 1 else self.segmented_samples
        self._errors |= _OVERFLOW * (self.get(fpga.SAMPLES) * self.get(_SEGMENTS, 2) > held)
        data = b"" if self._cut_short else self._packed()
        self._errors |= _UNDERFLOW * (len(data) < size)
        return data[:size].ljust(size, b"\0")[: size // 6 * 3 if self.mishap == "short read" else size]

    def stream_data(self, requested: int) -> bytes | None:
        if not self._done():
            return None
        bytes_per_s = self.clock_hz * self.samples_per_cycle * (1 if self.get(_EIGHT_BITS, 1) else 1.5)
        self._errors |= _OVERFLOW * (bytes_per_s > self.bytes_per_s)
        return self._packed()[:requested].ljust(requested, b"\0")


class HuskyPlus(Husky):
    product_id, product, hardware_type = 0xACE6, "ChipWhisperer Husky Plus", 11
    firmware = 1, 0, 0
    fifo_samples, segmented_samples = 327_828, 295_056
