import numpy as np
import pytest
from flint import nmod_poly

from sidelab.campaigns.run import run
from sidelab.gateware.ntt.ring import next_modulus
from sidelab.lab.errors import UsageError
from sidelab.targets.lattice import transform
from sidelab.targets.lattice.ntt import NttTarget
from support.lattice import check_against_reference


def awkward_polynomials(rng, ring):
    """Random, extreme and sparse ones, and those whose results are sparse or end in zero."""
    order = transform.bit_reversal(ring.n)
    ends_in_zero = np.append(rng.integers(ring.q, size=ring.n - 1), 0)
    plain = [ends_in_zero, np.zeros(ring.n, int), np.full(ring.n, ring.q - 1), np.eye(1, ring.n, 5, int)[0]]
    return [
        *plain,
        *(transform.forward(ring, a)[order] for a in plain),
        *(transform.inverse(ring, a[order]) for a in plain),
    ]


def cycles_of_right_results(rng, target):
    polynomials = awkward_polynomials(rng, target.ring)
    calls = [(name, {"a": a}) for name in ("forward", "inverse") for a in polynomials]
    cycles = [outcome.cycles for outcome in check_against_reference(target, calls)]
    return set(cycles[: len(polynomials)]), set(cycles[len(polynomials) :])


def test_the_reference_evaluates_at_the_odd_powers_of_the_root(rng):
    a = rng.integers(12289, size=1024)
    values = NttTarget().operation("forward").reference({"a": a})["a"]
    polynomial = nmod_poly(a.tolist(), 12289)
    assert values.tolist() == [int(polynomial(pow(7, 2 * i + 1, 12289))) for i in range(1024)]


@pytest.mark.parametrize(("impl", "most"), [("sw", 170_000), ("sw-lut", 170_000), ("hw", 12_000)])
def test_results_are_right_in_constant_time(rng, impl, most):
    (forward,), (inverse,) = cycles_of_right_results(rng, NttTarget({"impl": impl}))
    assert max(forward, inverse) <= most


@pytest.mark.parametrize(
    ("settings", "protect"),
    [
        ({"n": 512, "q": 15361}, ["zero-last"]),
        ({"n": 256, "q": 64513, "impl": "sw-lut"}, ["dmr"]),
        ({"n": 256, "q": next_modulus(256, (1 << 31) - 50_000)}, ["zero-check"]),
        ({"n": 256, "q": next_modulus(256, 1 << 59)}, ["zero-check", "dmr"]),
        ({"impl": "hw"}, ["dmr", "zero-check", "shuffle"]),
        pytest.param({"n": 16384, "q": 65537}, [], marks=pytest.mark.slow),
        pytest.param({"n": 256, "cpu": "minimal"}, [], marks=pytest.mark.slow),
        pytest.param(
            {"impl": "hw", "q": 1073479681, "butterflies": 4, "cpu": "lite"}, [], marks=pytest.mark.slow
        ),
    ],
)
def test_other_rings_and_no_false_alarm(rng, settings, protect):
    forward, inverse = cycles_of_right_results(rng, NttTarget(settings, protect))
    assert len(forward) == len(inverse) == 1


def test_shuffled_software_is_right(rng):
    assert cycles_of_right_results(rng, NttTarget({"n": 512}, ["shuffle"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": [{"a": [0] * 1000}]}, "expected 1024 coefficients, got 1000"),
        ({"inputs": [{"a": [0] * 1023 + [12289]}]}, "coefficient 1023 is 12289"),
        ({"settings": {"n": 4096}}, "q = 12289 has no root of unity of order 8192.*such as 40961"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        run("ntt", **options)
