"""What `--window` says, and where an operation's phases lie in a trace of that window."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import accumulate, pairwise

import numpy as np

from sidelab.lab.bench import Outcome, Window
from sidelab.lab.errors import UsageError, unknown
from sidelab.lab.traces.traceset import narrow
from sidelab.targets.target import Operation

_FORM = re.compile(r"(?:([^\d:#][^:#]*)(?:#([1-9]\d*))?(?::|$))?(?:(\d*):(\d*))?")
#: Past the end of any execution, and small enough for the simulator and every JSON reader to hold.
_FAR = 1 << 53


def split_window(text: str) -> tuple[str | None, int | None, Window]:
    """The phase and its visit, if they are named, and the part of that which is wanted."""
    if not isinstance(text, str) or not text or not (match := _FORM.fullmatch(text)):
        raise UsageError(f"the window {text!r} is none of PHASE, PHASE#VISIT, START:END or PHASE:START:END")
    # `int` refuses text of thousands of digits.
    visit, start, end = (min(int(Decimal(digits)), _FAR) if digits else None for digits in match.groups()[1:])
    window = Window(start=start or 0, end=None if end == _FAR else end)
    if window.end is not None and window.end <= window.start:
        raise UsageError(f"the window {text!r} ends before it starts")
    return match[1], visit, window


def parse_window(
    text: str, operation: Operation, phases: Sequence[str], pilot: Callable[[], Outcome]
) -> Window:
    """`phases` are the whole target's. The pilot is run only if the window could lie outside it."""
    phase, visit, window = split_window(text)
    if phase and phase not in operation.phases:
        raise unknown(f"phase of {operation.name}", phase, operation.phases)
    if not phase and not window.start:
        return window
    length = pilot().cycles
    if phase:
        number = phases.index(phase) + 1
        visits = [int(end - first) for which, first, end in pilot().phases if which == number]
        first, last = (visit, visit) if visit else (1, len(visits))
        if not 1 <= last <= len(visits):
            raise UsageError(
                f"the window {text!r} is outside the run, which is in {phase} {len(visits)} times"
            )
        window = replace(window, phase=number, first_visit=first, last_visit=last)
        length = sum(visits[first - 1 : last])
    if window.start >= length:
        raise UsageError(
            f"the window {text!r} is outside {phase or 'the run'}, which takes {length:,} cycles"
        )
    return window


def window_pieces(
    text: str, length: int, spans: Callable[[], Sequence[tuple[str, int, int]]] = tuple
) -> list[range]:
    """The samples of a stored trace in a window. `spans` finds (phase, first sample, end sample) if need be.

    A phase has a piece for each visit, so what lies between them is left out.
    """
    phase, visit, within = split_window(text)
    pieces = [range(length)]
    if phase and not spans():
        raise UsageError(f"the window {text!r} must be START:END, in samples, as no phases are known here")
    if phase:
        if not (visits := [pieces[0][first:end] for name, first, end in spans() if name == phase]):
            raise unknown("phase of these traces", phase, dict.fromkeys(span[0] for span in spans()))
        pieces = visits[visit - 1 : visit] if visit else visits
    length = sum(map(len, pieces))
    if not (pieces := narrow(pieces, range(length)[within.start : within.end])):
        raise UsageError(f"the window {text!r} holds none of the samples 0:{length}")
    return pieces


def spans_in_window(window: Window, phases: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Rows of (phase, first cycle, end cycle) as (phase, first sample, end sample)."""
    if window.phase is not None:
        edges = accumulate((end - first for first, end in window.spans(phases)), initial=0)
        yield from ((window.phase, *span) for span in pairwise(edges))
        return
    for number, first, end in phases.tolist():
        first, end = max(first, window.start), min(end, window.end or end)
        if first < end:
            yield number, first - window.start, end - window.start
