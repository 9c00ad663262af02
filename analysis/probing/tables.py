"""Tests on contingency tables: of a narrow set's values, and of a wide set's hashes and Hamming weights."""

import numpy as np

from sidelab.analysis._kernels import PLANE_WORDS, VALUE_BITS
from sidelab.analysis._kernels.machine_code import Loops
from sidelab.analysis.probing import bounds
from sidelab.analysis.probing.sets import Sets

_loops = Loops("sidelab.analysis._kernels.probing_tables")
#: Larger tables leave the processor's cache.
_MOST_BITS, _FEWEST_BITS = 18, 8


def table_bits(planes: np.ndarray) -> int:
    """The widest set whose values are tabulated: about one cell for each simulation of a group."""
    return min(_MOST_BITS, max(_FEWEST_BITS, (32 * planes.shape[1]).bit_length() - 1))


def compare_values(planes: np.ndarray, sets: Sets, log_level: float) -> tuple[np.ndarray, np.ndarray]:
    """Each set's least log p of three tests, and the statistical distance that would reach the level."""
    size, summaries = 32 * planes.shape[1], np.zeros((len(sets.widths), 5))
    table = np.empty((2, 1 << sets.widths.max()), np.int32)
    _loops.tabulate_values(planes, *sets, _piece(), np.empty(64 * PLANE_WORDS, np.uint32), table, summaries)
    log_p = np.minimum(_bound(summaries, size), bounds.bound_parities(summaries[:, 4], sets.widths, size))
    return log_p, bounds.detectable_distance(log_level, summaries[:, 1], summaries[:, 2], size)


def compare_digests(planes: np.ndarray, sets: Sets) -> np.ndarray:
    """Each set's least log p of four tests."""
    bits, summaries = table_bits(planes), np.zeros((len(sets.widths), 2, 4))
    tables = np.empty((2, 1 << bits), np.int32), np.empty((2, sets.widths.max() + 1), np.int32)
    work = np.zeros((3, 64 * PLANE_WORDS), np.uint32)
    _loops.tabulate_digests(planes, *sets, bits, _piece(), work, *tables, summaries)
    return _bound(summaries, 32 * planes.shape[1]).min(axis=1)


def _piece() -> np.ndarray:
    return np.zeros((VALUE_BITS, PLANE_WORDS), np.uint64)


def _bound(summaries: np.ndarray, size: int) -> np.ndarray:
    statistic, cells, largest = summaries[..., 0], summaries[..., 1], summaries[..., 3]
    return np.minimum(bounds.bound_table(statistic, cells, size), bounds.bound_largest_cell(largest, cells))
