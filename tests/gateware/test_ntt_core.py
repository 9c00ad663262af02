import numpy as np
import pytest
from flint import nmod_poly
from kyber_py.polynomials.polynomials import PolynomialRing

from sidelab.gateware.ntt.core import NttCore
from sidelab.gateware.ntt.engine import drain_cycles
from sidelab.gateware.ntt.ring import Ring, next_modulus
from sidelab.gateware.ntt.sequencer import Opcode
from sidelab.targets.lattice import transform
from support.ntt_driver import NttDriver


def random_settings(seed, max_butterflies_log):
    rng = np.random.default_rng(seed)
    n = 256 << int(rng.integers(7))
    least = int(rng.integers(1, 1 << int(rng.integers(12, 60))))
    return (
        n,
        (next_modulus(n, least),),
        1 << int(rng.integers(max_butterflies_log + 1)),
        bool(rng.integers(2)),
    )


def negacyclic_product(left, right, q):
    product = nmod_poly(left.tolist(), q) * nmod_poly(right.tolist(), q)
    reduced = product % nmod_poly([1] + [0] * (len(left) - 1) + [1], q)
    return [int(reduced[i]) for i in range(len(left))]


SETTINGS = [
    (1024, (12289,), 1, False),
    (256, (3329,), 1, True),
    (256, (next_modulus(256, 1 << 29), 7681, 65537), 4, False),
    (512, (next_modulus(512, (1 << 60) - (1 << 20)),), 2, True),
    *(random_settings(seed, 2) for seed in range(2)),
    *(pytest.param(*random_settings(seed, 5), marks=pytest.mark.slow) for seed in range(2, 4)),
    pytest.param(256, (3329,), 32, True, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("n", "moduli", "butterflies", "incomplete"), SETTINGS)
def test_every_command_in_any_order_of_rows(rng, n, moduli, butterflies, incomplete):
    core = NttDriver(n, moduli, butterflies=butterflies, slots=3, incomplete=incomplete)
    for modulus, q in enumerate(moduli):
        ring = Ring(n, q, incomplete)
        durations = set()
        for a, b, c in (rng.integers(q, size=(3, n)), np.full((3, n), q - 1)):

            def run(opcode, modulus=modulus, **fields):
                return core.run(opcode, order=int(rng.integers(1 << 32)), modulus=modulus, **fields)

            core.load(0, a)
            core.load(1, b)
            cycles = [run(Opcode.FORWARD, destination=slot) for slot in (0, 1)]
            assert np.array_equal(core.fetch(0), transform.forward(ring, a))
            cycles.append(run(Opcode.MULTIPLY, destination=2, left=0, right=1))
            cycles.append(run(Opcode.MULTIPLY_ADD, destination=2, left=1, right=0, addend=2))
            cycles.append(run(Opcode.INVERSE, destination=2))
            doubled = 2 * np.array(negacyclic_product(a, b, q)) % q
            assert np.array_equal(core.fetch(2), doubled)
            core.load(0, c)
            cycles.append(run(Opcode.ADD, destination=1, addend=2, left=0))
            cycles.append(run(Opcode.SUBTRACT, destination=2, addend=2, left=0))
            assert np.array_equal(core.fetch(1), (doubled + c) % q)
            assert np.array_equal(core.fetch(2), (doubled - c) % q)
            durations.add(tuple(cycles))
        (cycles,) = durations
        steady = ring.parts * ring.rounds * (ring.points // (2 * butterflies) + drain_cycles(butterflies))
        assert steady <= cycles[0] <= steady + 2


def test_the_window_reverses_bits(rng):
    core = NttDriver(1024, (12289,), butterflies=1, slots=3, incomplete=False)
    a = rng.integers(12289, size=1024)
    core.load(1, a, reverse=True)
    assert np.array_equal(core.fetch(1), a[transform.bit_reversal(1024)])
    assert np.array_equal(core.fetch(1, reverse=True), a)


def test_the_incomplete_transform_is_that_of_ml_kem(rng):
    core = NttDriver(256, (3329,), butterflies=1, slots=3, incomplete=True)
    a = rng.integers(3329, size=256)
    core.load(0, a)
    core.run(Opcode.FORWARD, destination=0)
    assert core.fetch(0).tolist() == [value % 3329 for value in PolynomialRing()(a.tolist()).to_ntt().coeffs]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 1000}, "power of two from 256 to 16384, not 1000"),
        ({"moduli": [3329]}, "no root of unity of order 2048.*such as 12289"),
        ({"moduli": [2049]}, "2049 is not prime"),
        ({"moduli": [(1 << 61) - 1]}, "at most 60 bits"),
        ({"butterflies": 3}, "butterflies must be a power of two"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        NttCore(**{"n": 1024, "moduli": [12289], **settings})
