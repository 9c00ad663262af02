"""Which kernel the bench takes, and that nothing else depends on it."""

from dataclasses import fields, replace

import numpy as np
import pytest

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.faults.plan import Plan
from sidelab.lab.faults.engine import inject
from sidelab.lab.faults.golden_run import run_reference
from sidelab.lab.faults.machine import Machine
from sidelab.lab.power import simulated_bench
from sidelab.lab.power.model import DEFAULT_POWER
from sidelab.lab.sim import choosing
from sidelab.lab.sim.kernel import NARROW_LANES, WORD_LANES, widest_lanes
from support.paths import EXAMPLES
from support.software import SoftwareTarget
from support.stepped_cores import described

CHI, AES, APB = (str(EXAMPLES / path) for path in ("stream/chi.toml", "aes/aes.toml", "bus/aes_apb.toml"))


def traces_of_every_kernel(target, second, monkeypatch):
    """They must agree, and so must the outcomes. On words, this batch takes two passes."""
    experiment, batch = Experiment.plan(target, {"seed": 3}), range(WORD_LANES + 3)
    columns = experiment.columns(batch)
    executions = experiment.executions(
        batch, columns, experiment.columns_before(batch, columns) if second else None
    )
    results = []
    for lanes in (WORD_LANES, NARROW_LANES, widest_lanes()):
        monkeypatch.setattr(simulated_bench, "choose_lanes", lambda *_, lanes=lanes: lanes)
        outcomes, traces = experiment.bench.capture(
            experiment.target.design, executions, experiment.operation.max_cycles
        )
        results.append(
            (list(outcomes), traces.tolist(), [each.outputs for each in experiment.execute(executions)])
        )
    assert results[0] == results[1] == results[2]
    return traces


@pytest.mark.parametrize(
    ("target", "second"),
    [
        (CHI, False),
        (CHI, True),
        pytest.param(AES, True, marks=pytest.mark.slow),
        pytest.param(APB, True, marks=pytest.mark.slow),
        pytest.param(SoftwareTarget(), False, marks=pytest.mark.slow),
    ],
)
def test_outcomes_and_traces_are_the_same_on_every_kernel(target, second, monkeypatch):
    traces = traces_of_every_kernel(target, second, monkeypatch)
    assert len(np.unique(traces, axis=0)) == len(traces)


# Its inverters follow a register of the harness, which is set from outside before a second operation.
READER = """module reader(input clk, rst, go, input [7:0] rdata, output addr, cs, done, output reg [7:0] y);
    reg [2:0] t;
    always @(posedge clk) begin t <= rst ? 0 : go ? 1 : t + (t != 0); y <= ~rdata; end
    assign addr = 0, cs = t == 1, done = t == 4;
endmodule"""
READER_TABLES = """clock = "clk"
reset = "rst"
[ports]
y = "output"
[interfaces]
ram = { type = "memory", fields = "a" }
[fields]
a = { role = "secret", bits = 8 }
[operations]
run = [{ pulse = "go" }, { wait = "done" }]"""


def test_every_kernel_counts_what_follows_from_restarting_the_harness(tmp_path, monkeypatch):
    target = described(tmp_path, READER, "reader", READER_TABLES)
    assert len(np.unique(traces_of_every_kernel(target, True, monkeypatch)[:, 0])) > 1


@pytest.fixture(scope="module")
def faults_on_this_processor():
    plan = Plan.of(CHI, {"seed": 3})
    injections = plan.injections(range(1000))
    return plan, injections, plan.run(injections)[1]


@pytest.mark.usefixtures("any_processor")
def test_faults_have_the_same_effects_on_every_processor(faults_on_this_processor):
    plan, injections, expected = faults_on_this_processor
    machine = Machine(replace(plan.experiment.target.design), widest_lanes(), plan.machine.sabotage)
    reference = run_reference(machine, plan.reference.executions, plan.experiment.operation.max_cycles)
    found = inject(machine, reference, injections, plan.choices.budget, plan.choices.follow or 0)
    names = [field.name for field in fields(found) if field.type is np.ndarray]
    assert all(np.array_equal(getattr(found, name), getattr(expected, name)) for name in names)
    assert expected.wrong.any() and not expected.wrong.all()


@pytest.fixture
def choose(monkeypatch):
    """For a design that is new to the process, of which the cache has the kernels `compiled`."""
    experiment = Experiment.plan(CHI, {"seed": 3})

    def new_design(*compiled):
        design = replace(experiment.target.design)
        monkeypatch.setattr(choosing, "is_compiled", lambda netlist, lanes, weights: lanes in compiled)
        return lambda runs, weighting=None: choosing.choose_lanes(
            design, experiment.executions(range(runs)), experiment.operation.max_cycles, weighting
        )

    return new_design


def test_a_compiled_kernel_is_taken_for_all_but_one_trace(choose):
    wide = choose(widest_lanes())
    assert wide(1, DEFAULT_POWER) == WORD_LANES
    assert wide(8) == wide(100, DEFAULT_POWER) == wide(200) == widest_lanes()
    both = choose(NARROW_LANES, widest_lanes())
    assert (both(8), both(100), both(200)) == (NARROW_LANES, NARROW_LANES, widest_lanes())


def test_words_spare_compiling_until_they_have_cost_a_part_of_it(choose):
    cold = choose()
    assert cold(100) == NARROW_LANES
    on_words = next(batch for batch in range(2000) if cold(WORD_LANES) != WORD_LANES)
    assert on_words > 10 and cold(WORD_LANES) == NARROW_LANES
