"""NewHope and ML-KEM on the simulated SoC."""

import json

import pytest
from kyber_py import ml_kem

from sidelab.campaigns.run import run
from sidelab.lab.design import Status
from sidelab.lab.errors import UsageError
from sidelab.targets.contrasts import FIXED, RANDOM
from sidelab.targets.lattice.mlkem import MlKemTarget
from sidelab.targets.lattice.newhope import NewHopeTarget
from support.lattice import check_against_reference, run_together


def check_cases(target, cases):
    """A case holds its operation's inputs and outputs as hex; without outputs it must be rejected."""
    calls = [
        (name, {field.name: case[field.name] for field in target.operation(name).inputs})
        for name, case in cases
    ]
    results = run_together(target, calls)
    for (name, case), (_, inputs), (outcome, outputs) in zip(cases, calls, results, strict=True):
        operation = target.operation(name)
        expected = {field.name: case[field.name] for field in operation.outputs if field.name in case} or None
        assert outputs == expected, name
        assert outcome.status is (Status.OK if expected else Status.REJECTED)
        modelled = operation.reference({field: bytes.fromhex(value) for field, value in inputs.items()})
        assert (modelled and {field: value.hex() for field, value in modelled.items()}) == expected
    return [outcome for outcome, _ in results]


def cycles_outside(target, outcome, phase):
    number = target.phases.index(phase) + 1
    return outcome.cycles - sum(end - first for which, first, end in outcome.phases if which == number)


@pytest.mark.parametrize("impl", ["hw", "sw"])
def test_newhope_vectors_in_constant_time(shared_data, impl):
    target = NewHopeTarget({"impl": impl})
    vectors = json.loads((shared_data / "vectors/newhope1024cpa_2020.json").read_text())["cases"]
    older = json.loads((shared_data / "vectors/newhope1024cpa_2019.json").read_text())["cases"]
    pk = bytes.fromhex(vectors[0]["pk"])
    coins = [bytes([fill]) * 32 for fill in (0, 255)]
    same_key = [
        {"pk": pk, "coins": each, **target.operation("encaps").reference({"pk": pk, "coins": each})}
        for each in coins
    ]
    outcomes = check_cases(
        target,
        [
            *(("keygen", {**case, "coins": case["keypair_coins"]}) for case in vectors),
            *(("encaps", {**case, "coins": case["enc_coins"]}) for case in vectors),
            # The two variants decapsulate alike.
            *(("decaps", case) for case in vectors + older),
            *(("encaps", {name: value.hex() for name, value in case.items()}) for case in same_key),
        ],
    )
    keygen, encaps, decaps = outcomes[:5], [outcomes[5], *outcomes[20:]], outcomes[10:20]
    # Rejection sampling takes a time that depends on the public seed.
    assert len({cycles_outside(target, outcome, "expansion") for outcome in keygen}) == 1
    assert len({outcome.cycles for outcome in encaps}) == len({outcome.cycles for outcome in decaps}) == 1
    if impl == "hw":
        assert keygen[0].cycles + encaps[0].cycles + decaps[0].cycles <= 550_000


@pytest.mark.parametrize(
    ("impl", "level", "protect"),
    [
        *(("hw", level, ()) for level in (512, 768, 1024)),
        ("sw", 512, ()),
        *(pytest.param("sw", level, (), marks=pytest.mark.slow) for level in (768, 1024)),
        ("hw", 768, "mask"),
        *(pytest.param("hw", level, "mask", marks=pytest.mark.slow) for level in (512, 1024)),
    ],
)
def test_ml_kem_vectors_and_kyber_py_in_constant_time(shared_data, rng, impl, level, protect):
    target = MlKemTarget({"impl": impl, "level": level}, protect)
    vectors = json.loads((shared_data / f"vectors/mlkem{level}.json").read_text())
    oracle = getattr(ml_kem, f"ML_KEM_{level}")
    d, z, *messages = (rng.bytes(32) for _ in range(5))
    ek, dk = oracle.key_derive(d + z)
    sent = [(m, *oracle._encaps_internal(ek, m)) for m in messages]
    c = sent[0][2]
    other_secret = oracle.key_derive(z + d)[1][: len(ek) - 32] + dk[len(ek) - 32 :]
    unreduced = b"\xff" * 384 + dk[384:]  # FIPS 203 reduces the secret vector as it decodes it
    received = [(dk, c), (dk, c[:-1] + bytes([c[-1] ^ 128])), (dk, rng.bytes(len(c)))]
    received += [(other_secret, c), (unreduced, c)]
    fresh = [
        *(("encaps", {"ek": ek, "m": m, "k": k, "c": c}) for m, k, c in sent),
        *(("decaps", {"dk": key, "c": c, "k": oracle.decaps(key, c)}) for key, c in received),
        ("keygen", {"d": d, "z": z, "ek": ek, "dk": dk}),
        ("encaps", {"ek": ek[:-35] + b"\0\x10\xd0" + ek[-32:], "m": z}),  # its last coefficient is q
        ("decaps", {"dk": dk[:-33] + bytes([dk[-33] ^ 1]) + z, "c": c}),
    ]
    cases = [(name, {field: value.hex() for field, value in case.items()}) for name, case in fresh]
    cases += [(name, case) for name in ("encaps", "decaps", "keygen") for case in vectors[name]]
    outcomes = check_cases(target, cases)
    assert len({outcome.cycles for outcome in outcomes[:3]}) == 1
    assert len({outcome.cycles for outcome in outcomes[3:8]}) == 1
    assert len({cycles_outside(target, outcome, "expansion") for outcome in outcomes[-3:]}) == 1
    if protect and level == 768:
        assert outcomes[3].cycles <= 2.5 * 133_362


ALL = ["dmr", "zero-last", "product-check", "shuffle", "mask"]


@pytest.mark.parametrize(
    ("kind", "settings", "protect"),
    [
        (NewHopeTarget, {}, ALL),
        (MlKemTarget, {"level": 1024}, ALL),
        pytest.param(MlKemTarget, {"level": 512, "impl": "sw"}, ALL, marks=pytest.mark.slow),
    ],
)
def test_protections_change_no_result(rng, kind, settings, protect):
    target = kind(settings, protect)
    calls = [(operation.name, operation.draw(rng)) for operation in target.operations for _ in range(4)]
    for (name, _), outcome in zip(calls, check_against_reference(target, calls), strict=True):
        visited = {target.phases[number - 1] for number in outcome.phases[:, 0]}
        assert visited == set(target.operation(name).phases)


def test_ml_kem_s_leakage_groups_differ_in_the_secret_vector_alone(rng):
    target = MlKemTarget()
    operation = target.operation("decaps")
    fixed, contrast = operation.draw(rng), target.contrasts(operation)[0]
    same, other = (operation.draw(rng, contrast.inputs(rng, fixed, group)) for group in (FIXED, RANDOM))
    assert same == fixed
    assert other["dk"][:1152] != fixed["dk"][:1152]
    assert {**other, "dk": fixed["dk"][:1152] + other["dk"][1152:]} == fixed


@pytest.mark.parametrize(
    ("target", "inputs", "message"),
    [
        ("newhope", {"ct": "00" * 2175}, "'ct': expected 2176 bytes, got 2175"),
        ("newhope", {"sk": "00" * 1790 + "ffff"}, "'sk': coefficient 1023 is 16383, not in 0..12288"),
        ("mlkem", {"c": "00" * 768}, "'c': expected 1088 bytes, got 768"),
    ],
)
def test_bad_input_is_named(target, inputs, message):
    with pytest.raises(UsageError, match=message):
        run(target, operation="decaps", inputs=[inputs])
