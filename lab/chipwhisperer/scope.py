"""Sets a scope up, and takes only sound traces from it."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident
from sidelab.lab.chipwhisperer.models import MODELS, Shot
from sidelab.lab.chipwhisperer.package import SetupError, usb_failures
from sidelab.lab.errors import UsageError

_LOCK_TRIES, _LOCK_POLLS, _POLL_S = 5, 10, 0.005
_CLOCK_TOLERANCE = 0.02
_EXACT_HUSKY_CLOCK = 10e6


def settles(locked: Callable[[], bool]) -> bool:
    """A clock takes milliseconds to lock after its reset, which is longer than a read over USB."""
    for _ in range(_LOCK_POLLS):
        if locked():
            return True
        time.sleep(_POLL_S)
    return False


class Scope:
    def __init__(self, handle: Any) -> None:
        #: The package's own object.
        self.handle = handle
        title = handle.get_name()
        if title not in MODELS:
            raise SetupError("scope", f"the {title} is not supported", "Use a Husky, a Pro or a Lite.")
        self.model = MODELS[title]
        self.clock_hz, self.samples_per_cycle = 0.0, 1
        self._streaming = False
        self._written: dict[str, object] = {}
        # A program that was killed may have left the crowbar on.
        self.stop_glitches()

    @property
    def rate(self) -> float:
        return self.clock_hz * self.samples_per_cycle

    def stop_glitches(self) -> None:
        """Switches the crowbar off and the clean clock on, even if a capture was cut short."""
        if not self.handle.connectStatus:
            # It does so when arming fails, and its calls then fail in unforeseeable ways.
            raise OSError("the package has closed the scope")
        if self._streaming:
            # Only a capture stops the package's reading thread, which would keep the process alive.
            self._streaming = False
            self.handle.adc.timeout = self._written["timeout"] = 0
            self.handle.capture()
        if self.model.is_husky:
            # While it is set up to read samples, no other register can be reached.
            self.handle.sc.setFastSMC(0)
        self.handle.glitch_disable()

    def close(self) -> None:
        with contextlib.suppress(*usb_failures()):
            try:
                self.stop_glitches()
            finally:
                if self.handle.connectStatus:
                    self.handle.dis()

    def set_clock(self, clock_hz: float, samples_per_cycle: int, external: bool) -> None:
        """Drives the target from HS2, or follows it on HS1, and samples in step with it."""
        model, clock = self.model, self.handle.clock
        if not model.is_husky and samples_per_cycle not in (1, 4):
            raise UsageError(f"the {model.title} takes 1 or 4 samples a cycle, not {samples_per_cycle}")
        if clock_hz * samples_per_cycle > model.max_rate:
            raise UsageError(
                f"the {model.title} takes at most {model.max_rate / 1e6:.0f} million samples a second"
            )
        if clock_hz < model.min_clock:
            raise UsageError(f"the {model.title} needs a `clock=` of at least {model.min_clock / 1e6:g} MHz")
        try:
            self.handle.default_setup(verbose=False)
        except OSError as error:
            raise SetupError("clock", "the scope's own clock does not lock", "Replug the scope.") from error
        self._written.clear()
        if model.is_husky:
            self._set_pll(clock_hz, samples_per_cycle, external)
        else:
            clock.clkgen_freq = clock_hz
            clock.adc_src = f"{'extclk' if external else 'clkgen'}_x{samples_per_cycle}"
        if not external and abs((made := clock.clkgen_freq) / clock_hz - 1) > _CLOCK_TOLERANCE:
            problem = f"the scope makes {made / 1e6:.4g} MHz when asked for {clock_hz / 1e6:.4g} MHz"
            raise SetupError("clock", problem, "Choose another `clock=`.")
        self.handle.io.hs2 = None if external else "clkgen"
        self.clock_hz, self.samples_per_cycle = clock_hz, samples_per_cycle
        self.lock(external)

    def _set_pll(self, clock_hz: float, samples_per_cycle: int, external: bool) -> None:
        clock, source = self.handle.clock, "extclk" if external else "system"
        clock.adc_mul = 1
        if external:
            # The package changes source at the frequency that it has made, and needs that in whole hertz.
            clock.clkgen_freq = _EXACT_HUSKY_CLOCK
        clock.clkgen_src = source
        clock.clkgen_freq = round(clock_hz)
        clock.adc_mul = samples_per_cycle
        # It only logs a setting that it cannot make, and stays locked on the old one.
        if (clock.clkgen_src, clock.adc_mul) != (source, samples_per_cycle):
            problem = f"the scope cannot take {samples_per_cycle} samples a cycle at {clock_hz / 1e6:.4g} MHz"
            raise SetupError("clock", problem, "Choose another `clock=` or `samples_per_cycle=`.")

    def lock(self, external: bool) -> None:
        """Also needed after the board's clock has stopped: the scope does not find it again by itself."""
        clock = self.handle.clock
        for _ in range(_LOCK_TRIES):
            clock.reset_adc()
            if settles(lambda: clock.adc_locked and (external or clock.clkgen_locked)):
                return
        remedy = "Replug the scope, or choose another `clock=`."
        if external:
            remedy = "Check that the board sends its clock to HS1."
        raise SetupError("clock", "the sampling clock does not lock", remedy)

    def set_gain(self, decibels: float) -> None:
        low, high = self.model.gains
        if not low <= decibels <= high:
            raise UsageError(
                f"the {self.model.title} takes a `gain=` of {low:g} to {high:g} dB, not {decibels:g}"
            )
        self.handle.gain.db = decibels

    def arm(self, shot: Shot, timeout_s: float) -> None:
        settings: dict[str, object] = {}
        if self.model.stream_rates:
            settings["stream_mode"] = shot.streamed
        if self.model.is_husky:
            settings |= {
                "bits_per_sample": shot.bits,
                "segments": shot.segments,
                "segment_cycles": shot.period,
            }
            settings |= {"segment_cycle_counter_en": shot.segments > 1, "lo_gain_errors_disabled": True}
        # The package refuses NumPy's integers, and sizes a stream's buffer when `samples` is set.
        settings |= {"offset": int(shot.first) + self.model.early_samples, "timeout": timeout_s}
        changed = {name: value for name, value in settings.items() if self._written.get(name) != value}
        if changed or self._written.get("samples") != shot.samples:
            changed["samples"] = int(shot.samples)
        for name, value in changed.items():
            setattr(self.handle.adc, name, value)
            self._written[name] = value
        self.handle.arm()
        self._streaming = shot.streamed

    def wait(self) -> bool:
        """Whether the capture ended well. Until it returns, a streaming scope must be left alone."""
        failed = self.handle.capture(poll_done=self.model.is_husky)
        self._streaming = False
        return not failed

    def trigger_samples(self) -> int:
        """How long the trigger was high. It is valid once the execution has ended."""
        return int(self.handle.adc.trig_count)

    def clear_errors(self) -> str:
        errors = self.handle.adc.errors if self.model.is_husky else ""
        if errors:
            self.handle.errors.clear()
        return errors or ""

    def samples(self, shot: Shot, captured: bool) -> np.ndarray:
        """The last capture, in steps of the model's ADC, such that more current gives a larger value."""
        errors = self.clear_errors().split(", ")
        faults = [error for error in errors if error and "clip" not in error and "gain" not in error]
        if faults:
            raise AttemptError(Incident.FIFO_ERROR, ", ".join(faults))
        # After a time-out the package forces a trigger, and returns whatever that recorded.
        try:
            codes = np.asarray(self.handle.get_last_trace(as_int=True))
        except TypeError:  # Its decoder found no data at all.
            codes = np.zeros(0)
        if codes.size != shot.samples * shot.segments:
            raise AttemptError(Incident.SHORT_READ)
        if not captured:
            raise AttemptError(Incident.MISSED_TRIGGER)
        return ((1 << shot.bits - 1) - codes.astype(np.int16)) << self.model.bits - shot.bits

    def load(self, samples: np.ndarray, bits: int) -> float:
        """The share of the ADC's range that the samples use. At 1 they touch a rail."""
        half = 1 << self.model.bits - 1
        lowest = -half + (1 << self.model.bits - bits)
        return max(int(samples.max(initial=0)) / half, int(samples.min(initial=0)) / lowest)
