from itertools import product

import pytest

from sidelab.gateware.ssa.field import P, root_of_unity
from sidelab.gateware.ssa.plan import ELEMENTS, LANES, Plan, Stage
from sidelab.lab.errors import UsageError
from sidelab.targets.fields import Integer
from sidelab.targets.registry import load_target
from support.homomorphic import SsaDriver
from support.lattice import run_together

SIZES = [6144 << doublings for doublings in range(8)]


def operands(rng, bits):
    ones, draw = (1 << bits) - 1, Integer(bits).draw
    return [(ones, ones), (draw(rng), draw(rng)), (0, ones), (1, ones), (1 << bits - 1, 1 << bits - 1)]


@pytest.mark.parametrize("protect", [[], ["dmr", "noise"]])
def test_the_device_matches_pythons_integers(rng, protect):
    pairs = operands(rng, 6144)
    results = run_together(load_target("ssa", protect=protect), [("mul", {"a": a, "b": b}) for a, b in pairs])
    assert [int(outputs["product"], 16) for _, outputs in results] == [a * b for a, b in pairs]
    assert protect or len({outcome.cycles for outcome, _ in results}) == 1


@pytest.mark.slow
def test_a_size_that_fills_no_word_or_digit(rng):
    pairs = operands(rng, 6203)
    target = load_target("ssa", {"bits": 6203}, ["dmr"])
    results = run_together(target, [("mul", {"a": a, "b": b}) for a, b in pairs])
    assert [int(outputs["product"], 16) for _, outputs in results] == [a * b for a, b in pairs]


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "elements", "lanes"), [(12288, 4, 2), (24576, 2, 4)])
def test_the_core_in_a_hypercube(rng, bits, elements, lanes):
    core = SsaDriver(bits, elements, lanes)
    for a, b in operands(rng, bits):
        assert core.multiply(a, b)[0] == a * b


@pytest.mark.slow
def test_the_papers_size_within_the_papers_cycles(rng):
    plan = load_target("ssa", {"bits": 786432, "elements": 4}).plan
    core = SsaDriver(plan.bits, plan.elements, plan.lanes)
    ones, random = operands(rng, plan.bits)[:2]
    result, (cycles,) = core.multiply(*ones)
    assert result == ones[0] * ones[1]
    assert cycles <= 24_400
    result, cycles = core.multiply(*random, [(stage,) for stage in Stage])
    assert result == random[0] * random[1]
    assert max(cycles) <= 6144


def test_every_plan_keeps_its_groups_local_and_its_banks_apart():
    checked = 0
    for bits, elements, lanes in product(SIZES, ELEMENTS, LANES):
        try:
            plan = Plan(bits, elements, lanes)
        except ValueError:
            assert lanes > load_target("ssa", {"bits": bits, "elements": elements}).plan.lanes
            continue
        for step in plan.steps[:-1]:
            places = set(range(plan.lane_bits, plan.position_bits))
            if step.exchange is not None:
                places = places - {step.radix_bits - 1} | {plan.position_bits + step.exchange}
            assert sorted(step.position) == sorted(places)
            assert step.source != step.target
        exchanges = [step.exchange for step in plan.steps if step.exchange is not None]
        assert len(exchanges) == 3 * (elements.bit_length() - 1)
        checked += 1
    assert checked > 90


def test_the_root_makes_short_transforms_shifts():
    for points in (512, 65536):
        assert pow(root_of_unity(points), points // 64, P) == 8
        assert pow(root_of_unity(points), points // 2, P) == P - 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bits": 6143}, "from 6144 to 786432"),
        ({"elements": 3}, "elements"),
        ({"lanes": 16}, "at most 8 lanes"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        load_target("ssa", settings)
