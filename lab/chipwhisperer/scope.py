"""Sets a scope up, and takes only sound traces from it."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident
from sidelab.lab.chipwhisperer.models import Model, Shot
from sidelab.lab.chipwhisperer.package import SetupError, old_firmware, usb_failures
from sidelab.lab.errors import UsageError

_LOCK_POLLS, _POLL_S = 10, 0.005
_CLOCK_TOLERANCE = 0.02


def settles(locked: Callable[[], bool]) -> bool:
    """A clock takes milliseconds to lock after its reset, which is longer than a read over USB."""
    for _ in range(_LOCK_POLLS):
        if locked():
            return True
        clock.sleep(_POLL_S)
    return False


class Scope(ABC):
    """`drivers.driver_for` gives the one for a connected scope."""

    def __init__(self, handle: Any, model: Model) -> None:
        #: The package's own object.
        self.handle, self.model = handle, model
        #: The clock that the target really gets.
        self.clock_hz, self.samples_per_cycle = 0.0, 1
        #: How many samples from before the trigger a capture starts with.
        self.lag = model.lag
        #: What is to end when the scope is closed.
        self.resources = contextlib.ExitStack()
        #: Whether the trace that the package holds is the last capture's.
        self._decoded = True
        # A program that was killed may have left the crowbar on.
        self.stop_glitches()
        if not handle.check_feature("TX_IN_WAITING"):
            raise old_firmware(f"version {handle.fw_version_str} drops bytes of long serial requests")

    @property
    def title(self) -> str:
        return f"{self.model.title}, firmware {self.handle.fw_version_str}"

    @property
    def rate(self) -> float:
        return self.clock_hz * self.samples_per_cycle

    @abstractmethod
    def stop_glitches(self) -> None:
        """Switches the crowbar off and the clean clock on, even if a capture was cut short."""

    def close(self) -> None:
        with self.resources, contextlib.suppress(*usb_failures()):
            try:
                self.stop_glitches()
            finally:
                if self.handle.connectStatus:
                    self.handle.dis()

    def set_clock(self, clock_hz: float, samples_per_cycle: int, external: bool) -> None:
        """Drives the target from HS2, or follows it on HS1, and samples in step with it."""
        model = self.model
        if model.sampling and samples_per_cycle not in model.sampling:
            choices = " or ".join(map(str, model.sampling))
            raise UsageError(f"the {model.title} takes {choices} samples a cycle, not {samples_per_cycle}")
        if clock_hz * samples_per_cycle > model.max_rate:
            raise UsageError(
                f"the {model.title} takes at most {model.max_rate / 1e6:.0f} million samples a second"
            )
        if clock_hz < model.min_clock:
            raise UsageError(f"the {model.title} needs a `clock=` of at least {model.min_clock / 1e6:g} MHz")
        made = self._start_clocks(clock_hz, samples_per_cycle, external)
        if abs(made / clock_hz - 1) > _CLOCK_TOLERANCE:
            problem = f"the scope makes {made / 1e6:.4g} MHz when asked for {clock_hz / 1e6:.4g} MHz"
            raise SetupError("clock", problem, "Choose another `clock=`.")
        self.clock_hz, self.samples_per_cycle = made, samples_per_cycle
        self.lock(external)

    @abstractmethod
    def _start_clocks(self, clock_hz: float, samples_per_cycle: int, external: bool) -> float:
        """Starts from the package's defaults, and returns the target's clock."""

    @abstractmethod
    def lock(self, external: bool) -> None:
        """Also needed after the board's clock has stopped: the scope does not find it again by itself."""

    @abstractmethod
    def set_gain(self, decibels: float) -> None: ...

    @abstractmethod
    def arm(self, shot: Shot, timeout_s: float) -> None: ...

    @abstractmethod
    def wait(self) -> bool:
        """Whether the capture ended well. Until it returns, a streaming scope must be left alone."""

    @abstractmethod
    def trigger_samples(self) -> int:
        """How long the trigger has been high since `arm`, or 0 if the scope cannot tell."""

    def _skipped(self, shot: Shot) -> int:
        """The samples that the scope itself leaves out. The rest of those before the shot are cut here."""
        return int(shot.first) + self.lag

    def _requested(self, shot: Shot) -> int:
        # The package refuses NumPy's integers.
        return int(shot.first + shot.samples) + self.lag - self._skipped(shot)

    def samples(self, shot: Shot, captured: bool) -> np.ndarray:
        """The last capture, in steps of the model's ADC, such that more current gives a larger value."""
        # After a time-out the package forces a trigger, and returns whatever that recorded.
        if not captured:
            raise AttemptError(Incident.MISSED_TRIGGER)
        codes = self._codes()
        if codes.size != self._requested(shot) * shot.segments:
            raise AttemptError(Incident.SHORT_READ)
        codes = codes[self._requested(shot) - shot.samples :].astype(np.int16)
        return ((1 << shot.bits - 1) - codes) << self.model.bits - shot.bits

    def _codes(self) -> np.ndarray:
        try:
            return np.asarray(self.handle.get_last_trace(as_int=True) if self._decoded else [])
        except TypeError:  # Its decoder found no data at all.
            return np.zeros(0)

    def load(self, samples: np.ndarray, bits: int) -> float:
        """The share of the ADC's range that the samples use. At 1 they touch a rail."""
        half = 1 << self.model.bits - 1
        lowest = -half + (1 << self.model.bits - bits)
        return max(int(samples.max(initial=0)) / half, int(samples.min(initial=0)) / lowest)
