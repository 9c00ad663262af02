import numpy as np
import pytest
from flint import fmpz_mod_poly_ctx, fmpz_poly
from hypothesis import given
from hypothesis import strategies as st

from sidelab.gateware.polymul.sampler import thresholds
from sidelab.lab.errors import UsageError
from sidelab.targets.fields import Integer
from sidelab.targets.homomorphic import monic
from sidelab.targets.registry import load_target
from support.homomorphic import PolymulDriver, fits
from support.lattice import check_against_reference, run_together


def flint_product(a, b, modulus, q):
    ring = fmpz_mod_poly_ctx(q)
    result = ring(a) * ring(b) % ring([int(value) for value in modulus.coeffs()])
    return [int(result[i]) for i in range(len(a))]


def gaussian(sigma):
    total = np.exp(-(np.arange(-2000, 2001) ** 2) / (2 * sigma**2)).sum()
    return lambda x: np.exp(-(x**2) / (2 * sigma**2)) / total


@pytest.mark.parametrize(
    ("settings", "protect", "modulus"),
    [
        ({}, [], fmpz_poly.cyclotomic(128)),
        # It has a coefficient -2, and its degree fills neither block.
        ({"degree": 48, "modulus": "cyclotomic:105", "q": 4294967291}, [], fmpz_poly.cyclotomic(105)),
        (
            {"degree": 3, "block": 32, "modulus": "x^3-7x+9", "q": 5},
            ["dmr", "noise"],
            fmpz_poly([9, -7, 0, 1]),
        ),
        *(
            pytest.param(
                {"degree": 18, "bits": 130, "q": q, "modulus": "cyclotomic:19", "block": 4, "multipliers": 1},
                [],
                fmpz_poly.cyclotomic(19),
                marks=pytest.mark.slow,
            )
            for q in (2**130, 2**130 - 5, 2**64)
        ),
        pytest.param(
            {"degree": 2, "bits": 1024, "q": 2**1024 - 105, "modulus": "cyclotomic:3", "multipliers": 1},
            [],
            fmpz_poly.cyclotomic(3),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_device_matches_flint(rng, settings, protect, modulus):
    target = load_target("polymul", settings, protect)
    q, degree, draw = target.q, modulus.degree(), target.operation("mul").inputs[0].encoding.draw
    pairs = [
        ([q - 1] * degree,) * 2,
        ([0] * degree, draw(rng)),
        (draw(rng), draw(rng)),
        (draw(rng), draw(rng)),
    ]
    results = run_together(target, [("mul", {"a": a, "b": b}) for a, b in pairs])
    for (a, b), (_, outputs) in zip(pairs, results, strict=True):
        assert outputs == {"product": flint_product(a, b, modulus, q)}
        assert outputs == target.operation("mul").reference({"a": a, "b": b})
    sampled = check_against_reference(target, [("sample", {"seed": rng.bytes(32)}) for _ in range(8)])
    assert protect or len({outcome.cycles for outcome, _ in results}) == 1
    assert protect or len({outcome.cycles for outcome in sampled}) == 1


@pytest.mark.parametrize(
    ("bits", "block", "multipliers"),
    [
        (200, 8, 8),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [(1, 2, 1), (32, 512, 64), (1024, 4, 2)]),
    ],
)
def test_the_core_multiplies_over_the_integers(rng, bits, block, multipliers):
    core, draw = PolymulDriver(bits, block, multipliers), Integer(bits).draw
    for a, b in [([(1 << bits) - 1] * block,) * 2, [[draw(rng) for _ in range(block)] for _ in "ab"]]:
        assert fmpz_poly(core.multiply(a, b)[0]) == fmpz_poly(a) * fmpz_poly(b)


def test_the_sampler_is_gaussian_and_takes_constant_time(rng):
    core = PolymulDriver(200, 8, 8)
    uniform = rng.integers(1 << 64, size=40_000, dtype=np.uint64).tolist()
    samples, cycles = zip(*map(core.sample, uniform), strict=True)
    assert len(set(cycles)) == 1
    assert fits(samples, gaussian(3.2))
    # A deviation that is 3% off, and a zero that both signs count.
    assert not fits(np.rint(rng.normal(0, 3.3, len(samples))).astype(int), gaussian(3.2))
    assert not fits([*samples, *[0] * samples.count(0)], gaussian(3.2))
    table = thresholds(3.2)
    assert [core.sample(word)[0] for word in (0, table[0] - 1, table[0], 1 << 63)] == [
        len(table),
        1,
        0,
        -len(table),
    ]


@pytest.mark.parametrize("sigma", [1.0, 3.2, 100.0])
def test_the_table_holds_the_tails(sigma):
    table = np.array([2.0**63, *thresholds(sigma), 0]) / 2**63
    magnitudes = np.arange(len(table) - 1)
    expected = gaussian(sigma)(magnitudes) * np.where(magnitudes, 2, 1)
    assert np.allclose(-np.diff(table), expected, rtol=1e-9, atol=2**-61)


@given(st.integers(1, 3000))
def test_cyclotomic_polynomials(order):
    assert fmpz_poly(monic.cyclotomic(order)) == fmpz_poly.cyclotomic(order)


@given(st.lists(st.integers(-(2**70), 2**70), min_size=1, max_size=12))
def test_a_modulus_is_read_as_flint_writes_it(lower):
    terms = monic.parse_monic(str(fmpz_poly([*lower, 1])).replace("+ (-", "- ").replace(")", ""), len(lower))
    assert terms == {power: factor for power, factor in enumerate(lower) if factor}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"modulus": "2x^64+1"}, "not monic"),
        ({"modulus": "cyclotomic:105"}, "`settings=` degree=48"),
        ({"modulus": "y^2"}, "takes a sum such as"),
        ({"degree": 0}, "from 1 to 32768"),
        ({"bits": 1025}, "from 1 to 1024"),
        ({"q": 2**32 + 1}, "q must be from 2"),
        ({"multipliers": 3}, "multipliers must be a power of two"),
        ({"block": 2}, "block must be a power of two from 4"),
        ({"sigma": "wide"}, "takes a number"),
        ({"sigma": "nan"}, "from 1 to 100"),
        ({"degree": 32768, "bits": 1024}, "MiB of RAM"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        load_target("polymul", settings)
