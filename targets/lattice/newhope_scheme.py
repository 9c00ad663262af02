"""NewHope1024-CPA-KEM of 2020 in NumPy: the reference model, and the attacks' arithmetic."""

from functools import lru_cache
from hashlib import shake_128, shake_256

import numpy as np

from sidelab.gateware.ntt.ring import Ring
from sidelab.targets.lattice import codec, transform

N, Q = 1024, 12289
RING = Ring(N, Q)
BITS, COMPRESSED_BITS, ETA = 14, 3, 8
POLY_BYTES, SEED_BYTES = N * BITS // 8, 32
_BLOCK = 64
_ORDER = transform.bit_reversal(N)


def ntt(noise: np.ndarray) -> np.ndarray:
    """Takes its input as bit-reversed, so `inverse_ntt` undoes it only up to that order."""
    return transform.forward(RING, noise[..., _ORDER])[..., _ORDER]


def inverse_ntt(values: np.ndarray) -> np.ndarray:
    return transform.inverse(RING, values[..., _ORDER])


@lru_cache(maxsize=4)
def expand(seed: bytes) -> np.ndarray:
    """GenA."""

    def block(index: int, words: int = 84) -> np.ndarray:
        drawn = np.frombuffer(shake_128(seed + bytes([index])).digest(2 * words), "<u2")
        kept = drawn[drawn < 5 * Q]
        return kept[:_BLOCK] if len(kept) >= _BLOCK else block(index, 2 * words)

    return np.concatenate([block(index) for index in range(N // _BLOCK)]).astype(np.int64) % Q


def sample(seed: bytes, nonce: int) -> np.ndarray:
    blocks = (shake_256(seed + bytes([nonce, index])).digest(2 * _BLOCK) for index in range(N // _BLOCK))
    return codec.binomial(b"".join(blocks), ETA)


def polynomial(packed: bytes) -> np.ndarray:
    """The transform with which a key or a ciphertext starts."""
    return codec.unpack(packed[:POLY_BYTES], BITS)


def public_key(secret: np.ndarray, seed: bytes, noise: np.ndarray) -> bytes:
    return codec.pack((expand(seed) * secret + ntt(noise)) % Q, BITS) + seed


def keygen(coins: bytes) -> tuple[bytes, bytes]:
    """The public key and the secret key."""
    seed, noise_seed = _seeds(b"\1" + coins)
    secret = ntt(sample(noise_seed, 0))
    return public_key(secret, seed, sample(noise_seed, 1)), codec.pack(secret, BITS)


def encaps(pk: bytes, coins: bytes) -> tuple[bytes, bytes]:
    """The ciphertext and the shared secret."""
    message, noise_seed = _seeds(b"\2" + coins)
    secret, noise = ntt(np.stack([sample(noise_seed, 0), sample(noise_seed, 1)]))
    u = (expand(pk[POLY_BYTES:]) * secret + noise) % Q
    v = inverse_ntt(polynomial(pk) * secret % Q) + sample(noise_seed, 2) + encode(message)
    return codec.pack(u, BITS) + codec.pack(codec.compress(v, COMPRESSED_BITS, Q), COMPRESSED_BITS), derive(
        message
    )


def decaps(sk: bytes, ct: bytes) -> bytes:
    return derive(decode(inverse_ntt(polynomial(sk) * polynomial(ct) % Q) - second_part(ct)))


def second_part(ct: bytes) -> np.ndarray:
    return codec.decompress(codec.unpack(ct[POLY_BYTES:], COMPRESSED_BITS), COMPRESSED_BITS, Q)


def encode(message: bytes) -> np.ndarray:
    return np.tile(codec.unpack(message, 1) * (Q // 2), 4)


def decode(noisy: np.ndarray) -> bytes:
    return codec.pack(np.abs(noisy % Q - Q // 2).reshape(4, -1).sum(axis=0) < Q, 1)


def derive(message: bytes) -> bytes:
    return shake_256(message).digest(SEED_BYTES)


def _seeds(prefixed_coins: bytes) -> tuple[bytes, bytes]:
    digest = shake_256(prefixed_coins).digest(2 * SEED_BYTES)
    return digest[:SEED_BYTES], digest[SEED_BYTES:]
