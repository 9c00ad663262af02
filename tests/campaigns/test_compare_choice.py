"""The choice among variants and the search for stacks, on made-up cells."""

from types import SimpleNamespace

import pytest

from sidelab.campaigns.compare import evaluate_variant, wording
from sidelab.campaigns.compare.cells import Threat, attacked, not_run, over_keys, roughly
from sidelab.campaigns.compare.choice import INCLUDES, choose
from sidelab.campaigns.compare.leakage_tests import assess_probing
from sidelab.campaigns.compare.power_attacks import correlation_attacks
from sidelab.campaigns.compare.search import StackSearch
from sidelab.campaigns.compare.variant import EFFORTS
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.targets.registry import load_target

KINDS = {
    "spa": (Threat.ONE_TRACE, True),
    "cpa": (Threat.MANY_TRACES, True),
    "tvla": (Threat.MANY_TRACES, False),
    "flips": (Threat.FAULTS, False),
    "second_order_cpa": (Threat.SECOND_ORDER, True),
}


def attack(outcome, traces=100):
    doubts = [Doubt("Unsure.", "More.")] * (outcome == "unsure")
    verdict = Verdict("", outcome in ("broken", "leaks"), doubts, ["all"])
    return attacked(verdict, traces, "trace", broken=outcome == "broken")


HELD, BROKEN, LEAKS, UNSURE = map(attack, ("held", "broken", "leaks", "unsure"))


def flips(low, high):
    return LEAKS | {"interval": [low, high], "undetected": 5, "faults": 512}


def row(name, cycles, **cells):
    security = {
        test: cells.get(test, HELD) | {"threat": threat, "attack": is_attack}
        for test, (threat, is_attack) in KINDS.items()
    }
    cost, overhead = (
        {"cycles": cycles, "luts": 9, "flip_flops": 1},
        {"time": cycles / 100 - 1, "energy": None},
    )
    facts = {"cost": cost, "overhead": overhead | {"area": 0}, "security": security}
    facts["function"] = {"same": True}
    return {"name": name, "protect": name.split("+"), **facts}


BARE = row("bare", 100, spa=BROKEN, cpa=BROKEN, tvla=LEAKS, flips=flips(80, 120))


def answer(*rows):
    return wording.answer(choose([BARE, *rows]), [BARE, *rows], False)


def test_the_cheapest_that_withstood_everything_is_named_with_its_cost():
    assert answer(row("dear", 300), row("a+b", 149), row("c", 150), row("cheap", 110, tvla=LEAKS)) == (
        "Ship c: of 5 variants it is the cheapest that withstood everything, "
        "and costs +50% time and +0% area over bare."
    )


@pytest.mark.parametrize("test", KINDS)
@pytest.mark.parametrize(
    "doubtful",
    [UNSURE, not_run("left out"), BROKEN | {"only_without_noise": True, "undetected": 1, "faults": 9}],
)
def test_only_a_test_that_found_nothing_is_withstood(test, doubtful):
    assert not answer(row("a", 110, **{test: doubtful})).startswith("Ship a")
    assert answer(row("a", 110, **{test: doubtful}), row("b", 900)).startswith("Ship b")


def test_a_variant_that_no_test_reached_does_not_hold():
    assert not choose([row("a", 100, **dict.fromkeys(KINDS, not_run("", applies=False)))]).holds


def test_where_all_fall_it_says_what_breaks_the_best():
    spread = over_keys([attack("broken", traces) for traces in (900, 20, 50)] + [HELD])
    assert spread["text"] == "broken with 50 traces (20 to 900; 3 of 4 keys)"
    assert answer(row("a", 110, spa=BROKEN), row("b", 150, cpa=spread)).startswith(
        "Ship none of these 3 variants: even on the best, b, correlation power analysis (CPA) recovers its "
        "key with 50 traces (20 to 900 over 4 keys)."
    )


def test_a_second_order_break_comes_after_all_else():
    text = answer(row("hide", 110, tvla=LEAKS), row("mask", 200, second_order_cpa=BROKEN))
    assert "is mask, which withstood every first-order power attack on its key (no fault attack" in text
    assert "accept this: second-order correlation power analysis recovers its key with 100 traces" in text


def test_only_fault_attacks_that_were_made_are_called_withstood():
    for dfa, is_claimed in (HELD, True), (not_run("no place", applies=False), False):
        variant = row("a", 110, tvla=LEAKS)
        variant["security"]["dfa"] = dfa | {"threat": Threat.FAULTS, "attack": True}
        assert ("every first-order and single-fault attack" in answer(variant)) == is_claimed


@pytest.mark.parametrize("same", [False, None])
def test_a_variant_that_is_not_known_to_compute_the_same_is_not_shipped(same):
    cheap = row("a", 110) | {"function": {"same": same, "text": "its c is odd"}}
    assert not answer(cheap).startswith("Ship a") and "its c is odd" in answer(cheap)
    assert answer(cheap, row("b", 900)).startswith("Ship b")


def test_each_threat_has_its_own_choice():
    rows = [BARE, row("z", 101, spa=BROKEN, flips=flips(70, 110)), row("both", 140, flips=flips(90, 130))]
    rows += [
        row("twice", 200, spa=BROKEN, flips=flips(0, 9)),
        row("flat", 130, cpa=BROKEN, flips=flips(90, 99)),
    ]
    chosen = [choose(rows, INCLUDES[threat]).row["name"] for threat in list(Threat)[:3]]
    assert chosen == ["flat", "both", "twice"]


def test_a_break_with_one_trace_counts_against_that_threat():
    adapted = BROKEN | {"threat": Threat.MANY_TRACES, "attack": True}
    for single, holds in (HELD, True), (BROKEN, False):
        variant = row("a", 100)
        variant["security"]["adapted_spa"] = adapted | {"one_trace": single}
        assert choose([variant], INCLUDES[Threat.ONE_TRACE]).holds == holds


def test_figures_are_rounded_to_words():
    assert list(map(roughly, (0, 0.123, 25, 16_384, 2.41e9))) == ["0", "0.12", "25", "16,000", "2.4 billion"]


def test_the_search_finds_protections_that_help_only_together():
    prices = {"flat": 30, "dummy": 20, "z": 1, "blind": 50, "addresses": 5, "twice": 100, "useless": 2}
    holds = {
        "spa": lambda stack: {"flat", "addresses"} <= stack,
        "cpa": lambda stack: bool(stack & {"z", "blind"}),
        "tvla": lambda stack: False,
        "flips": lambda stack: "twice" in stack,
    }

    def examine(stack):
        cost = {"cycles": 100 + sum(map(prices.get, stack)), "luts": 1, "flip_flops": 0}
        return SimpleNamespace(
            tests={name: evaluate_variant.Test(name, name, *KINDS[name], None) for name in holds},
            groups=list(holds),
            variant=SimpleNamespace(costs={"cost": cost}),
            cell=lambda name: HELD if holds[name](stack) else BROKEN,
        )

    search = StackSearch(list(prices), lambda stack: not {"flat", "dummy"} <= stack, examine)
    one = {"flat", "addresses"}
    assert search.stacks() == [one, one | {"z"}, {"twice"}, one | {"z", "twice"}]
    assert len({stack for stack, _ in search.trials}) < 30


@pytest.mark.parametrize(
    ("effort", "leaking", "status", "windows"),
    [("quick", "", "not run", 0), ("full", "", "not broken", 2), ("full", "a#1:0:100", "leaks", 1)],
)
def test_a_masked_soc_is_probed_in_each_phase_or_has_not_withstood_it(effort, leaking, status, windows):
    probed = []

    def on_target(run, campaign, key, window, **options):
        probed.append(window)
        verdict = Verdict("", window == leaking, covered=[window])
        return verdict.to_json() | {"probing_sets": 9, "proved": 0, "run": run}

    experiment = SimpleNamespace(
        operation=SimpleNamespace(masks=["key"]),
        operation_name="decaps",
        phase_spans=lambda: [("a", 0, 500), ("b", 500, 900), ("a", 900, 990)],
    )
    found = assess_probing(
        SimpleNamespace(experiment=experiment, effort=EFFORTS[effort], on_target=on_target)
    )
    assert (found["status"], probed) == (status, ["a#1:0:100", "b#1:0:100"][:windows])
    assert choose([row("a", 100, tvla=found)]).holds == (status == "not broken")


def test_a_masked_kem_faces_its_attacks_of_both_orders():
    target = load_target("mlkem", protect=["mask"])
    experiment = SimpleNamespace(operation=target.operation(), operation_name="decaps")
    variant = SimpleNamespace(target=target, experiment=experiment)
    names = [[attack.name for attack in correlation_attacks(variant, order)] for order in (1, 2)]
    assert names == [["pointwise-product"], ["masked-product"]]
