"""Least squares for measured = response ∗ (weights · counts) + constant, by turns for each of the two."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, optimize, signal

from sidelab.analysis.calibration.parts import HISTORY, Rows

#: An error in what depends on the data counts this many times as much as one in the mean of the rows. That
#: mean is far larger, and would otherwise decide the weights alone.
DATA_EMPHASIS = 5
_MOST_TURNS, _CONVERGED = 30, 1e-4
_CHUNK = 1 << 15
#: Of weights that reach 256.
_NEGLIGIBLE_ERROR = 2


class Fit(NamedTuple):
    #: Whole numbers. They mean nothing for a class whose count never varied.
    weights: np.ndarray
    #: In the measured unit, for a weight of 1.
    response: np.ndarray
    #: The standard error of each weight, were the residuals independent; NaN if it was not fitted.
    errors: np.ndarray

    @property
    def unsure(self) -> np.ndarray:
        """Whether each weight is smaller than its error."""
        return self.errors > np.maximum(self.weights, _NEGLIGIBLE_ERROR)


def predict(counts: np.ndarray, weights: np.ndarray, response: np.ndarray) -> np.ndarray:
    return _filtered(weights.astype(counts.dtype) @ counts, response)


def fit(rows: Rows, prior: np.ndarray, taps: int, max_weight: int, emphasised: bool) -> Fit:
    """Weights are from 1 to `max_weight`, since a class of no weight could leak unseen."""
    rows = _prepared(rows, emphasised)
    varies = np.ptp(rows.counts[:, :, HISTORY:], axis=(0, 2)) > 0
    rows, weights = Rows(rows.counts[:, varies], rows.measured), prior[varies].astype(float)
    left = np.inf
    for _ in range(_MOST_TURNS):
        response, error = _fit_response(rows, weights, taps)
        if error > left * (1 - _CONVERGED):
            break
        gram, target = _normal_equations(np.moveaxis(_filtered(rows.counts, response), 1, 2), rows.measured)
        weights, left = _bounded(gram, target, max_weight), error
        covariance, top = np.linalg.pinv(gram, hermitian=True) * error, weights.max()
    whole, errors = np.ones(len(prior), int), np.full(len(prior), np.nan)
    whole[varies] = np.maximum(1, np.rint(weights * max_weight / top))
    errors[varies] = np.sqrt(np.abs(np.diag(covariance))) * max_weight / top
    return Fit(whole, _fit_response(rows, whole[varies], taps)[0], errors)


def fit_response(rows: Rows, weights: np.ndarray, taps: int, emphasised: bool) -> np.ndarray:
    return _fit_response(_prepared(rows, emphasised), weights, taps)[0]


def _prepared(rows: Rows, emphasised: bool) -> Rows:
    """Centred, so that single precision is enough."""

    def prepare(values: np.ndarray) -> np.ndarray:
        mean = values.mean(axis=0, dtype=float).astype(np.float32)
        level = mean[..., -rows.measured.shape[1] :].mean(axis=-1, keepdims=True)
        return (values - mean) * np.float32(DATA_EMPHASIS**0.5 if emphasised else 1) + (mean - level)

    return Rows(*map(prepare, rows))


def _filtered(values: np.ndarray, response: np.ndarray) -> np.ndarray:
    taps = response.astype(values.dtype).reshape((1,) * (values.ndim - 1) + (-1,))
    return signal.fftconvolve(values[..., HISTORY + 1 - len(response) :], taps, "valid", axes=-1)


def _fit_response(rows: Rows, weights: np.ndarray, taps: int) -> tuple[np.ndarray, float]:
    """With the mean squared error."""
    charge = (weights.astype(np.float32) @ rows.counts)[:, HISTORY + 1 - taps :]
    gram, target = _normal_equations(sliding_window_view(charge, taps, axis=1)[..., ::-1], rows.measured)
    response = np.linalg.lstsq(gram, target, rcond=1e-9)[0]
    return response, max(0, rows.measured.var(dtype=float) - response @ target / rows.measured.size)


def _normal_equations(columns: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of (row, cycle, unknown), with a constant fitted too."""
    rows, cycles, unknowns = columns.shape
    sums, step = np.zeros((unknowns + 2, unknowns + 2)), max(1, _CHUNK // cycles)
    for row in range(0, rows, step):
        for cycle in range(0, cycles, _CHUNK):
            chunk = np.s_[row : row + step, cycle : cycle + _CHUNK]
            target = measured[chunk][..., None]
            table = np.concatenate([columns[chunk], target, np.ones_like(target)], axis=2, dtype=float)
            flat = table.reshape(-1, unknowns + 2)
            sums += flat.T @ flat
    centred = sums - np.outer(sums[-1], sums[-1]) / sums[-1, -1]
    return centred[:unknowns, :unknowns], centred[:unknowns, unknowns]


def _bounded(gram: np.ndarray, target: np.ndarray, ratio: int) -> np.ndarray:
    """The best weights of which the largest is at most `ratio` times the least."""
    norms = np.sqrt(np.diag(gram)) + 1e-30
    # The ridge shares a weight among classes that always toggle together.
    lower = np.linalg.cholesky(gram / np.outer(norms, norms) + 1e-7 * np.eye(len(norms)))
    goal = linalg.solve_triangular(lower, target / norms, lower=True)
    free = (optimize.nnls(lower.T, goal)[0] / norms).max() or 1.0

    def solve(log_top: float) -> optimize.OptimizeResult:
        top = free * np.exp(log_top)
        return optimize.lsq_linear(lower.T, goal, (norms * top / ratio, norms * top), method="bvls")

    best = optimize.minimize_scalar(lambda log_top: solve(log_top).cost, bounds=(-12, 0), method="bounded")
    return solve(best.x).x / norms
