"""What the papers report of protections like ours, on their own hardware."""

from typing import NamedTuple

_NOISE_PAPER = "Leveugle, Mkhinini and Maistri, 2018"


class Figure(NamedTuple):
    #: A key of a row's `overhead`.
    cost: str
    theirs: str
    source: str


FIGURES = {
    "noise": (
        Figure("time", "none", _NOISE_PAPER),
        Figure("current", "+16%", _NOISE_PAPER),
        Figure("energy", "+16%", _NOISE_PAPER),
    ),
    "always-add": (
        Figure("time", "+40%", _NOISE_PAPER),
        Figure("current", "none", _NOISE_PAPER),
        Figure("energy", "+40%", _NOISE_PAPER),
    ),
    "balanced-multiplier": (
        Figure("time", "under 10%", "Tisserand, 2015, in a binary field"),
        Figure("luts", "under 10%", "Tisserand, 2015, in a binary field"),
    ),
}
