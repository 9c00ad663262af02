"""Parities of the rows of probing sets. Set s is rows[starts[s] : starts[s + 1]]."""

import numpy as np
from numba import int64, uint64

from sidelab._jit import compiled, popcount
from sidelab.analysis._kernels import PARITY_LANES
from sidelab.analysis._kernels.bit_planes import count_lanes


@compiled()
def describe_rows(planes: np.ndarray, rows: np.ndarray, ones: np.ndarray, digests: np.ndarray) -> None:
    """Each row's ones in each group, and a hash that it shares with its copies and their complements."""
    half = planes.shape[1] >> 1
    for index in range(len(rows)):
        row, digest = planes[rows[index]], uint64(0)
        flip = uint64(0) - (row[0] & uint64(1))
        for group in range(2):
            count = 0
            for word in range(half):
                at = uint64(group * half + word)
                count += int64(popcount(row[at]))
                mixed = (row[at] ^ flip) + at * uint64(0x9E3779B97F4A7C15)
                mixed = (mixed ^ mixed >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
                mixed = (mixed ^ mixed >> uint64(27)) * uint64(0x94D049BB133111EB)
                digest += mixed ^ mixed >> uint64(31)
            ones[index, group] = count
        digests[index] = digest


@compiled()
def count_parities(
    planes: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    skipped: np.ndarray,
    parity: np.ndarray,
    ones: np.ndarray,
) -> None:
    """The ones of each set's XOR in each group, after the `skipped` words. `parity` is working space."""
    half = planes.shape[1] >> 1
    for index in range(len(ones)):
        for group in range(2):
            first, count = group * half + skipped[index], 0
            words = half - skipped[index] if starts[index + 1] > starts[index] else 0
            for word in range(words):
                parity[word] = 0
            for member in range(starts[index], starts[index + 1]):
                row = planes[rows[member]]
                for word in range(words):
                    parity[word] ^= row[uint64(first + word)]
            for word in range(words):
                count += int64(popcount(parity[word]))
            ones[index, group] = count


@compiled()
def _eliminate(
    planes: np.ndarray, rows: np.ndarray, group: int, words: int, matrix: np.ndarray, pivots: np.ndarray
) -> None:
    """Gaussian elimination of [a group's first words | the other's | which rows were summed].

    A row's pivot is a word and a bit in it. The word is 2 × `words` if the row is an affine function of
    earlier ones in both groups, and at least `words` if it is so in the first.
    """
    half, length = planes.shape[1] >> 1, 2 * words + (len(rows) + 63 >> 6)
    for index in range(len(rows)):
        row, line = planes[rows[index]], matrix[index]
        flip = uint64(0) - (row[group * half] & uint64(1))
        for word in range(words):
            line[word] = row[group * half + word] ^ flip
            line[words + word] = row[(1 - group) * half + word] ^ flip
        for word in range(2 * words, length):
            line[word] = 0
        line[2 * words + (index >> 6)] = uint64(1) << uint64(index & 63)
        for earlier in range(index):
            if line[pivots[earlier, 0]] & pivots[earlier, 1]:
                other = matrix[earlier]
                for word in range(length):
                    line[word] ^= other[word]
        word = 0
        while word < 2 * words and not line[word]:
            word += 1
        pivots[index, 0] = word
        pivots[index, 1] = line[word] & (uint64(0) - line[word]) if word < 2 * words else uint64(0)


@compiled()
def _is_constant(planes: np.ndarray, rows: np.ndarray, chosen: np.ndarray, parity: np.ndarray) -> bool:
    """Whether the XOR of the rows whose bits are set in `chosen` is the same in all simulations."""
    for word in range(len(parity)):
        parity[word] = 0
    for index in range(len(rows)):
        if chosen[index >> 6] >> uint64(index & 63) & uint64(1):
            row = planes[rows[index]]
            for word in range(len(parity)):
                parity[word] ^= row[word]
    flip, differences = uint64(0) - (parity[0] & uint64(1)), uint64(0)
    for word in range(len(parity)):
        differences |= parity[word] ^ flip
    return not differences


@compiled()
def find_relations(
    planes: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    prefixes: np.ndarray,
    rank_limit: int,
    matrix: np.ndarray,
    pivots: np.ndarray,
    parity: np.ndarray,
    relations: np.ndarray,
    redundant: np.ndarray,
) -> None:
    """Marks in relations[g] the rows of a parity that is constant in the prefix of group g alone.

    In sets whose rank may be within the limit, also marks the rows that follow from others everywhere.
    """
    for index in range(len(prefixes)):
        start, words = starts[index], prefixes[index]
        members, rank = rows[start : starts[index + 1]], 0
        for group in range(2):
            _eliminate(planes, members, group, words, matrix, pivots)
            best, most, rank = 0, 0, 0
            for at in range(len(members)):
                pivot, broken = np.int64(pivots[at, 0]), 0
                rank += pivot < 2 * words
                if pivot >= words:
                    for word in range(words, 2 * words):
                        broken += int64(popcount(matrix[at, word]))
                if broken > most:
                    best, most = at, broken
            for at in range(len(members) if most else 0):
                relations[group, start + at] = matrix[best, 2 * words + (at >> 6)] >> uint64(
                    at & 63
                ) & uint64(1)
        for at in range(len(members) if rank <= rank_limit else 0):
            if not pivots[at, 1]:
                redundant[start + at] = _is_constant(planes, members, matrix[at][2 * words :], parity)


@compiled(error_model="numpy")
def search_parities(
    planes: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    prefixes: np.ndarray,
    tiles: np.ndarray,
    partial: np.ndarray,
    choice: np.ndarray,
    counts: np.ndarray,
    best: np.ndarray,
) -> None:
    """Of all parities of len(choice) rows, the one that differs most in the groups' first words.

    best[s] gets its places in set s. partial[i] is the XOR of the first i rows of the present choice.
    """
    half, last = planes.shape[1] >> 1, len(choice) - 1
    for index in range(len(prefixes)):
        members, words = rows[starts[index] : starts[index + 1]], prefixes[index]
        width, simulations, record = len(members), 128.0 * words, -1.0
        for at in range(width):
            row, first = (
                planes[members[at]],
                at // PARITY_LANES * 2 * words * PARITY_LANES + at % PARITY_LANES,
            )
            for word in range(words):
                tiles[uint64(first + word * PARITY_LANES)] = row[word]
                tiles[uint64(first + (words + word) * PARITY_LANES)] = row[uint64(half + word)]
        level, choice[0] = 0, -1
        while level >= 0:
            choice[level] += 1
            if choice[level] >= width - last + level:
                level -= 1
                continue
            row, before, parity = planes[members[choice[level]]], partial[level], partial[level + 1]
            for word in range(words):
                parity[word] = before[word] ^ row[word]
            for word in range(words):
                parity[uint64(words + word)] = before[uint64(words + word)] ^ row[uint64(half + word)]
            low = choice[level] + 1
            if level + 1 < last:
                level += 1
                choice[level] = low - 1
                continue
            for tile in range(low // PARITY_LANES, (width + PARITY_LANES - 1) // PARITY_LANES):
                count_lanes(parity, tiles, tile, words, counts)
                for lane in range(PARITY_LANES):
                    both, difference = (
                        counts[0, lane] + counts[1, lane],
                        float(counts[0, lane] - counts[1, lane]),
                    )
                    variance, at = both * (simulations - both) + 1, tile * PARITY_LANES + lane
                    if difference * difference > record * variance and low <= at < width:
                        record, choice[last] = difference * difference / variance, at
                        for place in range(len(choice)):
                            best[index, place] = choice[place]
