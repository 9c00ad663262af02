"""Fires clock and voltage glitches, and makes sure that the crowbar ends up off.

The crowbar is a transistor that shorts the target's supply. Held on, it can destroy the scope or the board.
"""

import contextlib
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.incidents import AttemptError
from sidelab.lab.chipwhisperer.models import FEWEST_SAMPLES, Model, Shot
from sidelab.lab.chipwhisperer.package import SetupError, usb_failures
from sidelab.lab.chipwhisperer.rig import Reply, Rig
from sidelab.lab.chipwhisperer.scope import settles
from sidelab.lab.design import Execution
from sidelab.lab.errors import SidelabError, UsageError, check_range, unknown

KINDS = ("clock", "voltage")
CROWBARS = ("lp", "hp", "both")
#: Widths and offsets are percentages of a clock period, on every scope.
MAX_PERCENT = 49.8
MAX_REPEAT = 8192
MAX_CROWBAR_S = 5e-6
#: At earlier offsets the Lite and the Pro may glitch twice.
EARLIEST_LITE_OFFSET = -45
#: The package's own set-up leaves Husky's glitch module this long to start.
_POWER_UP_S = 0.1
#: The Nano counts its glitch's delay and width in cycles of its own processor.
_NANO_HZ = 120e6
_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
    if hasattr(signal, name)
]


class Glitch(NamedTuple):
    width: float
    offset: float
    #: Since the trigger.
    cycle: int


@dataclass(frozen=True)
class Pulses:
    """What stays the same throughout a sweep."""

    kind: str = "clock"
    #: The low-power transistor, the high-power one, or both.
    crowbar: str = "lp"
    #: Pulses, in consecutive cycles.
    repeat: int = 1

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown("kind of glitch", self.kind, KINDS)
        if self.crowbar not in CROWBARS:
            raise unknown("crowbar", self.crowbar, CROWBARS)
        check_range("repeat", self.repeat, 1, MAX_REPEAT)

    def require_scope(self, model: Model) -> None:
        if model.is_nano and self != Pulses("voltage"):
            raise UsageError(
                f"the {model.title} has only single voltage glitches, from one transistor: "
                "give `kind=` voltage, and leave out `repeat=` and `crowbar=`"
            )

    def require_safe(self, clock_hz: float) -> None:
        if self.kind == "voltage" and self.repeat / clock_hz > MAX_CROWBAR_S:
            raise UsageError(
                f"{self.repeat:,} pulses at {clock_hz / 1e6:.4g} MHz would short the supply over "
                f"{self.repeat / clock_hz * 1e6:.3g} µs, which can destroy the crowbar; "
                f"the limit is {MAX_CROWBAR_S * 1e6:g} µs, or `repeat=` {int(MAX_CROWBAR_S * clock_hz)}"
            )


class Glitcher(ABC):
    """Made by `glitching`."""

    def __init__(self, rig: Rig, pulses: Pulses) -> None:
        self._rig, self._pulses, self._handle = rig, pulses, rig.scope.handle

    @abstractmethod
    def set_up(self) -> None: ...

    @abstractmethod
    def _aim(self, glitch: Glitch) -> Shot:
        """Sets all that does no harm yet, and returns what the scope is to be armed with."""

    @abstractmethod
    def _switch(self, on: bool) -> None: ...

    def fire(self, glitch: Glitch, execution: Execution, max_cycles: int) -> Reply | None:
        """The reply to one glitched execution, or None if there was no sound one."""
        if not (0 < glitch.width <= MAX_PERCENT and abs(glitch.offset) <= MAX_PERCENT):
            raise UsageError(
                f"a glitch's width and offset must be within {MAX_PERCENT}% of a period, not {glitch}"
            )
        shot = self._aim(glitch)
        try:
            self._rig.link.load(execution)
            self._switch(True)
            reply = self._rig.run(execution, max_cycles, shot)
        except AttemptError:
            reply = None
        # Any other failure is left to `glitching`, which can reach a scope that is halfway through a capture.
        self._switch(False)
        return reply


def _await_lock(locked: Callable[[], bool]) -> None:
    """Without its clock the module sends nothing, which would pass for glitches without effect."""
    if not settles(locked):
        raise SetupError("clock", "the glitch module's clock does not lock", "Choose another `clock=`.")


class _FpgaGlitcher(Glitcher):
    @property
    def _husky(self) -> bool:
        return self._rig.scope.model.is_husky

    def set_up(self) -> None:
        handle, module, voltage = self._handle, self._handle.glitch, self._pulses.kind == "voltage"
        # The package's `vglitch_setup` would enable the crowbar now, before its settings are known.
        self._switch_crowbar(False)
        module.output = "glitch_only" if voltage else "clock_xor"
        if voltage or not self._husky:
            module.trigger_src, module.arm_timing = "ext_single", "after_scope"
        if self._husky:
            module.enabled = True
            clock.sleep(_POWER_UP_S)
            # Having chosen the clock, the package sets the phases, and refuses unless it has locked by then.
            with contextlib.suppress(ValueError):
                module.clk_src = "pll"
            module.num_glitches = 1
            _await_lock(lambda: module.mmcm_locked)
        else:
            module.clk_src = "target" if self._rig.fitting.board_clock else "clkgen"
        module.repeat = self._pulses.repeat
        if not voltage:
            handle.io.hs2 = "glitch"

    def _aim(self, glitch: Glitch) -> Shot:
        module = self._handle.glitch
        if self._husky and not module.mmcm_locked:
            # It loses its clock while a board that makes its own is programmed again.
            self.set_up()
        module.width, module.offset = self._native(glitch.width), self._native(glitch.offset)
        module.ext_offset = int(glitch.cycle)
        if not self._husky:
            # Each change of phase resets the module's clocks.
            _await_lock(lambda: all(module.readStatus()[2:]))
        # The capture lasts until the glitch is over, which may be after the target has answered.
        last = (glitch.cycle + self._pulses.repeat) * self._rig.scope.samples_per_cycle
        return Shot(last, FEWEST_SAMPLES, self._rig.scope.model.bits)

    def _switch(self, on: bool) -> None:
        if self._pulses.kind == "voltage":
            if on:
                self._require_single_pulse()
            # Users report a transistor that sticks until it is disabled.
            self._switch_crowbar(on)
        elif self._husky:
            # As a single shot, Husky sometimes leaves the glitch out. Only the crowbar is worth that.
            self._handle.glitch.trigger_src = "ext_continuous" if on else "manual"

    def _native(self, percent: float) -> float:
        if not self._husky:
            # The module does not work at exactly zero.
            return percent if abs(percent) >= 0.4 else 0.4
        steps = int(self._handle.glitch.phase_shift_steps)
        return round(percent / 100 * steps) % steps

    def _require_single_pulse(self) -> None:
        """Reads back every setting that could hold the crowbar on."""
        module = self._handle.glitch
        found = [module.trigger_src, module.output, module.repeat, module.num_glitches if self._husky else 1]
        if found != ["ext_single", "glitch_only", self._pulses.repeat, 1]:
            raise SidelabError(
                f"the crowbar stays off: the scope reports the settings {found}, which could hold it on"
            )

    def _switch_crowbar(self, on: bool) -> None:
        crowbar = self._pulses.crowbar
        self._handle.io.glitch_lp = on and crowbar != "hp"
        self._handle.io.glitch_hp = on and crowbar != "lp"


class _NanoGlitcher(Glitcher):
    """Its firmware fires once for each `arm`, unless the width is 0."""

    def set_up(self) -> None:
        self._switch(False)

    def _aim(self, glitch: Glitch) -> Shot:
        ticks = _NANO_HZ / self._rig.scope.clock_hz
        self._width = max(1, round(glitch.width / 100 * ticks))
        self._handle.glitch.ext_offset = max(0, round((glitch.cycle + glitch.offset / 100) * ticks))
        return Shot(0, FEWEST_SAMPLES, self._rig.scope.model.bits)

    def _switch(self, on: bool) -> None:
        self._handle.glitch.repeat = self._width if on else 0


@contextmanager
def glitching(rig: Rig, pulses: Pulses) -> Iterator[Glitcher]:
    """However the block ends, by a signal too, the crowbar is off and the clock is clean afterwards."""
    pulses.require_safe(rig.scope.clock_hz)
    pulses.require_scope(rig.scope.model)
    if pulses.kind == "clock" and rig.fitting.board_clock:
        raise UsageError("clock glitches need the scope's clock, and this target runs on its board's")
    in_main_thread = threading.current_thread() is threading.main_thread()
    if pulses.kind == "voltage" and not in_main_thread:
        raise UsageError(
            "voltage glitches need the main thread: only it can switch the crowbar off on a signal"
        )
    # A signal that is ignored, as SIGHUP is under nohup, stays so.
    caught = [n for n in _SIGNALS if in_main_thread and signal.getsignal(n) not in (signal.SIG_IGN, None)]
    earlier = {number: signal.getsignal(number) for number in caught}
    leaving = False

    def leave(number: int, frame: Any) -> None:
        nonlocal leaving
        # A second signal must not interrupt the switching off.
        if not leaving:
            leaving = True
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    try:
        for number in caught:
            signal.signal(number, leave)
        glitcher = (_NanoGlitcher if rig.scope.model.is_nano else _FpgaGlitcher)(rig, pulses)
        glitcher.set_up()
        yield glitcher
    finally:
        leaving = True
        try:
            _switch_off(rig, pulses)
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _switch_off(rig: Rig, pulses: Pulses) -> None:
    try:
        rig.scope.stop_glitches()
    except usb_failures() as error:
        if pulses.kind == "voltage":
            raise SidelabError(
                "the connection was lost, so the crowbar could not be switched off: "
                "unplug the scope and the glitch cable now"
            ) from error
        raise
    if rig.fitting.board_clock:
        with contextlib.suppress(*usb_failures()):
            rig.scope.handle.io.hs2 = None
