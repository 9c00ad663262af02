import numpy as np
import pytest
from scipy import stats
from tenseal import sealapi

from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.faults import fault_attack
from sidelab.gateware.ntt.sequencer import Opcode
from sidelab.lab.design import Status
from sidelab.lab.errors import UsageError
from sidelab.targets.fields import parse_fields
from sidelab.targets.homomorphic import ckks_seal
from sidelab.targets.homomorphic.ckks_scheme import Ckks
from sidelab.targets.registry import load_target
from support.flint_ckks import known_answers
from support.homomorphic import CkksDriver, fits
from support.lattice import run_together

slow = pytest.mark.slow
TWO_PRIMES = Ckks(2048, 2, 27)


@pytest.mark.parametrize(
    ("settings", "protect"),
    [
        ({}, []),
        ({}, ["dmr", "mask", "noise", "shuffle", "product-check"]),
        pytest.param({"impl": "sw", "primes": 2}, [], marks=slow),
        pytest.param({"impl": "sw", "primes": 2}, ["mask", "shuffle", "zero-check"], marks=slow),
        pytest.param({"primes": 2, "prime_bits": 20, "cpu": "minimal"}, [], marks=slow),
    ],
)
def test_the_device_matches_flint_bit_for_bit(rng, settings, protect):
    target = load_target("ckks", settings, protect)
    known = known_answers(target.scheme.n, target.scheme.moduli, rng)
    calls = [(op.name, {field.name: known[field.name] for field in op.inputs}) for op in target.operations]
    (_, decrypted), (_, encrypted) = run_together(target, calls)
    assert encrypted == {"c0": known["c0"], "c1": known["c1"]}
    assert decrypted == {"m": known["noisy"]}


@pytest.mark.parametrize(
    ("scheme", "butterflies"), [(TWO_PRIMES, 2), pytest.param(Ckks(16384, 13, 30), 4, marks=slow)]
)
def test_the_core_and_the_host_match_flint(rng, scheme, butterflies):
    known = known_answers(scheme.n, scheme.moduli, rng)
    seed = known.pop("seed")
    s, p0, p1, c0, c1, m, noisy = (np.reshape(limbs, (-1, scheme.n)) for limbs in known.values())
    for device in (scheme, CkksDriver(scheme, butterflies)):
        assert np.array_equal(device.encrypt(p0, p1, m, seed), [c0, c1])
        assert np.array_equal(device.decrypt(s, c0, c1), noisy)
    assert scheme.is_secret_of(s, p0, p1)
    assert not scheme.is_secret_of(scheme.secret_key(rng), p0, p1)


def test_vectors_and_their_sums_survive_the_device(rng):
    target = load_target("ckks")
    scheme, keys = target.scheme, target.draw_keys(rng, {})
    vectors = rng.uniform(-30, 30, (8, scheme.n // 2))
    inputs = ({"p0": keys["p0"], "p1": keys["p1"], "m": {"values": v.tolist()}} for v in vectors)
    encrypted = run_together(target, [("encrypt", {**each, "seed": rng.bytes(32)}) for each in inputs])
    assert len({outcome.cycles for outcome, _ in encrypted}) == 1
    ciphertexts = [{name: np.array([limb]) for name, limb in outputs.items()} for _, outputs in encrypted]
    ciphertexts.append(
        {name: scheme.add(ciphertexts[0][name], ciphertexts[1][name]) for name in ("c0", "c1")}
    )
    decrypted = run_together(target, [("decrypt", {"s": keys["s"], **each}) for each in ciphertexts])
    assert len({outcome.cycles for outcome, _ in decrypted}) == 1
    *singles, total = (scheme.decode(outputs["m"]) for _, outputs in decrypted)
    assert scheme.error_bound() / 10 < np.abs(singles - vectors).max() < scheme.error_bound()
    assert np.abs(total - vectors[0] - vectors[1]).max() < 2 * scheme.error_bound()


@pytest.mark.parametrize("scheme", [TWO_PRIMES, Ckks(16384, 3, 30)])
def test_the_stated_error_holds_with_several_primes(rng, scheme):
    s, vector = scheme.secret_key(rng), rng.uniform(-1000, 1000, scheme.n // 2)
    ciphertext = scheme.encrypt(*scheme.public_key(s, rng), scheme.encode(vector), rng.bytes(32))
    assert np.abs(scheme.decode(scheme.decrypt(s, *ciphertext)) - vector).max() < scheme.error_bound()


def seal_context(scheme):
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.CKKS)
    parameters.set_poly_modulus_degree(scheme.n)
    parameters.set_coeff_modulus([sealapi.Modulus(q) for q in ckks_seal.key_moduli(scheme)])
    return sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.NONE)


@pytest.mark.parametrize("scheme", [Ckks(), TWO_PRIMES])
def test_seal_decrypts_ours(rng, tmp_path, scheme):
    s, vector = scheme.secret_key(rng), rng.uniform(-10, 10, scheme.n // 2)
    (p0, p1), m, seed = scheme.public_key(s, rng), scheme.encode(vector), rng.bytes(32)
    if scheme.primes == 1:
        ((_, outputs),) = run_together(
            load_target("ckks"), [("encrypt", {"p0": p0, "p1": p1, "m": m, "seed": seed})]
        )
        halves = outputs["c0"], outputs["c1"]
    else:
        halves = CkksDriver(scheme, 2).encrypt(p0, p1, m, seed)
    context, key, ciphertext = seal_context(scheme), sealapi.SecretKey(), sealapi.Ciphertext()
    files = ckks_seal.secret_key_file(scheme, s), ckks_seal.ciphertext_file(scheme, *halves)
    for loaded, data in zip((key, ciphertext), files, strict=True):
        (tmp_path / "file").write_bytes(data)
        loaded.load(context, str(tmp_path / "file"))
    plaintext = sealapi.Plaintext()
    sealapi.Decryptor(context, key).decrypt(ciphertext, plaintext)
    assert np.abs(sealapi.CKKSEncoder(context).decode_double(plaintext) - vector).max() < scheme.error_bound()


def test_the_device_decrypts_seals(rng):
    target = load_target("ckks")
    scheme, context = target.scheme, seal_context(target.scheme)
    generator, public, plaintext = sealapi.KeyGenerator(context), sealapi.PublicKey(), sealapi.Plaintext()
    generator.create_public_key(public)
    vector, ciphertext = rng.uniform(-10, 10, scheme.n // 2), sealapi.Ciphertext()
    sealapi.CKKSEncoder(context).encode(vector.tolist(), scheme.scale, plaintext)
    sealapi.Encryptor(context, public).encrypt(plaintext, ciphertext)
    key, words = generator.secret_key(), [ciphertext[i] for i in range(2 * scheme.n)]
    inputs = {"s": [key.data()[i] for i in range(scheme.n)], "c0": words[: scheme.n], "c1": words[scheme.n :]}
    ((_, outputs),) = run_together(target, [("decrypt", inputs)])
    # SEAL draws its own randomness, so this leaves more room than the bound.
    assert np.abs(scheme.decode(outputs["m"]) - vector).max() < 2 * scheme.error_bound()


def test_the_samplers_have_their_distributions_and_take_constant_time(rng):
    core, q = CkksDriver(TWO_PRIMES, 2), TWO_PRIMES.moduli[0]

    def draw(number):
        runs = [(core.load(0, seed=rng.bytes(32), number=number), core.store(0)) for _ in range(100)]
        assert len({cycles for cycles, _ in runs}) == 1
        return (np.concatenate([limb for _, limb in runs]) + q // 2) % q - q // 2

    ternary, binomial = draw(0), draw(1)
    uniform, coins = stats.randint(-1, 2).pmf, stats.binom(42, 0.5, -21).pmf
    assert fits(ternary, uniform)
    assert fits(binomial, coins)
    # Five bits modulo 3, and a coin too few on each side.
    assert not fits(rng.integers(32, size=len(ternary)) % 3 - 1, uniform)
    assert not fits(rng.binomial(40, 0.5, len(binomial)) - 20, coins)


def test_a_shuffled_command_gives_the_same_result(rng):
    core, a = CkksDriver(TWO_PRIMES, 2), TWO_PRIMES.encode(rng.uniform(-1, 1, 1024))
    core.load(0, a[0])
    core.run(Opcode.FORWARD, 0, order=int(rng.integers(1 << 32)))
    assert np.array_equal(core.store(0), TWO_PRIMES.forward(a)[0])


def test_zero_check_refuses_a_public_key_that_hides_nothing(rng):
    target = load_target("ckks", protect=["dmr", "mask", "noise", "shuffle", "product-check"])
    inputs = target.operation("encrypt").draw(rng)
    inputs["p0"][0, :9] = 0
    ((outcome, outputs),) = run_together(target, [("encrypt", inputs)])
    assert (outcome.status, outputs) == (Status.ALARM, None)


def test_cpa_finds_coefficients_of_the_key(tmp_path):
    assert cpa("ckks", 1536, parts=16, seed=1, jobs=1, folder=tmp_path / "run").parts_correct >= 15


@slow
def test_cpa_recovers_the_whole_key(tmp_path):
    assert cpa("ckks", seed=1, jobs=1, folder=tmp_path / "run").verified


@pytest.mark.parametrize(
    ("attack", "protect", "works"),
    [
        ("zero-inverse", [], True),
        pytest.param("square-product", ["zero-check"], True, marks=slow),
        ("square-product", ["product-check"], False),
        pytest.param("zero-inverse", ["product-check"], False, marks=slow),
        pytest.param("known-product", ["product-check"], False, marks=slow),
        pytest.param("known-product", ["zero-check"], True, marks=slow),
        pytest.param("known-product", ["dmr"], False, marks=slow),
    ],
)
def test_the_zeroing_attacks(tmp_path, attack, protect, works):
    result = fault_attack("ckks", attack, protect=protect, seed=1, folder=tmp_path / "run")
    assert (bool(result.verified), result.blocked) == (works, not works)
    assert bool(result.values()["alarms"]) == bool(protect)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 512}, "1024"),
        ({"primes": 17}, "from 1 to 16"),
        ({"prime_bits": 31}, "from 20 to 30"),
        ({"n": 16384, "primes": 4, "prime_bits": 20}, "only . primes of 20 bits"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        load_target("ckks", settings)


@pytest.mark.parametrize(
    ("m", "message"),
    [
        ({"values": [1e6]}, "within ±"),
        ({"values": [float("nan")]}, "finite"),
        ({"values": ["1"]}, "real numbers"),
        ({"values": [0] * 1025}, "at most 1024"),
        ([TWO_PRIMES.moduli[0]] * 4096, "coefficient 0 .* not below its prime"),
    ],
)
def test_bad_plaintexts_are_named(m, message):
    with pytest.raises(UsageError, match=message):
        parse_fields(load_target("ckks", {"n": 2048, "primes": 2}).operation("encrypt").inputs, {"m": m})
