import numpy as np
import pytest

from sidelab.analysis.ciphers import CIPHERS, Aes, Des
from sidelab.analysis.key_enumeration import KeyEnumeration
from support.cipher_traces import library

ALL = [kind(size, way) for kind in CIPHERS.values() for size in kind.key_sizes for way in (False, True)]


def draw_key(rng, cipher):
    return bytes(byte & (0xFE if isinstance(cipher, Des) else 0xFF) for byte in rng.bytes(cipher.key_bytes))


@pytest.mark.parametrize("cipher", ALL, ids=repr)
def test_a_cipher_agrees_with_the_library_and_its_round_keys_spell_its_key(rng, cipher):
    for _ in range(5):
        key, blocks = draw_key(rng, cipher), rng.integers(256, size=(64, cipher.block_bytes), dtype=np.uint8)
        assert (cipher.apply(key, blocks) == library(key, blocks, cipher.inverse)).all()
        assert cipher.key_from(list(cipher.round_keys(key, cipher.rounds))) == key


@pytest.mark.parametrize("cipher", ALL, ids=repr)
def test_a_search_finds_a_key_whose_subkeys_rank_second_and_third(rng, cipher):
    key, text = draw_key(rng, cipher), rng.integers(256, size=(1, cipher.block_bytes), dtype=np.uint8)
    *earlier, searched = cipher.round_keys(key, cipher.searched_depth + 1)
    likelihoods = -20 - rng.random((cipher.subkeys, cipher.hypotheses))
    likelihoods[np.arange(cipher.subkeys), searched] = 0
    likelihoods[1, searched[1] ^ [1, 2]], likelihoods[-2, searched[-2] ^ 7] = 1, 2
    other = library(key, text, cipher.inverse)

    def search(other):
        keys = KeyEnumeration(*cipher.key_space(likelihoods), 2000)
        return [found[1] for batch in keys if (found := cipher.find_key(earlier, batch, text[0], other[0]))]

    assert search(other) == [key]
    assert not search(other ^ 1)


def test_round_keys_have_the_names_and_values_of_the_standard():
    """FIPS 197, A.3."""
    key = bytes.fromhex("603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4")
    cipher = Aes(32, inverse=True)
    assert [cipher.describe(*each) for each in enumerate(cipher.round_keys(key, 2))] == [
        ("round key 14", bytes.fromhex("fe4890d1e6188d0b046df344706c631e")),
        ("round key 13", bytes.fromhex("cafaaae3e4d59b349adf6acebd10190d")),
    ]
    first = Des(8).round_keys(bytes.fromhex("133457799bbcdff1"), 1)[0]
    assert Des(8).describe(0, first) == ("round key 1", bytes.fromhex("1b02effc7072"))
