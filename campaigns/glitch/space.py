"""Which glitches a sweep tries: first across the ranges, then around those that worked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sidelab.lab.chipwhisperer.glitcher import MAX_PERCENT, Glitch
from sidelab.lab.errors import UsageError, unknown

SEARCHES = ("random", "grid")
#: Refinement looks this share of the width's and the offset's range away, and this many cycles.
_NEARBY, _NEARBY_CYCLES = 0.08, 2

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
        widths = parse_range("width", width, 0.4, MAX_PERCENT)
        return cls(widths, parse_range("offset", offset, -MAX_PERCENT, MAX_PERCENT), cycle, search)

    def grid(self, most: int) -> list[int]:
        """The steps along each axis: as even as can be, and at most `most` points in all."""
        limits = [
            1 + int((high - low) / fine) for (low, high), fine in zip(self._axes, (0.4, 0.4, 1), strict=True)
        ]
        steps = [1, 1, 1]
        for _ in range(most):
            growable = [
                a
                for a in range(3)
                if steps[a] < limits[a] and math.prod(steps) // steps[a] * (steps[a] + 1) <= most
            ]
            if not growable:
                break
            steps[min(growable, key=steps.__getitem__)] += 1
        return steps

    @property
    def _axes(self) -> tuple[Range, Range, Range]:
        return self.width, self.offset, self.cycle

    def on_grid(self, steps: Sequence[int], index: int) -> Glitch:
        """Past the grid's last point it starts again."""
        places = np.unravel_index(index % math.prod(steps), steps)
        shares = [place / (size - 1) if size > 1 else 0.5 for place, size in zip(places, steps, strict=True)]
        return self._glitch(
            [low + share * (high - low) for share, (low, high) in zip(shares, self._axes, strict=True)]
        )

    def drawn(self, rng: np.random.Generator) -> Glitch:
        cycle = rng.integers(int(self.cycle[0]), int(self.cycle[1]) + 1)
        return self._glitch([rng.uniform(*self.width), rng.uniform(*self.offset), float(cycle)])

    def near(self, worked: Sequence[Glitch], rng: np.random.Generator) -> Glitch:
        centre = worked[int(rng.integers(len(worked)))]
        reach = [_NEARBY * (high - low) for low, high in self._axes[:2]] + [_NEARBY_CYCLES]
        return self._glitch(
            [value + rng.uniform(-far, far) for value, far in zip(centre, reach, strict=True)]
        )

    def _glitch(self, values: Sequence[float]) -> Glitch:
        rounded = (round(values[0], 2), round(values[1], 2), round(values[2]))
        width, offset, cycle = (
            min(max(v, low), high) for v, (low, high) in zip(rounded, self._axes, strict=True)
        )
        return Glitch(float(width), float(offset), int(cycle))
