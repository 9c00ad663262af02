"""Ridge regression for the weights with which a leak's cycles are added up."""

import numpy as np

#: Keeps the weights from chasing small differences at the price of more noise.
_RIDGE = 0.003


def fit_steady_weights(fits: np.ndarray, part: int) -> np.ndarray:
    """From a model's fits (step × part × cycle): the cycles in which it fits the same way for every key.

    Two things would favour wrong guesses. The fit varies with the key where a value overwrites one that
    depends on the key. And both parts of a point meet the same factor at nearly the same time, so the
    guess of the other part fits too.
    """
    wanted = fits[:, part].mean(axis=0)
    unwanted = fits.copy()
    unwanted[:, part] -= wanted
    spread = np.einsum("spi,spj->ij", unwanted, unwanted) / len(fits)
    return np.linalg.solve(
        spread / (wanted @ wanted) + _RIDGE * np.eye(len(wanted)), wanted / np.abs(wanted).max()
    )
