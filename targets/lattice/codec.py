"""Packing and compression, the same in NewHope and ML-KEM."""

import numpy as np


def pack(values: np.ndarray, bits: int) -> bytes:
    """A little-endian bit string of `bits` bits a value."""
    spread = np.unpackbits(np.ravel(values).astype("<u2").view(np.uint8), bitorder="little")
    return np.packbits(spread.reshape(-1, 16)[:, :bits], bitorder="little").tobytes()


def unpack(data: bytes, bits: int) -> np.ndarray:
    spread = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").reshape(-1, bits)
    # Floating point is exact here, and several times faster.
    return (spread @ np.exp2(np.arange(bits), dtype=np.float32)).astype(np.int64)


def compress(values: np.ndarray, bits: int, q: int) -> np.ndarray:
    return ((values % q << bits) + q // 2) // q % (1 << bits)


def decompress(values: np.ndarray, bits: int, q: int) -> np.ndarray:
    return (values * q + (1 << bits - 1)) >> bits


def binomial(data: bytes, eta: int) -> np.ndarray:
    """For each 2 × `eta` bits, the ones among the first half less those among the second."""
    bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").reshape(-1, 2 * eta)
    return (bits @ np.repeat(np.array([1, -1], np.float32), eta)).astype(np.int64)
