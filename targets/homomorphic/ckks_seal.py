"""Keys and ciphertexts as the uncompressed files that Microsoft SEAL 4 loads.

With several primes, SEAL keeps its last one for keys alone. So its parameters are ours and one more.
"""

import struct
from hashlib import blake2b

import numpy as np

from sidelab.gateware.ntt.ring import Ring, next_modulus
from sidelab.targets.homomorphic.ckks_scheme import Ckks
from sidelab.targets.lattice import transform

_MAGIC, _HEADER_BYTES, _CKKS = 0xA15E, 16, 2
#: SEAL 4 reads the files of 3.7, but not those of every other 4.x.
_VERSION = 3, 7


def key_moduli(scheme: Ckks) -> tuple[int, ...]:
    """What to give SEAL as `coeff_modulus`."""
    special = (next_modulus(scheme.n, 1 << scheme.prime_bits),) if scheme.primes > 1 else ()
    return scheme.moduli + special


def secret_key_file(scheme: Ckks, s: np.ndarray) -> bytes:
    moduli = key_moduli(scheme)
    small = transform.centred(scheme.inverse(s)[0], scheme.moduli[0])
    limbs = np.array([transform.forward(Ring(scheme.n, q), small % q) for q in moduli])
    return _framed(_identifier(scheme.n, moduli) + struct.pack("<Qd", limbs.size, 1) + _array(limbs))


def ciphertext_file(scheme: Ckks, c0: np.ndarray, c1: np.ndarray, scale: float | None = None) -> bytes:
    shape = struct.pack("<?QQQd", True, 2, scheme.n, scheme.primes, scale or scheme.scale)
    return _framed(_identifier(scheme.n, scheme.moduli) + shape + _array(np.array([c0, c1])))


def _identifier(n: int, moduli: tuple[int, ...]) -> bytes:
    """SEAL's `parms_id`. The last word is the plain modulus, which CKKS has none of."""
    return blake2b(np.array([_CKKS, n, *moduli, 0], "<u8").tobytes(), digest_size=32).digest()


def _array(residues: np.ndarray) -> bytes:
    return _framed(struct.pack("<Q", residues.size) + residues.astype("<u8").tobytes())


def _framed(body: bytes) -> bytes:
    return struct.pack("<HBBBBHQ", _MAGIC, _HEADER_BYTES, *_VERSION, 0, 0, _HEADER_BYTES + len(body)) + body
