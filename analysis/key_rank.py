"""How far an attack is from the key: the rank of the right hypothesis, and the traces that it took."""

from collections.abc import Sequence

import numpy as np

#: Counts of keys are held in `float64`.
MAX_KEY_BITS = 1000
_BINS, _COARSE_BINS = 4096, 128


def guess_rank(scores: np.ndarray, right: int) -> int:
    """1 if the right hypothesis scores highest alone. Ties count against it."""
    return int(np.count_nonzero(scores >= scores[right]))


def key_rank(log_likelihoods: Sequence[np.ndarray], right: Sequence[int]) -> tuple[float, float]:
    """Bounds on log₂ of the number of keys at least as likely as the right one, for independent subkeys.

    By convolving histograms (Glowacz et al., FSE 2015).
    """
    if sum(np.log2(len(scores)) for scores in log_likelihoods) > MAX_KEY_BITS:
        raise ValueError(f"the key rank takes keys of at most {MAX_KEY_BITS} bits")
    if not all(np.isfinite(scores).all() for scores in log_likelihoods):
        raise ValueError("a score is not a finite number")
    losses = [scores.max() - scores for scores in log_likelihoods]
    budget = sum(loss[hypothesis] for loss, hypothesis in zip(losses, right, strict=True))
    if not budget:
        ties = float(sum(np.log2(np.count_nonzero(loss == 0)) for loss in losses))
        return ties, ties

    def count(rounded: np.ufunc) -> float:
        keys = np.ones(1)
        for loss in losses:
            bins = rounded(loss[loss <= budget] / budget * _BINS).astype(np.int64)
            keys = np.convolve(keys, np.bincount(bins))[: _BINS + 1]
        return float(np.log2(max(keys.sum(), 1)))

    return count(np.ceil), count(np.floor)


def estimate_ranks(log_likelihoods: Sequence[np.ndarray], right: Sequence[int]) -> np.ndarray:
    """As `key_rank`, for many attacks at once and to about a bit. Each subkey has attacks × hypotheses."""
    losses = [scores.max(axis=1, keepdims=True) - scores for scores in log_likelihoods]
    budgets = np.sum([loss[:, hypothesis] for loss, hypothesis in zip(losses, right, strict=True)], axis=0)
    steps, attacks = np.maximum(budgets, 1e-12)[:, None] / _COARSE_BINS, np.arange(len(budgets))
    width = _COARSE_BINS + len(losses) // 2 + 1
    keys, own = np.zeros((len(attacks), 2 * width - 1)), np.zeros(len(attacks), np.int64)
    keys[:, width - 1] = 1
    for loss, hypothesis in zip(losses, right, strict=True):
        bins = np.rint(np.minimum(loss / steps, width)).astype(np.int64)
        own += bins[:, hypothesis]
        counts = np.bincount(
            (bins + attacks[:, None] * (width + 1)).ravel(), minlength=len(bins) * (width + 1)
        )
        reversed_ = np.ascontiguousarray(counts.reshape(-1, width + 1)[:, width - 1 :: -1], np.float64)
        windows = np.lib.stride_tricks.sliding_window_view(keys, width, axis=1)
        keys[:, width - 1 :] = np.einsum("awb,ab->aw", windows, reversed_)
    # Half of those in the right key's own bin are likelier.
    below = np.cumsum(keys[:, width - 1 :], axis=1)[attacks, own]
    return np.where(own > 0, below - (keys[attacks, width - 1 + own] - 1) / 2, below)


def correlation_log_likelihood(correlations: np.ndarray, traces: int) -> np.ndarray:
    """That of a line fitted with Gaussian noise, up to a constant."""
    return -traces / 2 * np.log(np.maximum(1 - np.square(correlations), 1e-12))


def checkpoints(traces: int) -> list[int]:
    """Trace counts at which to look at an attack: steps of 5 up to 50, then of a quarter, and `traces`."""
    counts, count = [], 5
    while count < traces:
        counts.append(count)
        count += 5 if count < 50 else count // 20 * 5
    return [*counts, traces]


def traces_to_disclosure(counts: Sequence[int], succeeded: Sequence[bool]) -> int | None:
    """The smallest of the rising `counts` from which the attack keeps succeeding."""
    first = None
    for count, success in zip(counts, succeeded, strict=True):
        first = (first or count) if success else None
    return first
