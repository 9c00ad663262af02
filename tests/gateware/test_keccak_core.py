import hashlib

import pytest

from sidelab.gateware.keccak import ABSORB, FINISH, FUNCTIONS, SQUEEZE, START, TAIL_LENGTH_SHIFT, KeccakCore
from support.verilated import CoreBench


@pytest.fixture(scope="module")
def core():
    return CoreBench(KeccakCore())


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_every_length_up_to_two_blocks_matches_hashlib(core, rng, function):
    for length in [*range(8 * function.rate_words + 6), 5000]:
        message = rng.bytes(length)
        oracle = hashlib.new(function.name, message)
        expected = oracle.digest() if oracle.digest_size else oracle.digest(400)
        whole = length - length % 4
        core.write(START, FUNCTIONS.index(function))
        for offset in range(0, whole, 4):
            core.write(ABSORB, int.from_bytes(message[offset : offset + 4], "little"))
        core.write(FINISH, int.from_bytes(message[whole:], "little") | length % 4 << TAIL_LENGTH_SHIFT)
        assert b"".join(core.read(SQUEEZE).to_bytes(4, "little") for _ in expected[::4]) == expected
