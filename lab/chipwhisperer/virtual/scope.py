"""A model of a ChipWhisperer, with the part of the package's interface that the bench uses.

Time passes only while the host waits, in `capture` or in a read of the UART, and time-outs count that time.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from types import SimpleNamespace

import numpy as np

from sidelab.lab.chipwhisperer.models import Model
from sidelab.lab.chipwhisperer.virtual import settings
from sidelab.lab.chipwhisperer.virtual.board import Activity, Board
from sidelab.lab.chipwhisperer.virtual.settings import PHASE_STEPS, Group, Setting, between
from sidelab.lab.errors import unknown
from sidelab.lab.timing.glitches import cycle_lengths

MISHAPS = ("missed trigger", "short read", "clipping", "FIFO error", "corrupt frame", "hang", "disconnection")
#: The share of the ADC's range by which a milliampere lowers the signal at 0 dB.
_RANGE_PER_MA = 0.004
_SERIAL_BUFFER = 200
_STEP_CYCLES = 8192


class VirtualScope:
    def __init__(self, model: Model, noise_ma: float) -> None:
        self.model, self.noise_ma = model, noise_ma
        self.board: Board | None = None
        self.rng = np.random.default_rng(0)
        self.plugged_in = self.connectStatus = True
        #: What is to go wrong, by the number of the capture. Tests and users' own scripts add to it.
        self.mishaps: dict[int, str] = {}
        self.counts: Counter[str] = Counter()
        self._mishap, self._errors = "", ""
        self._armed = self._hung = False
        #: Whether Husky is set up to read samples, and whether the board's clock has stopped since the lock.
        self._reading = self._clock_lost = False
        self._high = 0
        self._codes = np.zeros(0, np.int16)
        self._usart = _Usart(self)

        def locked() -> bool:
            return self._external() == self._board_makes_clock() and not self._clock_lost

        def call(attribute: str, value: object) -> Setting:
            return Setting(lambda: lambda: setattr(self, attribute, value))

        husky = {"errors": Setting(lambda: self._errors or False)} if model.is_husky else {}
        self.adc = self._group(
            settings.adc_settings(model) | husky | {"trig_count": Setting(lambda: self._high)}
        )
        lock = {name: Setting(locked) for name in ("adc_locked", "clkgen_locked")}
        self.clock = self._group(
            settings.clock_settings(model) | lock | {"reset_adc": call("_clock_lost", False)}
        )
        self.gain = self._group({"db": Setting(25.0, between(*model.gains))})
        self.glitch = self._group(settings.glitch_settings(model, lambda: self.glitch.values["enabled"]))
        self.io = self._group(settings.io_settings())
        self.errors = self._group({"clear": call("_errors", "")})
        self.sc = SimpleNamespace(setFastSMC=lambda active: setattr(self, "_reading", bool(active)))

    def _group(self, members: dict[str, Setting]) -> Group:
        return Group(members, self._touch)

    def _touch(self, name: str = "") -> None:
        self.require_cable()
        # The time-out is the package's own, and no register.
        if self._reading and name != "timeout":
            raise ValueError(f"cannot reach {name} while reading samples")

    def require_cable(self) -> None:
        if not self.connectStatus:
            raise AttributeError("the package has dropped its USB handle")
        if not self.plugged_in:
            raise OSError("Scope is not connected. Connect it first...")

    def schedule(self, mishap: str, after: int = 0, times: int = 1) -> None:
        """Spoils `times` captures, once `after` more have been taken."""
        if mishap not in MISHAPS:
            raise unknown("mishap", mishap, MISHAPS)
        first = self.counts["captures"] + after
        self.mishaps |= dict.fromkeys(range(first, first + times), mishap)

    def restart_board(self, configure: bool) -> None:
        self.require_cable()
        assert self.board
        getattr(self.board, "configure" if configure else "reset")()
        self.counts["configurations" if configure else "resets"] += 1
        self._hung = False
        self._clock_lost |= configure and self._board_makes_clock()

    # The package's interface.

    def get_name(self) -> str:
        return self.model.title

    def default_setup(self, verbose: bool = True) -> None:
        self._touch()
        self.clock.values.update({name: s.value for name, s in settings.clock_settings(self.model).items()})
        self.adc.values.update(samples=5000, offset=0)
        self.gain.db, self.io.hs2 = 25.0, "clkgen"

    def glitch_disable(self) -> None:
        self._touch()
        self.io.values.update(glitch_lp=False, glitch_hp=False, hs2="clkgen")
        if self.model.is_husky:
            self.glitch.values["enabled"] = False

    def dis(self) -> None:
        self._armed = self.connectStatus = False

    def _get_usart(self) -> "_Usart":
        return self._usart

    def _getNAEUSB(self) -> SimpleNamespace:
        return self._usart._usb

    def arm(self) -> None:
        self._mishap = self.mishaps.pop(self.counts["captures"], "")
        self.counts["captures"] += 1
        self.plugged_in &= self._mishap != "disconnection"
        self._hung |= self._mishap == "hang"
        self._usart.spoil_next = self._mishap == "corrupt frame"
        if not self.plugged_in:
            self.dis()
            raise OSError("No such device")
        self._touch()
        self._armed, self._high = True, 0
        self._reading = self.model.is_husky and self.adc.values["stream_mode"]

    def capture(self, poll_done: bool = False) -> bool:
        """True on failure, as the real one."""
        self.require_cable()
        adc, model = self.adc.values, self.model
        segments, samples = adc.get("segments", 1), adc["samples"]
        if segments > 1 and samples * segments > model.segment_buffer and not adc["stream_mode"]:
            raise ValueError(f"with segments, the maximum total number of samples is {model.segment_buffer}")
        starts = adc["offset"] - model.early_samples + np.arange(segments) * adc.get("segment_cycles", 0)
        positions = (starts[:, None] + np.arange(samples)).ravel()
        sampling = self._armed and not self._clock_lost
        current = self._record(positions // self._samples_per_cycle()) if sampling else None
        self._armed, self._reading = False, model.is_husky
        self._codes = self._digitized(np.zeros(len(positions)) if current is None else current)
        self._reading = False
        rate = self.clock_hz() * self._samples_per_cycle()
        too_fast = adc["stream_mode"] and rate > dict(model.stream_rates)[self._bits()]
        badly_cut = segments > 1 and (
            adc["segment_cycles"] < samples + 10 or not adc["segment_cycle_counter_en"]
        )
        if too_fast or badly_cut or self._mishap == "FIFO error":
            self._errors += "segmenting error, " if badly_cut else "slow FIFO overflow, "
            self._codes[len(self._codes) // 2 :] = self._codes[0]
            # Only Husky has an error register. The others fail the capture.
            if not model.is_husky:
                return True
        held = len(positions) if adc["stream_mode"] else min(len(positions), model.buffer)
        self._codes = self._codes[: held // 2 if self._mishap == "short read" else held]
        return current is None or len(self._codes) < len(positions)

    def get_last_trace(self, as_int: bool = False) -> np.ndarray:
        return self._codes if as_int else self._codes / 2 ** self._bits() - 0.5

    # The measurement.

    def clock_hz(self) -> float:
        return self.clock.values["clkgen_freq"]

    def _bits(self) -> int:
        return self.adc.values.get("bits_per_sample", self.model.bits)

    def _external(self) -> bool:
        return self.clock.values.get("clkgen_src", self.clock.values.get("adc_src")).startswith("extclk")

    def _board_makes_clock(self) -> bool:
        return getattr(self.board, "makes_clock", False)

    def _samples_per_cycle(self) -> int:
        return self.clock.values.get("adc_mul") or int(self.clock.values["adc_src"][-1])

    def advance(self, cycles: int, measured: bool = False, lengths: Sequence[float] = ()) -> Activity:
        if self.board is None or self._hung or not (self.io.values["hs2"] or self._external()):
            return Activity(np.zeros(cycles, np.uint8), np.zeros(cycles * measured))
        activity = self.board.disturb(lengths) if lengths else self.board.advance(cycles, measured)
        self._high += int(np.count_nonzero(activity.trigger)) * self._samples_per_cycle()
        del self.board.received[_SERIAL_BUFFER:]
        return activity

    def _record(self, cycles: np.ndarray) -> np.ndarray | None:
        """The current in the given cycles since the trigger, or None if it does not rise in time."""
        left = round(self.adc.values["timeout"] * self.clock_hz())
        if (lengths := self._glitched_cycles()) and self.board:
            self.board.expect_glitches()
        first_glitch = self.glitch.values["ext_offset"]
        # A glitch must not be due before the end of the step in which the trigger rises.
        step = int(np.clip(first_glitch, 1, 1024)) if lengths else 1024
        earlier, high = np.zeros(4), np.zeros(0, np.int64)
        while not len(high):
            if left <= 0:
                return None
            activity = self.advance(step, not lengths)
            left -= step
            earlier = np.concatenate([earlier[-4:], np.zeros(step) if lengths else activity.current])
            high = np.flatnonzero(activity.trigger) if self._mishap != "missed trigger" else high
        parts, position = [earlier[high[0] :]], step - int(high[0])
        onset = max(position, first_glitch)
        glitched = range(onset, onset + self.glitch.values["repeat"])
        while position <= cycles[-1]:
            count = min(_STEP_CYCLES, int(cycles[-1]) + 1 - position)
            disturbed = bool(lengths) and position in glitched
            if lengths and position < glitched.stop:
                count = 1 if disturbed else min(count, glitched.start - position)
            # Only the cycles that are sampled need their current, and that of a glitched run is not modelled.
            measured = not lengths and position + count + _STEP_CYCLES > cycles[0]
            current = self.advance(count, measured, lengths if disturbed else ()).current
            parts.append(current if measured else np.zeros(count))
            position += count
        return np.concatenate(parts)[cycles + 4]

    def _glitched_cycles(self) -> tuple[float, ...]:
        glitch, io = self.glitch.values, self.io.values
        voltage = (io["glitch_lp"] or io["glitch_hp"]) and glitch["output"] == "glitch_only"
        clock = io["hs2"] == "glitch" and glitch["output"] == "clock_xor"
        if not (voltage or clock) or glitch["trigger_src"] != "ext_single" or not glitch.get("enabled", True):
            return ()
        percent: Callable[[float], float] = (
            (lambda steps: (100 * steps / PHASE_STEPS + 50) % 100 - 50) if self.model.is_husky else float
        )
        return cycle_lengths(percent(glitch["width"]), percent(glitch["offset"]), voltage)

    def _digitized(self, current: np.ndarray) -> np.ndarray:
        bits = self._bits()
        noisy = current + self.noise_ma * self.rng.standard_normal(len(current))
        level = 0.5 - noisy * _RANGE_PER_MA * 10 ** (self.gain.values["db"] / 20)
        if self._mishap == "clipping":
            level[: max(1, len(level) // 100)] = -1
        codes = np.clip(np.rint(level * 2**bits), 0, 2**bits - 1)
        if codes.min(initial=1) == 0 or codes.max(initial=0) == 2**bits - 1:
            self._errors += "ADC clipped, "
        return codes.astype(np.int16 if not self.model.is_husky else np.uint16 if bits > 8 else np.uint8)


class _Usart:
    """What the package's SimpleSerial classes need of a scope's UART."""

    def __init__(self, scope: VirtualScope) -> None:
        self._scope = scope
        self._usb = SimpleNamespace(check_feature=lambda name: name == "SERIAL_200_BUFFER")
        self._max_read = 128
        self.spoil_next = False

    def init(self, baud: int = 115200, stopbits: float = 1, parity: str = "none") -> None:
        self._scope.require_cable()
        if self._scope.board:
            self._scope.board.cycles_a_bit = self._scope.clock_hz() / baud

    def write(self, data: bytes | bytearray | str) -> None:
        self._scope.require_cable()
        if self._scope.board:
            self._scope.board.send(data.encode("latin-1") if isinstance(data, str) else bytes(data))

    def inWaiting(self) -> int:
        self._scope.require_cable()
        return len(self._scope.board.received) if self._scope.board else 0

    def read(self, dlen: int = 0, timeout: int = 0) -> bytearray:
        board, data = self._scope.board, bytearray()
        self._scope.require_cable()
        left, step = round(timeout / 1e3 * self._scope.clock_hz()), 0
        while board:
            taken = board.received[: dlen - len(data)]
            del board.received[: len(taken)]
            data += taken
            if len(data) >= dlen or left <= 0:
                break
            # Long waits take longer steps, but never so long that the buffer could overflow.
            needed = math.ceil(10 * board.cycles_a_bit * (dlen - len(data)))
            step = min(_STEP_CYCLES, left, max(step + step // 4, needed))
            self._scope.advance(step)
            left -= step
        if self.spoil_next and data:
            data[-1] ^= 0x10
            self.spoil_next = False
        return data
