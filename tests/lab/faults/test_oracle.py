"""No short cut may change a class: the engine against Verilator running each fault to its end."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.faults.plan import Plan
from sidelab.lab.faults.engine import FURTHER_CYCLES
from sidelab.lab.faults.models import Fault
from sidelab.lab.faults.space import injections_of
from sidelab.targets.registry import load_target
from support.fault_oracle import FaultOracle

TARGETS = {
    "ntt": ("ntt", {"n": 256}),
    "ntt-dmr": ("ntt", {"n": 256}, ["dmr"]),
    "ecc": ("ecc", {"scalar_bits": 4}),
}
REGISTER_FILE = "cpu.RegFilePlugin_regFile"


@cache
def target(name):
    return load_target(*TARGETS[name])


@cache
def oracle(name):
    return FaultOracle(target(name).design)


@cache
def planned(name, **options):
    return Plan.of(target(name), {"seed": 1, "follow": 0, **options})


def judged(name, plan, injections, faults):
    """Each fault's class and detection, once both simulators agree on them."""
    classes, seen = plan.run(injections)
    ours = [(FaultClass(each).name, flag) for each, flag in zip(classes, seen.detected.tolist(), strict=True)]
    for fault, index, verdict in zip(faults, injections["input"].tolist(), ours, strict=True):
        assert verdict == oracle(name).judge(plan.reference.executions[index], fault), fault
    return ours


def followed(name, count, patience, **options):
    """What became of the overdue ones among `count` faults. The oracle waits longer for the proved hangs."""
    plan = planned(name, **options)
    injections = plan.injections(range(count))
    classes, seen = plan.run(injections)
    kinds = Counter()
    for index in np.flatnonzero(seen.late | seen.hung):
        fault, execution = (
            plan.fault(injections[index]),
            plan.reference.executions[injections["input"][index]],
        )
        outcome, detected = FaultClass(classes[index]).name, bool(seen.detected[index])
        is_proved = outcome == "H" and not detected and not seen.unknown[index]
        follow = patience if is_proved else plan.choices.follow
        assert oracle(name).judge(execution, fault, plan.choices.budget, follow) == (outcome, detected), fault
        kinds["proved" if is_proved else "unknown" if seen.unknown[index] else outcome] += 1
    return kinds


def test_proved_hangs_never_end_and_late_outputs_are_the_same():
    """With this budget, any delay makes an execution overdue."""
    kinds = followed("ntt", 1500, 150_000, budget=1, follow=50_000)
    assert kinds["proved"] and kinds["unknown"] and kinds["SDC"] and kinds["AM"]


@pytest.mark.slow
def test_runaway_loops_are_followed_to_their_ends():
    kinds = followed("ntt-dmr", 10_000, FURTHER_CYCLES, follow=FURTHER_CYCLES)
    assert kinds["proved"] > 10 and kinds["UT"] > 5


def sampled(name, count, inputs=64, **options):
    """Fewer `inputs` save the oracle their fault-free runs."""
    plan = planned(name, **options)
    injections = plan.injections(range(count * 128 // inputs))
    injections = injections[injections["input"] < inputs][:count]
    assert len(injections) == count
    return judged(name, plan, injections, map(plan.fault, injections))


def test_flips_in_the_processor():
    assert {outcome for outcome, _ in sampled("ntt", 400, inputs=8)} >= {"uAM", "AM", "UT", "SDC", "LAT"}


@pytest.mark.parametrize(
    "options",
    [
        {"scope": "all"},
        {"scope": "register-file"},
        {"scope": "bus:registers,io"},
        {"width": 3},
        {"model": "set", "scope": "cpu,register-file"},
        {"model": "reset", "scope": "register-file"},
        {"model": "zero", "scope": "cpu,register-file"},
        {"model": "skip"},
    ],
    ids=str,
)
def test_other_scopes_and_models(options):
    assert len({outcome for outcome, _ in sampled("ntt", 40, inputs=8, **options)}) >= 2


@pytest.mark.parametrize("model", ["stuck-0", "stuck-1"])
def test_lasting_faults(model):
    verdicts = sampled("ntt", 20, inputs=8, model=model, scope="cpu,register-file", window="store")
    assert len(set(verdicts)) >= 2


def sampled_sets(count, inputs, **options):
    plan = planned("ntt", **options)
    sets = plan.injections(range(count * 128 // inputs))
    sets = sets[sets["input"][:, 0] < inputs][:count]
    classes, seen = plan.run(sets)
    for row, outcome, detected in zip(sets, classes, seen.detected, strict=True):
        faults, execution = list(map(plan.fault, row)), plan.reference.executions[row["input"][0]]
        assert oracle("ntt").judge(execution, faults) == (FaultClass(outcome).name, detected), faults
    return set(classes.tolist())


@pytest.mark.parametrize("count", [40, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("options", [{"at_once": 2}, {"at_once": 3, "spread": 100}], ids=str)
def test_sets_of_faults(count, options):
    assert len(sampled_sets(count, 8, scope="cpu,register-file", **options)) >= 4


@pytest.mark.slow
def test_sets_of_lasting_faults():
    assert len(sampled_sets(12, 8, at_once=2, model="stuck-0", scope="cpu", window="store")) >= 2


def test_detection():
    assert {("SDC", True), ("uAM", False)} <= set(
        sampled("ntt-dmr", 40, inputs=4, scope="cpu.decode_to_execute_RS?")
    )


def test_flips_in_an_accelerator():
    assert {"uAM", "SDC", "LAT"} <= {
        outcome for outcome, _ in sampled("ecc", 40, inputs=4, scope="ecc:registers")
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ntt", "ecc"])
def test_two_thousand_faults(name):
    assert len({outcome for outcome, _ in sampled(name, 2000)}) >= 5


def test_flips_of_known_effect_land_in_each_class():
    plan = planned("ntt")
    driver, last = plan.experiment.target.design.driver, int(plan.reference.cycles[0]) - 1
    known = [
        # With no interrupt line, this register takes zero again in every cycle.
        ("uAM", Fault(1000, "cpu.externalInterruptArray_regNext", 7)),
        # The output buffer is written only at the end.
        ("AM", Fault(1000, "ram", 3, driver.output_address)),
        ("SDC", Fault(last, "ram", 3, driver.output_address)),
        # The stack pointer leaves the RAM.
        ("UT", Fault(1000, REGISTER_FILE, 30, 2)),
        # The data cache waits for a refill that it never asked for.
        ("H", Fault(1000, "cpu.dataCache_1.loader_valid")),
        # Only a trap handler reads it.
        ("LAT", Fault(1000, "cpu.CsrPlugin_mtval", 5)),
    ]
    expected, faults = zip(*known, strict=True)
    verdicts = judged("ntt", plan, injections_of(plan.machine, faults, [0] * len(faults)), faults)
    assert verdicts == [(outcome, False) for outcome in expected]


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("lasting", [False, True], ids=["rejoining", "to the end"])
def test_without_a_flip_nothing_differs_and_no_alarm_is_raised(name, lasting):
    plan = planned(name)
    injections = plan.injections(range(200))
    injections["toggles"], injections["lasting"] = 0, lasting
    classes, seen = plan.run(injections)
    assert (classes == FaultClass.uAM).all()
    assert not np.any([seen.detected, seen.changed, seen.effects_differ, seen.state_differs])
    assert (seen.cycles == (plan.reference.ends - plan.reference.triggers)[injections["input"]]).all()
