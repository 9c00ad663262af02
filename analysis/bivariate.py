"""Welch's t-test of the centred products of all pairs of samples (Schneider and Moradi, CHES 2015)."""

from typing import Self

import numpy as np

from sidelab.analysis.accumulator import Accumulator, checked_labels, checked_traces, require_same_shape

#: `float32` sums no more traces than this, which keeps its rounding far below their noise.
_BATCH_ROWS = 2048
#: A product's variance is known to this share of its mean square.
_ROUNDING = 1e-5


class BivariateTTest(Accumulator):
    """Pairs the samples `left` with the samples `right`, by default all with all, by matrix products.

    It is the second pass over the traces: `means` is groups × samples, and `scales` is about 1 / each
    sample's deviation.
    """

    state = ("means", "scales", "left", "right", "counts", "sums")

    def __init__(
        self,
        means: np.ndarray,
        scales: np.ndarray,
        left: np.ndarray | None = None,
        right: np.ndarray | None = None,
    ) -> None:
        self.means, self.scales, self.counts = means, scales, np.zeros(2, np.int64)
        self.left = np.arange(len(scales)) if left is None else left
        self.right = self.left if right is None else right
        #: Groups × (Σ product, Σ product²) × left × right.
        self.sums = np.zeros((2, 2, len(self.left), len(self.right)))

    def update(self, traces: np.ndarray, groups: np.ndarray) -> Self:
        traces, groups = checked_traces(traces, len(self.scales)), checked_labels(groups, len(traces), 2)
        same = np.array_equal(self.left, self.right)
        for group, (products, squares) in enumerate(self.sums):
            rows = np.flatnonzero(groups == group)
            self.counts[group] += len(rows)
            for top in range(0, len(rows), _BATCH_ROWS):
                centred = traces[rows[top : top + _BATCH_ROWS]] - self.means[group]
                values = np.multiply(centred, self.scales, out=centred).astype(np.float32)
                left = values.take(self.left, axis=1)
                right = left if same else values.take(self.right, axis=1)
                products += left.T @ right
                left *= left
                squares += left.T @ (left if same else np.square(right, out=right))
        return self

    def merge(self, other: Self) -> Self:
        require_same_shape(self.sums, other.sums)
        self.counts += other.counts
        self.sums += other.sums
        return self

    def statistic(self) -> np.ndarray:
        """Left × right, group 0 less group 1. For groups of equal size it is Welch's t.

        Products have long tails, of which a small group may have drawn none. So each variance is also tried
        with the other group's count, and the larger error holds.
        """
        counts = self.counts[:, None, None]
        means, squares = self.sums[:, 0] / counts, self.sums[:, 1] / counts
        variances = np.maximum(squares - means**2, _ROUNDING * squares + 1e-30)
        own, swapped = ((variances / (each - 1)).sum(axis=0) for each in (counts, counts[::-1]))
        return (means[0] - means[1]) / np.sqrt(np.maximum(own, swapped))
