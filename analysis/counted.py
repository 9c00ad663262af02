"""A test of two means for counts that have no noise, where a group often does not vary at all."""

import numpy as np

#: A place that fewer executions of a group reach is not tested.
MIN_GROUP = 32


def pooled_t(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """|t| between the two groups along the first axis, over the variance of both together.

    That is the normal form of the permutation test. Unlike Welch's t it is finite, at most √n.
    """
    (n0, n1), (sum0, sum1) = counts.astype(np.float64), sums.astype(np.float64)
    total, n = sum0 + sum1, n0 + n1
    spread = n0 * n1 * (n * (squares[0].astype(np.float64) + squares[1]) - total**2) / np.maximum(n, 1)
    tested = (spread > 0) & (np.minimum(n0, n1) >= MIN_GROUP)
    return np.abs(sum0 * n1 - sum1 * n0) * tested / np.sqrt(np.where(tested, spread, 1))
