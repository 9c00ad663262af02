"""The targets on the SoC, through their firmware. Short scalars keep the passes short."""

import re

import pytest

from sidelab.campaigns.run import run
from sidelab.lab.design import Status
from sidelab.lab.errors import UsageError
from sidelab.targets.ecc import EccTarget
from sidelab.targets.ecc.chains import chain_scalar
from sidelab.targets.ecc.curves import CURVES, public_key
from sidelab.targets.hecc import HeccTarget
from support.curve_bench import openssl_multiple
from support.paths import ROOT

P256 = CURVES["p256"]
GENERATOR = dict(zip("xy", P256.generator, strict=True))
OFF_CURVE = {"x": P256.generator[0], "y": 5}


def answers(target, inputs, **options):
    return run(target, inputs=inputs, seed=1, jobs=1, **options).results


def assert_as_the_reference(target, results):
    for answer in results:
        expected = target.operation().reference(answer.inputs)
        assert (answer.status, answer.outputs) == (
            (Status.OK, expected) if expected else (Status.REJECTED, {})
        )


@pytest.mark.parametrize("curve", ["p256", "secp256k1"])
def test_the_firmware_multiplies_or_rejects(curve):
    target, group = EccTarget({"curve": curve}), CURVES[curve]
    generator, p = dict(zip("xy", group.generator, strict=True)), group.field.modulus
    valid = [{"k": k, **generator} for k in (1, 2, 0xB5)]
    invalid = [{"k": k} for k in (0, group.order, 2**256 - 1)] + [
        {"k": 1, "x": p, "y": 1},
        {"k": 1, "x": 1, "y": p},
    ]
    results = answers(target, valid + invalid)
    assert [tuple(answer.outputs.values()) for answer in results[:3]] == [
        openssl_multiple(group, k) for k in (1, 2, 0xB5)
    ]
    assert {answer.status for answer in results[3:]} == {Status.REJECTED}
    assert_as_the_reference(target, results)


def test_stacked_protections_keep_the_result():
    target = EccTarget({"scalar_bits": 3}, ["ladder", "random-z", "check-point", "dmr"])
    results = answers(target, [*({"k": k} for k in range(9)), {"k": 5, **OFF_CURVE}])
    assert [answer.status is Status.OK for answer in results] == [False, *[True] * 7, False, False]
    assert len({answer.cycles for answer in results[1:8]}) == 1
    assert_as_the_reference(target, results)


def test_blinding_keeps_the_result_and_changes_the_run():
    target = EccTarget({}, ["blind-scalar"])
    scalars = [1, 1, 1, 1, 2, P256.order - 1]
    results = answers(target, [{"k": k, **GENERATOR} for k in scalars])
    assert [tuple(answer.outputs.values()) for answer in results] == [
        openssl_multiple(P256, k) for k in scalars
    ]
    assert len({answer.cycles for answer in results[:4]}) > 2
    assert target.scalar_loop().bits > 1.5 * 256


@pytest.mark.slow
def test_blinding_keeps_the_result_outside_the_subgroup():
    target, group = EccTarget({"curve": "k233"}, ["blind-scalar"]), CURVES["k233"]
    point = dict(zip("xy", group.add((1, 0), group.generator), strict=True))
    assert_as_the_reference(target, answers(target, [{"k": k, **point} for k in range(1, 9)]))


@pytest.mark.parametrize("curve", ["k233", "b233"])
def test_blinding_adds_a_multiple_of_every_points_order(curve):
    group = CURVES[curve]
    assert abs(group.size - group.field.size - 1) ** 2 <= 4 * group.field.size  # Hasse's bound
    assert EccTarget({"curve": curve}, ["blind-scalar"]).least_blinding % group.size == 0


@pytest.mark.parametrize("k", [1, 2, 255, 256, 1 << 255, P256.order - 1, 3**160])
def test_public_keys_are_openssls(k):
    assert public_key(P256, k) == openssl_multiple(P256, k)


def test_the_firmware_finds_the_chain_of_the_model():
    target = EccTarget({"recoding": "eac", "scalar_bits": 40})
    results = answers(target, [{"k": k} for k in (1, 2, 3, 6, 2**32, 2**32 + 5, 2**39 + 12345)])
    assert_as_the_reference(target, results)
    loop = target.scalar_loop()
    assert all(chain_scalar(loop.true_bits(answer.inputs["k"])) == answer.inputs["k"] for answer in results)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind, settings, protect",
    [
        (
            EccTarget,
            {"curve": "p192", "recoding": "mbns-random", "inversion": "unit", "cpu": "minimal"},
            ["random-addresses", "blind-scalar", "dmr"],
        ),
        (
            EccTarget,
            {"curve": "k233", "recoding": "naf3", "scalar_bits": 16},
            ["random-z", "check-point", "balanced-multiplier"],
        ),
        (HeccTarget, {"scalar_bits": 16}, ["always-add", "random-z", "check-point"]),
    ],
)
def test_other_designs_on_the_soc(kind, settings, protect):
    target = kind(settings, protect)
    results = answers(target, [{"k": 0}, {"k": 1}, {"k": target.scalar_limit - 1}, {}, {}])
    assert [answer.status for answer in results].count(Status.OK) == 4
    assert_as_the_reference(target, results)


@pytest.mark.parametrize("kind", [EccTarget, HeccTarget])
def test_every_allowed_combination_has_a_program(kind):
    settings = {setting.name: setting.choices for setting in kind.settings}
    roomy = ["blind-scalar", "check-point", "random-addresses"]
    names = {protection.name for protection in kind.protections}
    variants = [({"recoding": name}, []) for name in settings["recoding"]]
    variants += [({}, [name]) for name in sorted(names & {"always-add", "ladder", "unified"})]
    for curve in [{"curve": name} for name in ("p384", "b233")] if kind is EccTarget else [{}]:
        for chosen, protect in variants:
            for more in roomy[:2], roomy:
                try:
                    target = kind({**curve, **chosen}, protect + more)
                except UsageError:
                    continue
                assert len(target.multiplication.program.words) <= target.config.code_words


@pytest.mark.parametrize(
    "target", [*(EccTarget({"curve": name}) for name in CURVES), HeccTarget()], ids=lambda t: t.group.name
)
def test_drawn_inputs_are_valid(target, rng):
    loop, group = target.scalar_loop(), target.group
    inputs = target.operation().draw(rng)
    assert 0 < inputs["k"] < group.order
    assert group.contains(loop.point(inputs)) and group.multiply(group.order, loop.point(inputs)) is None
    published = tuple(inputs[field.name] for field in target.operation().published)
    assert published == group.multiply(inputs["k"], group.generator)
    outputs = target.operation().reference(inputs)
    challenge = loop.challenge(inputs, outputs)
    assert challenge.accepts(challenge.scalar(loop.true_bits(inputs["k"])))


@pytest.mark.parametrize(
    "settings, protect, message",
    [
        ({"scalar_bits": 257}, [], "scalar_bits must be 1 to 256"),
        ({"recoding": "naf"}, ["ladder"], "ladder needs recoding=binary"),
        ({"recoding": "eac"}, ["always-add"], "always-add needs recoding=binary"),
        ({"recoding": "eac"}, ["blind-scalar"], "cannot be combined"),
        ({"curve": "k233"}, ["unified"], "over prime fields"),
        ({"curve": "b233", "recoding": "dbns"}, [], "over prime fields"),
        ({"word_bits": 128, "blocks": 8}, [], "8 blocks are more"),
        ({}, ["ladder", "always-add"], "cannot be combined"),
    ],
)
def test_impossible_choices_are_refused_at_once(settings, protect, message):
    with pytest.raises(UsageError, match=message):
        EccTarget(settings, protect)


def test_half_a_point_is_refused():
    with pytest.raises(UsageError, match="lacks y"):
        answers(EccTarget(), [{"x": 1}])


def test_the_example_of_the_manual(capsys):
    manual = (ROOT / "docs/curve-accelerator.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("8 products in ")
