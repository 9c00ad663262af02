"""AES with a fault in its state, written from FIPS 197 apart from the attacks."""

import numpy as np

from sidelab.analysis.ciphers.aes import INVERSE_SBOX, SBOX, _expand, mix_columns, unmix_columns

_SHIFT = [(4 * (column + row) + row) % 16 for column in range(4) for row in range(4)]


def run(key, blocks, fault=lambda left, state: state, decrypts=False):
    """`fault` may change the input of each round's S-boxes. `left` rounds follow that one."""
    keys = _expand(key, 0, len(key) + 28).reshape(-1, 16)[:: -1 if decrypts else 1]
    state = blocks ^ keys[0]
    for left, round_key in zip(range(len(keys) - 2, -1, -1), keys[1:], strict=True):
        state = fault(left, state)
        if decrypts:
            state = INVERSE_SBOX[state][:, np.argsort(_SHIFT)] ^ round_key
            state = unmix_columns(state) if left else state
        else:
            state = SBOX[state][:, _SHIFT]
            state = (mix_columns(state) if left else state) ^ round_key
    return state


def draw_blocks(rng, count):
    return rng.integers(256, size=(count, 16), dtype=np.uint8)


def corrupt(rng, key, lefts, places=None, decrypts=False, inputs=None):
    """Inputs, right and wrong outputs, with one random wrong byte in each row."""
    lefts = np.array(lefts, int)
    inputs = draw_blocks(rng, len(lefts)) if inputs is None else inputs
    places = rng.integers(16, size=len(lefts)) if places is None else places
    errors = np.eye(16, dtype=np.uint8)[places] * rng.integers(1, 256, (len(lefts), 1), np.uint8)
    wrong = run(key, inputs, lambda left, state: state ^ errors * (lefts == left)[:, None], decrypts)
    return inputs, run(key, inputs, decrypts=decrypts), wrong


def clear(rng, key, faults, count, mask=1, missing=0.0):
    """For faults (left, place) that clear bits: inputs, right and faulty outputs, and each row's fault."""
    which = np.repeat(np.arange(len(faults)), count)
    lefts, places = np.array(faults)[which].T
    inputs, hits = draw_blocks(rng, len(which)), rng.random(len(which)) >= missing
    masks = np.eye(16, dtype=np.uint8)[places] * np.uint8(mask) * hits[:, None]
    faulty = run(key, inputs, lambda left, state: state & ~(masks * (lefts == left)[:, None]))
    return inputs, run(key, inputs), faulty, which
