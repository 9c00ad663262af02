"""Sets a scope up, and takes only sound traces from it."""

from typing import Any

import numpy as np

from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident
from sidelab.lab.chipwhisperer.models import MODELS, Shot
from sidelab.lab.chipwhisperer.package import SetupError
from sidelab.lab.errors import UsageError

_LOCK_TRIES = 5
_CLOCK_TOLERANCE = 0.02
_SLOWEST_HUSKY_CLOCK = 5e6


class Scope:
    def __init__(self, handle: Any) -> None:
        #: The package's own object.
        self.handle = handle
        title = handle.get_name()
        if title not in MODELS:
            raise SetupError("scope", f"the {title} is not supported", "Use a Husky, a Pro or a Lite.")
        self.model = MODELS[title]
        self.clock_hz = self.rate = 0.0
        self._written: dict[str, object] = {}
        # A program that was killed may have left the crowbar on.
        handle.glitch_disable()

    def set_clock(self, clock_hz: float, samples_per_cycle: int, external: bool) -> None:
        """Drives the target from HS2, or follows it on HS1, and samples in step with it."""
        model, clock = self.model, self.handle.clock
        if not model.is_husky and samples_per_cycle not in (1, 4):
            raise UsageError(f"the {model.title} takes 1 or 4 samples a cycle, not {samples_per_cycle}")
        if clock_hz * samples_per_cycle > model.max_rate:
            raise UsageError(
                f"the {model.title} takes at most {model.max_rate / 1e6:.0f} million samples a second"
            )
        if model.is_husky and clock_hz < _SLOWEST_HUSKY_CLOCK:
            raise UsageError(f"the {model.title} needs a --clock of at least 5 MHz")
        try:
            self.handle.default_setup(verbose=False)
        except OSError as error:
            raise SetupError("clock", "the scope's own clock does not lock", "Replug the scope.") from error
        self._written.clear()
        if model.is_husky:
            clock.adc_mul = 1
            clock.clkgen_freq = clock_hz
            clock.clkgen_src = "extclk" if external else "system"
            clock.adc_mul = samples_per_cycle
        else:
            clock.clkgen_freq = clock_hz
            clock.adc_src = f"{'extclk' if external else 'clkgen'}_x{samples_per_cycle}"
        self.handle.io.hs2 = None if external else "clkgen"
        self.clock_hz, self.rate = clock_hz, clock_hz * samples_per_cycle
        self._lock(external)

    def _lock(self, external: bool) -> None:
        clock = self.handle.clock
        for _ in range(_LOCK_TRIES):
            clock.reset_adc()
            if clock.adc_locked and (external or clock.clkgen_locked):
                # Husky's package logs a frequency that it cannot make, and keeps the old one.
                made = self.clock_hz if external else clock.clkgen_freq
                if abs(made / self.clock_hz - 1) > _CLOCK_TOLERANCE:
                    problem = (
                        f"the scope makes {made / 1e6:.4g} MHz when asked for {self.clock_hz / 1e6:.4g} MHz"
                    )
                    raise SetupError("clock", problem, "Choose another --clock.")
                return
        remedy = (
            "Check that the board sends its clock to HS1."
            if external
            else "Replug the scope, or choose another --clock."
        )
        raise SetupError("clock", "the sampling clock does not lock", remedy)

    def set_gain(self, decibels: float) -> None:
        low, high = self.model.gains
        if not low <= decibels <= high:
            raise UsageError(
                f"the {self.model.title} takes a --gain of {low:g} to {high:g} dB, not {decibels:g}"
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

    def wait(self) -> bool:
        """Whether the capture ended well. Until it returns, a streaming scope must be left alone."""
        return not self.handle.capture(poll_done=self.model.is_husky)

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
        faults = [
            fault
            for fault in self.clear_errors().split(", ")
            if fault and "clip" not in fault and "gain" not in fault
        ]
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
