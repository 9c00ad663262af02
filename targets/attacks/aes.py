"""Correlation attacks on the first and last round of AES-128, for trace files and for users' cores."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sidelab.analysis.distinguishers.subkeys import Leak, Part
from sidelab.lab.errors import UsageError, unknown
from sidelab.targets.attacks.correlation import CorrelationAttack, Evidence
from sidelab.targets.fields import Field, Integer, Role, Values
from sidelab.targets.predictions import Lookup, hamming_weight
from sidelab.targets.target import Operation

MODELS = {
    "aes-sbox": "Hamming weight of the first round's S-box output",
    "aes-sbox-distance": "Hamming distance between the first round's S-box input and output",
    "aes-sbox-value": "value of the first round's S-box output, for templates and SNR",
    "aes-last-round": "Hamming weight of the last round's S-box input",
    "aes-last-round-distance": "Hamming distance between the last round's input and the ciphertext",
}
#: Those that suit a correlation, in the order in which they are tried.
CORRELATED_MODELS = "aes-sbox", "aes-last-round-distance", "aes-last-round", "aes-sbox-distance"


def _doubled(value: int) -> int:
    return (value << 1) ^ (0x11B if value & 0x80 else 0)


def _substitution_box() -> np.ndarray:
    """FIPS 197, 5.1.1: the inverse in GF(2^8), found among the powers of 3, then the affine map."""
    powers = [1]
    while len(powers) < 255:
        powers.append(powers[-1] ^ _doubled(powers[-1]))
    inverses = np.zeros(256, np.int64)
    inverses[powers] = [powers[-exponent] for exponent in range(255)]
    spread = np.bitwise_xor.reduce([inverses << shift for shift in range(5)])
    return ((spread ^ spread >> 8 ^ 0x63) & 0xFF).astype(np.uint8)


SBOX = _substitution_box()
_INVERSE_SBOX = np.argsort(SBOX).astype(np.uint8)
_KEYED = np.bitwise_xor.outer(*[np.arange(256, dtype=np.uint8)] * 2)
_WEIGHTS = hamming_weight(np.arange(256, dtype=np.uint8))
_ROUND_CONSTANTS = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1B, 0x36


def encrypted(key: bytes, blocks: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks)


def last_round_keys(keys: np.ndarray) -> np.ndarray:
    """Along the last axis, which has 16 bytes."""
    words = keys.reshape(*keys.shape[:-1], 4, 4).copy()
    for constant in _ROUND_CONSTANTS:
        words[..., 0, :] ^= _scheduled(words[..., 3, :], constant)
        words = np.bitwise_xor.accumulate(words, axis=-2)
    return words.reshape(keys.shape)


def cipher_key(last_round_key: np.ndarray) -> np.ndarray:
    words = last_round_key.reshape(4, 4).copy()
    for constant in reversed(_ROUND_CONSTANTS):
        words[1:] ^= words[:-1].copy()
        words[0] ^= _scheduled(words[3], constant)
    return words.ravel()


def _scheduled(word: np.ndarray, constant: int) -> np.ndarray:
    return SBOX[np.roll(word, -1, axis=-1)] ^ np.array([constant, 0, 0, 0], np.uint8)


class AesAttack(CorrelationAttack):
    """Without `operation`, the values are a file's `key`, `plaintext` and `ciphertext`.

    With one, they are its secret input, public input and output of 16 bytes. An integer holds its first
    byte in its highest bits.
    """

    parts, part_name, movable = 16, "byte", True
    max_traces = 32768

    def __init__(self, model: str, operation: Operation | None = None) -> None:
        if model not in MODELS:
            raise unknown("model", model, MODELS)
        self.name, self.summary, self._last_round = model, MODELS[model], "last-round" in model
        self.key, self.plaintext, self.ciphertext = "key", "plaintext", "ciphertext"
        self._key_is_integer = False
        if operation:
            key = _block_field(operation.inputs, Role.SECRET, "secret input")
            self.operation, self.key = operation.name, key.name
            self._key_is_integer = isinstance(key.encoding, Integer)
            self.plaintext = _block_field(operation.inputs, Role.PUBLIC, "public input").name
            # A block that is encrypted in place has one name for both.
            output = _block_field(operation.outputs, Role.PUBLIC, "public output").name
            self.ciphertext = f"output_{output}" if output == self.plaintext else output
        #: The known value that the predictions follow from.
        self.text = self.ciphertext if self._last_round else self.plaintext

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        return {self.key: self._as_key(rng.bytes(16)), **given}

    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        name = self.text
        texts = _as_blocks(evidence.public(name), name)
        if parts > texts.shape[1]:
            raise UsageError(f"each {name} has {texts.shape[1]} bytes, not {parts}; `parts=` attacks fewer")
        if (texts[:, :parts] == texts[0, :parts]).all():
            raise UsageError(f"the {name} is the same in all traces, and an attack needs one that varies")
        rankings = evidence.rank([Part(byte, [self._leak(texts, byte)]) for byte in range(parts)])
        if parts < self.parts:
            return None
        key = np.array([ranking.best for ranking in rankings], np.uint8)
        return {self.key: self._as_key((cipher_key(key) if self._last_round else key).tobytes())}

    def verify(self, secret: Values, evidence: Evidence) -> bool | None:
        try:
            plain, cipher = (_spread(evidence.public(n), n) for n in (self.plaintext, self.ciphertext))
        except UsageError:
            return None
        # Captures that never read the answer leave the ciphertexts blank.
        if plain.shape != cipher.shape or plain.shape[1] != 16 or not cipher.any():
            return None
        key = _as_blocks([secret[self.key]], self.key).tobytes()
        blocks = np.frombuffer(encrypted(key, plain.tobytes()), np.uint8).reshape(-1, 16)
        # One block is proof, in whichever row it stands.
        return not set(map(bytes, blocks)).isdisjoint(map(bytes, cipher))

    def true_guesses(self, victim: Values) -> Sequence[int]:
        key = _as_blocks([victim[self.key]], self.key)[0]
        if len(key) < 16 or (self._last_round and len(key) != 16):
            raise UsageError(f"the model {self.name} takes a key of 16 bytes, not {len(key)}")
        return (last_round_keys(key) if self._last_round else key[:16]).tolist()

    def _leak(self, texts: np.ndarray, byte: int) -> Leak:
        if self.name == "aes-last-round-distance":
            if texts.shape[1] < 16:
                raise UsageError(f"the model {self.name} needs all 16 bytes of each ciphertext")
            # ShiftRows brought this byte from the place that byte 5 × i of the ciphertext overwrites.
            ours, other = texts[:, byte], texts[:, 5 * byte % 16]
            public = np.column_stack([ours, other, ours ^ other])
            return Leak(partial(_register_flips, ours, other), public=public)
        by_keyed_byte = {
            "aes-sbox": _WEIGHTS[SBOX],
            "aes-sbox-distance": _WEIGHTS[SBOX ^ _KEYED[0]],
            "aes-sbox-value": SBOX,
            "aes-last-round": _WEIGHTS[_INVERSE_SBOX],
        }
        return Leak(Lookup(texts[:, byte], by_keyed_byte[self.name][_KEYED]), public=texts[:, byte, None])

    def _as_key(self, key: bytes) -> int | bytes:
        return int.from_bytes(key, "big") if self._key_is_integer else key


def _register_flips(substituted: np.ndarray, overwriting: np.ndarray, rows: slice) -> np.ndarray:
    return _WEIGHTS[_INVERSE_SBOX[_KEYED][substituted[rows]] ^ overwriting[rows, None]]


def _block_field(fields: Sequence[Field], role: Role, kind: str) -> Field:
    blocks = [field for field in fields if field.role is role and field.encoding.size == 16]
    if len(blocks) != 1:
        raise UsageError(
            f"an AES model needs an operation with one {kind} of 128 bits; this has {len(blocks)}"
        )
    return blocks[0]


def _spread(values: Any, name: str) -> np.ndarray:
    """Some runs of blocks from all over a file, whose first rows may be of another key."""
    if not isinstance(values, np.ndarray):
        return _as_blocks(values[:64], name)
    return _as_blocks(values[np.arange(len(values)) % max(64, len(values) // 16) < 64], name)


def _as_blocks(values: Any, name: str) -> np.ndarray:
    """Traces × bytes."""
    if not isinstance(values, np.ndarray):
        blocks = bytearray()
        for value in values:
            blocks += value.to_bytes(16, "big") if isinstance(value, int) else bytes(value)
        return np.frombuffer(blocks, np.uint8).reshape(len(values), -1)
    if values.dtype.kind not in "iu" or values.min() < 0 or values.max() > 255:
        raise UsageError(f"each {name} must consist of bytes, 0..255")
    return values.astype(np.uint8, copy=False).reshape(len(values), -1)
