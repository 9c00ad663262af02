"""CKKS on the host: keys, encoding, and the encryption and decryption that the device must match.

A polynomial is an array (prime, coefficient) of residues. Keys and ciphertexts are transforms, in SEAL's
order; a plaintext holds coefficients.
"""

from dataclasses import dataclass
from functools import cached_property
from hashlib import shake_256
from itertools import islice
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from sidelab.gateware.ckks.core import MAX_PRIME_BITS
from sidelab.gateware.ckks.sampler import COINS
from sidelab.gateware.ntt.ring import Ring, is_prime
from sidelab.gateware.ntt.sequencer import MAX_MODULI
from sidelab.lab.errors import UsageError
from sidelab.targets.lattice import transform

LENGTHS = (1024, 2048, 4096, 8192, 16384)
MIN_PRIME_BITS = 20
SEED_BYTES = 32
#: The bits that the default scale leaves for a value's sign and whole part.
_HEADROOM_BITS, _LARGEST_SCALE_BITS = 7, 40


def ternary(seed: bytes, number: int, n: int) -> np.ndarray:
    words = np.frombuffer(shake_256(seed + bytes([number])).digest(4 * n), "<u4")
    return (3 * words.astype(np.int64) >> 32) - 1


def binomial(seed: bytes, number: int, n: int) -> np.ndarray:
    stream = np.frombuffer(shake_256(seed + bytes([number])).digest(6 * n), np.uint8)
    weights = np.unpackbits(stream, bitorder="little").reshape(n, 2, 24)[..., :COINS].sum(-1, dtype=np.int64)
    return weights[:, 0] - weights[:, 1]


@dataclass(frozen=True)
class Ckks:
    """The scheme in Z[X]/(Xⁿ + 1), modulo the `primes` largest primes of `prime_bits` that are 1 mod 2n."""

    n: int = 1024
    primes: int = 1
    prime_bits: int = 27

    def __post_init__(self) -> None:
        if self.n not in LENGTHS:
            raise UsageError(f"n must be a power of two from {LENGTHS[0]} to {LENGTHS[-1]}, not {self.n}")
        if not 1 <= self.primes <= MAX_MODULI:
            raise UsageError(f"primes must be from 1 to {MAX_MODULI}, not {self.primes}")
        if not MIN_PRIME_BITS <= self.prime_bits <= MAX_PRIME_BITS:
            raise UsageError(
                f"prime_bits must be from {MIN_PRIME_BITS} to {MAX_PRIME_BITS}, not {self.prime_bits}"
            )
        if len(self.moduli) < self.primes:
            raise UsageError(
                f"only {len(self.moduli)} primes of {self.prime_bits} bits are 1 mod {2 * self.n}; "
                "raise prime_bits"
            )

    @cached_property
    def moduli(self) -> tuple[int, ...]:
        """In rising order."""
        top, step = 1 << self.prime_bits, 2 * self.n
        return tuple(sorted(islice(filter(is_prime, range(top - step + 1, top // 2, -step)), self.primes)))

    @cached_property
    def rings(self) -> list[Ring]:
        return [Ring(self.n, q) for q in self.moduli]

    @cached_property
    def q(self) -> np.ndarray:
        """The primes as a column, which reduces a polynomial."""
        return np.array(self.moduli)[:, None]

    @property
    def scale(self) -> float:
        """The default factor between a value and its encoding."""
        return 2.0 ** min(self.primes * self.prime_bits - _HEADROOM_BITS, _LARGEST_SCALE_BITS)

    def error_bound(self, scale: float | None = None) -> float:
        """What a round trip may add to a value. It is exceeded in about one value of 10^9."""
        # The error of a slot is e u + e1 s: two products of Gaussians, whose tail is exponential.
        return 12 * self.n * np.sqrt(COINS / 3) / (scale or self.scale)

    def forward(self, coefficients: np.ndarray) -> np.ndarray:
        """The transform of residues, or of one row of integers."""
        limbs = zip(self.rings, coefficients % self.q, strict=True)
        return np.stack([transform.forward(ring, limb) for ring, limb in limbs])

    def inverse(self, values: np.ndarray) -> np.ndarray:
        limbs = zip(self.rings, values, strict=True)
        return np.stack([transform.inverse(ring, limb) for ring, limb in limbs])

    def secret_key(self, rng: np.random.Generator) -> np.ndarray:
        return self.forward(ternary(rng.bytes(SEED_BYTES), 0, self.n))

    def public_key(self, s: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(p0, p1) with p0 + p1 s small. NumPy's generators serve experiments, and not real secrets."""
        p1 = rng.integers(self.q, size=s.shape)
        return (self.forward(binomial(rng.bytes(SEED_BYTES), 0, self.n)) - p1 * s) % self.q, p1

    def is_secret_of(self, s: np.ndarray, p0: np.ndarray, p1: np.ndarray) -> bool:
        return bool(((self.decrypt(s, p0, p1) + COINS) % self.q <= 2 * COINS).all())

    def encrypt(
        self, p0: np.ndarray, p1: np.ndarray, m: np.ndarray, seed: bytes
    ) -> tuple[np.ndarray, np.ndarray]:
        u = self.forward(ternary(seed, 0, self.n))
        e0, e1 = (binomial(seed, number, self.n) for number in (1, 2))
        return (p0 * u + self.forward(m + e0)) % self.q, (p1 * u + self.forward(e1)) % self.q

    def decrypt(self, s: np.ndarray, c0: np.ndarray, c1: np.ndarray) -> np.ndarray:
        return self.inverse((c0 + c1 * s) % self.q)

    def add(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The sum of two plaintexts, or of like halves of two ciphertexts."""
        return (first + second) % self.q

    def encode(self, values: ArrayLike, scale: float | None = None) -> np.ndarray:
        """The plaintext whose n/2 slots hold `values`, and zeros after them."""
        scale, n = scale or self.scale, self.n
        reals = np.asarray(values)
        if reals.dtype.kind not in "iuf" or reals.ndim != 1 or len(reals) > n // 2:
            raise UsageError(f"a plaintext takes a list of at most {n // 2} real numbers")
        # Within this, no coefficient wraps around, with or without the error of an encryption.
        limit = min(prod(self.moduli) // 2, 1 << 1000) / scale - self.error_bound(scale)
        if not (np.abs(reals.astype(float)) < limit).all():
            raise UsageError(f"at the scale {scale:g}, values must be finite and within ±{limit:.4g}")
        points = np.zeros(n, complex)
        points[self._slots[: len(reals)]] = points[n - 1 - self._slots[: len(reals)]] = reals * float(scale)
        return (np.rint((np.fft.fft(points) / self._twist).real / n) % self.q).astype(np.int64)

    def decode(self, m: ArrayLike, scale: float | None = None) -> np.ndarray:
        """The n/2 values of a plaintext."""
        modulus, limbs = prod(self.moduli), np.reshape(m, (self.primes, self.n)).astype(object)
        weights = np.array([modulus // q * pow(modulus // q, -1, q) for q in self.moduli], object)
        coefficients = transform.centred(weights @ limbs, modulus).astype(float)
        return np.fft.ifft(coefficients * self._twist)[self._slots].real * self.n / (scale or self.scale)

    @cached_property
    def _slots(self) -> np.ndarray:
        """Slot j is the value at ζ^(3^j), as in SEAL, where ζ = exp(πi/n). Point k is ζ^(2k + 1)."""
        return np.array([pow(3, j, 2 * self.n) // 2 for j in range(self.n // 2)])

    @cached_property
    def _twist(self) -> np.ndarray:
        return np.exp(1j * np.pi * np.arange(self.n) / self.n)
