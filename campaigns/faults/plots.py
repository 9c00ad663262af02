"""Where and when faults did harm."""

from collections.abc import Sequence

import numpy as np

from sidelab.analysis.faults import FaultClass, Tally
from sidelab.campaigns.core.plots import Axis, Bars, Cells, Panel, label_rows, mark_phases

#: From the worst outcome to the mildest, which is the order in which they are stacked.
_BANDS = (
    ("SDC, undetected", "#d55e00"),
    ("SDC, detected", "#009e73"),
    ("UT", "#cc79a7"),
    ("H", "#000000"),
    ("AM", "#0072b2"),
    ("LAT", "#9fd0ee"),
    ("µAM", "#e3e6e9"),
)


def _bands(counts: np.ndarray) -> np.ndarray:
    """Counts (..., class) as shares (band, ...)."""
    undetected = counts[..., Tally.UNDETECTED]
    rest = (counts[..., FaultClass[name]] for name in ("UT", "H", "AM", "LAT", "uAM"))
    bands = [undetected, counts[..., FaultClass.SDC] - undetected, *rest]
    return 100 * np.array(bands) / np.maximum(counts[..., : Tally.UNDETECTED].sum(axis=-1), 1)


def _stack(places: np.ndarray, shares: np.ndarray, width: float, horizontal: bool = False) -> list[Bars]:
    bases = shares.cumsum(axis=0) - shares
    return [
        Bars(places, share, base=base, width=width, horizontal=horizontal, colour=colour, name=name)
        for (name, colour), share, base in zip(_BANDS, shares, bases, strict=True)
        if share.any()
    ]


def draw_over_time(tally: Tally, span: Sequence[int], phases: Sequence[tuple[str, int, int]]) -> Panel:
    shares = _bands(tally.map.sum(axis=0))
    starts, width = np.linspace(span[0], span[1], shares.shape[1], endpoint=False, retstep=True)
    return Panel(
        [*_stack(starts + width / 2, shares, float(width)), *mark_phases(phases)],
        Axis("Cycle of the fault", limits=(span[0], span[1]), whole=True),
        Axis("% of faults", limits=(0, 100)),
    )


def draw_map(counts: np.ndarray, names: Sequence[str], span: Sequence[int]) -> list[Panel]:
    """`counts` is (storage, period, class). A row has all its outcomes, and the worst of each period."""
    overall = _stack(np.arange(len(names)), _bands(counts.sum(axis=1)), 0.85, horizontal=True)
    present, (classes, colours) = _bands(counts) > 0, zip(*_BANDS, strict=True)
    worst = np.where(present.any(axis=0), present.argmax(axis=0), np.nan)
    edges = np.linspace(span[0], span[1], counts.shape[1] + 1)
    timeline = Cells(worst, x=edges, classes=classes, colours=colours, gaps=(0, 2))
    return [
        Panel(overall, Axis("% of its faults", limits=(0, 100)), label_rows(names)),
        Panel([timeline], Axis("Cycle of the fault", whole=True), None, size=2.2),
    ]
