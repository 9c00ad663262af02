"""Statistical ineffective fault analysis of AES (Dobraunig et al., TCHES 2018).

Where a fault left the output unchanged, the value that it struck is biased. The right subkey shows that bias
in the bits on the inner side of the outermost S-boxes, and the wrong ones do not. Either end of the cipher
serves, whichever way the device runs.
"""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from scipy.special import betaln, logsumexp

from sidelab.analysis.ciphers.aes import Aes
from sidelab.analysis.ciphers.base import RoundKeys
from sidelab.analysis.fault_analysis.round_keys import Part, distinct_rows, find_key

#: That a given fault biases a given byte.
_PRIOR = 1 / 16
#: Hypotheses whose log-likelihood is further behind the best are not tried.
_MARGIN = 12
#: Fewer rows of one fault say next to nothing. The largest so many groups are used.
_FEWEST_ROWS, _MOST_GROUPS = 3, 4096
#: Where the rows do not name their faults, runs of so many are taken to share one.
_RUN = 32
#: A bit behind MixColumns depends on 32 bits of the key, and must be constant in so many rows, up to 64.
_COLUMN_ROWS, _COLUMN_GROUPS = 48, 32


def recover_key(
    plaintexts: np.ndarray, ciphertexts: np.ndarray, faults: np.ndarray, sizes: Sequence[int] = Aes.key_sizes
) -> bytes | None:
    """The rows are executions that a fault left unchanged. Equal numbers in `faults` mean the same fault."""
    rows = distinct_rows(ciphertexts, faults.astype("<u8").view(np.uint8).reshape(-1, 8))
    plaintexts, ciphertexts, faults = plaintexts[rows], ciphertexts[rows], faults[rows]
    order = np.argsort(faults, kind="stable")
    named = np.split(order, np.flatnonzero(np.diff(faults[order])) + 1)
    groupings = [(named, False), (named, True)]
    if len(named) == 1 or len(named) > len(rows) // _FEWEST_ROWS:
        whole = np.arange(len(rows))
        groupings = [([whole], False), (np.split(whole, range(_RUN, len(rows), _RUN)), False)]
        step = max(_COLUMN_ROWS, len(rows) // _COLUMN_GROUPS)
        groupings.append(([whole[first:][:_COLUMN_ROWS] for first in range(0, len(rows), step)], True))
    for grouping, by_columns in groupings:
        groups = sorted((each for each in grouping if len(each) >= _FEWEST_ROWS), key=len, reverse=True)
        for inverse, texts, others in (True, ciphertexts, plaintexts), (False, plaintexts, ciphertexts):
            rank = partial(_rank, Aes(16, inverse), texts, groups[:_MOST_GROUPS], by_columns)
            if groups and (key := find_key(inverse, sizes, rank, texts, others)):
                return key
    return None


def inner_values(cipher: Aes, key: bytes, texts: np.ndarray) -> np.ndarray:
    """(depth, row, subkey): the bytes whose bias gives each subkey away."""
    keys = list(cipher.round_keys(key, cipher.rounds))
    return np.array([cipher.box[cipher.peel(texts, keys[:at]).known ^ keys[at]] for at in range(len(keys))])


def _rank(
    cipher: Aes, texts: np.ndarray, groups: list[np.ndarray], by_columns: bool, earlier: RoundKeys
) -> list[Part]:
    known, scores = cipher.peel(texts, earlier).known, np.zeros((16, 256))
    for rows in groups:
        scores += np.logaddexp(math.log(1 - _PRIOR), math.log(_PRIOR) + _weigh_bias(cipher, known[rows]))
    for rows in groups[:_COLUMN_GROUPS] if by_columns else ():
        for places in cipher.diagonals if len(rows) >= _COLUMN_ROWS else ():
            if (subkeys := _solve_column(cipher, known[rows[:64]][:, places])) is not None:
                scores[places, subkeys] += _COLUMN_ROWS * math.log(2)
    return [
        Part.of(scores[place], np.array([place]), np.arange(256)[:, None], _MARGIN) for place in range(16)
    ]


def _weigh_bias(cipher: Aes, known: np.ndarray) -> np.ndarray:
    """(subkey, hypothesis): the log of the Bayes factor for a bias in one bit, in each, or alike in all."""
    count = len(known)
    seen = np.array([np.bincount(column, minlength=256) for column in known.T], np.float32)
    ones = np.rint(seen @ _predicted_bits(cipher.inverse)).astype(np.int64).reshape(16, 256, 8)
    bits = _bias_factors(count)[ones]
    models = (
        logsumexp(bits, axis=2) - math.log(8),
        bits.sum(axis=2),
        _bias_factors(8 * count)[ones.sum(axis=2)],
    )
    return np.logaddexp.reduce(models) - math.log(len(models))


def _bias_factors(count: int) -> np.ndarray:
    """For each number of ones in `count` bits: Jeffreys's prior against a fair coin."""
    ones = np.arange(count + 1)
    return betaln(ones + 0.5, count - ones + 0.5) - betaln(0.5, 0.5) + count * math.log(2)


@cache
def _predicted_bits(inverse: bool) -> np.ndarray:
    """(known byte, hypothesis × bit)"""
    values = Aes(16, inverse).box[np.bitwise_xor.outer(np.arange(256), np.arange(256))]
    return np.unpackbits(values, axis=1).astype(np.float32)


def _solve_column(cipher: Aes, known: np.ndarray) -> list[int] | None:
    """The four subkeys under which a bit behind MixColumns is the same in all rows, if there are such.

    That bit is the sum of one function of each subkey, so two halves of 2^16 keys meet in the middle.
    """
    placed = np.eye(4, 16, dtype=np.uint8)[:, None] * cipher.box[:, None]
    terms = np.unpackbits(cipher.mix(placed)[..., :4], axis=2)
    hypotheses, patterns = np.arange(256, dtype=np.uint8)[:, None], np.zeros((4, 32, 256, 8), np.uint8)
    for place in range(4):
        bits = terms[place][known[:, place] ^ hypotheses].transpose(2, 0, 1)
        packed = np.packbits(bits ^ bits[..., :1], axis=2)
        patterns[place, ..., : packed.shape[2]] = packed
    for first, second, third, fourth in patterns.view(np.uint64)[..., 0].transpose(1, 0, 2):
        left, right = (first[:, None] ^ second).ravel(), (third[:, None] ^ fourth).ravel()
        both = np.sort(np.concatenate([left, right]))
        # Bytes that hardly vary make many keys agree, and tell nothing.
        if len(met := both[1:][both[1:] == both[:-1]]) == 1 and met[0] in left and met[0] in right:
            return [byte for half in (left, right) for byte in divmod(int(np.argmax(half == met[0])), 256)]
    return None
