"""Tells a slow change of the measurement from a leak, where classes were measured one after the other."""

import numpy as np

from sidelab.analysis.significance import FALSE_ALARM

#: Of the samples that seem to leak, it is enough to check the highest so many.
CHECKED_SAMPLES = 64
#: A run of one class is cut into this many stretches, to see whether it drifts and how it ends.
_COARSE, _FINE = 4, 16
#: A sample wanders if its p-value is below the first, and a measurement drifts if that share of them do.
_DRIFTS, _DRIFTING_SHARE = 0.01, 1 / 4


def looks_interleaved(classes: np.ndarray) -> bool:
    """Whether the classes change about as often as random ones do, or more (the runs test)."""
    count, shares = len(classes), np.bincount(classes) / len(classes)
    rate = 1 - shares @ shares
    return bool(np.count_nonzero(classes[1:] != classes[:-1]) >= rate * (count - 4 * np.sqrt(count)))


def is_drift(values: np.ndarray, classes: np.ndarray) -> bool:
    """Whether many of traces × samples wander within their classes, and none steps between them."""
    columns, coarse, fine = values.T.astype(np.float64), *(_stretches(classes, n) for n in (_COARSE, _FINE))
    wandering = np.mean([_chance_of_wandering(column, classes, coarse[0]) < _DRIFTS for column in columns])
    return bool(wandering >= _DRIFTING_SHARE) and not any(_steps(each, classes, *fine) for each in columns)


def _chance_of_wandering(values: np.ndarray, classes: np.ndarray, stretch: np.ndarray) -> float:
    """The lesser p-value of two F-tests within the classes: of a trend, and of the stretches' means."""
    from scipy.special import fdtrc

    times = np.arange(len(values))
    residuals, times = (each - _means(each, classes)[classes] for each in (values, times))
    total, kinds = residuals @ residuals, len(np.unique(classes))
    between = np.bincount(stretch) @ _means(residuals, stretch) ** 2
    chance = 1.0
    trend = (residuals @ times) ** 2 / (times @ times)
    for explained, more in (trend, 1), (between, stretch[-1] + 1 - kinds):
        if (left := len(values) - kinds - more) > 0 and more and values.std() * 1e-9 < residuals.std():
            noise = max(total - explained, 1e-12 * total) / left
            chance = min(chance, float(fdtrc(more, left, explained / more / noise)))
    return chance


def _steps(values: np.ndarray, classes: np.ndarray, stretch: np.ndarray, runs: np.ndarray) -> bool:
    """Whether most of the classes' difference comes at once, and beyond how neighbouring stretches differ."""
    from scipy.special import stdtrit

    steps, changes = np.diff(_means(values, stretch)), np.diff(runs) > 0
    expected, usual = np.diff(_means(_means(values, classes)[classes], stretch))[changes], steps[~changes]
    if len(usual) < 3 or not expected.any():
        return True
    share = (steps[changes] - usual.mean()) @ expected / (expected @ expected)
    error = usual.std(ddof=1) / np.sqrt(expected @ expected)
    return bool(share > max(0.5, -stdtrit(len(usual) - 1, FALSE_ALARM) * error))


def _stretches(classes: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """The stretch of each trace, and the run of each stretch."""
    run = np.append(0, np.cumsum(classes[1:] != classes[:-1]))
    lengths = np.bincount(run)
    place = np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]
    numbers, stretch = np.unique(run * parts + place * parts // lengths[run], return_inverse=True)
    return stretch, numbers // parts


def _means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels, values) / np.maximum(np.bincount(labels), 1)
