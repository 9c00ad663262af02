"""The settings of a virtual scope: the real ones' names, types and limits, and no others."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sidelab.lab.chipwhisperer.models import Model

#: Husky's phase steps in a period, at 7.37 MHz.
PHASE_STEPS = 4592


class Setting(NamedTuple):
    """`valid` is None for what can only be read. A `value` that is a function is called at each read."""

    value: Any
    valid: Callable[[Any], bool] | None = None
    error: type[Exception] = ValueError


def whole(least: int, most: float) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and least <= value <= most


def between(least: float, most: float) -> Callable[[Any], bool]:
    return lambda value: least <= value <= most


def among(*choices: object) -> Callable[[Any], bool]:
    return lambda value: value in choices


class Group:
    """Such as `scope.adc`. `touched` is told of each access, as the real one would go over USB."""

    def __init__(self, settings: Mapping[str, Setting], touched: Callable[[str], None]) -> None:
        vars(self).update(
            settings=settings, touched=touched, values={n: s.value for n, s in settings.items()}
        )

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("settings", ()):
            raise AttributeError(name)
        self.touched(name)
        return value() if callable(value := self.values[name]) else value

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self.settings or (setting := self.settings[name]).valid is None:
            raise AttributeError(f"cannot set {name}")
        self.touched(name)
        if not setting.valid(value):
            raise setting.error(f"invalid {name}: {value!r}")
        self.values[name] = value


def adc_settings(model: Model) -> dict[str, Setting]:
    switch = among(False, True)
    settings = {
        # The real one does not check this against its buffer either.
        "samples": Setting(5000, whole(0, 2**32 - 1)),
        "offset": Setting(0, whole(0, 2**32 - 1)),
        "timeout": Setting(2.0, between(0, float("inf"))),
        "stream_mode": Setting(False, switch if model.stream_rates else among()),
    }
    if model.is_husky:
        settings |= {
            "bits_per_sample": Setting(12, among(8, 12)),
            "segments": Setting(1, whole(1, 2**16 - 1)),
            "segment_cycles": Setting(0, whole(0, 2**20 - 1)),
            "segment_cycle_counter_en": Setting(False, switch),
            "lo_gain_errors_disabled": Setting(False, switch),
        }
    return settings


def clock_settings(model: Model) -> dict[str, Setting]:
    if model.is_husky:
        return {
            "clkgen_freq": Setting(7.37e6, between(model.min_clock, model.max_rate)),
            "clkgen_src": Setting("system", among("system", "extclk")),
            "adc_mul": Setting(4, whole(1, 60)),
        }
    sources = (f"{source}_x{times}" for source in ("clkgen", "extclk") for times in (1, 4))
    return {
        "clkgen_freq": Setting(7.37e6, between(model.min_clock, 200e6)),
        "adc_src": Setting("clkgen_x4", among(*sources)),
    }


def glitch_settings(model: Model, running: Callable[[], bool]) -> dict[str, Setting]:
    settings = {
        "output": Setting(
            "clock_xor", among("clock_xor", "clock_or", "glitch_only", "clock_only", "enable_only")
        ),
        "trigger_src": Setting("manual", among("manual", "ext_continuous", "continuous", "ext_single")),
        "clk_src": Setting("target", among("target", "pll" if model.is_husky else "clkgen")),
        "ext_offset": Setting(0, whole(0, 2**32 - 1)),
        "repeat": Setting(1, whole(1, 8192)),
    }
    if not model.is_husky:
        return settings | dict.fromkeys(("width", "offset"), Setting(10.0, between(-49.8, 49.8), UserWarning))
    return settings | {
        **dict.fromkeys(("width", "offset"), Setting(0, lambda steps: type(steps) is int and running())),
        "enabled": Setting(False, among(False, True)),
        "num_glitches": Setting(1, whole(1, 32)),
        "mmcm_locked": Setting(running),
        "phase_shift_steps": Setting(PHASE_STEPS),
    }


def io_settings() -> dict[str, Setting]:
    return {
        "hs2": Setting("clkgen", among("clkgen", "glitch", None)),
        **dict.fromkeys(("glitch_lp", "glitch_hp"), Setting(False, among(False, True))),
    }
