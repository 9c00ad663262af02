"""CPA for tables of the form model[known ^ hypothesis], by the Walsh-Hadamard transform.

It takes 2 × 8 additions for each of 256 hypotheses where a matrix product takes 256 multiplications.
"""

import numpy as np
from numba import uint64

from sidelab._jit import compiled
from sidelab.analysis._kernels.sums import BLOCK


@compiled()
def transform(rows: np.ndarray) -> None:
    """In place, down the columns of a flat array of 4^k rows of BLOCK."""
    span = BLOCK
    while span < len(rows):
        for start in range(0, len(rows), 4 * span):
            first, second = rows[start:], rows[start + span :]
            third, fourth = rows[start + 2 * span :], rows[start + 3 * span :]
            for i in range(span):
                a, b = first[i] + second[i], first[i] - second[i]
                c, d = third[i] + fourth[i], third[i] - fourth[i]
                first[i], second[i], third[i], fourth[i] = a + c, b + d, a - c, b - d
        span *= 4


@compiled(fastmath={"contract"})
def correlate_block(
    sums: np.ndarray,
    counts: np.ndarray,
    spectrum: np.ndarray,
    by_hypothesis: np.ndarray,
    by_sample: np.ndarray,
    work: np.ndarray,
    correlation: np.ndarray,
    left: int,
) -> None:
    """Fills BLOCK columns of `correlation` from `left` on. `by_sample` is (centre, mean - centre, scale)."""
    centre, remainder, scale = by_sample[0], by_sample[1], by_sample[2]
    for row in range(len(counts)):
        for i in range(BLOCK):
            centred = sums[row, i] - counts[row] * centre[i]
            work[uint64(row * BLOCK + i)] = centred - counts[row] * remainder[i]
    transform(work)
    for row in range(len(counts)):
        line, factor = work[row * BLOCK :], spectrum[row]
        for i in range(BLOCK):
            line[i] *= factor
    transform(work)
    for row in range(len(counts)):
        line, factor, result = work[row * BLOCK :], by_hypothesis[row], correlation[row, left : left + BLOCK]
        for i in range(len(result)):
            result[i] = min(max(line[i] * factor * scale[i], -1.0), 1.0)
