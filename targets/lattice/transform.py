"""The number-theoretic transform in NumPy, along the last axis."""

from functools import cache

import numpy as np

from sidelab.gateware.ntt.ring import Ring, reverse_bits


@cache
def bit_reversal(length: int) -> np.ndarray:
    return np.array([reverse_bits(i, length.bit_length() - 1) for i in range(length)])


@cache
def twiddles(ring: Ring) -> np.ndarray:
    # Products of more than 31 bits each need Python's integers.
    return np.array([ring.twiddle(i) for i in range(ring.points)], np.int64 if ring.q < 1 << 31 else object)


def forward(ring: Ring, polynomials: np.ndarray) -> np.ndarray:
    """Position i of each part gets its value at root^(2 rev(i) + 1), the order of FIPS 203."""
    table = twiddles(ring)
    values = np.asarray(polynomials).astype(table.dtype)
    for blocks in 1 << np.arange(ring.rounds):
        halves = values.reshape(*values.shape[:-1], blocks, 2, -1)
        x, y = halves[..., 0, :], halves[..., 1, :] * table[blocks : 2 * blocks, None]
        values = np.concatenate([x + y, x - y], axis=-1).reshape(values.shape) % ring.q
    return values.astype(np.int64)


def inverse(ring: Ring, polynomials: np.ndarray) -> np.ndarray:
    table = twiddles(ring)
    values = np.asarray(polynomials).astype(table.dtype)
    for blocks in 1 << np.arange(ring.rounds)[::-1]:
        halves = values.reshape(*values.shape[:-1], blocks, 2, -1)
        x, y = halves[..., 0, :], halves[..., 1, :]
        mirrored = table[blocks : 2 * blocks][::-1, None]
        values = np.concatenate([x + y, (y - x) * mirrored], axis=-1).reshape(values.shape) % ring.q
    return (values * ring.scale % ring.q).astype(np.int64)


def multiply(ring: Ring, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The product of two transforms."""
    table, q = twiddles(ring), ring.q
    left, right = np.asarray(left).astype(table.dtype), np.asarray(right).astype(table.dtype)
    if not ring.incomplete:
        return (left * right % q).astype(np.int64)
    points = np.outer(table[ring.points // 2 :], [1, -1]).ravel()
    l0, l1, r0, r1 = left[..., 0::2], left[..., 1::2], right[..., 0::2], right[..., 1::2]
    pairs = np.stack([l0 * r0 + l1 * r1 % q * points, l0 * r1 + l1 * r0], axis=-1) % q
    return pairs.reshape(*pairs.shape[:-2], -1).astype(np.int64)


def centred(values: np.ndarray, q: int) -> np.ndarray:
    """The representatives of least magnitude."""
    return (values + q // 2) % q - q // 2
