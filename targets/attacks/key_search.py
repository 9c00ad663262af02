"""Tries keys in order of likelihood on a known pair of blocks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sidelab.analysis.ciphers.base import Cipher, RoundKeys
from sidelab.analysis.key_enumeration import DEFAULT_CANDIDATES, KeyEnumeration
from sidelab.lab.progress import step
from sidelab.targets.attacks.blocks import Pairs
from sidelab.targets.attacks.correlation import Budget

#: The first so many keys are tried on several pairs, in case one is corrupt.
_CAREFUL_CANDIDATES, _PAIRS = 1 << 18, 3
_FIRST_TURN = 1 << 16


class Lead(NamedTuple):
    """What the traces say of a key, if it is this cipher's."""

    cipher: Cipher
    earlier: RoundKeys
    #: Subkeys × hypotheses, of the round that is searched.
    likelihoods: np.ndarray
    pairs: Pairs


def search_keys(leads: Sequence[Lead], budget: Budget) -> tuple[tuple[Cipher, bytes] | None, int]:
    """The cipher and key that fit, and how many keys were tried. Each lead has the whole budget."""
    limit = budget.limit(DEFAULT_CANDIDATES, _FIRST_TURN)
    lists = [(lead, KeyEnumeration(*lead.cipher.key_space(lead.likelihoods), limit)) for lead in leads]
    lists = [(lead, keys) for lead, keys in lists if keys.probability >= budget.least_probability]
    if not lists:
        return None, 0
    searches, tried = [(0, lead.cipher, _try_keys(lead, keys)) for lead, keys in lists], 0
    with step("Searching for the key", sum(keys.limit for _, keys in lists)) as advance:
        while searches:
            done, cipher, search = searches.pop(0)
            count, key = next(search, (0, None))
            tried += count
            if key:
                return (cipher, key), tried
            advance(count)
            if count:
                searches.insert(
                    0 if done + count < _FIRST_TURN else len(searches), (done + count, cipher, search)
                )
    return None, tried


def _try_keys(lead: Lead, keys: KeyEnumeration) -> Iterator[tuple[int, bytes | None]]:
    chosen, done = lead.pairs.choose(_PAIRS), 0
    for candidates in keys:
        for text, other in chosen if done < _CAREFUL_CANDIDATES else chosen[:1]:
            if found := lead.cipher.find_key(lead.earlier, candidates, text, other):
                yield found[0] + 1, found[1]
        done += len(candidates)
        yield len(candidates), None
