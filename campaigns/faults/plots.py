"""Where and when faults did harm."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sidelab.analysis.faults import FaultClass, Tally
from sidelab.campaigns.core.plots import label_rows, mark_phases

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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


def draw_over_time(
    figure: "Figure", tally: Tally, span: Sequence[int], phases: Sequence[tuple[str, int, int]]
) -> None:
    axes, shares = figure.subplots(), _bands(tally.map.sum(axis=0))
    edges, below = np.linspace(span[0], span[1], shares.shape[1] + 1), np.zeros(shares.shape[1])
    for (label, colour), share in zip(_BANDS, shares, strict=True):
        if share.any():
            axes.stairs(
                below + share, edges, baseline=below, fill=True, color=colour, label=label, linewidth=0
            )
        below = below + share
    axes.set(xlim=span, ylim=(0, 100), xlabel="Cycle of the fault", ylabel="% of faults")
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(handles[::-1], labels[::-1], loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    mark_phases(axes, phases)


def draw_map(figure: "Figure", counts: np.ndarray, names: Sequence[str], span: Sequence[int]) -> None:
    """`counts` is (storage, period, class). A row has all its outcomes, and the worst of each period."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    overall, timeline = figure.subplots(1, 2, sharey=True, width_ratios=(1, 2.2))
    rows, left = np.arange(len(names)), np.zeros(len(names))
    for (_, colour), share in zip(_BANDS, _bands(counts.sum(axis=1)), strict=True):
        overall.barh(rows, share, 0.85, left, color=colour)
        left = left + share
    label_rows(overall, names, "x-small")
    overall.set(xlim=(0, 100), xticks=(0, 50, 100), xlabel="% of its faults")

    present = _bands(counts) > 0
    worst = np.ma.masked_array(present.argmax(axis=0), ~present.any(axis=0))
    edges, colours = np.linspace(span[0], span[1], counts.shape[1] + 1), [colour for _, colour in _BANDS]
    scale = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
    timeline.pcolormesh(edges, np.arange(len(names) + 1) - 0.5, worst, **scale)
    timeline.hlines(rows + 0.5, span[0], span[1], colors="white", linewidth=1.5)
    timeline.set(xlabel="Cycle of the fault", ylim=(len(names) - 0.5, -0.5))
    timeline.tick_params(left=False)
    timeline.locator_params(axis="x", nbins=5, integer=True)
    keys = [
        Patch(color=c, label=label) for (label, c), seen in zip(_BANDS, present, strict=True) if seen.any()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), fontsize="small")
