"""Keys a second of the key search, listing included, beside a Python loop over `cryptography`. CPU time."""

import time

import numpy as np
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from sidelab.analysis.ciphers import Aes, Des
from sidelab.targets.attacks.blocks import Pairs
from sidelab.targets.attacks.correlation import Budget
from sidelab.targets.attacks.key_search import Lead, search_keys

SEARCHED, LOOPED = 1 << 24, 50_000


def measure_search(cipher, rng):
    """No key fits, so all are tried."""
    pairs = Pairs(*rng.integers(256, size=(2, 8, cipher.block_bytes), dtype=np.uint8))
    earlier = list(cipher.round_keys(rng.bytes(cipher.key_bytes), 2))[: cipher.searched_depth]
    leads = [Lead(cipher, earlier, 2 * rng.gumbel(size=(cipher.subkeys, cipher.hypotheses)), pairs)]
    search_keys(leads, Budget(100, 0))
    start = time.process_time()
    return search_keys(leads, Budget(SEARCHED, 0))[1] / (time.process_time() - start)


def measure_loop(cipher, rng):
    """Its keys are ready made."""
    algorithm, copies = (algorithms.AES, 1) if isinstance(cipher, Aes) else (TripleDES, 3)
    keys = [rng.bytes(cipher.key_bytes) * copies for _ in range(LOOPED)]
    block, mode, start = rng.bytes(cipher.block_bytes), modes.ECB(), time.process_time()
    found = [key for key in keys if Cipher(algorithm(key), mode).encryptor().update(block) == block]
    return (LOOPED - len(found)) / (time.process_time() - start)


if __name__ == "__main__":
    generator = np.random.default_rng(1)
    for each in Aes(16), Aes(16, inverse=True), Aes(32), Des(8):
        ours, loop = measure_search(each, generator), measure_loop(each, generator)
        end = "last" if each.inverse else "first"
        print(f"{each.name}, {end} round: {ours / 1e6:.1f} M/s; loop {loop / 1e6:.3f}; {ours / loop:.0f}x")
