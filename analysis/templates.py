"""Gaussian templates with one pooled covariance, in the subspace of linear discriminant analysis.

After Choudary and Kuhn, "Efficient Template Attacks", CARDIS 2013.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from sidelab.analysis.accumulator import LOOPS, Accumulator, checked_traces, inverse_root, require_finite
from sidelab.analysis.class_sums import ClassSums

MAX_SAMPLES = 4096
_BATCH_ROWS = 4096
# A share of each sample's variance that counts as noise, so that noiseless and repeated samples do no harm.
_RIDGE = 1e-9


@dataclass(frozen=True)
class Templates:
    origin: np.ndarray
    #: Samples × dimensions. Noise has unit variance in each dimension.
    projection: np.ndarray
    #: Classes × dimensions.
    means: np.ndarray
    #: Whether each class occurred in profiling.
    profiled: np.ndarray

    @property
    def dimensions(self) -> int:
        return self.means.shape[1]

    def project(self, traces: np.ndarray) -> np.ndarray:
        traces = checked_traces(traces, len(self.origin))
        require_finite(traces)
        return (traces - self.origin) @ self.projection

    def log_likelihoods(self, traces: np.ndarray) -> np.ndarray:
        """Traces × classes, up to a constant for each trace. -inf for a class that was not profiled."""
        return self.of_projected(self.project(traces))

    def of_projected(self, projected: np.ndarray) -> np.ndarray:
        scores = projected @ self.means.T - np.square(self.means).sum(axis=1) / 2
        return np.where(self.profiled, scores, -np.inf)

    def classify(self, traces: np.ndarray) -> np.ndarray:
        return self.log_likelihoods(traces).argmax(axis=1)


class TemplateBuilder(Accumulator):
    state = ("products",)
    inner: ClassVar = {"sums": ClassSums}

    def __init__(self, classes: int, samples: int) -> None:
        if samples > MAX_SAMPLES:
            raise ValueError(
                f"templates take at most {MAX_SAMPLES} samples, not {samples}; choose points first"
            )
        self.sums = ClassSums(classes, samples)
        #: Σ (x - pivot)(x - pivot)ᵀ.
        self.products = np.zeros((samples, samples))

    def update(self, traces: np.ndarray, labels: np.ndarray) -> Self:
        self.sums.update(traces, labels)
        for top in range(0, len(traces), _BATCH_ROWS):
            centred = traces[top : top + _BATCH_ROWS] - self.sums.totals.pivot
            self.products += centred.T @ centred
        return self

    def merge(self, other: Self) -> Self:
        self.sums.merge(other.sums)
        self.products += other._moved(self.sums.totals.pivot - other.sums.totals.pivot)
        return self

    def templates(self, dimensions: int | None = None) -> Templates:
        """Keeps the `dimensions` directions that separate the classes best.

        By default, those in which the class means spread more than the noise in their estimates explains.
        """
        totals, profiled = self.sums.totals, self.sums.counts[0] > 0
        counts = self.sums.counts[0, profiled]
        freedom = totals.count - len(counts)
        if len(counts) < 2:
            raise ValueError("profiling needs traces of at least two classes")
        if freedom < totals.samples:
            raise ValueError(
                f"{len(counts)} classes and {totals.samples} samples need at least "
                f"{len(counts) + totals.samples} profiling traces, not {totals.count}"
            )
        if dimensions is not None and dimensions < 1:
            raise ValueError(f"the dimensions must be at least 1, not {dimensions}")
        means = self.sums.centred_means()
        within = self._moved(totals.centre()) - (means.T * counts) @ means
        scale = inverse_root(totals.squares())
        variances, axes = np.linalg.eigh(within * np.outer(scale, scale))
        whitening = scale[:, None] * axes * np.sqrt(freedom / np.maximum(variances, _RIDGE))
        spread = np.sqrt(counts)[:, None] * (means - counts @ means / totals.count) @ whitening
        _, strengths, directions = np.linalg.svd(spread, full_matrices=False)
        if dimensions is None:
            # The largest singular value of a matrix of unit noise (Marchenko and Pastur).
            dimensions = max(1, int((strengths > np.sqrt(len(counts)) + np.sqrt(totals.samples)).sum()))
        projection = whitening @ directions[: min(dimensions, len(counts) - 1)].T
        projected = np.zeros((len(profiled), projection.shape[1]))
        projected[profiled] = means @ projection
        return Templates(totals.pivot + totals.centre(), projection, projected, profiled)

    def _moved(self, shift: np.ndarray) -> np.ndarray:
        first, count = self.sums.totals.sums[0], self.sums.count
        return self.products - np.outer(shift, first) - np.outer(first - count * shift, shift)


def class_of(lowest: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For classes that each take the values from their `lowest` up to the next one's. The ends are open."""
    return np.searchsorted(lowest[1:], values, side="right")


def hypothesis_likelihoods(
    log_likelihoods: np.ndarray, lowest: np.ndarray, predictions: np.ndarray
) -> np.ndarray:
    """For each hypothesis, the sum over traces of the log-likelihood of the class that it predicts."""
    if predictions.dtype == np.uint8:
        tables, indices = log_likelihoods[:, class_of(lowest, np.arange(256))], predictions
    else:
        tables, indices = log_likelihoods, class_of(lowest, predictions)
    total = np.zeros(predictions.shape[1])
    LOOPS.add_looked_up(np.ascontiguousarray(tables), np.ascontiguousarray(indices), total)
    return total
