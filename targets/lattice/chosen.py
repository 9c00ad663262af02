"""Ciphertexts that make ML-KEM's decrypted message spell out one polynomial of the secret.

With u = U in one polynomial and zero elsewhere, bit i of the message is decoded from v[i] - U s[i].
"""

from itertools import combinations

import numpy as np

from sidelab.targets.lattice import codec
from sidelab.targets.lattice.mlkem_scheme import MlKem, N, Q


def small_values(scheme: MlKem) -> np.ndarray:
    """What a coefficient of the secret can be."""
    return np.arange(-scheme.eta1, scheme.eta1 + 1)


def levels(bits: int) -> np.ndarray:
    """The values that survive compression to `bits`."""
    return codec.decompress(np.arange(1 << bits), bits, Q)


def aimed(scheme: MlKem, polynomial: int, u: int, v: np.ndarray | int) -> bytes:
    vector = np.zeros((scheme.rank, N), np.int64)
    vector[polynomial, 0] = u
    return scheme.ciphertext(vector, np.broadcast_to(v, N))


def decoded(u: np.ndarray | int, v: np.ndarray | int, coefficients: np.ndarray) -> np.ndarray:
    return codec.compress(v - u * coefficients, 1, Q)


def spelling_queries(scheme: MlKem) -> np.ndarray:
    """Three rows of (u, v), whose three message bits differ for any two values of a coefficient."""
    values, grid = small_values(scheme), levels(4)
    # Both are multiples of about q/16, so v - u s is close to one too. Each u is exact in the ciphertext.
    exact = codec.decompress(codec.compress(grid, scheme.du, Q), scheme.du, Q)
    by_pattern = {tuple(decoded(u, v, values)): (u, v) for u in exact[:0:-1] for v in grid}
    patterns = next(
        three for three in combinations(by_pattern, 3) if len(set(zip(*three, strict=True))) == len(values)
    )
    return np.array([by_pattern[pattern] for pattern in patterns])


def spell(log_odds: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """The likeliest column of `patterns` (query × value) for each column of `log_odds` (query × coefficient)."""
    return np.argmax(patterns.T @ log_odds, axis=-2)
