"""Whether the outcome of a fault depends on the secret, while the public inputs stay the same."""

import numpy as np
from scipy.special import gammaln, logsumexp


def dependence_chances(first: np.ndarray, harmless: np.ndarray, repeats: int) -> np.ndarray:
    """One p-value for each fault. Both arrays are (fault, secret).

    A first execution of each secret says whether the fault was harmless, and so parts the secrets in two.
    `harmless` counts that outcome in `repeats` further executions, with fresh masks. If the secret does not
    matter, those know nothing of the parts, so Fisher's one-sided test of the 2 × 2 table is exact.
    """
    total = first.shape[1] * repeats
    drawn, marked = first.sum(axis=1)[:, None] * repeats, harmless.sum(axis=1)[:, None]
    counts = np.arange(total + 1)
    possible = (counts >= (harmless * first).sum(axis=1)[:, None]) & (counts <= np.minimum(drawn, marked))
    counts = np.where(possible, counts, np.minimum(drawn, marked))
    logs = _log_choose(marked, counts) + _log_choose(total - marked, drawn - counts)
    return np.minimum(1, np.exp(logsumexp(logs - _log_choose(total, drawn), axis=1, b=possible)))


def _log_choose(n: np.ndarray | int, k: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
