"""Progress bars on standard error, shown only inside `shown()` so that library calls stay quiet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_display: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Displays the progress of whatever runs inside."""
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    display = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


@contextmanager
def step(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """One bar. Yields the function that advances it by an amount."""
    display = _display.get()
    if display is None:
        yield lambda amount: None
        return
    # Without a terminal there are no bars: each label is printed once, and its task kept to say so.
    announces = display.disable and all(task.description != label for task in display.tasks)
    if announces:
        display.console.print(label, markup=False, highlight=False)
    task = display.add_task(label, total=total)
    try:
        yield lambda amount: display.advance(task, amount)
    finally:
        if not announces:
            display.remove_task(task)
