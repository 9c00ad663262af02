"""The number-theoretic transform in NumPy, along the last axis."""

from collections.abc import Callable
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
    if not _by_matrices(ring):
        return _forward_rounds(ring, polynomials, range(ring.rounds))
    across, within = _matrices(ring, _forward_rounds)
    return _reduced(ring, _within_rows(across @ _rows(ring, polynomials), within))


def inverse(ring: Ring, polynomials: np.ndarray) -> np.ndarray:
    if not _by_matrices(ring):
        return _inverse_rounds(ring, polynomials, range(ring.rounds))
    across, within = _matrices(ring, _inverse_rounds)
    return _reduced(ring, across @ _within_rows(_rows(ring, polynomials), within))


def _forward_rounds(ring: Ring, polynomials: np.ndarray, rounds: range) -> np.ndarray:
    table = twiddles(ring)
    values = np.asarray(polynomials).astype(table.dtype)
    for blocks in 1 << np.array(rounds):
        halves = values.reshape(*values.shape[:-1], blocks, 2, -1)
        x, y = halves[..., 0, :], halves[..., 1, :] * table[blocks : 2 * blocks, None]
        values = np.concatenate([x + y, x - y], axis=-1).reshape(values.shape) % ring.q
    return values.astype(np.int64)


def _inverse_rounds(ring: Ring, polynomials: np.ndarray, rounds: range) -> np.ndarray:
    """Undoes those rounds. Round 0 also scales for all."""
    table = twiddles(ring)
    values = np.asarray(polynomials).astype(table.dtype)
    for blocks in 1 << np.array(rounds[::-1]):
        halves = values.reshape(*values.shape[:-1], blocks, 2, -1)
        x, y = halves[..., 0, :], halves[..., 1, :]
        mirrored = table[blocks : 2 * blocks][::-1, None]
        values = np.concatenate([x + y, (y - x) * mirrored], axis=-1).reshape(values.shape) % ring.q
    return (values * ring.scale % ring.q if 0 in rounds else values).astype(np.int64)


# A campaign transforms a few short polynomials for each trace, and NumPy's calls then cost more than their
# work. Cut into rows, a polynomial meets the first rounds across its rows and the others within each, so two
# matrix products do them all.


def _by_matrices(ring: Ring) -> bool:
    """Whether floating point is exact with no reduction between the products."""
    return ring.n * ring.q**3 < 1 << 53


@cache
def _matrices(ring: Ring, rounds_of: Callable[[Ring, np.ndarray, range], np.ndarray]) -> list[np.ndarray]:
    """By (row, row) and by (row, column, column): what the rounds make of unit vectors."""
    rows, columns = 1 << ring.low_bits, ring.n >> ring.low_bits
    across = rounds_of(ring, np.repeat(np.eye(rows), columns, axis=1), range(ring.low_bits))[:, ::columns].T
    within = rounds_of(ring, np.tile(np.eye(columns), rows), range(ring.low_bits, ring.rounds))
    matrices = across, within.reshape(columns, rows, columns).swapaxes(0, 1)
    return [np.ascontiguousarray(matrix, float) for matrix in matrices]


def _rows(ring: Ring, polynomials: np.ndarray) -> np.ndarray:
    values = np.asarray(polynomials) % ring.q
    return values.reshape(*values.shape[:-1], 1 << ring.low_bits, -1).astype(float)


def _within_rows(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return (rows[..., None, :] @ matrices)[..., 0, :]


def _reduced(ring: Ring, rows: np.ndarray) -> np.ndarray:
    return rows.reshape(*rows.shape[:-2], -1).astype(np.int64) % ring.q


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
