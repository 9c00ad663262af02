"""Contingency tables of probing sets, and their statistics. Set s is rows[starts[s] : starts[s + 1]]."""

import numpy as np
from numba import int32, uint32, uint64

from sidelab._jit import compiled, popcount
from sidelab.analysis._kernels import PLANE_WORDS, VALUE_BITS
from sidelab.analysis._kernels.bit_planes import STEP, transpose


@compiled()
def _transpose_piece(
    planes: np.ndarray, rows: np.ndarray, first: int, words: int, piece: np.ndarray, values: np.ndarray
) -> int:
    """Returns how many values it made. Those that pad the last step are zero; high bits are stale."""
    steps = (words + STEP - 1) // STEP
    for bit in range(len(rows)):
        source, target = planes[rows[bit]], piece[bit]
        if words == PLANE_WORDS:
            for word in range(PLANE_WORDS):
                target[word] = source[uint64(first + word)]
        else:
            for word in range(steps * STEP):
                target[word] = source[uint64(first + word)] if word < words else uint64(0)
    for step in range(steps):
        transpose(piece, values, step)
    return 64 * STEP * steps


@compiled(fastmath=True)
def _summarize(table: np.ndarray, cells: int, summary: np.ndarray) -> None:
    """Σ d²/t, the cells with t > 1, those with t = 1, and the largest d²/t.

    A cell's t is the sum of its two counts, and d their difference, which is left in the first group's.
    """
    fixed, random = table[0], table[1]
    total, occupied, singletons, largest = 0.0, 0, 0, np.int32(0)
    for cell in range(cells):
        both, difference = int32(fixed[cell] + random[cell]), int32(fixed[cell] - random[cell])
        term = np.float64(difference) * np.float64(difference) / max(np.float64(both), 1.0)
        total += term
        occupied += both > 0
        singletons += both == 1
        largest = max(largest, np.int32(term))
        fixed[cell] = difference
    summary[0], summary[1] = total - singletons, occupied - singletons
    summary[2], summary[3] = singletons, largest


@compiled()
def _clear(counts: np.ndarray, cells: int) -> None:
    for cell in range(cells):
        counts[cell] = 0


@compiled()
def _largest_parity(table: np.ndarray, bits: int) -> int:
    """The Walsh-Hadamard transform of the differences holds twice the difference of every parity."""
    half = (1 << bits) >> 1
    for stage in range(bits):
        source, target = table[stage & 1], table[~stage & 1]
        for cell in range(half):
            even, odd = source[uint64(2 * cell)], source[uint64(2 * cell + 1)]
            target[cell], target[uint64(half + cell)] = even + odd, even - odd
    spectrum, largest = table[bits & 1], int32(0)
    for cell in range(1 << bits):
        largest = max(largest, int32(abs(spectrum[cell])))
    return int(largest) >> 1


@compiled()
def tabulate_values(
    planes: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    piece: np.ndarray,
    values: np.ndarray,
    table: np.ndarray,
    summaries: np.ndarray,
) -> None:
    """For each set, the summary of its joint values' table, and then the largest difference of a parity."""
    half = planes.shape[1] >> 1
    for index in range(len(summaries)):
        members = rows[starts[index] : starts[index + 1]]
        cells = 1 << len(members)
        for group in range(2):
            counts, mask = table[group], uint32(cells - 1)
            _clear(counts, cells)
            for first in range(0, half, PLANE_WORDS):
                words = min(PLANE_WORDS, half - first)
                made = _transpose_piece(planes, members, group * half + first, words, piece, values)
                for eighth in range(made >> 3):
                    for at in range(8):
                        counts[uint64(values[uint64(8 * eighth + at)] & mask)] += 1
                counts[0] -= made - 64 * words
        _summarize(table, cells, summaries[index])
        summaries[index, 4] = _largest_parity(table, len(members))


@compiled()
def tabulate_digests(
    planes: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    bits: int,
    piece: np.ndarray,
    work: np.ndarray,
    by_hash: np.ndarray,
    by_weight: np.ndarray,
    summaries: np.ndarray,
) -> None:
    """For each set, the summaries of two tables: of a hash of its values to `bits`, and of their weights."""
    half = planes.shape[1] >> 1
    values, hashes, weights = work[0], work[1], work[2]
    for index in range(len(summaries)):
        start, stop = starts[index], starts[index + 1]
        for group in range(2):
            hash_counts, weight_counts, shift = by_hash[group], by_weight[group], uint32(32 - bits)
            _clear(hash_counts, 1 << bits)
            _clear(weight_counts, stop - start + 1)
            for first in range(0, half, PLANE_WORDS):
                words, made = min(PLANE_WORDS, half - first), 0
                for low in range(start, stop, VALUE_BITS):
                    members = rows[low : min(stop, low + VALUE_BITS)]
                    made = _transpose_piece(planes, members, group * half + first, words, piece, values)
                    mask, earlier = uint32((1 << len(members)) - 1), uint32(0 if low == start else 0xFFFFFFFF)
                    for at in range(made):
                        value = uint32(values[at] & mask)
                        weights[at] = uint32(weights[at] & earlier) + uint32(popcount(value))
                        mixed = uint32(uint32(hashes[at] & earlier ^ value) * uint32(0x9E3779B1))
                        hashes[at] = uint32(mixed ^ mixed >> uint32(15)) * uint32(0x85EBCA6B)
                for quarter in range(made >> 2):
                    for at in range(4):
                        hash_counts[uint64(hashes[uint64(4 * quarter + at)] >> shift)] += 1
                        weight_counts[uint64(weights[uint64(4 * quarter + at)])] += 1
                hash_counts[0] -= made - 64 * words
                weight_counts[0] -= made - 64 * words
        _summarize(by_hash, 1 << bits, summaries[index, 0])
        _summarize(by_weight, stop - start + 1, summaries[index, 1])
