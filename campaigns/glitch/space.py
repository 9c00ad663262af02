"""Which glitches a sweep tries: first across the ranges, then around those that worked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sidelab.lab.chipwhisperer.glitcher import MAX_PERCENT, Glitch
from sidelab.lab.errors import UsageError, unknown

SEARCHES = ("random", "grid")
#: Refinement looks this share of the width's and the offset's range away, and this many cycles.
_NEARBY, _NEARBY_CYCLES = 0.08, 2
#: A grid's least steps in width, offset and cycle.
_FINEST = 0.4, 0.4, 1
_NARROWEST = 0.4

Range = tuple[float, float]
Written = str | float | Range


def parse_range(name: str, written: Written, least: float, most: float) -> Range:
    """`A:B`, with both ends included, or one value."""
    try:
        parts = written.split(":") if isinstance(written, str) else np.atleast_1d(written).tolist()
        low, high = map(float, parts * 2 if len(parts) == 1 else parts)
    except ValueError:
        raise UsageError(f"`{name}=` takes a number or LOW:HIGH, not {written!r}") from None
    if not least <= low <= high <= most:
        raise UsageError(f"`{name}=` must rise, and lie within {least:g}:{most:,.10g}; {written} does not")
    return low, high


@dataclass(frozen=True)
class Space:
    width: Range
    offset: Range
    cycle: Range
    search: str

    @classmethod
    def parse(cls, width: Written, offset: Written, cycle: Range, search: str) -> "Space":
        if search not in SEARCHES:
            raise unknown("search", search, SEARCHES)
        widths = parse_range("width", width, _NARROWEST, MAX_PERCENT)
        return cls(widths, parse_range("offset", offset, -MAX_PERCENT, MAX_PERCENT), cycle, search)

    def grid(self, most: int) -> list[int]:
        """The steps along each axis: as even as can be, and at most `most` points in all."""
        limits, steps = 1 + (np.ptp(self._axes, axis=1) / _FINEST).astype(int), np.ones(3, int)
        while len(
            growable := np.flatnonzero((steps < limits) & (steps.prod() // steps * (steps + 1) <= most))
        ):
            steps[growable[steps[growable].argmin()]] += 1
        return steps.tolist()

    @property
    def _axes(self) -> np.ndarray:
        """Rows of (low, high)."""
        return np.array([self.width, self.offset, self.cycle], float)

    def on_grid(self, steps: Sequence[int], index: int) -> Glitch:
        """Past the grid's last point it starts again."""
        places = np.unravel_index(index % math.prod(steps), steps)
        shares = [place / (size - 1) if size > 1 else 0.5 for place, size in zip(places, steps, strict=True)]
        return self._glitch(*self._axes[:, 0] + shares * np.ptp(self._axes, axis=1))

    def with_all_widths(self) -> "Space":
        return replace(self, width=(_NARROWEST, MAX_PERCENT))

    def one_for_each(self, effect: Callable[[float, float], int]) -> dict[int, tuple[float, float]]:
        """A width and an offset for each effect that those of the finest grid have."""
        widths, offsets = (
            np.linspace(low, high, 2 + int((high - low) / step)).round(2).tolist()
            for (low, high), step in zip((self.width, self.offset), _FINEST, strict=False)
        )
        offsets.append(float(np.clip(0, *self.offset)))
        return {effect(width, offset): (width, offset) for width in widths for offset in offsets}

    def drawn(self, rng: np.random.Generator) -> Glitch:
        cycle = rng.integers(int(self.cycle[0]), int(self.cycle[1]) + 1)
        return self._glitch(rng.uniform(*self.width), rng.uniform(*self.offset), float(cycle))

    def near(self, worked: Sequence[Glitch], rng: np.random.Generator) -> Glitch:
        centre = worked[int(rng.integers(len(worked)))]
        reach = np.append(_NEARBY * np.ptp(self._axes[:2], axis=1), _NEARBY_CYCLES)
        return self._glitch(*(centre + rng.uniform(-reach, reach)).tolist())

    def _glitch(self, width: float, offset: float, cycle: float) -> Glitch:
        width, offset, cycle = np.clip([round(width, 2), round(offset, 2), round(cycle)], *self._axes.T)
        return Glitch(float(width), float(offset), int(cycle))
