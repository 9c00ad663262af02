"""Upper bounds on log p that hold at any count, and the effects that pass them nine times in ten.

Without a leak, every division of the simulations into two equal groups is equally likely, whatever values
were seen. All bounds are on that chance. `size` is the number of simulations in one group.
"""

import numpy as np

from sidelab.analysis.significance import POWER_QUANTILE

Numbers = np.ndarray | float


def bound_event(ones: np.ndarray, size: Numbers) -> np.ndarray:
    """For an event that happened ones[:, g] times in group g, by Serfling's inequality."""
    total = ones.sum(axis=1)
    rarer = np.maximum(1, np.minimum(total, 2 * size - total))
    variance = rarer * (1 - (rarer - 1) / (2 * size))
    return np.log(2) - np.square(ones[:, 0] - ones[:, 1], dtype=float) / (2 * variance)


def bound_parities(difference: np.ndarray, bits: np.ndarray, size: int) -> np.ndarray:
    """For the largest difference among all parities of so many bits: `bound_event` at its widest."""
    return (bits + 1) * np.log(2) - difference**2 / (size + 2)


def bound_largest_cell(term: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For the largest d²/t of a table, which shows a rare value that only one group takes."""
    return np.log(2 * np.maximum(cells, 1)) - term / 2


def bound_table(statistic: np.ndarray, cells: np.ndarray, size: int) -> np.ndarray:
    """For Pearson's Σ d²/t over the cells with t > 1.

    If coins chose the groups, the terms would be independent, each with a moment-generating function below
    that of χ² with one degree. So Chernoff's bound for χ² holds, however sparse the table.
    """
    ratio = np.maximum(1, statistic / np.maximum(cells, 1))
    return _log_balance(size) - cells * (ratio - 1 - np.log(ratio)) / 2


def detectable_bias(log_level: Numbers, size: Numbers) -> np.ndarray:
    """The difference in an event's probability that takes `bound_event` below the level."""
    return (np.sqrt(2 * (np.log(2) - log_level)) + POWER_QUANTILE) / np.sqrt(2 * size)


def detectable_distance(log_level: float, cells: np.ndarray, singletons: np.ndarray, size: int) -> np.ndarray:
    """The statistical distance that takes `bound_table` below the level, however it is spread."""
    nats = _log_balance(size) - log_level
    margin = 2 * np.sqrt(cells * nats) + 2 * nats
    # Solves excess = margin + quantile × √(2 cells + 4 excess), the deviation of a noncentral χ².
    square = POWER_QUANTILE**2
    excess = margin + 2 * square + np.sqrt(square * (4 * square + 4 * margin + 2 * cells))
    # A cell's first simulation tells nothing, and values that were seen once could hide all their mass.
    return singletons / (2 * size) + np.sqrt(excess / np.maximum(1, 2 * size - cells - singletons))


def _log_balance(size: int) -> float:
    """Coins give two equal groups with a chance of at least 1 / √(π (size + ½))."""
    return float(np.log(np.pi * (size + 0.5)) / 2)
