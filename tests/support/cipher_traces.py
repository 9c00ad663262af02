"""Traces of AES, DES and TDES, round after round. The blocks come from `cryptography`."""

import numpy as np
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from sidelab.analysis.ciphers import aes, des
from sidelab.analysis.models import hamming_weight


def library(key, blocks, decrypts=False):
    algorithm = algorithms.AES(key) if blocks.shape[1] == 16 else TripleDES((key * 3)[:24])
    cipher = Cipher(algorithm, modes.ECB())
    done = (cipher.decryptor() if decrypts else cipher.encryptor()).update(blocks.tobytes())
    return np.frombuffer(done, np.uint8).reshape(blocks.shape)


def aes_values(key, plaintext, leakage):
    """For each round of an encryption, its S-box inputs or outputs, or what flips in the state's register."""
    keys = aes._expand(key, 0, len(key) + 28).reshape(-1, 16)
    state, rounds = plaintext ^ keys[0], []
    for number, round_key in enumerate(keys[1:], 1):
        shifted = aes.SBOX[state][:, 5 * np.arange(16) % 16]
        after = (shifted if number == len(keys) - 1 else aes.mix_columns(shifted)) ^ round_key
        rounds.append({"input": state, "output": aes.SBOX[state], "register": state ^ after}[leakage])
        state = after
    assert (state == library(key, plaintext)).all()
    return rounds


def des_values(key, plaintext, leakage):
    """For each round of an encryption, its S-box outputs, or the bytes of what flips in both registers."""
    state, rounds = des._enter(plaintext), []
    for stage, each in enumerate(np.frombuffer((key * 3)[:24], ">u8")[: 1 if len(key) == 8 else 3]):
        for subkeys in des._subkeys(np.array(each, np.uint64), des._schedule(stage == 1)):
            outputs = [des.SBOXES[box][des._expanded(state.right, box) ^ subkeys[box]] for box in range(8)]
            before, state = state, des._feistel(state, [subkeys])
            flips = np.column_stack(np.bitwise_xor(before, state)).astype(np.uint32).view(np.uint8)
            rounds.append(np.column_stack(outputs) if leakage == "output" else flips)
        state = des.State(state.right, state.left)
    return rounds


def cipher_traces(rng, key, block, count, leakage="output", decrypts=False, noise=0.5, rounds=slice(None)):
    """The traces, the operation's input, and its output. A decryption meets the same values backwards."""
    plaintext = rng.integers(256, size=(count, block), dtype=np.uint8)
    values = (aes_values if block == 16 else des_values)(key, plaintext, leakage)
    weights = hamming_weight(np.hstack(values[:: -1 if decrypts else 1][rounds]))
    ends = [plaintext, library(key, plaintext)][:: -1 if decrypts else 1]
    return (weights + rng.normal(0, noise, weights.shape)).astype(np.float32), *ends
