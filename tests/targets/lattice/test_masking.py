"""`mask`: what the host splits and joins, the masked comparison, and what leaks."""

import numpy as np
import pytest

from sidelab.campaigns.tvla import tvla
from sidelab.lab.batches import Executions
from sidelab.lab.design import Execution
from sidelab.targets.fields import pack_fields, unpack_fields
from sidelab.targets.lattice import codec
from sidelab.targets.lattice.mlkem import MlKemTarget
from sidelab.targets.lattice.mlkem_scheme import N, Q
from sidelab.targets.registry import load_target
from support.lattice import check_against_reference


def test_the_host_s_shares_hide_the_key_unless_the_generator_is_off(rng):
    target = MlKemTarget({}, ["mask"])
    operation, vector = target.operation("decaps"), target.scheme.vector
    plain = operation.draw(rng)
    inputs = pack_fields(operation.inputs, plain)
    batch = Executions.of(
        [Execution(0, inputs, 32, seed) for seed in (bytes(32), rng.bytes(32), rng.bytes(32))]
    )
    fields = target.sharing.operations[0].wire_fields
    off, first, second = (unpack_fields(fields, row.tobytes()) for row in target.sharing.split(batch).inputs)
    assert off["dk"] == plain["dk"] and not any(off["s_mask"] + off["z_mask"] + off["k_mask"])
    for wire in (first, second):
        assert np.array_equal((vector(wire["dk"]) + vector(wire["s_mask"])) % Q, vector(plain["dk"]))
        assert (
            bytes(a ^ b for a, b in zip(wire["dk"][-32:], wire["z_mask"], strict=True)) == plain["dk"][-32:]
        )
        assert wire["dk"][1152:-32] == plain["dk"][1152:-32] and wire["c"] == plain["c"]
    assert np.mean(vector(first["dk"]) == vector(second["dk"])) < 0.02
    assert len({wire[name] for wire in (first, second) for name in ("z_mask", "k_mask")}) == 4


@pytest.mark.parametrize("level", [768, pytest.param(1024, marks=pytest.mark.slow)])
def test_one_coefficient_that_is_one_level_off_is_rejected(rng, level):
    target = MlKemTarget({"level": level}, ["mask"])
    scheme, valid = target.scheme, target.operation("decaps").draw(rng)
    u, v = (
        codec.unpack(valid["c"][: scheme.u_bytes], scheme.du),
        codec.unpack(valid["c"][scheme.u_bytes :], scheme.dv),
    )
    levels = np.r_[u, v]
    # The ends of each lane of answers, and the levels whose intervals go round zero.
    places = [
        *range(0, len(levels), 64),
        *range(63, len(levels), 64),
        u.argmin(),
        u.argmax(),
        len(u) + v.argmin(),
    ]
    calls = [("decaps", valid)]
    for place in places:
        for step in (-1, 1):
            changed = levels + step * (np.arange(len(levels)) == place)
            c = codec.pack(changed[:-N] % (1 << scheme.du), scheme.du) + codec.pack(
                changed[-N:] % (1 << scheme.dv), scheme.dv
            )
            calls.append(("decaps", {**valid, "c": c}))
    assert len({outcome.outputs for outcome in check_against_reference(target, calls)}) == len(calls)


@pytest.mark.parametrize(
    ("name", "settings", "operation", "unmasked"),
    [
        ("mlkem", {}, "decaps", None),
        ("mlkem", {"impl": "sw"}, "decaps", "decoding, hashing, re-encryption, comparison"),
        ("newhope", {}, "decaps", "decoding, hashing"),
        ("ckks", {}, "decrypt", None),
        ("ckks", {}, "encrypt", "sampling, forward-transform, loading, pointwise-product, addition, storing"),
    ],
)
def test_reports_list_the_unmasked_phases(name, settings, operation, unmasked):
    target = load_target(name, settings, ["mask"])
    assert target.remarks(target.operation(operation)).get("Unmasked phases") == unmasked


@pytest.mark.slow
def test_it_leaks_at_once_with_the_generator_off():
    options = {"settings": {"level": 512}, "protect": ["mask"], "seed": 1, "jobs": 1}
    result = tvla("mlkem", 256, generator=False, **options).values()
    quiet = [phase["name"] for phase in result["phases"] if not phase["leaking_samples"]]
    # That one transforms the ciphertext.
    assert set(quiet) <= {"forward-transform"}
