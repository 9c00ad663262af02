"""The attacks on the scalar, their controls, and the protections against faults."""

from collections import defaultdict

import numpy as np
import pytest

from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.faults import fault_attack, faults
from sidelab.gateware.curve.rehearsal import Rehearsal
from sidelab.targets.ecc import EccTarget
from sidelab.targets.ecc.attacks.columns import Columns
from sidelab.targets.ecc.curves import draw_below
from support.curve_bench import curve_bench

SHORT = {"scalar_bits": 12}
#: With leading zeros, which each loop treats in its own way.
K = 0x1A6


@pytest.fixture
def attack(tmp_path):
    def attack(protect, n=128, settings=SHORT, inputs=({"k": K},), **options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return cpa(
            "ecc",
            n,
            settings=settings,
            protect=protect,
            inputs=inputs,
            seed=1,
            jobs=1,
            folder=folder,
            **options,
        )

    return attack


@pytest.mark.parametrize("protect", [["ladder"], ["always-add"], ["always-add", "blind-scalar"]], ids=str)
@pytest.mark.parametrize("name", ["binary", "p192", "k233"])
def test_a_rehearsal_keeps_the_time_of_the_core(name, protect, design):
    durations = []
    for bits in 3, 9:
        target = design(name, *protect, scalar_bits=bits)
        bench, program = curve_bench(target.config), target.multiplication
        rehearsal = Rehearsal(program.listing, defaultdict(lambda: lambda a, b: None), {})
        for bit in f"{5:0{bits}b}":
            rehearsal = rehearsal.after(int(bit))
        durations.append(
            (bench.multiply(program, 5, bits, target.group.generator)[1]["loop"], rehearsal.timeline.now)
        )
    core, rehearsed = np.diff(durations, axis=0)[0]
    assert core == rehearsed


@pytest.mark.parametrize("name", ["binary", "p384", "naf3", "k233", "hecc"])
def test_columns_compute_as_the_field_does(name, design, rng):
    target = design(name)
    field, columns = target.group.field, Columns(target.group.field, target.config)
    values = [0, 1, field.size - 1, field.size // 2, *(draw_below(rng, field.size) for _ in range(12))]
    for kind in "add", "subtract", "multiply":
        on_columns, plain = getattr(columns, kind), getattr(field, kind)
        for b in values:
            expected = columns.of(plain(a, b) for a in values)
            assert np.array_equal(on_columns(columns.of(values), columns.of([b])), expected)


@pytest.mark.parametrize("protect", [[], ["ladder"], ["always-add"], ["unified"]], ids=str)
def test_cpa_verifies_the_scalar(protect, attack):
    result = attack(protect)
    assert result.verified and int(result.key, 16) == K
    assert result.parts_correct == len(result.findings)


@pytest.mark.parametrize("k", [0xA6 << 248, 0xA6 << 120], ids=["no zeros", "many zeros"])
def test_cpa_finds_where_a_long_irregular_loop_starts(k, attack):
    result = attack([], settings={}, inputs=[{"k": k}], parts=6)
    assert result.parts_correct == 6 and all(found.significant for found in result.findings)


def test_random_z_stops_cpa_unless_its_generator_is_off(attack):
    stopped = attack(["always-add", "random-z"])
    assert not stopped.verified and sum(found.significant for found in stopped.findings) <= 1
    assert attack(["always-add", "random-z"], generator=False).verified


@pytest.mark.slow
def test_blinding_stops_cpa_unless_its_generator_is_off(attack):
    options = {"settings": {}, "inputs": None, "parts": 12}
    assert not any(found.significant for found in attack(["ladder", "blind-scalar"], **options).findings[-4:])
    assert attack(["ladder", "blind-scalar"], generator=False, **options).parts_correct == 12


@pytest.mark.slow
def test_cpa_verifies_a_whole_key_with_default_options(tmp_path):
    assert cpa("ecc", protect=["ladder"], seed=2, jobs=1, folder=tmp_path / "run").verified


@pytest.mark.parametrize(
    "protect, verified",
    [
        (["always-add"], True),
        (["always-add", "check-point", "random-z"], True),
        (["ladder"], False),
        ([], False),
    ],
    ids=str,
)
def test_safe_error_needs_dummy_additions(protect, verified, tmp_path):
    result = fault_attack(
        "ecc", "safe-error", settings=SHORT, protect=protect, seed=1, jobs=1, folder=tmp_path / "run"
    )
    assert bool(result.verified) == verified


@pytest.mark.parametrize(
    "protect, scope, caught",
    [
        ([], "ecc.mul0_*", False),
        (["check-point"], "ecc.mul0_*", True),
        # Another scalar gives another point of the curve.
        (["check-point"], "ecc.key_*", False),
        (["dmr"], "ecc", True),
    ],
    ids=str,
)
def test_which_faults_are_caught(protect, scope, caught, tmp_path):
    target = EccTarget({"scalar_bits": 3}, protect)
    result = faults(target, 300, scope=scope, seed=1, jobs=1, folder=tmp_path / "run")
    assert result.counts["SDC"] > 0
    assert (result.undetected_sdc == 0) == caught
