"""The ChipWhisperer Lite and Pro, whose FPGA ignores the number of samples and always fills its FIFO."""

import struct
from typing import ClassVar

import numpy as np

from sidelab.lab.chipwhisperer.virtual import fpga_scope as fpga
from sidelab.lab.chipwhisperer.virtual.board import Board
from sidelab.lab.chipwhisperer.virtual.scope import Recording

_FIFO_BYTES, _RECONFIGURATION, _GLITCH_SHAPE = 18, 52, 56
_SYNC, _UNMARKED = b"\xac", 3
#: Assumed: how long a DCM takes to lock.
_LOCK_S = 2e-3
_STREAM_BLOCK, _STREAM_HZ = 4096, 10.5e6


class Lite(fpga.FpgaScope):
    product_id, product, hardware_type, bits = 0xACE2, "ChipWhisperer Lite", 8, 10
    firmware = 0, 65, 0
    # Five stages in the AD9215 and one register, less the two through which the trigger passes.
    latency = 4
    fifo_samples: ClassVar[int] = 24_573

    def __init__(self, board: Board, noise_ma: float = 0.0) -> None:
        super().__init__(board, noise_ma)
        self._reset()
        self._adc_locks_at = self._generator_locks_at = self._glitch_locks_at = 0.0
        #: The ticks after the offset for which the last capture was armed.
        self._armed_ticks = 0.0

    def _reset(self) -> None:
        for address in (fpga.GAIN, fpga.SETTINGS, fpga.OFFSET):
            self.put(address, 0)
        self.put(fpga.SAMPLES, self.fifo_samples - 128)
        self.put(fpga.CLOCKS, 0x102)

    @property
    def _recorded(self) -> int:
        return self.fifo_samples - 134

    @property
    def _held(self) -> int:
        """Older words are drained. A word has three samples, and they are read in fours."""
        return ((self.fifo_samples - 32) // 12 + 1) * 12

    def _generated_hz(self) -> float:
        clocks = self.registers[fpga.CLOCKS]
        return fpga.SYSTEM_CLOCK_HZ * (clocks[1] + 1) / (clocks[2] + 1)

    def follow_clocks(self) -> None:
        settings, generated = self.registers[fpga.CLOCKS][0], self._generated_hz()
        source = self.board.own_clock_hz if settings & 4 else generated
        if not source:
            # A DCM that has lost its input needs a reset.
            self._adc_locks_at = np.inf
        self.set_clocks(
            self.hs2_hz(generated), source * (1 if settings & 2 else 4) * (self.now >= self._adc_locks_at)
        )

    def gain_db(self) -> float:
        high = self.registers[fpga.SETTINGS][0] & fpga.HIGH_GAIN
        return 50 * 3.3 * self.get(fpga.GAIN, 1) / 256 + (5.5 if high else -6.5)

    def glitch_shape(self) -> tuple[float, float] | None:
        clocked = self.registers[fpga.GLITCH][7] & 3 == 1 or self.board.own_clock_hz
        if not clocked or self.now < self._glitch_locks_at:
            return None
        # The phases come by partial reconfiguration, after which the host notes them here.
        offset, width = struct.unpack_from("<hh", self.registers[_GLITCH_SHAPE])
        return width / 2.56, offset / 2.56

    def read(self, address: int, size: int) -> bytes:
        if address == fpga.CLOCKS:
            clocks = self.registers[address]
            locks = bool(self.samples_per_cycle) << 6 | (self.now >= self._generator_locks_at) << 5
            clocks[0], clocks[3] = clocks[0] & 0x1F | 0x80 | locks, clocks[3] | 2
        elif address == fpga.GLITCH:
            settings, locked = self.registers[address], self.glitch_shape() is not None
            settings[4], settings[5] = locked << 7, settings[5] & ~1 | locked
        elif address == _FIFO_BYTES:
            self.put(address, self._held // 3 * 4)
        return bytes(size) if address == _RECONFIGURATION else super().read(address, size)

    def write(self, address: int, data: bytes) -> None:
        super().write(address, data)
        if address == fpga.SETTINGS and data[0] & fpga.RESET:
            self._reset()
        if address == fpga.CLOCKS and data[0] & 0x10:
            self._adc_locks_at = self.now + _LOCK_S
        if address == fpga.GLITCH and data[5] & 2:
            self._glitch_locks_at = self.now + _LOCK_S
        if address == fpga.CLOCKS and data[3] & 4:
            self._generator_locks_at = self.now + _LOCK_S

    def awaited_samples(self) -> range | None:
        if self.recordings or not self.sampling():
            return None
        return range(offset := self.get(fpga.OFFSET), offset + self.get(fpga.SAMPLES))

    def _ticks(self) -> float:
        """Since the end of the offset."""
        return self.ticks_since(self.recordings[0].trigger) - self.get(fpga.OFFSET) if self.recordings else -1

    def capturing(self) -> bool:
        # During the offset it reads as done.
        return self.armed and 0 <= self._ticks() < self._recorded

    def disarmed(self) -> None:
        self._armed_ticks = self._ticks()

    def sample_data(self, size: int) -> bytes:
        """Only a capture that has run its course stops the writing. Otherwise its samples move on and out."""
        marked = self._ticks() if self.armed else self._armed_ticks
        end = self._recorded if marked >= self._recorded else max(0, int(self._ticks()))
        first = (end - self._held) // 3 * 3
        if self.mishap == "short read":
            first -= self._held - 3 + first
        data = self._words(first, min(self._held // 3, -(-size // 4)), marked)
        return (_SYNC + data)[:size].ljust(size, b"\xff")

    def _words(self, first: int, count: int, marked: float) -> bytes:
        """Three samples in each, and two bits that say whether the capture had begun."""
        ticks = first + np.arange(3 * count)
        recording = self.recordings[0] if self.recordings else Recording(self.cycle, range(0), self.rng)
        codes = self.digitized(recording, ticks + self.get(fpga.OFFSET)).reshape(-1, 3)
        marks = np.where((ticks[::3] >= 0) & (ticks[::3] < marked), 0, _UNMARKED).astype(np.uint32)
        return (codes[:, 0] | codes[:, 1] << 10 | codes[:, 2] << 20 | marks << 30).astype(">u4").tobytes()

    def stream_data(self, requested: int) -> bytes | None:
        return None


class Pro(Lite):
    product_id, product, hardware_type = 0xACE3, "ChipWhisperer CW1200", 9
    firmware = 1, 62, 0
    fifo_samples = 98_307

    def stream_data(self, requested: int) -> bytes | None:
        """In blocks, each of which starts with the sync byte. An overflow ends the stream."""
        if self._ticks() < requested:
            return None
        if self.clock_hz * self.samples_per_cycle > _STREAM_HZ or self.mishap in ("FIFO error", "short read"):
            return b""
        sample_bytes = -(-4 * requested // 3)
        blocks = -(-(sample_bytes + -(-sample_bytes // _STREAM_BLOCK)) // _STREAM_BLOCK)
        data = self._words(0, blocks * _STREAM_BLOCK // 4, np.inf)
        step = _STREAM_BLOCK - 1
        return b"".join(_SYNC + data[block * step : (block + 1) * step] for block in range(blocks))
