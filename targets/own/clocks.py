"""The further clocks of a bare core: the key `clocks` of `[core]`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction

from sidelab.targets.own.rtl import CLOCK
from sidelab.targets.own.toml_tables import Section

MIN_PERIOD, MAX_PERIOD = Fraction(1, 16), 4096
#: Of a period or a delay. A decimal is read as the nearest such fraction, so 0.3333 is a third.
_MAX_DENOMINATOR = 1000


class OtherClocks:
    """`claim(section, port)` reserves an input of the core, and returns its width."""

    def __init__(self, core: Section, claim: Callable[[Section, str], int]) -> None:
        #: The wire of the harness's top module for each of the core's ports.
        self.connections: dict[str, str] = {}
        #: For `Circuit.clocks`.
        self.waveforms: dict[str, tuple[Fraction, Fraction]] = {}
        table = core.inner("clocks", core.get("clocks", dict, {}))
        for port, entry in table.entries.items():
            entries = entry if isinstance(entry, Mapping) else {"period": entry}
            section = table.inner(port, entries, ("period", "delay"))
            if "clock" not in core.entries:
                section.fail("periods are counted in cycles of the main clock, so give the key 'clock' too")
            if (bits := claim(section, port)) != 1:
                section.fail(f"{port} has {bits} bits, and a clock takes 1")
            period, delay = _cycles(section, "period", 1), _cycles(section, "delay", 0)
            if not MIN_PERIOD <= period <= MAX_PERIOD:
                section.fail(
                    f"the period is counted in cycles of the main clock, and must be between {MIN_PERIOD} "
                    f"and {MAX_PERIOD:,}, not {period}"
                )
            if not 0 <= delay < period:
                section.fail(f"the delay must be at least 0 and less than the period {period}, not {delay}")
            # With its waveform in its name, a clock enters the design's hash.
            wire = CLOCK if (period, delay) == (1, 0) else f"{CLOCK}_{period}_{delay}".replace("/", "over")
            self.connections[port] = wire
            if wire != CLOCK:
                self.waveforms[wire] = period, delay

    @property
    def declarations(self) -> str:
        """What goes before the other ports of the top module."""
        return "".join(f"input wire {wire}, " for wire in self.waveforms)


def _cycles(section: Section, key: str, default: int) -> Fraction:
    given = section.entries.get(key, default)
    if type(given) in (int, float, str):
        with suppress(ValueError, ZeroDivisionError):
            if len(str(given)) < 32 and "e" not in str(given).lower():
                return Fraction(str(given)).limit_denominator(_MAX_DENOMINATOR)
    return section.fail(f'the {key} must be a number of cycles, such as 2, 0.5 or "25/24", not {given!r:.60}')
