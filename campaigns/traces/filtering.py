"""The filters of `--filter`: how each is written, and what it does to the traces' units."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sidelab.analysis import filters
from sidelab.lab.errors import UsageError, unknown

#: For each filter, how it is written, and its function of the traces and those numbers.
_FILTERS: dict[str, tuple[str, Callable[..., np.ndarray]]] = {
    "lowpass": (":F", lambda traces, edge: filters.band_pass(traces, None, edge)),
    "highpass": (":F", lambda traces, edge: filters.band_pass(traces, edge, None)),
    "bandpass": (":LOW:HIGH", filters.band_pass),
    "average": (":WIDTH", lambda traces, width: filters.moving_average(traces, int(width))),
    "centre": ("", filters.centred),
    "rectify": ("", filters.rectified),
    "standardize": ("", filters.standardized),
}


def check_filters(specs: str | Sequence[str] | None) -> tuple[str, ...]:
    specs = (specs,) if isinstance(specs, str) else tuple(specs or ())
    for spec in specs:
        _parse(spec)
    return specs


def apply_filters(specs: Sequence[str], traces: np.ndarray) -> np.ndarray:
    for spec in specs:
        function, numbers = _parse(spec)
        try:
            traces = function(traces, *numbers)
        except ValueError as error:
            raise UsageError(f"`filters=` {spec}: {error}") from None
    return traces


def calibration_after(specs: Sequence[str], calibration: Mapping[str, Any]) -> dict[str, Any]:
    """Filters work on stored values. With this, the result is what they would make of the physical ones."""
    after = dict(calibration)
    for kind in (spec.partition(":")[0] for spec in specs):
        if kind not in ("lowpass", "average"):
            after["offset"] = 0.0
        if kind == "rectify":
            after["scale"] = abs(after["scale"])
        if kind == "standardize":
            after |= {"scale": float(np.sign(after["scale"])), "unit": ""}
    return after


def _parse(spec: str) -> tuple[Callable[..., np.ndarray], list[float]]:
    kind, *written = spec.split(":")
    if kind not in _FILTERS:
        raise unknown("filter", kind, (name + form for name, (form, _) in _FILTERS.items()))
    form, function = _FILTERS[kind]
    if len(written) != form.count(":") or not all(
        re.fullmatch(r"\d*\.?\d+(e-\d+)?", text) for text in written
    ):
        raise UsageError(f"the filter {spec!r} is not {kind}{form}")
    return function, [float(text) for text in written]
