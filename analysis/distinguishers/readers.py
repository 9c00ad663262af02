"""Values that are derived from the samples, and that a distinguisher reads as if they were samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sidelab.analysis.distinguishers.base import SampleReader, spans
from sidelab.analysis.distinguishers.passes import Finish, Join, Labels, Sums, side_by_side
from sidelab.analysis.distinguishers.subkeys import cut_rows
from sidelab.analysis.models import predicted_rows

HELD_BYTES = 256 << 20


class DerivedReader(ABC):
    """A `SampleReader` of so few values a trace that one core sums them."""

    samples: int
    count: int

    @abstractmethod
    def at_points(self, rows: range, points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]: ...

    def batches(
        self, rows: range, samples: range | np.ndarray, most_rows: int = 1 << 16
    ) -> Iterator[tuple[slice, np.ndarray]]:
        for some, values in self.at_points(rows, np.array(samples)):
            for part in cut_rows(range(some.start, some.stop), most_rows):
                yield part, values[part.start - some.start : part.stop - some.start]

    def columns(self, count: int, points: np.ndarray) -> np.ndarray:
        return np.vstack([values for _, values in self.at_points(range(count), points)])

    def expect_columns(self) -> None:  # noqa: B027 - its values are few
        pass

    def centred(self, count: int, samples: range) -> np.ndarray:
        values = self.columns(count, np.array(samples))
        return values - values.mean(axis=0, dtype=np.float64)

    def statistic(
        self,
        new: Callable[[int], Sums],
        labels: Labels,
        samples: range,
        finish: Finish[Sums],
        counts: Sequence[int] | None = None,
        most_rows: int = 1 << 16,
        join: Join = side_by_side,
    ) -> list[np.ndarray]:
        sums, found = new(len(samples)), []
        for span in spans(counts or [self.count]):
            for rows, values in self.batches(span, samples, most_rows):
                sums.update(values, predicted_rows(labels, rows))
            found.append(join([finish(sums, samples)]))
        return found

    def summed(
        self, new: Callable[[], Sums], labels: Labels, samples: range | np.ndarray, count: int | None = None
    ) -> Sums:
        sums = new()
        for rows, values in self.batches(range(count or self.count), samples, 1 << 12):
            sums.update(values, predicted_rows(labels, rows))
        return sums

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(map(function, items))


class ArrayReader(DerivedReader):
    def __init__(self, values: np.ndarray) -> None:
        self._values, (self.count, self.samples) = values, values.shape

    def at_points(self, rows: range, points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        some = slice(rows.start, rows.stop)
        yield some, self._values[some, points]


class ProductReader(DerivedReader):
    """Value i is the centred product of pair i of the samples."""

    def __init__(self, reader: SampleReader, count: int, means: np.ndarray, pairs: Any = ()) -> None:
        self._reader, self.count, self._means = reader, count, means
        self.pairs, self.samples = np.reshape(pairs, (-1, 2)).astype(np.int64), len(pairs)
        self._points, self._held = np.empty(0, np.int64), np.empty(0)

    def append(self, pairs: np.ndarray) -> range:
        self.pairs, self.samples = np.vstack([self.pairs, pairs]), self.samples + len(pairs)
        return range(self.samples - len(pairs), self.samples)

    def centred_factor(self, point: int, count: int) -> np.ndarray:
        """The second sample of a pair in the first traces, in units of its deviation."""
        sample, batches = self.pairs[point, 1], self._read(range(count), self.pairs[point, None])
        values = np.concatenate([traces[:, np.searchsorted(held, sample)] for _, traces, held in batches])
        return (values - self._means[sample]) / (values.std() or 1)

    def at_points(self, rows: range, points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for some, traces, held in self._read(rows, self.pairs[points]):
            first, second = (
                traces[:, np.searchsorted(held, samples)] - self._means[samples]
                for samples in self.pairs[points].T
            )
            yield some, np.multiply(first, second, out=first)

    def _read(self, rows: range, pairs: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Batches that hold the pairs' samples, with the numbers of all that they hold."""
        if not np.isin(pairs, self._points).all():
            if 4 * self.count * len(points := np.unique(self.pairs)) > HELD_BYTES:
                points = np.unique(pairs)
                yield from ((*batch, points) for batch in self._reader.at_points(rows, points))
                return
            self._points, self._held = points, self._reader.columns(self.count, points)
        for some in cut_rows(rows, max(1, (1 << 20) // len(pairs))):
            yield some, self._held[some], self._points
