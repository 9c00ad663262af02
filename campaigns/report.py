"""What a campaign has to say, described once and shown in a terminal, a browser or a notebook."""

import base64
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rich.console import Console
from rich.table import Table as TerminalTable
from rich.text import Text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sidelab.lab.runfolder import RunFolder

#: Okabe and Ito's colours, which stay distinct for colour-blind readers and in grey.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#666666", "#000000")


class Finding(StrEnum):
    NONE = "none"
    #: A leak, a key or an undetected corruption.
    FOUND = "found"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Table:
    """Without `columns`, a list of facts: a name and a value in each row."""

    title: str
    rows: Sequence[Sequence[object]]
    columns: Sequence[str] = ()
    note: str = ""
    in_terminal: bool = True

    def cells(self) -> list[list[str]]:
        return [[_cell(value) for value in row] for row in self.rows]

    def numeric(self) -> list[bool]:
        """For each column, whether it is aligned as numbers."""
        columns = zip(*self.cells(), strict=True)
        return [
            bool(self.columns) and all(c[:1] in "0123456789+-−–<>" and len(c) < 32 for c in cells)
            for cells in columns
        ]


@dataclass(frozen=True)
class Plot:
    """`draw` fills an empty figure, and is called only when the plot is shown."""

    title: str
    draw: Callable[["Figure"], None]
    note: str = ""
    height_inches: float = 3.0

    def png(self) -> bytes:
        import matplotlib
        from matplotlib.figure import Figure

        style: Any = {
            "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
            "axes.spines.right": False,
            "axes.spines.top": False,
            "legend.frameon": False,
            "text.parse_math": False,
        }
        with matplotlib.rc_context(style):
            figure = Figure((9, self.height_inches), layout="constrained")
            self.draw(figure)
            figure.savefig(image := io.BytesIO(), format="png", dpi=160)
        return image.getvalue()

    def data_url(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png()).decode()}"


#: A table, a plot or a paragraph.
Section = Table | Plot | str


@dataclass(frozen=True)
class Report:
    title: str
    #: The answer, in a plain sentence or two.
    verdict: str
    sections: Sequence[Section] = ()
    #: What the results cannot show: the bench's caveat.
    caveat: str = ""

    def html(self, finding: Finding, whole_page: bool = True) -> str:
        from jinja2 import Environment, StrictUndefined

        environment = Environment(
            autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        template = environment.from_string(
            Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8")
        )
        return template.render(report=self, finding=finding, whole_page=whole_page)

    def print(self, console: Console) -> None:
        console.print(Text(self.verdict, "bold"), soft_wrap=True)
        for table in (
            section for section in self.sections if isinstance(section, Table) and section.in_terminal
        ):
            shown = TerminalTable(box=None, show_header=bool(table.columns), pad_edge=False)
            for index, numeric in enumerate(table.numeric()):
                header = Text(table.columns[index]) if table.columns else ""
                shown.add_column(header, justify="right" if numeric else "left", overflow="fold")
            for row in table.cells():
                shown.add_row(*map(Text, row))
            console.print(Text(f"\n{table.title}", "underline"), shown)


class Result(ABC):
    """What a campaign returns."""

    #: The run folder, once the result is saved there.
    folder: Path | None = None

    @abstractmethod
    def values(self) -> dict[str, Any]:
        """The keys of `result.json`, other than `folder`."""

    @abstractmethod
    def report(self) -> Report: ...

    @property
    def finding(self) -> Finding:
        return Finding.NONE

    def to_json(self) -> dict[str, Any]:
        return self.values() | ({} if self.folder is None else {"folder": str(self.folder)})

    def json_text(self) -> str:
        return (
            json.dumps(self.to_json(), indent=2, allow_nan=False, default=lambda array: array.tolist()) + "\n"
        )

    def saved_in(self, run: "RunFolder") -> Self:
        """Writes the report, then the result, whose presence says that the run is finished."""
        from sidelab.lab.runfolder import REPORT, RESULT

        object.__setattr__(self, "folder", run.path)
        run.write_once(REPORT, lambda: self.report().html(self.finding))
        run.write_once(RESULT, self.json_text)
        return self

    def _repr_html_(self) -> str:
        return self.report().html(self.finding, whole_page=False)


def _cell(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
