"""The reference models against vectors and code that we did not write."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kyber_py import ml_kem

from sidelab.gateware.ntt.ring import is_prime
from sidelab.targets.lattice import codec, newhope_scheme
from sidelab.targets.lattice.mlkem_scheme import LEVELS


def coefficients(text):
    return np.frombuffer(bytes.fromhex(text), ">u2").astype(np.int64)


def test_newhope_building_blocks(shared_data):
    vectors = json.loads((shared_data / "vectors/newhope1024_poly.json").read_text())
    for case in vectors["transforms"]:
        assert np.array_equal(newhope_scheme.ntt(coefficients(case["input"])), coefficients(case["ntt"]))
        assert np.array_equal(
            newhope_scheme.inverse_ntt(coefficients(case["input"])), coefficients(case["invntt"])
        )
    for case in vectors["gen_a"]:
        assert np.array_equal(
            newhope_scheme.expand(bytes.fromhex(case["seed"])), coefficients(case["output"])
        )
    for case in vectors["sample"]:
        noise = newhope_scheme.sample(bytes.fromhex(case["seed"]), int(case["nonce"]))
        assert np.array_equal(noise % newhope_scheme.Q, coefficients(case["output"]))


def test_a_newhope_secret_is_verified_by_its_own_public_key_alone(rng):
    (pk, sk), (_, other) = (newhope_scheme.keygen(rng.bytes(32)) for _ in range(2))
    public = newhope_scheme.polynomial(pk), pk[-32:]
    assert newhope_scheme.is_secret_of(newhope_scheme.polynomial(sk), *public)
    assert not newhope_scheme.is_secret_of(newhope_scheme.polynomial(other), *public)


@pytest.mark.parametrize("level", LEVELS)
def test_ml_kem_matches_kyber_py(rng, level):
    ours, theirs = LEVELS[level], getattr(ml_kem, f"ML_KEM_{level}")
    for _ in range(4):
        d, z, m = (rng.bytes(32) for _ in range(3))
        ek, dk = ours.keygen(d, z)
        c, k = ours.encaps(ek, m)
        assert (ek, dk) == theirs.key_derive(d + z)
        assert (k, c) == theirs._encaps_internal(ek, m)
        for ciphertext in (c, rng.bytes(len(c))):
            assert ours.decaps(dk, ciphertext) == theirs.decaps(dk, ciphertext)
        secret = ours.vector(dk)
        assert ours.is_secret_of(secret, ek)
        secret[-1, -1] ^= 1
        assert not ours.is_secret_of(secret, ek)


@given(st.integers(1, 14), st.binary(min_size=112, max_size=112))
def test_packing_is_a_little_endian_bit_string(bits, data):
    data = data[: 8 * bits]
    values = codec.unpack(data, bits)
    assert sum(int(value) << bits * i for i, value in enumerate(values)) == int.from_bytes(data, "little")
    assert codec.pack(values, bits) == data


@given(st.integers(0, 1 << 60))
def test_primality(number):
    from flint import fmpz

    assert all(is_prime(number + i) == bool(fmpz(number + i).is_prime()) for i in range(50))
