"""One leak's predictions against one value a trace, and apart from the public data that they follow from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sidelab.analysis.accumulator import inverse_root
from sidelab.analysis.public_data import PublicFit, is_ghost_peak
from sidelab.analysis.significance import SUSPICION
from sidelab.analysis.single_sample import correlations_by_class, running_correlations
from sidelab.targets.attacks import Leak
from sidelab.targets.predictions import Lookup, Predictions, predicted_rows

_PREDICTIONS_AT_ONCE = 1 << 22


def correlate_values(values: np.ndarray, predictions: Predictions, counts: Sequence[int]) -> np.ndarray:
    """Counts × guesses, with one value a trace."""
    if isinstance(predictions, np.ndarray):
        return running_correlations(values, predictions, counts)
    if isinstance(predictions, Lookup):
        table = partial(predicted_rows, predictions.table)
        return correlations_by_class(values, predictions.known, table, counts)
    return correlations_by_class(values, np.arange(counts[-1]), predictions, counts)


def is_ghost(leak: Leak, guess: int, values: np.ndarray, high: bool) -> bool:
    """Public bits may explain any peak. Other functions of them are ruled out only for one that is `high`."""
    assert leak.public is not None
    count, values = len(values), values - values.mean(dtype=np.float64)
    predicted = column_of(leak, guess, count)
    predicted = predicted - predicted.mean()
    predicted *= inverse_root(predicted @ predicted)
    residuals, (chance,) = PublicFit(leak.public[:count]).test(values[:, None])
    if chance < SUSPICION:
        if abs(predicted @ residuals[:, 0]) < abs(predicted @ values) / 2:
            return True
        values = residuals[:, 0]
    if not high:
        return False
    fit = predicted @ values
    (others,) = correlate_values(values - fit * predicted, leak.predictions, [count])
    return is_ghost_peak(float(fit * inverse_root(values @ values)), others, count)


def without_public(leak: Leak) -> Leak:
    """With predictions that no weighted sum of the public bits correlates with."""
    if leak.public is None:
        return leak
    predictions = leak.predictions
    rest = PublicFit(leak.public).remove(partial(predicted_rows, predictions))
    if not (isinstance(predictions, Lookup) and isinstance(predictions.table, np.ndarray)):
        return replace(leak, predictions=rest)
    classes, firsts = np.unique(predictions.known, return_index=True)
    if not np.array_equal(leak.public, leak.public[firsts[np.searchsorted(classes, predictions.known)]]):
        return replace(leak, predictions=rest)
    table = np.zeros(predictions.table.shape)
    table[classes] = rest(firsts)
    return replace(leak, predictions=Lookup(predictions.known, table))


def guesses_of(leak: Leak) -> int:
    return predicted_rows(leak.predictions, slice(0, 1)).shape[1]


def column_of(leak: Leak, guess: int | np.ndarray, count: int) -> np.ndarray:
    """What one guess, or one for each trace, predicts for the first `count` traces."""
    guesses, size = np.broadcast_to(guess, count), rows_at_once(guesses_of(leak))
    if isinstance(leak.predictions, Lookup):
        return predicted_rows(leak.predictions.table, slice(None))[leak.predictions.known[:count], guesses]
    batches = (slice(top, min(top + size, count)) for top in range(0, count, size))
    return np.concatenate(
        [
            np.take_along_axis(predicted_rows(leak.predictions, rows), guesses[rows, None], 1)[:, 0]
            for rows in batches
        ]
    )


def rows_at_once(guesses: int) -> int:
    return max(8, _PREDICTIONS_AT_ONCE // guesses // 8 * 8)
