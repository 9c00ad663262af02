"""The passes over all traces that a reader does for a statistic, with whatever workers it has."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

#: An `Accumulator` with `update(traces, labels)`.
Sums = TypeVar("Sums", bound=Any)
#: One row for each trace, or a function that gives some of those rows.
Labels = np.ndarray | Callable[[slice], np.ndarray]
#: What is wanted of the sums of a strip of samples. It must leave them as they are.
Finish = Callable[[Sums, range], np.ndarray]
#: Makes one array of those of neighbouring strips. It also gets arrays that it has made.
Join = Callable[[Sequence[np.ndarray]], np.ndarray]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def side_by_side(strips: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(strips, axis=-1)


class PassReader(Protocol):
    """`new` travels to other machines, so it must pickle. `finish` and `function` run in threads."""

    def statistic(
        self,
        new: Callable[[int], Sums],
        labels: Labels,
        samples: range,
        finish: Finish[Sums],
        counts: Sequence[int] | None = None,
        most_rows: int = ...,
        join: Join = ...,
    ) -> list[np.ndarray]:
        """A statistic of single samples, after each of the rising `counts` of traces, by default all.

        The samples are cut into strips, each with the sums that `new` makes for its width.
        """

    def summed(
        self, new: Callable[[], Sums], labels: Labels, samples: range | np.ndarray, count: int | None = None
    ) -> Sums:
        """The sums of the first `count` traces, by default all, in a window or at some rising samples."""

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """In order, on all cores of this machine."""
