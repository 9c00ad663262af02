"""Leakage of public data, which correlates with wrong key hypotheses too ("ghost peaks").

It is modelled as any weighted sum of the bits of some public bytes: traces × bytes.
"""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from sidelab.analysis.significance import FALSE_ALARM, SUSPICION
from sidelab.analysis.snr import Snr
from sidelab.analysis.tails import beta_cdf

_ROWS_AT_ONCE = 1 << 14
_LINEAR_ROWS = 1024
# Directions of the bits' scatter matrix that are weaker than this are rounding.
_RANK_TOLERANCE = 1e-10


class PublicFit:
    """Least squares on a constant and the public bits."""

    def __init__(self, public: np.ndarray) -> None:
        self._public = public
        self._batches = [slice(top, top + _ROWS_AT_ONCE) for top in range(0, len(public), _ROWS_AT_ONCE)]
        scatter = sum(bits.T @ bits for bits in map(self._bits, self._batches))
        self._inverse = np.linalg.pinv(scatter, _RANK_TOLERANCE, hermitian=True)
        #: The independent bits.
        self.freedom = round(float(np.trace(self._inverse @ scatter))) - 1

    def remove(self, values: Callable[[Any], np.ndarray]) -> Callable[[Any], Any]:
        """What is left of a function that gives rows of values, as another such function."""
        weights = self._inverse @ sum(self._bits(rows).T @ values(rows) for rows in self._batches)
        # Rounded, so that nothing is left of what the bits explain entirely.
        return lambda rows: np.round(values(rows) - self._bits(rows) @ weights, 8)

    def test(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For traces × samples: the residuals, and each sample's p-value that it leaks no public bit."""
        centred = values - values.mean(axis=0, dtype=np.float64)
        spread = np.where(centred.any(axis=0), centred.std(axis=0), 1)
        residuals = self.remove((centred / spread).__getitem__)(slice(None))
        if not 0 < self.freedom < len(values) - 1:
            return residuals * spread, np.ones(values.shape[1])
        left = np.where(centred.any(axis=0), np.minimum(residuals.var(axis=0), 1), 1)
        return residuals * spread, beta_cdf((len(values) - self.freedom - 1) / 2, self.freedom / 2, left)

    def has_both_signs(self, values: np.ndarray) -> bool:
        """Whether some bits of the first byte raise a sample and others lower it, as XOR a key does."""
        weights = self._inverse @ sum(self._bits(rows).T @ values[rows] for rows in self._batches)
        noise = max(self.test(values[:, None])[0].std(), 1e-6 * values.std())
        limits = -NormalDist().inv_cdf(FALSE_ALARM) * noise * np.sqrt(np.abs(self._inverse.diagonal()))
        # A bit that never changes shares its weight with the constant.
        varies = np.unpackbits(np.bitwise_or.reduce(self._public[:, :1] ^ self._public[0, 0])) > 0
        return bool((weights > limits)[1:9][varies].any() and (weights < -limits)[1:9][varies].any())

    def _bits(self, rows: slice | np.ndarray) -> np.ndarray:
        bits = np.unpackbits(self._public[rows], axis=1)
        return np.column_stack([np.ones(len(bits)), bits - 0.5])


def is_linear(public: np.ndarray, values: np.ndarray) -> bool:
    """Whether values that vary are a weighted sum of the public bits, and not just for lack of inputs."""
    public, values = public[:_LINEAR_ROWS], values[:_LINEAR_ROWS, None].astype(np.float64)
    fit = PublicFit(public)
    if not np.ptp(values) or np.abs(fit.test(values)[0]).max() > 1e-6 * np.ptp(values):
        return False
    return len(np.unique(public, axis=0)) > 4 * fit.freedom


def is_ghost_peak(correlation: float, others: np.ndarray, traces: int) -> bool:
    """Whether the best hypothesis at a sample is merely one of many that fit some function of public data.

    `others` are all hypotheses' correlations with what the best leaves unexplained. Noise spreads those by
    1 / √traces, and any function of the public data, linear or not, spreads them further.
    """
    excess = (np.mean(np.square(others)) - 1.4 / max(traces - 1, 1)) * (1 - correlation**2)
    return bool(correlation**2 < excess * NormalDist().inv_cdf(FALSE_ALARM / len(others) / 2) ** 2)


def explains_classes(public: np.ndarray, values: np.ndarray, classes: np.ndarray, level: float) -> np.ndarray:
    """For each of traces × samples, whether public data is why its means differ between the classes.

    Under one key, the classes are a function of the public data. Either the SNR falls to `level` without the
    public bits, or the means differ no more between the classes than between the public values within them.
    """
    from scipy.special import fdtrc

    residuals, chances = PublicFit(public).test(values)
    count, kinds, known = len(values), int(classes.max()) + 1, len(np.unique(public[:, 0]))
    (ratio,) = Snr(kinds, values.shape[1]).update(residuals, classes).ratio()
    explained = (chances < SUSPICION) & (ratio <= level)
    if public.shape[1] == 1 and 4 <= 2 * kinds <= known < count:
        (finer,) = Snr(256, values.shape[1]).update(residuals, public).ratio()
        noise, between = 1 / (1 + finer), 1 - 1 / (1 + ratio)
        within = np.maximum(1 - noise - between, 1e-12) / (known - kinds)
        spread = fdtrc(known - kinds, count - known, within / np.maximum(noise, 1e-12) * (count - known))
        explained |= (spread < SUSPICION) & (
            fdtrc(kinds - 1, known - kinds, between / (kinds - 1) / within) > FALSE_ALARM
        )
    return explained
