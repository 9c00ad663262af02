"""What each kind of scope needs of the package, and the faults of each that a capture must avoid."""

from abc import abstractmethod
from typing import Any

import numpy as np

from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident
from sidelab.lab.chipwhisperer.models import MODELS, NANO, Model, Shot
from sidelab.lab.chipwhisperer.package import SetupError, chipwhisperer
from sidelab.lab.chipwhisperer.scope import Scope, settles
from sidelab.lab.errors import UsageError

_LOCK_TRIES = 5
_EXACT_HUSKY_CLOCK = 10e6
#: What Husky reports when the trigger rises during a segment, and after the last.
_EXTRA_RISES = {"segmenting error", "trigger too soon error"}
#: The package looks at a stream this often, and counts that sleep against the time-out.
_STREAM_POLL_S = 0.05
_NANO_CLOCKS = "3.75, 7.5 or 15 MHz"


def driver_for(handle: Any) -> Scope:
    """Closes the package's object if it cannot be driven."""
    try:
        if isinstance(handle, chipwhisperer().scopes.CWNano):
            return Nano(handle, NANO)
        if (model := MODELS.get(handle.get_name())) is None:
            remedy = "Replug it. A Nano, a Lite, a Pro and a Husky are supported."
            raise SetupError("scope", "the scope's FPGA is of no known kind", remedy)
        return (Husky if model.is_husky else Lite)(handle, model)
    except SetupError:
        handle.dis()
        raise


class _FpgaScope(Scope):
    def __init__(self, handle: Any, model: Model) -> None:
        # An earlier program may have left it armed.
        self._armed, self._streaming = True, False
        self._written: dict[str, object] = {}
        #: What the trigger's counter started from.
        self._high_before = 0
        super().__init__(handle, model)

    def stop_glitches(self) -> None:
        if not self.handle.connectStatus:
            # It does so when arming fails, and its calls then fail in unforeseeable ways.
            raise OSError("the package has closed the scope")
        self._end_stream()
        if self.model.is_husky:
            # While it is set up to read samples, no other register can be reached.
            self.handle.sc.setFastSMC(0)
        self.handle.glitch_disable()
        # By default each `arm` also fires the glitch module, at the cost of four transfers.
        self.handle.glitch.arm_timing = "no_glitch"
        self.handle.glitch.trigger_src = "manual"
        self._written.pop("lo_gain_errors_disabled", None)

    def _end_stream(self) -> None:
        if self._streaming:
            # Only a capture stops the package's reading thread, which would keep the process alive.
            self._armed = self._streaming = False
            self.handle.adc.timeout = 0
            self.handle.capture()

    def _start_clocks(self, clock_hz: float, samples_per_cycle: int, external: bool) -> float:
        try:
            # If a clock does not lock, this connects anew and replaces the handle's members.
            self.handle.default_setup(verbose=False)
        except OSError as error:
            raise SetupError("clock", "the scope's own clock does not lock", "Replug the scope.") from error
        self.handle.glitch.arm_timing = "no_glitch"
        self._written.clear()
        self._set_frequencies(clock_hz, samples_per_cycle, external)
        self.handle.io.hs2 = None if external else "clkgen"
        return clock_hz if external else float(self.handle.clock.clkgen_freq)

    @abstractmethod
    def _set_frequencies(self, clock_hz: float, samples_per_cycle: int, external: bool) -> None: ...

    def lock(self, external: bool) -> None:
        clocks = self.handle.clock
        for _ in range(_LOCK_TRIES):
            clocks.reset_adc()
            if settles(lambda: clocks.adc_locked and (external or clocks.clkgen_locked)):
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
        # The package sleeps 0.1 s each time.
        if self._written.get("gain") != decibels:
            self.handle.gain.db = self._written["gain"] = decibels

    def _settings(self, shot: Shot) -> dict[str, object]:
        return {"stream_mode": shot.streamed} if self.model.stream_rates else {}

    def arm(self, shot: Shot, timeout_s: float) -> None:
        self._end_stream()
        if self._armed:
            # The last attempt failed halfway, and a capture starts only when this bit rises.
            self.handle.sc.arm(False)
        settings = self._settings(shot) | {"offset": self._skipped(shot), "samples": self._requested(shot)}
        changed = {name: value for name, value in settings.items() if self._written.get(name) != value}
        if changed:
            # The package sizes a stream's buffer when `samples` is set, so that comes last.
            changed["samples"] = settings["samples"]
        for name, value in (changed | {"timeout": timeout_s + _STREAM_POLL_S * shot.streamed}).items():
            setattr(self.handle.adc, name, value)
            self._written[name] = value
        self._shot, self._high_before = shot, 0
        self.handle.arm()
        self._armed, self._streaming = True, shot.streamed

    def trigger_samples(self) -> int:
        return (int(self.handle.adc.trig_count) - self._high_before) % 2**32


class Lite(_FpgaScope):
    """And the Pro."""

    def _set_frequencies(self, clock_hz: float, samples_per_cycle: int, external: bool) -> None:
        self.handle.clock.clkgen_freq = clock_hz
        self.handle.clock.adc_src = f"{'extclk' if external else 'clkgen'}_x{samples_per_cycle}"

    def _skipped(self, shot: Shot) -> int:
        # Only without an offset does the status tell when the FIFO is full.
        return super()._skipped(shot) if shot.first or shot.streamed else 0

    def arm(self, shot: Shot, timeout_s: float) -> None:
        # The capture ends only when the whole FIFO is full.
        super().arm(shot, timeout_s + self.model.fifo / self.rate)
        if not shot.streamed:
            # Arming does not always clear the counter.
            self._high_before = int(self.handle.adc.trig_count)
        self._earliest_end = clock.now() + self.model.fifo / self.rate

    def wait(self) -> bool:
        """The FPGA always fills its whole FIFO after the offset, and reads as done during the offset.

        The package's `capture` waits only for the samples that were asked for. Disarmed so early, the FIFO
        goes on being written, and gives too few samples or the wrong ones.
        """
        shot, interface = self._shot, self.handle.sc
        if shot.streamed:
            self._decoded, late = True, self.handle.capture()
        else:
            skipped, requested = self._skipped(shot), self._requested(shot)
            # This only saves polls.
            clock.sleep(max(0.0, self._earliest_end - clock.now()) * (not skipped))
            late = interface.capture(skipped, self.rate, self.model.fifo if skipped else requested)
            # Without its sync byte the package keeps the last trace.
            self._decoded = len(interface.readData(requested)) > 0
        self._armed = self._streaming = False
        return not late


class Husky(_FpgaScope):
    def _set_frequencies(self, clock_hz: float, samples_per_cycle: int, external: bool) -> None:
        clocks, source = self.handle.clock, "extclk" if external else "system"
        clocks.adc_mul = 1
        if external:
            # The package changes source at the frequency that it has made, and needs that in whole hertz.
            clocks.clkgen_freq = _EXACT_HUSKY_CLOCK
        clocks.clkgen_src = source
        clocks.clkgen_freq = round(clock_hz)
        clocks.adc_mul = samples_per_cycle
        # It only logs a setting that it cannot make, and stays locked on the old one.
        if (clocks.clkgen_src, clocks.adc_mul) != (source, samples_per_cycle):
            problem = f"the scope cannot take {samples_per_cycle} samples a cycle at {clock_hz / 1e6:.4g} MHz"
            raise SetupError("clock", problem, "Choose another `clock=` or `samples_per_cycle=`.")

    def _settings(self, shot: Shot) -> dict[str, object]:
        return super()._settings(shot) | {
            "bits_per_sample": shot.bits,
            "segments": shot.segments,
            "segment_cycles": shot.period,
            "segment_cycle_counter_en": shot.period > 0,
            "lo_gain_errors_disabled": True,
        }

    def wait(self) -> bool:
        failed = self.handle.capture(poll_done=True)
        self._armed = self._streaming = False
        # The package's result does not tell a time-out from a short read, which `samples` finds.
        short = len(self._codes()) < self._shot.samples * self._shot.segments
        return not failed or short

    def samples(self, shot: Shot, captured: bool) -> np.ndarray:
        """Arming clears the errors."""
        errors = (self.handle.adc.errors or "").split(", ")
        faults = {error for error in errors if error and "clip" not in error and "gain" not in error}
        if shot.segments == 1 or shot.period:
            # The first rise has started the whole capture, and further ones do it no harm.
            faults -= {"trigger too soon error"} if shot.period else _EXTRA_RISES
        elif faults and faults <= _EXTRA_RISES:
            raise AttemptError(Incident.EXTRA_TRIGGER)
        if faults and captured:
            raise AttemptError(Incident.FIFO_ERROR, ", ".join(sorted(faults)))
        return super().samples(shot, captured)


class Nano(Scope):
    """It has no offset, no gain and no counter for the trigger."""

    def stop_glitches(self) -> None:
        self.handle.glitch_disable()

    def _start_clocks(self, clock_hz: float, samples_per_cycle: int, external: bool) -> float:
        if external:
            raise UsageError(f"the {NANO.title} must make the target's clock, and cannot follow a board's")
        handle = self.handle
        handle.default_setup()
        handle.adc.clk_src = "int"
        handle.io.clkout = clock_hz
        if abs((made := float(handle.io.clkout)) / clock_hz - 1) > 0.02:
            raise UsageError(f"the {NANO.title} makes a `clock=` of {_NANO_CLOCKS}")
        handle.adc.clk_freq = made * samples_per_cycle
        self._written = 0
        return made

    def lock(self, external: bool) -> None:
        # Both clocks are divided from one, and this starts their dividers together.
        self.handle.reset_clock_phase()

    def set_gain(self, decibels: float) -> None:
        if decibels:
            raise UsageError(f"the {NANO.title} has a fixed amplifier; leave out `gain=`")

    def _skipped(self, shot: Shot) -> int:
        return 0

    def arm(self, shot: Shot, timeout_s: float) -> None:
        if self._written != (requested := self._requested(shot)):
            self.handle.adc.samples = self._written = requested
        self.handle._timeout = timeout_s
        self.handle.arm()

    def wait(self) -> bool:
        # Its result does not tell a time-out from a short read, after which the package keeps the last trace.
        self._decoded = not self.handle.capture()
        return self._decoded or self._done()

    def _done(self) -> bool:
        return bool(self.handle.usbdev().readCtrl(self.handle.REQ_ARM, dlen=1)[0])

    def trigger_samples(self) -> int:
        return 0

    def seconds_to_answer(self, timeout_s: float) -> float:
        """At least the time from the trigger to the first byte on the UART. A short shot must be armed."""
        deadline = (untriggered := clock.now()) + timeout_s
        while (polled := clock.now()) < deadline and not self._done():
            untriggered = polled
        if polled >= deadline:
            raise AttemptError(Incident.MISSED_TRIGGER)
        while not self.handle.usart.inWaiting() and clock.now() < deadline:
            pass
        return clock.now() - untriggered
