"""The loop of differential fault analysis."""

import numpy as np

from sidelab._jit import compiled


@compiled()
def list_column_keys(
    right: np.ndarray, wrong: np.ndarray, spreads: np.ndarray, counts: np.ndarray, solutions: np.ndarray,
    found: np.ndarray,
) -> int:  # fmt: skip
    """Writes `key << 32 | row` for each key of four bytes under which a row's difference is in `spreads`.

    `right` and `wrong` are (row, byte). `solutions[a, b]` are the `counts[a, b]` inputs at which the S-box
    turns the difference a into b. Returns how many there are, even if `found` is too short for them.
    """
    total = 0
    for row in range(len(right)):
        text, (a, b, c, d) = right[row], right[row] ^ wrong[row]
        for index in range(len(spreads)):
            p, q, r, s = spreads[index, 0], spreads[index, 1], spreads[index, 2], spreads[index, 3]
            if counts[a, p] * counts[b, q] * counts[c, r] * counts[d, s] == 0:
                continue
            for i in range(counts[a, p]):
                for j in range(counts[b, q]):
                    low = np.int64(solutions[a, p, i] ^ text[0]) | np.int64(solutions[b, q, j] ^ text[1]) << 8
                    for k in range(counts[c, r]):
                        for m in range(counts[d, s]):
                            high = np.int64(solutions[c, r, k] ^ text[2])
                            high |= np.int64(solutions[d, s, m] ^ text[3]) << 8
                            if total < len(found):
                                found[total] = (high << 16 | low) << 32 | row
                            total += 1
    return total
