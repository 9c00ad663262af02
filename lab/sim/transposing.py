"""Between planes and one word for each lane, fast enough for executions of a few cycles."""

import numpy as np

from sidelab._jit import compiled


@compiled()
def transpose_bits(rows: np.ndarray) -> None:
    """In each column of (32, columns), bit i of row j changes places with bit j of row i."""
    half, mask = 16, np.uint32(0x0000FFFF)
    while half:
        shift = np.uint32(half)
        for row in range(32):
            if not row & half:
                low, high = rows[row], rows[row + half]
                for column in range(len(low)):
                    differing = (low[column] >> shift ^ high[column]) & mask
                    low[column] ^= differing << shift
                    high[column] ^= differing
        half >>= 1
        mask = np.uint32(mask ^ mask << np.uint32(half))


def words_as_planes(words: np.ndarray) -> np.ndarray:
    """(lane, word) as the planes of all their bits, lowest first."""
    lanes, count = words.shape
    rows = np.array(words, np.uint32, order="C").reshape(32, -1)
    transpose_bits(rows)
    return rows.reshape(32, lanes // 32, count).transpose(2, 0, 1).reshape(32 * count, -1)


def planes_as_words(planes: np.ndarray) -> np.ndarray:
    """The inverse, with the last word filled up by zeros."""
    count, plane_words = -(-len(planes) // 32), planes.shape[1]
    whole = np.zeros((32 * count, plane_words), np.uint32)
    whole[: len(planes)] = planes
    rows = np.ascontiguousarray(whole.reshape(count, 32, plane_words).transpose(1, 2, 0)).reshape(32, -1)
    transpose_bits(rows)
    return rows.reshape(32 * plane_words, count)


@compiled()
def transpose_pair(planes: np.ndarray, both: np.ndarray) -> None:
    """Fills `both` with each lane's words of the two 32-bit wires in the first 64 planes, side by side."""
    words = planes.shape[1]
    for bit in range(32):
        for word in range(words):
            both[bit, word] = planes[bit, word]
            both[bit, words + word] = planes[32 + bit, word]
    transpose_bits(both)
