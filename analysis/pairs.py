"""Pairs of samples, whose centred product shows what masking hides from each: which ones a budget covers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

#: The most multiplications that one search of pairs may take: about a minute of one core.
BUDGET = 4e12
#: A narrower band would cost as much as a whole vector of samples.
_WIDEST_BAND, _BAND_STEP = 256, 16
#: Two sets of rising samples, each of the first paired with each of the second. They may be one object.
Tile = tuple[np.ndarray, np.ndarray]


def count_pairs(samples: int) -> int:
    """A sample pairs with itself too: shares that are handled at once show in its square."""
    return samples * (samples + 1) // 2


@dataclass(frozen=True)
class PairPlan:
    """All pairs, if they are affordable. Else all of the samples that vary most, and those of neighbours."""

    #: The samples that vary at all, the most first, and how many of them are all paired.
    ranked: np.ndarray
    paired: int
    #: The others are paired up to this distance.
    band: int = 0
    #: If one sample of each pair must be among these.
    window: np.ndarray | None = None

    @classmethod
    def within(cls, affordable: float, variances: np.ndarray, window: range | None = None) -> Self:
        ranked = np.argsort(-variances, kind="stable")[: np.count_nonzero(variances)]
        if window is not None and len(window) < len(variances):
            paired = int(np.clip(affordable / len(window), 16, None))
            return cls(ranked, min(paired, len(ranked)), window=np.intersect1d(window, ranked))
        if count_pairs(len(ranked)) <= affordable:
            return cls(ranked, len(ranked))
        band = min(int(affordable / 8 / len(ranked)), _WIDEST_BAND)
        band = max(1, band // _BAND_STEP) * _BAND_STEP if band >= _BAND_STEP // 2 else 0
        paired = max(16, int(math.sqrt(2 * (affordable - 2 * band * len(ranked))) - 0.5))
        return cls(ranked, min(paired, len(ranked)), band)

    @property
    def is_whole(self) -> bool:
        return self.paired == len(self.ranked)

    @property
    def pairs(self) -> int:
        """At most."""
        if self.window is not None:
            return max(1, len(self.window) * self.paired)
        return max(1, count_pairs(self.paired) + 2 * self.band * len(self.ranked))

    def tiles(self, width: int) -> Iterator[Tile]:
        """The samples that vary most come first, as shares add to the variance."""
        blocks = cut_blocks(self.ranked[: self.paired], width)
        for number, block in enumerate(blocks, 1):
            others = blocks[:number] if self.window is None else cut_blocks(self.window, width)
            yield from ((other, block) for other in others)
        if self.band:
            blocks = cut_blocks(np.sort(self.ranked), self.band)
            for number, block in enumerate(blocks):
                yield from ((block, other) for other in blocks[number : number + 2])

    def describe(self) -> tuple[str, list[str]]:
        """Phrases for the pairs that are covered, and for those that are not."""
        varying = f"the {len(self.ranked):,} samples that vary"
        most = f"the {self.paired:,} samples that vary most (of {len(self.ranked):,})"
        chosen = varying if self.is_whole else most
        if self.window is None:
            covered = f"all {count_pairs(self.paired):,} pairs of {chosen}"
        else:
            covered = f"the pairs of each sample in which a value is sought with {chosen}"
        if self.band:
            covered += f", and all pairs up to {self.band} samples apart"
        return covered, [] if self.is_whole else [f"the other pairs of {varying}"]


def describe_least(plans: Sequence[PairPlan]) -> tuple[str, list[str]]:
    """As `describe`, for what each plan covers at least. Fewer pairs may only mean a narrower window."""
    kinds = ([each for each in plans if (each.window is None) is anywhere] for anywhere in (True, False))
    phrases = [
        replace(min(kind, key=lambda each: each.paired), band=min(each.band for each in kind)).describe()
        for kind in kinds
        if kind
    ]
    return ", or ".join(covered for covered, _ in phrases), max(others for _, others in phrases)


def cut_blocks(samples: np.ndarray, width: int) -> list[np.ndarray]:
    return [np.sort(samples[start : start + width]) for start in range(0, len(samples), width)]
