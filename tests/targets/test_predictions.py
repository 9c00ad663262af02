import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidelab.targets.contrasts import FIXED, RANDOM, contrasts_by_role
from sidelab.targets.fields import Bytes, Field, Role
from sidelab.targets.predictions import Lookup, Product, hamming_weight


@given(
    modulus=st.sampled_from([2, 17, 3329, 12289, 65521, 65536]),
    reduced=st.booleans(),
    seed=st.integers(0, 999),
)
def test_product_matches_plain_arithmetic(modulus, reduced, seed):
    known, addend, previous = np.random.default_rng(seed).integers(-modulus, modulus, (3, 4))
    known[1] = modulus - 1

    values = np.outer(known, np.arange(modulus)) + addend[:, None]
    expected = hamming_weight(((values % modulus if reduced else values) ^ previous[:, None]) & 0xFFFF_FFFF)
    product = Product(known, modulus, addend, previous, reduced)
    np.testing.assert_array_equal(product(slice(1, 4)), expected[1:])


def test_product_refuses_a_wide_modulus():
    with pytest.raises(ValueError, match="modulus"):
        Product(np.arange(3), 1 << 17)


def test_hamming_weight_counts_in_the_width_of_the_type():
    assert hamming_weight(np.array([[-1, 0], [5, 256]], np.int16)).tolist() == [[16, 0], [2, 1]]


def test_lookup_gives_rows_of_its_table():
    assert Lookup(np.array([1, 0, 1]), np.array([[1, 2], [3, 4]]))(slice(1, 3)).tolist() == [[1, 2], [3, 4]]


def test_default_contrasts_vary_one_role_and_never_hold_masks(rng):
    roles = {"key": Role.SECRET, "text": Role.PUBLIC, "mask": Role.RANDOM}
    secret, public = contrasts_by_role(tuple(Field(name, Bytes(1), role) for name, role in roles.items()))
    fixed = dict.fromkeys(roles, b"1")
    assert set(secret.inputs(rng, fixed, FIXED)) == set(public.inputs(rng, fixed, FIXED)) == {"key", "text"}
    assert set(secret.inputs(rng, fixed, RANDOM)) == {"text"}
    assert set(public.inputs(rng, fixed, RANDOM)) == {"key"}


def test_coins_are_the_secret_of_an_operation_without_another():
    (contrast,) = contrasts_by_role((Field("coins", Bytes(1), Role.RANDOM),))
    assert contrast.name == "secret"
