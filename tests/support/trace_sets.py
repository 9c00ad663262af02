"""Seeded synthetic traces: of AES with a known key, and with no key in them at all."""

import numpy as np

from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.attacks.aes import SBOX, encrypted
from sidelab.targets.predictions import hamming_weight

KEY = np.frombuffer(bytes.fromhex("3c8f1a52e7d90b64a1c5f0237e9b4d86"), np.uint8)


class InMemory(TraceSet):
    def __init__(self, traces, lengths=None, key=None, **data):
        self.values, self.data, self._lengths = traces, data, lengths
        (self.count, self.samples), self.dtype = traces.shape, traces.dtype
        self.secrets = {} if key is None else {"key": np.broadcast_to(key, (self.count, key.shape[-1]))}

    @property
    def lengths(self):
        return super().lengths if self._lengths is None else self._lengths

    def read(self, traces=slice(None), samples=slice(None)):
        return self.values[traces, samples]


def blocks(rng, count):
    return rng.integers(256, size=(count, 16), dtype=np.uint8)


def ciphertexts(plaintexts, key=KEY):
    return np.frombuffer(encrypted(key.tobytes(), plaintexts.tobytes()), np.uint8).reshape(-1, 16).copy()


def aes_traces(rng, count, noise=1.0):
    """Samples 4, 6, ..., 34 of 40 hold the Hamming weights of the first round's S-box outputs."""
    plaintexts = blocks(rng, count)
    traces = rng.normal(0, noise, (count, 40))
    traces[:, 4:36:2] += hamming_weight(SBOX[plaintexts ^ KEY])
    return traces.astype("f4"), plaintexts


def masked_traces(rng, count):
    """Both shares of each S-box output leak, at different times."""
    plaintexts, masks = blocks(rng, count), blocks(rng, count)
    traces = rng.normal(size=(count, 64))
    shares = np.hstack([masks, SBOX[plaintexts ^ KEY] ^ masks])
    traces[:, rng.choice(64, 32, replace=False)] += hamming_weight(shares)
    return traces.astype("f4"), plaintexts
