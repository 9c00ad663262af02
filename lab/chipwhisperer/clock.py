"""The time by which the bench waits: the wall's, unless a modelled or replayed device brings its own."""

import time
from typing import Protocol


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


source: Clock = time


def now() -> float:
    return source.monotonic()


def sleep(seconds: float) -> None:
    source.sleep(seconds)
