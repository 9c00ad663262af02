"""Pieces that many reports' plots share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 1500


def draw_trace(axes: "Axes", values: np.ndarray, first: int = 0, colour: str = "C0", **style: Any) -> None:
    """A line, or for a long trace the band between its extremes, so that no peak is lost."""
    if len(values) <= 2 * _COLUMNS:
        axes.plot(first + np.arange(len(values)), values, color=colour, linewidth=0.8, **style)
    else:
        edges = np.linspace(0, len(values), _COLUMNS, endpoint=False).astype(int)
        low, high = np.minimum.reduceat(values, edges), np.maximum.reduceat(values, edges)
        axes.fill_between(first + edges, low, high, color=colour, linewidth=0.5, **style)
    axes.margins(x=0)


def label_rows(axes: "Axes", names: Sequence[str], size: str) -> None:
    """A long name keeps its end, which tells signals apart."""
    labels = [name if len(name) <= 44 else f"…{name[-43:]}" for name in names]
    axes.set_yticks(range(len(names)), labels, fontsize=size)


def mark_phases(axes: "Axes", spans: Sequence[tuple[str, int, int]]) -> None:
    """A strip along the top for each (phase, first sample, end sample), and a key below the figure."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    strips, names = [], list(dict.fromkeys(name for name, _, _ in spans))
    palette = colormaps["Set2" if len(names) <= 8 else "tab20"]
    style: Any = {"linewidth": 0, "transform": axes.get_xaxis_transform(), "clip_on": False}
    for index, name in enumerate(names):
        bars = [(first, end - first) for phase, first, end in spans if phase == name]
        strips.append(axes.broken_barh(bars, (1.0, 0.05), color=palette(index), **style))
    if strips and isinstance(axes.figure, Figure):
        axes.figure.legend(
            strips, names, loc="outside lower center", ncols=min(len(names), 5), fontsize="small"
        )
