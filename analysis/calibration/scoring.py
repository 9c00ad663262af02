"""How well a model's samples agree with measured ones, and the noise that keeps them apart."""

from typing import NamedTuple

import numpy as np
from scipy import fft

_BLOCK, _STRETCHES = 8, 8
_NOISE_LAGS = 32


class Noise(NamedTuple):
    deviation: float
    #: Symmetric taps of unit energy, which give white noise this spectrum.
    response: np.ndarray


def correlate(simulated: np.ndarray, measured: np.ndarray) -> float:
    a, b = (values.ravel() - values.mean(dtype=float) for values in (simulated, measured))
    return float(a @ b / np.sqrt((a @ a) * (b @ b))) if a.any() and b.any() else 0.0


def data_part(rows: np.ndarray) -> np.ndarray:
    """What is left of (row, cycle) without the mean of the rows."""
    return rows - rows.mean(axis=0, dtype=float)


def average_repetitions(rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """One row for each number. Repetitions would make a chance agreement look as many times as sure."""
    sums = np.zeros((numbers.max() + 1, rows.shape[1]))
    np.add.at(sums, numbers, rows)
    return sums / np.bincount(numbers)[:, None]


def agreement(simulated: np.ndarray, measured: np.ndarray) -> float:
    """The correlation in standard deviations of its own scatter, which no single spike can make large."""
    products = np.diff(simulated, axis=1, prepend=simulated[:, :1]) * np.diff(
        measured, axis=1, prepend=measured[:, :1]
    )
    sums = np.add.reduceat(products, np.arange(0, products.shape[1], _BLOCK), axis=1)
    # Rows are not independent once their mean is gone.
    freedom = 1 - 1 / len(sums) if len(sums) > 1 else 1
    return float(sums.sum() * np.sqrt(freedom) / np.linalg.norm(sums)) if sums.any() else 0.0


def agrees_throughout(simulated: np.ndarray, measured: np.ndarray) -> bool:
    """Whether most stretches of equal simulated variance have their share of the correlation.

    With the right plaintexts and a wrong key, only the first stretch has.
    """
    energy = np.square(simulated).sum(axis=0).cumsum()
    edges = np.unique(
        np.r_[0, np.searchsorted(energy, np.linspace(0, 1, _STRETCHES + 1)[1:] * energy[-1]) + 1]
    )
    products = np.add.reduceat(simulated * measured, edges[edges < len(energy)], axis=1)
    squares = np.add.reduceat(np.square(simulated * measured), edges[edges < len(energy)], axis=1)
    scores = products.sum(axis=0) / np.sqrt(squares.sum(axis=0) + 1e-300)
    return bool(np.median(scores) > min(3, scores.max() / 8))


def estimate_noise(simulated: np.ndarray, measured: np.ndarray, repeats: bool) -> Noise:
    """From the residuals in the quarter of the cycles whose simulated samples depend least on the data.

    What the model misses even there passes for noise, so this is an upper bound.
    """
    residuals = measured - simulated
    if repeats:
        residuals = data_part(residuals)
        variances, activity = residuals.var(axis=0, ddof=1), simulated.var(axis=0, dtype=float)
        variance = variances[activity <= np.quantile(activity, 0.25)].mean()
        # Otherwise the model's errors in the busy cycles would decide the colour.
        if len(residuals) >= 4 * _BLOCK:
            residuals /= np.sqrt(variances) + 1e-300
    else:
        residuals = residuals - residuals.mean(dtype=float)
        variance = residuals.var()
    if not residuals.any():
        return Noise(0.0, np.ones(1))
    cycles = residuals.shape[1]
    lags, size = max(1, min(_NOISE_LAGS, cycles // 2)), fft.next_fast_len(cycles + _NOISE_LAGS, real=True)
    sums = fft.irfft((np.abs(fft.rfft(residuals, size)) ** 2).sum(axis=0), size)[:lags]
    tapered = sums / (cycles - np.arange(lags)) * np.cos(np.pi / 2 * np.arange(lags) / lags)
    spectrum = fft.hfft(tapered, 16 * lags)
    half = fft.irfft(np.sqrt(np.maximum(spectrum[: 8 * lags + 1], 0)))[:lags]
    taps = np.r_[half[:0:-1], half]
    return Noise(float(np.sqrt(variance)), taps / np.linalg.norm(taps))


def ceiling(measured_variance: float, noise: Noise) -> float:
    """The correlation that a model would reach which missed nothing but the noise."""
    return float(np.sqrt(max(0, 1 - noise.deviation**2 / measured_variance))) if measured_variance else 0.0
