"""Pearson correlation of traces with each key hypothesis (Brier, Clavier and Olivier, CHES 2004)."""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import ClassVar, Self

import numpy as np

from sidelab.analysis._kernels import BLOCK, TILE_WIDTH
from sidelab.analysis._kernels.machine_code import Loops
from sidelab.analysis.accumulator import (
    LOOPS,
    Accumulator,
    checked_traces,
    flattened,
    inverse_root,
    require_same_shape,
)
from sidelab.analysis.class_sums import ClassSums
from sidelab.analysis.moments import PowerSums
from sidelab.analysis.significance import FALSE_ALARM, POWER_QUANTILE, SUSPICION, combine_chances
from sidelab.analysis.tails import beta_cdf, beta_quantile

_BATCH_ROWS = 1024
_FEW = 48
_TRANSFORM = Loops("sidelab.analysis._kernels.walsh_hadamard")
_XOR = np.bitwise_xor.outer(np.arange(256), np.arange(256))
_HADAMARD = reduce(np.kron, [np.array([[1.0, 1], [1, -1]])] * 8)


class Cpa(Accumulator):
    """For any predictions. It costs traces × hypotheses × samples."""

    state = ("products",)
    inner: ClassVar = {"traces": PowerSums, "predictions": PowerSums}

    def __init__(self, guesses: int, samples: int) -> None:
        self.traces, self.predictions = PowerSums(samples), PowerSums(guesses)
        #: Samples × hypotheses: Σ (trace - its pivot) × (prediction - its pivot).
        self.products = np.zeros((samples, guesses))

    def update(self, traces: np.ndarray, predictions: np.ndarray) -> Self:
        """`predictions` is traces × hypotheses."""
        samples, guesses = self.products.shape
        checked, predictions = checked_traces(traces, samples), np.asarray(predictions)
        if predictions.shape != (len(checked), guesses) or predictions.dtype.kind not in "biuf":
            raise ValueError(
                f"expected {len(checked)} × {guesses} real predictions, "
                f"got {predictions.dtype} of shape {predictions.shape}"
            )
        if predictions.dtype.kind == "f" and not np.isfinite(predictions).all():
            raise ValueError("a prediction is not a finite number")
        self.traces.update(traces)
        self.predictions.update(predictions)
        for top in range(0, len(checked), _BATCH_ROWS):
            rows = slice(top, top + _BATCH_ROWS)
            measured, predicted = checked[rows], checked_traces(predictions[rows])
            if samples <= _FEW:
                centred = np.subtract(measured, self.traces.pivot, order="C")
                _add_products(predicted, self.predictions.pivot, centred, self.products)
            elif guesses <= _FEW:
                centred = np.subtract(predicted, self.predictions.pivot, order="C")
                products = np.zeros((guesses, samples))
                _add_products(measured, self.traces.pivot, centred, products)
                self.products += products.T
            else:
                self.products += (measured - self.traces.pivot).T @ (predicted - self.predictions.pivot)
        return self

    def merge(self, other: Self) -> Self:
        require_same_shape(self.products, other.products)
        self.traces.merge(other.traces)
        self.predictions.merge(other.predictions)
        shifts = self.traces.pivot - other.traces.pivot, self.predictions.pivot - other.predictions.pivot
        self.products += other._moved(*shifts)
        return self

    def correlation(self) -> np.ndarray:
        """Hypotheses × samples. 0 where the sample or the prediction is constant."""
        covariance = self._moved(self.traces.centre(), self.predictions.centre())
        covariance -= np.outer(self.traces.remainder() / self.traces.count, self.predictions.remainder())
        covariance *= inverse_root(self.traces.squares())[:, None]
        covariance *= inverse_root(self.predictions.squares())
        return np.clip(covariance, -1, 1, out=covariance).T

    def _moved(self, trace_shift: np.ndarray, prediction_shift: np.ndarray) -> np.ndarray:
        left = np.stack([trace_shift, self.traces.sums[0] - self.traces.count * trace_shift], axis=1)
        return self.products - left @ np.stack([self.predictions.sums[0], prediction_shift])


def _add_products(wide: np.ndarray, pivot: np.ndarray, centred: np.ndarray, sums: np.ndarray) -> None:
    LOOPS.add_products(*flattened(wide), pivot, centred, np.zeros((8, TILE_WIDTH)), sums)


class Table:
    """Classes × hypotheses, with what `ClassCpa` works out of it. That serves all strips of the samples."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.asarray(values)
        if not np.isfinite(self.values).all():
            raise ValueError("a prediction is not a finite number")
        self._latest: tuple[np.ndarray, np.ndarray] | None = None

    @cached_property
    def is_xor(self) -> bool:
        """Whether it has the form model[known ^ hypothesis]."""
        return self.values.shape == _XOR.shape and np.array_equal(self.values, self.values[0][_XOR])

    def weighed(self, counts: np.ndarray) -> np.ndarray:
        """For so many traces in each class: the rows that occur, standardized, or the transform's input."""
        if (latest := self._latest) is None or not np.array_equal(latest[0], counts):
            latest = self._latest = counts.copy(), self._weighed(counts)
        return latest[1]

    def _weighed(self, counts: np.ndarray) -> np.ndarray:
        weights = counts[counts > 0].astype(np.float64)
        occurring = self.values if counts.all() else self.values[counts > 0]
        # Taking a row off first leaves exactly 0 of a constant prediction.
        model = np.subtract(occurring, occurring[0], dtype=np.float64)
        model -= weights @ model / weights.sum()
        by_hypothesis = inverse_root(np.einsum("c,cg,cg->g", weights, model, model))
        if not self.is_xor:
            return np.multiply(model, by_hypothesis, out=model)
        centred = self.values[0] - np.mean(self.values[0], dtype=np.float64)
        return np.stack([counts, _HADAMARD @ centred / len(centred), by_hypothesis])


class ClassCpa(ClassSums):
    """For predictions that depend on a trace only through a known class, such as a byte of the plaintext.

    It costs traces × samples to fill, and any table (classes × hypotheses) can be tried on it afterwards.
    """

    def correlation(self, table: np.ndarray | Table, variable: int = 0) -> np.ndarray:
        """Hypotheses × samples. 0 where the sample or the prediction is constant."""
        table = self._checked(table)
        correlation = np.empty((table.values.shape[1], self.samples))
        if table.is_xor:
            self._transform(table, variable, correlation)
        else:
            for samples, piece in self._pieces(table, variable):
                correlation[:, samples] = piece
        return correlation

    def peaks(self, table: np.ndarray | Table, variable: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """As `peaks(self.correlation(...))`, without holding the correlations."""
        if (table := self._checked(table)).is_xor:
            heights, places = self._transform(table, variable, np.empty((0, 0)))
            return heights, places.astype(np.int64)
        found = [(*peaks(piece), samples.start) for samples, piece in self._pieces(table, variable)]
        heights = np.array([height for height, _, _ in found])
        places = np.array([place + start for _, place, start in found])
        best = np.abs(heights).argmax(axis=0), np.arange(heights.shape[1])
        return heights[best], places[best]

    def _checked(self, table: np.ndarray | Table) -> Table:
        table, classes = table if isinstance(table, Table) else Table(table), self.counts.shape[1]
        if table.values.ndim != 2 or len(table.values) != classes:
            raise ValueError(f"expected a table of {classes} classes × guesses, got {table.values.shape}")
        return table

    def _by_sample(self) -> np.ndarray:
        """For each block: the centre, the mean's distance from that, and the scale, for all variables."""
        if getattr(self, "_known_at", None) != self.count:
            totals = self.totals
            rows = totals.centre(), totals.remainder() / self.count, inverse_root(totals.squares())
            self._known_at, self._known = self.count, np.stack(list(map(self._in_blocks, rows)), axis=1)
        return self._known

    def _pieces(self, table: Table, variable: int) -> Iterator[tuple[slice, np.ndarray]]:
        scale, model = self._by_sample()[:, 2].ravel(), table.weighed(self.counts[variable])
        for samples, sums in self.centred(variable):
            sums *= scale[samples]
            piece = model.T @ sums
            yield samples, np.clip(piece, -1, 1, out=piece)

    def _transform(self, table: Table, variable: int, correlation: np.ndarray) -> np.ndarray:
        by_sample, by_row = self._by_sample(), table.weighed(self.counts[variable])
        found, scratch = np.zeros((2, 256)), np.empty((2, 256, BLOCK))
        first = 256 * range(len(self.counts))[variable]
        _TRANSFORM.correlate(self.sums, first, by_row, by_sample, self.samples, scratch, correlation, found)
        return found


def peaks(correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each hypothesis's correlation of the largest magnitude, and the sample at which it lies."""
    places = np.abs(correlation).argmax(axis=1)
    return correlation[np.arange(len(places)), places], places


def chance_level(traces: int, tests: int, false_alarm: float = FALSE_ALARM) -> float:
    """The |r| that noise exceeds in any of `tests` places with the probability `false_alarm` at most."""
    if traces < 3:
        return 1.0
    return float(np.sqrt(1 - beta_quantile((traces - 2) / 2, 0.5, false_alarm / tests)))


def detectable_correlation(traces: int, tests: int) -> float:
    """The correlation that would raise a suspicion nine times in ten."""
    level = chance_level(traces, tests, SUSPICION) if traces > 3 else 1.0
    return float(np.tanh(np.arctanh(level) + POWER_QUANTILE / np.sqrt(traces - 3))) if level < 1 else 1.0


def chance_of(heights: np.ndarray, traces: int, samples: Sequence[int]) -> float:
    """The p-value of one hypothesis's peaks in windows of these sizes (Fisher's method)."""
    if traces < 3:
        return 1.0
    # A few coarse samples fit a few small predictions perfectly far more often than Gaussian noise does.
    tails = np.maximum(beta_cdf((traces - 2) / 2, 0.5, 1 - np.square(heights)), 3.0 ** (2 - min(traces, 600)))
    return combine_chances(np.minimum(tails * np.array(samples), 1))


def joint_chance(expected: np.ndarray) -> float:
    """The p-value of several subkeys' peaks together, from how many as high noise is `expected` to give."""
    return combine_chances(np.maximum(-np.expm1(-expected), 1e-300))
