"""What a plot shows: panels of marks, as plain data. `plots.js` draws them in the reader's browser.

A mark with a `name` is in the legend. One without a `colour` takes the next of `COLOURS`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from numpy.typing import ArrayLike

#: Okabe and Ito's colours, which stay distinct for colour-blind readers and in grey.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#666666", "#000000")
BLUE, RED, GREY, INK = COLOURS[0], COLOURS[1], "#9aa4ae", "#30363d"
_PHASE_COLOURS = (
    *("#66c2a5", "#fc8d62", "#8da0cb", "#e78ac3", "#a6d854", "#ffd92f", "#e5c494", "#b3b3b3"),
    *("#1b7f5f", "#a8480a", "#4b4a99", "#a61c63", "#4c7a16", "#a67c00", "#6b4b12", "#555555"),
)

Dash = Literal["solid", "dash", "dot"]


@dataclass(frozen=True, kw_only=True)
class Mark:
    name: str = ""
    colour: str = ""
    opacity: float = 1.0


@dataclass(frozen=True)
class Trace(Mark):
    """Evenly spaced samples, any number of them: where not all fit, their extremes stand for them."""

    values: ArrayLike
    first: float = 0
    _: KW_ONLY
    step: float = 1
    #: What is shown is `values * scale + offset`, so that samples can stay as small as they were stored.
    scale: float = 1.0
    offset: float = 0.0
    #: If more than 1, `values` is what `extremes` gave for bins of that many samples.
    bin: int = 1


@dataclass(frozen=True)
class Line(Mark):
    """It has a gap at each NaN."""

    x: ArrayLike
    y: ArrayLike
    _: KW_ONLY
    dash: Dash = "solid"
    width: float = 1.5
    dots: bool = False
    #: Holds each value until the next.
    steps: bool = False


@dataclass(frozen=True)
class Points(Mark):
    x: ArrayLike
    y: ArrayLike
    _: KW_ONLY
    #: One of Plotly's: circle, circle-open, square, diamond, x, star, triangle-up and so on.
    symbol: str = "circle"
    #: In pixels, for all or for each.
    size: ArrayLike = 6
    #: Half the height of each error bar.
    error: ArrayLike | None = None
    #: Shown when the pointer is on a point.
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Band(Mark):
    """The area between two curves, such as a confidence interval."""

    x: ArrayLike
    low: ArrayLike
    high: ArrayLike


@dataclass(frozen=True)
class Level(Mark):
    """A line across the panel, at `y` or at `x`."""

    y: float | None = None
    _: KW_ONLY
    x: float | None = None
    dash: Dash = "dash"


@dataclass(frozen=True)
class Bars(Mark):
    places: ArrayLike
    lengths: ArrayLike
    _: KW_ONLY
    #: Where each begins, for bars that are stacked.
    base: ArrayLike = 0
    width: float = 0.8
    horizontal: bool = False
    #: Written at their ends.
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Cells(Mark):
    """A heat map of `values` (row, column), blank at NaN. Row r lies at y = r, unless `y` has its edges."""

    values: ArrayLike
    _: KW_ONLY
    #: The edges of the columns, which otherwise lie at 0, 1, 2 and so on.
    x: ArrayLike | None = None
    y: ArrayLike | None = None
    #: From the lowest value to the highest: by default viridis, from light to dark.
    colours: Sequence[str] = ("#fde725", "#5ec962", "#21918c", "#3b528b", "#440154")
    limits: tuple[float | None, float | None] = (None, None)
    #: The colour bar's own labels.
    ticks: Mapping[float, str] | None = None
    #: With these, a value is an index into them and into `colours`, and a legend replaces the colour bar.
    classes: Sequence[str] = ()
    #: Written in the cells, by row.
    labels: Sequence[Sequence[str]] = ()
    #: Pixels between columns, and between rows.
    gaps: tuple[float, float] = (0, 0)


@dataclass(frozen=True)
class Spans(Mark):
    """Stretches of the x axis, as a strip above the panel or as a shade behind it."""

    firsts: ArrayLike
    ends: ArrayLike
    _: KW_ONLY
    shade: bool = False


@dataclass(frozen=True)
class Text(Mark):
    """It stands over (x, y), or without `y` over the panel."""

    text: str
    x: float
    y: float | None = None
    _: KW_ONLY
    size: int = 11
    anchor: Literal["left", "center"] = "center"


@dataclass(frozen=True)
class Axis:
    title: str = ""
    _: KW_ONLY
    #: What shows at first. None fits the data, and a first limit above the second turns the axis.
    limits: tuple[float | None, float | None] = (None, None)
    log: bool = False
    #: Labels in place of numbers. With none, the axis is not drawn.
    ticks: Mapping[float, str] | None = None
    #: Has no ticks between whole numbers.
    whole: bool = False
    top: bool = False


@dataclass(frozen=True)
class Panel:
    """An axis may be just its title. With None, it is that of the first panel, and they zoom together."""

    marks: Sequence[Mark]
    x: Axis | str | None = "Sample"
    y: Axis | str | None = ""
    _: KW_ONLY
    #: Its share of the plot's width, or of the height.
    size: float = 1
    #: If any panel says so, each is below the one before. Otherwise they stand side by side.
    below: bool = False


def label_rows(names: Sequence[str]) -> Axis:
    """Rows from the top down."""
    return Axis(limits=(len(names) - 0.5, -0.5), ticks=dict(enumerate(names)))


def mark_phases(spans: Iterable[tuple[str, int, int]]) -> list[Mark]:
    """A strip along the top for each (phase, first sample, end sample)."""
    phases: dict[str, list[tuple[int, int]]] = {}
    for name, first, end in spans:
        phases.setdefault(name, []).append((first, end))
    return [
        Spans(*zip(*edges, strict=True), name=name, colour=_PHASE_COLOURS[index % len(_PHASE_COLOURS)])
        for index, (name, edges) in enumerate(phases.items())
    ]
