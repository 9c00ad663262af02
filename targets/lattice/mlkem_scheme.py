"""ML-KEM (FIPS 203) in NumPy: the reference model, and the attacks' arithmetic.

Campaigns draw a key and a ciphertext for each trace, so this has to be faster than the simulator.
"""

from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha3_256, sha3_512, shake_128, shake_256

import numpy as np

from sidelab.gateware.ntt.ring import Ring
from sidelab.targets.lattice import codec, transform

N, Q = 256, 3329
RING = Ring(N, Q, incomplete=True)
BITS, ETA2, SEED_BYTES = 12, 2, 32


@lru_cache(maxsize=4)
def matrix(seed: bytes, rank: int) -> np.ndarray:
    """Â, by Algorithm 7."""

    def entry(row: int, column: int, size: int = 504) -> np.ndarray:
        drawn = codec.unpack(shake_128(seed + bytes([column, row])).digest(size), BITS)
        kept = drawn[drawn < Q]
        return kept[:N] if len(kept) >= N else entry(row, column, 2 * size)

    return np.array([[entry(row, column) for column in range(rank)] for row in range(rank)])


def sample(seed: bytes, nonces: range, eta: int) -> np.ndarray:
    """One polynomial for each nonce, by Algorithm 8."""
    blocks = (shake_256(seed + bytes([nonce])).digest(64 * eta) for nonce in nonces)
    return codec.binomial(b"".join(blocks), eta).reshape(-1, N)


def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix or a vector of transforms, times a vector of them."""
    return transform.multiply(RING, left, right).sum(axis=-2) % Q


def hash_g(data: bytes) -> tuple[bytes, bytes]:
    digest = sha3_512(data).digest()
    return digest[:SEED_BYTES], digest[SEED_BYTES:]


@dataclass(frozen=True)
class MlKem:
    rank: int
    eta1: int
    du: int
    dv: int

    @property
    def vector_bytes(self) -> int:
        return self.rank * N * BITS // 8

    @property
    def ek_bytes(self) -> int:
        return self.vector_bytes + SEED_BYTES

    @property
    def dk_bytes(self) -> int:
        return self.vector_bytes + self.ek_bytes + 2 * SEED_BYTES

    @property
    def u_bytes(self) -> int:
        return self.rank * N * self.du // 8

    @property
    def ciphertext_bytes(self) -> int:
        return self.u_bytes + N * self.dv // 8

    def vector(self, key: bytes) -> np.ndarray:
        """The transforms with which either key starts."""
        return codec.unpack(key[: self.vector_bytes], BITS).reshape(self.rank, N)

    def ek_of(self, dk: bytes) -> bytes:
        return dk[self.vector_bytes : self.vector_bytes + self.ek_bytes]

    def assemble_dk(self, secret: np.ndarray, ek: bytes, z: bytes) -> bytes:
        return codec.pack(secret, BITS) + ek + sha3_256(ek).digest() + z

    def keygen(self, d: bytes, z: bytes) -> tuple[bytes, bytes]:
        """The encapsulation key and the decapsulation key."""
        seed, noise_seed = hash_g(d + bytes([self.rank]))
        secret, noise = np.split(
            transform.forward(RING, sample(noise_seed, range(2 * self.rank), self.eta1)), 2
        )
        ek = codec.pack((dot(matrix(seed, self.rank), secret) + noise) % Q, BITS) + seed
        return ek, self.assemble_dk(secret, ek, z)

    def encaps(self, ek: bytes, m: bytes) -> tuple[bytes, bytes] | None:
        """The ciphertext and the shared key, or None if `ek` fails the modulus check."""
        if self.vector(ek).max() >= Q:
            return None
        key, coins = hash_g(m + sha3_256(ek).digest())
        return self.encrypt(ek, m, coins), key

    def decaps(self, dk: bytes, c: bytes) -> bytes | None:
        """The shared key, or None if `dk` fails the hash check."""
        ek, ek_hash, z = self.ek_of(dk), dk[-2 * SEED_BYTES : -SEED_BYTES], dk[-SEED_BYTES:]
        if sha3_256(ek).digest() != ek_hash:
            return None
        m = self.decrypt(self.vector(dk), c)
        key, coins = hash_g(m + ek_hash)
        return key if self.encrypt(ek, m, coins) == c else shake_256(z + c).digest(SEED_BYTES)

    def encrypt(self, ek: bytes, m: bytes, coins: bytes) -> bytes:
        rank = self.rank
        y = transform.forward(RING, sample(coins, range(rank), self.eta1))
        rows = np.concatenate([matrix(ek[-SEED_BYTES:], rank).swapaxes(0, 1), self.vector(ek)[None]])
        noisy = transform.inverse(RING, dot(rows, y)) + sample(coins, range(rank, 2 * rank + 1), ETA2)
        return self.ciphertext(noisy[:rank], noisy[rank] + codec.decompress(codec.unpack(m, 1), 1, Q))

    def decrypt(self, secret: np.ndarray, c: bytes) -> bytes:
        u, v = self.polynomials(c)
        noisy = v - transform.inverse(RING, dot(secret, transform.forward(RING, u)))
        return codec.pack(codec.compress(noisy, 1, Q), 1)

    def ciphertext(self, u: np.ndarray, v: np.ndarray) -> bytes:
        return b"".join(
            codec.pack(codec.compress(part, bits, Q), bits) for part, bits in ((u, self.du), (v, self.dv))
        )

    def polynomials(self, c: bytes) -> tuple[np.ndarray, np.ndarray]:
        """u and v, as the device decompresses them."""
        u, v = (
            codec.decompress(codec.unpack(part, bits), bits, Q)
            for part, bits in ((c[: self.u_bytes], self.du), (c[self.u_bytes :], self.dv))
        )
        return u.reshape(self.rank, N), v


LEVELS = {512: MlKem(2, 3, 10, 4), 768: MlKem(3, 2, 10, 4), 1024: MlKem(4, 2, 11, 5)}
