"""The engine's results do not depend on how it packs faults into lanes and passes."""

from dataclasses import fields, replace

import numpy as np
import pytest
from scipy.stats import chisquare

from sidelab.campaigns.faults.plan import Plan
from sidelab.lab.bench import Window
from sidelab.lab.faults import engine
from sidelab.lab.faults.dormancy import dormant_nets
from sidelab.lab.faults.engine import inject
from sidelab.lab.faults.golden_run import run_reference
from sidelab.lab.faults.machine import Machine
from sidelab.lab.faults.passes import AS_GOLDEN
from sidelab.lab.faults.space import in_scope, window_spans
from sidelab.lab.netlist.cells import AND, MUX, NOT, GateWriter
from sidelab.lab.netlist.graph import FlipFlop, Netlist, Origin
from support.software import SoftwareTarget

TARGET = SoftwareTarget()


@pytest.fixture(scope="module")
def plan():
    """Its inputs take different times, and so do its faults."""
    return Plan.of(TARGET, {"seed": 1, "scope": "cpu,register-file", "follow": 20_000})


def facts(*observed):
    names = [field.name for field in fields(observed[0]) if field.type is np.ndarray]
    names.remove("corrupting")  # numbers within a batch
    return {name: np.concatenate([getattr(each, name) for each in observed]).tolist() for name in names}


def test_lanes_make_no_difference(plan):
    injections, narrow = plan.injections(range(3000)), Machine(TARGET.design, 128)
    reference = run_reference(narrow, plan.reference.executions, 100_000)
    assert len(set(reference.ends.tolist())) > 10
    assert facts(inject(narrow, reference, injections, follow=plan.choices.follow)) == facts(
        plan.run(injections)[1]
    )


@pytest.mark.parametrize("operation", ["power", "reverse"])
def test_batches_make_no_difference(operation):
    """The whole is dense enough to be sifted first, and fills many passes; its parts do neither."""
    plan = Plan.of(TARGET, {"seed": 2, "operation": operation, "window": "100:500", "follow": 20_000})
    injections = plan.injections(range(6000))
    parts = (plan.run(part)[1] for part in np.array_split(injections, 20))
    whole = facts(plan.run(injections)[1])
    assert whole == facts(*parts)
    assert all(any(whole[name]) for name in ("trapped", "hung", "wrong", "effects_differ", "state_differs"))


@pytest.mark.parametrize("operation", ["power", "reverse"])
def test_dormant_flips_end_as_they_would_if_simulated(operation):
    plan = Plan.of(TARGET, {"seed": 3, "operation": operation, "scope": "cpu,register-file"})
    everywhere = Plan.of(TARGET, {"seed": 3, "operation": operation, "scope": "all"})
    injections = np.concatenate([plan.injections(range(2000)), everywhere.injections(range(4000))])
    nothing_known = {
        "dormant": plan.reference.dormant & False,
        "last_uses": plan.reference.last_uses * 0 + 10**6,
    }
    simulated = inject(plan.machine, replace(plan.reference, **nothing_known), injections)
    spared = inject(plan.machine, plan.reference, injections)
    assert facts(simulated) == facts(spared)
    assert plan.reference.dormant.sum() > 100 and spared.busy < simulated.busy / 2


def test_delays_and_retired_golden_lanes_make_no_difference(monkeypatch):
    monkeypatch.setattr("sidelab.lab.faults.machine.widest_lanes", lambda: 256)  # 512 would not fill up
    plan = Plan.of(TARGET, {"seed": 4, "operation": "reverse", "follow": 0})
    injections, new_pass, passes = plan.injections(range(4000)), engine._Batch._new_pass, []
    monkeypatch.setattr(engine._Batch, "_new_pass", lambda *a: passes.append(new_pass(*a)) or passes[-1])
    monkeypatch.setattr(engine._Batch, "_retiring_pays", lambda _: True)
    spared = facts(plan.run(injections)[1])
    assert any(each.retired.any() for each in passes)
    outcomes, inputs = passes[0].outcomes, passes[0].faults["input"]
    assert (outcomes["cycles"] > plan.reference.ends[inputs])[outcomes["end"] == AS_GOLDEN].sum() > 10
    # Without the addresses of instructions, every lane seems to be in step.
    monkeypatch.setattr(plan.machine, "at", plan.machine.at._replace(retired=np.zeros(0, np.int64)))
    monkeypatch.setattr(engine._Batch, "_retiring_pays", lambda _: False)
    everything = replace(plan.reference, written=plan.reference.written | True)
    assert facts(inject(plan.machine, everything, injections)) | {"addresses": spared["addresses"]} == spared


def test_a_flip_is_dormant_only_while_constants_block_it_and_it_stays():
    data, load, show, held, shown, reloaded, toggling = range(2, 9)
    netlist = Netlist(9, {"data": (data,), "load": (load,), "show": (show,)}, {}, ("y",), {}, [], [])
    gate = GateWriter(netlist, Origin("")).gate
    following = {
        held: gate(MUX, held, data, load),
        shown: shown,
        reloaded: gate(AND, reloaded, data),
        toggling: gate(NOT, toggling),
    }
    netlist.flip_flops += [FlipFlop(f"r{q}", 0, q, d, 0, "top") for q, d in following.items()]
    netlist.wires["y"] = gate(AND, held, show), gate(AND, shown, data), gate(AND, reloaded, show)
    constants = {held: 0, shown: 0, reloaded: 0}
    assert dormant_nets(netlist, {**constants, load: 0, show: 0}) == [held]
    assert dormant_nets(netlist, {**constants, show: 0}) == []
    assert dormant_nets(netlist, {**constants, load: 0, show: 1}) == []


def test_a_longer_budget_turns_only_hangs_into_something_else(plan):
    injections = plan.injections(range(3000))
    short, long = (inject(plan.machine, plan.reference, injections, budget) for budget in (1, 4))
    assert short.hung.sum() > long.hung.sum() > 0
    assert not (long.hung & ~short.hung).any()
    assert (short.wrong == long.wrong)[~short.hung].all()


def test_scopes():
    def names(scope):
        return {storage.name for storage in in_scope(TARGET.design, scope)}

    assert names("register-file") == {"cpu.RegFilePlugin_regFile"}
    assert names("cpu.*") == names("cpu") | names("register-file, caches")
    assert names("cpu:memories") == names("register-file,caches")
    assert names("all") == names("cpu.*,bus,io")
    assert names("control_?????") == {"control_phase", "control_alarm"}
    assert not any(name.startswith("$") for name in names("*"))


def test_only_the_ram_in_use_is_struck():
    (ram,) = Plan.of(TARGET, {"scope": "ram"}).storage
    allotted = TARGET.design.architecture.allotted["ram"]
    assert allotted < len(ram.words) < allotted + 256
    assert ram.words[-1] == TARGET.recipe.ram_bytes // 4 - 1


def test_a_window_joins_the_visits_to_its_phase(plan):
    visits = plan.reference.phases[0]
    cycles = [cycle for _, first, end in visits[visits[:, 0] == 2] for cycle in range(first, end)]
    spans = window_spans(plan.reference, Window(phase=2, start=5, end=70))
    assert [cycle for index, first, end in spans if index == 0 for cycle in range(first, end)] == cycles[5:70]


def test_faults_are_uniform_over_bits_and_cycles(plan):
    injections = plan.injections(range(200_000))
    by_storage = np.bincount(np.searchsorted(plan.space.sites, injections["site"]))
    sizes = np.array([storage.size for storage in plan.storage])
    assert chisquare(by_storage, sizes / sizes.sum() * len(injections)).pvalue > 1e-3
    cycles = plan.reference.cycles
    assert chisquare(np.bincount(injections["input"]), cycles / cycles.sum() * len(injections)).pvalue > 1e-3
    assert (injections["cycle"] < cycles[injections["input"]]).all()
    assert (plan.injections(range(77, 99)) == injections[77:99]).all()
