"""Lists keys in order of likelihood, from the log-likelihoods of independent subkeys.

A key's loss is how far its log-likelihood lies below the best key's. Losses are rounded, so that convolving
their histograms counts the keys of each (Poussier, Standaert and Grosso, CHES 2016). The keys then come in
bands of loss, each of which adds about two fifths to those before it. Memory does not grow with their number.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

DEFAULT_CANDIDATES, MAX_CANDIDATES = 1 << 24, 1 << 40
_BINS, _BATCH, _GROWTH = 4096, 1 << 16, math.sqrt(2)


class KeyEnumeration:
    """The likeliest `limit` keys.

    `words` has for each subkey an array of hypotheses × 64-bit words. A key is the XOR of one row of each.
    """

    def __init__(self, likelihoods: Sequence[np.ndarray], words: Sequence[np.ndarray], limit: int) -> None:
        orders = [np.argsort(-each, kind="stable") for each in likelihoods]
        losses = [each.max() - each[order] for each, order in zip(likelihoods, orders, strict=True)]
        self.limit = min(limit, math.prod(map(len, losses)))
        step = max(_bound_loss(losses, self.limit), 1e-6) / _BINS
        self._losses = [np.rint(np.minimum(each / step, _BINS + 1)).astype(np.int64) for each in losses]
        self._words = [each[order] for each, order in zip(words, orders, strict=True)]
        counts = np.zeros(_BINS + len(losses) + 1)
        counts[0] = 1
        for rounded in self._losses:
            before, counts = counts, np.zeros(len(counts))
            for loss, ties in zip(*np.unique(rounded, return_counts=True), strict=True):
                counts[loss:] += ties * before[: len(counts) - loss]
            np.minimum(counts, self.limit, out=counts)
        self._totals = np.cumsum(counts)
        listed = np.diff(np.minimum(self._totals, self.limit), prepend=0)
        whole = sum(math.log(np.exp(-each).sum()) for each in losses)
        #: That the right key is among them, if the likelihoods are true.
        self.probability = min(1.0, float(listed @ np.exp(-step * np.arange(len(listed)) - whole)))

    def __iter__(self) -> Iterator[np.ndarray]:
        """Batches of keys × words. Each is overwritten by the next."""
        best = np.bitwise_xor.reduce([each[0] for each in self._words])
        yield best[None].copy()
        if left := self.limit - 1:
            for keys in self._list_others(best):
                yield keys[:left]
                if (left := left - len(keys)) <= 0:
                    return

    def _list_others(self, best: np.ndarray) -> Iterator[np.ndarray]:
        from sidelab.analysis._kernels.key_search import list_keys

        count, width = len(self._losses), max(map(len, self._losses))
        losses = np.full((count + 1, width + 1), 4 * len(self._totals))
        changes = np.zeros((count, width, len(best)), np.uint64)
        for row, at in enumerate(np.argsort([each[1] for each in self._losses], kind="stable")):
            words = self._words[at]
            losses[row, : len(words)], changes[row, : len(words)] = self._losses[at], words ^ words[0]
        keys, words = np.empty((_BATCH, len(best)), np.uint64), np.tile(best, (count + 1, 1))
        low, done, last = -1, 1.0, len(self._totals) - 1
        while low < last:
            within = int(np.searchsorted(self._totals, min(done * _GROWTH, self.limit), "right")) - 1
            high = min(last, max(within, int(np.searchsorted(self._totals, done, "right"))))
            stack = np.zeros((count + 2, 3), np.int64)
            stack[0, 1] = 1
            while filled := list_keys(losses, changes, low, high, stack, words, keys):
                yield keys[:filled]
            low, done = high, self._totals[high]


def _bound_loss(losses: Sequence[np.ndarray], count: int) -> float:
    """A loss that so many keys do not exceed: that of the worst combination of the likeliest hypotheses."""
    owners = np.repeat(np.arange(len(losses)), [len(each) - 1 for each in losses])
    sizes, keys = [1] * len(losses), 1
    for owner in owners[np.argsort(np.concatenate([each[1:] for each in losses]), kind="stable")]:
        if keys >= count:
            break
        keys, sizes[owner] = keys // sizes[owner] * (sizes[owner] + 1), sizes[owner] + 1
    return float(sum(each[size - 1] for each, size in zip(losses, sizes, strict=True)))


def index_words(sizes: Sequence[int]) -> list[np.ndarray]:
    """`words` whose keys, viewed as `uint16`, begin with the hypothesis of each subkey."""
    words = [np.zeros((size, -(-len(sizes) // 4) * 4), np.uint16) for size in sizes]
    for at, each in enumerate(words):
        each[:, at] = np.arange(len(each))
    return [each.view(np.uint64) for each in words]
