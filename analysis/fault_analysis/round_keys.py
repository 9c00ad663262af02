"""From candidates for the parts of AES round keys to a cipher key that fits known blocks."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sidelab.analysis.ciphers.aes import Aes
from sidelab.analysis.ciphers.base import RoundKeys
from sidelab.analysis.key_enumeration import KeyEnumeration

#: The keys that are tried on known blocks: enough for two columns that have one useful fault each.
MAX_KEYS = 1 << 22
#: A list that is less likely than this to hold the key is not tried.
_HOPELESS = 0.02
#: Outer round keys cannot be checked alone. So many are compared, and the best few lead to the next round.
_OUTER_KEYS, _FOLLOWED = 256, 3
#: The first keys are tried on several pairs of blocks, in case one is corrupt.
_PAIRS, _CAREFUL_KEYS = 3, 1 << 16


class Part(NamedTuple):
    """The candidates for some bytes of a round key."""

    likelihoods: np.ndarray
    #: (candidate, 16), with zeros in the other bytes.
    subkeys: np.ndarray

    @classmethod
    def of(cls, likelihoods: np.ndarray, places: np.ndarray, values: np.ndarray, margin: float) -> "Part":
        """The `values` of the bytes at `places` whose log-likelihood is within `margin` of the best."""
        kept = likelihoods >= likelihoods.max(initial=-np.inf) - margin
        subkeys = np.zeros((np.count_nonzero(kept), 16), np.uint8)
        subkeys[:, places] = values[kept]
        return cls(likelihoods[kept], subkeys)


def find_key(
    inverse: bool,
    sizes: Sequence[int],
    rank: Callable[[RoundKeys], list[Part]],
    texts: np.ndarray,
    others: np.ndarray,
    promise: Callable[[np.ndarray], float] = lambda outer: 1,
) -> bytes | None:
    """A key of one of `sizes` that takes one of `texts`, at the attacked end, to its row of `others`.

    `rank` gives the parts of the round key behind some earlier ones. `promise` orders outer round keys,
    and rules out those to which it gives 0.
    """
    outer, longer = rank([]), [size for size in sizes if size > 16]
    if 16 in sizes and (key := _search(Aes(16, inverse), [], outer, texts, others)):
        return key
    if not longer:
        return None
    candidates = [each for batch in _enumerate(outer, _OUTER_KEYS) for each in batch.copy()]
    for first in filter(promise, sorted(candidates, key=promise, reverse=True)[:_FOLLOWED]):
        inner = rank([first])
        for size in longer:
            if key := _search(Aes(size, inverse), [first], inner, texts, others):
                return key
    return None


def _enumerate(parts: list[Part], limit: int) -> Iterator[np.ndarray]:
    """Batches of round keys, the likeliest first."""
    if not all(len(part.subkeys) for part in parts):
        return
    settled = np.zeros((1, 16), np.uint8)
    for part in parts:
        if len(part.subkeys) == 1:
            settled ^= part.subkeys
    if not (several := [part for part in parts if len(part.subkeys) > 1]):
        yield settled
        return
    words = [part.subkeys.view(np.uint64) for part in several]
    keys = KeyEnumeration([part.likelihoods for part in several], words, limit)
    if keys.probability >= _HOPELESS:
        for batch in keys:
            yield batch.view(np.uint8) ^ settled


def _search(
    cipher: Aes, earlier: RoundKeys, parts: list[Part], texts: np.ndarray, others: np.ndarray
) -> bytes | None:
    rows, tried = list(dict.fromkeys((np.arange(_PAIRS) * len(texts) // _PAIRS).tolist())), 0
    for subkeys in _enumerate(parts, MAX_KEYS):
        if not tried:
            # The best key is usually right, needs no compiled loop, and may fit any row.
            key = cipher.key_from([*earlier, subkeys[0]])
            if count_fitting(cipher, key, texts[:_CAREFUL_KEYS], others[:_CAREFUL_KEYS]):
                return key
        else:
            candidates = cipher.as_candidates(subkeys)
            for row in rows if tried < _CAREFUL_KEYS else rows[:1]:
                if found := cipher.find_key(earlier, candidates, texts[row], others[row]):
                    return found[1]
        tried += len(subkeys)
    return None


def count_fitting(cipher: Aes, key: bytes, texts: np.ndarray, others: np.ndarray) -> int:
    return int((cipher.apply(key, texts) == others).all(axis=1).sum())


def distinct_rows(*columns: np.ndarray) -> np.ndarray:
    """The first of each set of equal rows, in their order."""
    rows = np.ascontiguousarray(np.hstack(columns))
    return np.sort(np.unique(rows.view(f"V{rows.shape[1]}")[:, 0], return_index=True)[1])
