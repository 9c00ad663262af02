"""Pearson correlation of traces with each key hypothesis (Brier, Clavier and Olivier, CHES 2004)."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from sidelab.analysis.accumulator import (
    Accumulator,
    checked_traces,
    flattened,
    inverse_root,
    require_same_shape,
)
from sidelab.analysis.class_sums import ClassSums
from sidelab.analysis.moments import PowerSums
from sidelab.analysis.significance import FALSE_ALARM, POWER_QUANTILE, SUSPICION, combine_chances

_BATCH_ROWS = 1024
_FEW = 48
_XOR = np.bitwise_xor.outer(np.arange(256), np.arange(256))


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
        from sidelab.analysis._kernels import sums as kernels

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
                kernels.add_products(*flattened(predicted), self.predictions.pivot, centred, self.products)
            elif guesses <= _FEW:
                centred = np.subtract(predicted, self.predictions.pivot, order="C")
                products = np.zeros((guesses, samples))
                kernels.add_products(*flattened(measured), self.traces.pivot, centred, products)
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


class ClassCpa(ClassSums):
    """For predictions that depend on a trace only through a known class, such as a byte of the plaintext.

    It costs traces × samples to fill, and any table (classes × hypotheses) can be tried on it afterwards.
    """

    def correlation(self, table: np.ndarray, variable: int = 0) -> np.ndarray:
        """Hypotheses × samples. 0 where the sample or the prediction is constant."""
        correlation = np.empty((np.shape(table)[-1], self.samples))
        for _ in self._pieces(table, variable, correlation):
            pass
        return correlation

    def peaks(self, table: np.ndarray, variable: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """As `peaks(self.correlation(...))`, without holding the correlations."""
        found = [(*peaks(piece), start) for start, piece in self._pieces(table, variable)]
        heights = np.array([height for height, _, _ in found])
        places = np.array([place + start for _, place, start in found])
        best = np.abs(heights).argmax(axis=0), np.arange(heights.shape[1])
        return heights[best], places[best]

    def _pieces(
        self, table: np.ndarray, variable: int, whole: np.ndarray | None = None
    ) -> Iterator[tuple[int, np.ndarray]]:
        """The correlations, some samples at a time, with the first of them. They also go into `whole`."""
        table, counts = np.asarray(table), self.counts[variable]
        if table.ndim != 2 or len(table) != len(counts):
            raise ValueError(f"expected a table of {len(counts)} classes × guesses, got {table.shape}")
        if not np.isfinite(table).all():
            raise ValueError("a prediction is not a finite number")
        scale = inverse_root(self.totals.squares())
        weights = counts[counts > 0].astype(np.float64)
        occurring = table if counts.all() else table[counts > 0]
        # Taking a row off first leaves exactly 0 of a constant prediction.
        model = np.subtract(occurring, occurring[0], dtype=np.float64)
        model -= weights @ model / self.count
        by_hypothesis = inverse_root(np.einsum("c,cg,cg->g", weights, model, model))
        if table.shape == _XOR.shape and np.array_equal(table, table[0][_XOR]):
            yield from self._xor_pieces(table[0], variable, by_hypothesis, scale, whole)
            return
        model *= by_hypothesis
        for samples, sums in self.centred(variable):
            sums *= scale[samples]
            piece = model.T @ sums
            yield samples.start, np.clip(piece, -1, 1, out=piece if whole is None else whole[:, samples])

    def _xor_pieces(
        self,
        model: np.ndarray,
        variable: int,
        by_hypothesis: np.ndarray,
        scale: np.ndarray,
        whole: np.ndarray | None,
    ) -> Iterator[tuple[int, np.ndarray]]:
        from sidelab.analysis._kernels.walsh_hadamard import BLOCK, correlate_block, transform

        work = np.repeat(model - np.mean(model, dtype=np.float64), BLOCK).astype(np.float64)
        transform(work)
        spectrum, centre = work[::BLOCK] / len(model), self.totals.centre()
        remainder = self.totals.remainder() / self.count
        by_sample = np.stack([self._in_blocks(values) for values in (centre, remainder, scale)], axis=1)
        counts, rows = self.counts[variable].astype(np.float64), slice(256 * variable, 256 * variable + 256)
        for start in range(0, self.samples, 4 * BLOCK):
            width = min(4 * BLOCK, self.samples - start)
            piece, origin = (np.empty((256, width)), start) if whole is None else (whole, 0)
            for left in range(start, start + width, BLOCK):
                sums, of_block = self.sums[left // BLOCK, rows], by_sample[left // BLOCK]
                correlate_block(sums, counts, spectrum, by_hypothesis, of_block, work, piece, left - origin)
            yield start, piece[:, start - origin :][:, :width]


def peaks(correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each hypothesis's correlation of the largest magnitude, and the sample at which it lies."""
    places = np.abs(correlation).argmax(axis=1)
    return correlation[np.arange(len(places)), places], places


def chance_level(traces: int, tests: int, false_alarm: float = FALSE_ALARM) -> float:
    """The |r| that noise exceeds in any of `tests` places with the probability `false_alarm` at most."""
    from scipy.special import betaincinv

    if traces < 3:
        return 1.0
    return float(np.sqrt(1 - betaincinv((traces - 2) / 2, 0.5, false_alarm / tests)))


def detectable_correlation(traces: int, tests: int) -> float:
    """The correlation that would raise a suspicion nine times in ten."""
    level = chance_level(traces, tests, SUSPICION) if traces > 3 else 1.0
    return float(np.tanh(np.arctanh(level) + POWER_QUANTILE / np.sqrt(traces - 3))) if level < 1 else 1.0


def chance_of(heights: np.ndarray, traces: int, samples: Sequence[int]) -> float:
    """The p-value of one hypothesis's peaks in windows of these sizes (Fisher's method)."""
    from scipy.special import betainc

    if traces < 3:
        return 1.0
    # A few coarse samples fit a few small predictions perfectly far more often than Gaussian noise does.
    tails = np.maximum(betainc((traces - 2) / 2, 0.5, 1 - np.square(heights)), 3.0 ** (2 - min(traces, 600)))
    return combine_chances(np.minimum(tails * np.array(samples), 1))


def joint_chance(expected: np.ndarray) -> float:
    """The p-value of several subkeys' peaks together, from how many as high noise is `expected` to give."""
    return combine_chances(np.maximum(-np.expm1(-expected), 1e-300))
