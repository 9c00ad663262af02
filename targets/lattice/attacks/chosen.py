"""Ciphertexts that make ML-KEM's decrypted message spell out one polynomial of the secret.

With u = U in one polynomial and zero elsewhere, bit i of the message is decoded from v[i] - U s[i].
"""

import numpy as np

from sidelab.targets.lattice import codec
from sidelab.targets.lattice.mlkem_scheme import MlKem, N, Q

#: A sixteenth of q. Every level of compression keeps it, and v = 0 still decodes to 0 whatever the secret.
U = 208


def small_values(scheme: MlKem) -> np.ndarray:
    """What a coefficient of the secret can be."""
    return np.arange(-scheme.eta1, scheme.eta1 + 1)


def levels(bits: int) -> np.ndarray:
    """The values that survive compression to `bits`."""
    return codec.decompress(np.arange(1 << bits), bits, Q)


def aimed(scheme: MlKem, polynomial: int, v: np.ndarray, u: int = U) -> bytes:
    vector = np.zeros((scheme.rank, N), np.int64)
    vector[polynomial, 0] = u
    return scheme.ciphertext(vector, v)


def decoded(v: np.ndarray, coefficients: np.ndarray, bits: int = 1) -> np.ndarray:
    """The message bit, or with more `bits` the nearest level of what it is decoded from."""
    return codec.compress(v - U * coefficients, bits, Q)


def spell(log_odds: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """Coefficient × value: how well the message bits that a value would give fit those that were read.

    `log_odds` is query × coefficient, and `patterns` query × coefficient × value.
    """
    return (log_odds[..., None] * patterns).sum(axis=0)
