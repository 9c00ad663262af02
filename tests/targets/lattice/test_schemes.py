"""The reference models against vectors and code that we did not write."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kyber_py import ml_kem

from sidelab.gateware.ntt.ring import Ring, is_prime
from sidelab.targets.lattice import codec, newhope_scheme, transform
from sidelab.targets.lattice.mlkem import MlKemTarget
from sidelab.targets.lattice.mlkem_scheme import LEVELS
from sidelab.targets.lattice.newhope import NewHopeTarget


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


@given(st.integers(1, 14), st.binary(min_size=112, max_size=112))
def test_packing_is_a_little_endian_bit_string(bits, data):
    data = data[: 8 * bits]
    values = codec.unpack(data, bits)
    assert sum(int(value) << bits * i for i, value in enumerate(values)) == int.from_bytes(data, "little")
    assert codec.pack(values, bits) == data


@pytest.mark.parametrize("ring", [Ring(2048, 12289), Ring(256, 32257), Ring(256, 40961)], ids=str)
def test_transforms_are_exact_on_both_sides_of_the_floating_point_limit(rng, ring):
    from flint import nmod_poly

    points = [pow(ring.root, 2 * i + 1, ring.q) for i in transform.bit_reversal(ring.n).tolist()]
    for a in np.full(ring.n, ring.q - 1), rng.integers(ring.q, size=ring.n):
        values = list(map(int, map(nmod_poly(a.tolist(), ring.q), points)))
        assert transform.forward(ring, a).tolist() == values
        assert np.array_equal(transform.inverse(ring, np.array(values)), a)


@given(st.integers(0, 1 << 60))
def test_primality(number):
    from flint import fmpz

    assert all(is_prime(number + i) == bool(fmpz(number + i).is_prime()) for i in range(50))


@pytest.mark.parametrize("target", [NewHopeTarget(), *(MlKemTarget({"level": level}) for level in LEVELS)])
def test_a_public_key_verifies_its_own_secret_alone(rng, target):
    keys = target.draw_keys(rng, {})
    public_key, vector = keys[target.public_name], target.vector(keys[target.secret_name])
    assert target.is_secret_of(target.secret_key(vector, public_key), public_key)
    assert target.is_secret_of(
        keys, target.draw_keys(rng, {target.secret_name: keys[target.secret_name]})[target.public_name]
    )
    vector[-1, -1] ^= 1
    assert not target.is_secret_of(target.secret_key(vector, public_key), public_key)
