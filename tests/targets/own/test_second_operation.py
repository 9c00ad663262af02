"""A second operation on the same device, with no reset after the first."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sidelab.campaigns.core.experiment import Experiment
from sidelab.lab.bench import open_bench
from sidelab.lab.design import Status
from sidelab.lab.errors import SidelabError, UsageError
from support.own_designs import AES, BRANCH, MASKED
from support.paths import EXAMPLES

SHARED = 'k = { role = "secret", shares = ["k0", "k1"] }'
BACK_TO_BACK = EXAMPLES.parent / "tests/cases/designs/back-to-back/d.toml"
HANDSHAKE = 'start = "start"\ndone = "done"'


def plan(target, **options):
    return Experiment.plan(str(target), {"seed": 1, **options})


def core(folder, body, keys=HANDSHAKE, key=SHARED, declared="", reset=""):
    """`body` is what the core does in each cycle."""
    (folder / "c.v").write_text(
        "module c(input clk, rst, start, input [7:0] k0, k1, p, output reg [7:0] y, output reg done);\n"
        f"reg [7:0] s, t; {declared}\n"
        f"always @(posedge clk) if (rst) begin {{s, t, y, done}} <= 0; {reset} end else begin {body} end\n"
        "endmodule\n"
    )
    (folder / "c.toml").write_text(
        f'[core]\nfiles = ["c.v"]\ntop = "c"\nclock = "clk"\nreset = "rst"\n{keys}\n'
        f'[ports]\n{key}\np = "public"\ny = "output"\n'
    )
    return plan(folder / "c.toml")


def pairs(experiment, batch, chosen=None):
    columns = experiment.columns(batch, chosen)
    return experiment.executions(batch, columns, experiment.columns_before(batch, columns))


def capture(experiment, executions):
    design, limit = experiment.target.design, experiment.operation.max_cycles
    return experiment.bench.capture(design, executions, limit, experiment.window)


def highest_t(experiment, fixed, second, count=4000):
    batch, chosen = range(count), [fixed, {}] * (count // 2)
    alone = experiment.executions(batch, experiment.columns(batch, chosen))
    traces = capture(experiment, pairs(experiment, batch, chosen) if second else alone)[1].astype(float)
    traces = traces[:, traces.std(axis=0) > 0]
    first, other = traces[::2], traces[1::2]
    return np.max(abs(first.mean(0) - other.mean(0)) / np.sqrt((first.var(0) + other.var(0)) / len(first)))


def test_a_share_that_overwrites_the_other_leaks_from_the_second_operation_on():
    experiment = plan(BACK_TO_BACK)
    assert highest_t(experiment, {"k": 0}, second=False) < 4.5
    assert highest_t(experiment, {"k": 0}, second=True) > 20


def test_renewed_shares_do_not_meet_the_old_ones(tmp_path):
    shutil.copy(BACK_TO_BACK.with_suffix(".v"), tmp_path)
    (tmp_path / "d.toml").write_text(BACK_TO_BACK.read_text().replace('"k1"]', '"k1"], renewed = true'))
    renewing = plan(tmp_path / "d.toml")
    assert highest_t(renewing, {"k": 0}, second=True) < 4.5
    assert renewing.target.design.hashes() != plan(BACK_TO_BACK).target.design.hashes()


@pytest.mark.parametrize("renewed", ["", "a", "ab"])
def test_a_sound_gadget_stays_clean(tmp_path, renewed):
    description = Path(MASKED).read_text()
    for name in renewed:
        description = description.replace(f'"{name}1"]', f'"{name}1"], renewed = true')
    shutil.copy(Path(MASKED).with_suffix(".sv"), tmp_path)
    (tmp_path / "masked.toml").write_text(description)
    assert highest_t(plan(tmp_path / "masked.toml"), {"a": 0, "b": 0}, second=True, count=20_000) < 4.5


def test_inputs_toggle_from_the_first_operation_straight_to_the_second(tmp_path):
    (tmp_path / "x.v").write_text("module x(input [7:0] k, p, output [7:0] y); assign y = k ^ p; endmodule")
    (tmp_path / "x.toml").write_text(
        '[core]\nfiles = ["x.v"]\ntop = "x"\ncycles = 0\n[ports]\nk = "secret"\np = "public"\ny = "output"'
    )
    experiment = plan(tmp_path / "x.toml")
    executions = pairs(experiment, range(100))
    distances = executions.inputs ^ executions.before.inputs
    assert distances.any() and not distances[:, 0].any()
    # From reset the inputs start at zero, so these toggle the same nets.
    expected = capture(experiment, replace(executions, inputs=distances, before=None))[1]
    assert np.array_equal(capture(experiment, executions)[1], expected)


def test_only_an_unchanged_secret_keeps_its_shares(tmp_path):
    experiment = core(tmp_path, "done <= s[0]; s <= start; if (start) {t, y} <= {k0, k0 ^ t};")
    batch = range(64)
    outputs = capture(experiment, pairs(experiment, batch))[0].outputs
    assert not outputs.any()
    columns = experiment.columns(batch)
    other = experiment.executions(batch, columns, {**columns, "k": ~columns["k"]})
    assert len(np.unique(capture(experiment, other)[0].outputs[:, 0])) > 32


def test_results_do_not_depend_on_the_other_lanes(tmp_path):
    """The core counts all cycles, and its memory notes them, so it would show any wait for a slower lane."""
    body = """t <= t + 1; m[t[4:0]] <= m[t[4:0]] + k0; done <= s == 1;
        if (start) s <= p[4:0] + 2; else if (s) s <= s - 1;
        y <= m[p[4:0]] ^ t;"""
    memory = "reg [7:0] m [0:31]; integer i; initial for (i = 0; i < 32; i = i + 1) m[i] = i;"
    experiment = core(tmp_path, body, declared=memory)
    outcomes, traces = capture(experiment, pairs(experiment, range(700)))
    assert len(set(outcomes.cycles)) == 32
    for index in (0, 77, 699):
        (alone,), trace = capture(experiment, list(pairs(experiment, range(index, index + 1))))
        assert alone == outcomes[index]
        assert np.array_equal(trace[0], traces[index, : alone.samples])


@pytest.mark.parametrize("target", [AES, MASKED, BRANCH])
def test_a_second_operation_computes_what_a_first_does(target):
    experiment = plan(target)
    assert experiment.why_no_second_operation is None
    executions = pairs(experiment, range(20))
    second, first = (
        capture(experiment, executions)[0],
        capture(experiment, replace(executions, before=None))[0],
    )
    assert {outcome.status for outcome in second} == {Status.OK}
    assert np.array_equal(second.outputs, first.outputs)
    assert np.array_equal(second.cycles, first.cycles)


NEEDING_A_RESET = {
    "never ends": ("if (start) {y, done} <= {k0 ^ p, 1'b1};", HANDSHAKE),
    "repeats the outputs": ("if (start & !s) {y, s} <= {p, 8'd1};", 'start = "start"\ncycles = 2'),
    "another number of cycles": (
        "if (start) {y, t, done} <= {p, 8'd1, 1'b0}; else if (t) begin y <= y + s; s <= s + 1;"
        "if (s == 3) {t, done} <= 1; end",
        HANDSHAKE,
    ),
}


@pytest.mark.parametrize("sign", NEEDING_A_RESET)
def test_a_core_that_needs_a_reset_is_named(tmp_path, sign):
    experiment = core(tmp_path, *NEEDING_A_RESET[sign])
    assert sign in experiment.why_no_second_operation
    with pytest.raises(UsageError, match="needs a reset"):
        pairs(experiment, range(4))


def test_the_description_has_the_last_word(tmp_path):
    body, keys = NEEDING_A_RESET["another number of cycles"]
    assert core(tmp_path, body, keys + "\nsecond_operation = true").why_no_second_operation is None
    forbidden = core(tmp_path, "done <= start;", keys + "\nsecond_operation = false")
    assert "the description says" in forbidden.why_no_second_operation


def test_a_core_gets_the_time_that_it_needs_between_operations(tmp_path):
    body = "done <= s == 1; if (s) s <= s == 12 ? 0 : s + 1; else if (start) {y, s} <= {p, 8'd1};"
    experiment = core(tmp_path, body, HANDSHAKE + "\nmax_cycles = 100")
    executions = pairs(experiment, range(8))
    assert executions.pause == 16
    assert np.array_equal(capture(experiment, executions)[0].outputs, executions.inputs[:, 4:])


def test_an_execution_ends_with_a_first_operation_that_hangs(tmp_path):
    experiment = core(tmp_path, "done <= start & p != 7; y <= p;", HANDSHAKE + "\nmax_cycles = 20")
    columns = experiment.columns(range(2), [{"p": 1}] * 2)
    before = experiment.columns(range(2), [{"p": 7}, {"p": 2}])
    outcomes, _ = capture(experiment, experiment.executions(range(2), columns, before))
    assert [outcome.status for outcome in outcomes] == [Status.HANG, Status.OK]


def function(folder, body, **options):
    (folder / "f.c").write_text(f'#include "runtime.h"\nuint8_t f(uint8_t k, uint8_t p) {{ {body} }}\n')
    (folder / "f.toml").write_text(
        '[firmware]\nfiles = ["f.c"]\nfunction = "f"\nreturns = { bits = 8 }\nphases = ["late"]\n'
        'arguments = [{ name = "k", role = "secret", bits = 8 }, { name = "p", role = "public", bits = 8 }]\n'
    )
    return plan(folder / "f.toml", **options)


def test_a_function_keeps_its_state_and_a_window_is_that_of_the_second_call(tmp_path):
    body = """static uint8_t last; uint8_t sum = last + p; last = p;
        for (volatile int i = 0; i < 600 + p; i++) {}
        phase(PHASE_LATE); return sum;"""
    whole, late = function(tmp_path, body), function(tmp_path, body, window="late")
    executions = pairs(whole, range(40))
    outcomes, traces = capture(whole, executions)
    assert np.array_equal(outcomes.outputs[:, 0], executions.inputs[:, 4] + executions.before.inputs[:, 4])
    # The second time, the bench knows that the window is late, and counts nothing before it.
    for _ in range(2):
        for outcome, trace, part in zip(outcomes, traces, capture(late, executions)[1], strict=True):
            ((_, first, end),) = outcome.phases
            assert np.array_equal(part[: end - first], trace[first:end])


def test_an_execution_ends_with_a_first_operation_that_traps(tmp_path):
    experiment = function(tmp_path, 'if (p == 7) __asm__ volatile(".word 0"); return p;')
    columns = experiment.columns(range(2), [{"p": 1}] * 2)
    before = experiment.columns(range(2), [{"p": 7}, {"p": 2}])
    outcomes, _ = capture(experiment, experiment.executions(range(2), columns, before))
    assert [outcome.status for outcome in outcomes] == [Status.TRAP, Status.OK]


def test_a_driver_that_starts_one_operation_says_so():
    experiment = plan(MASKED)
    design = experiment.target.design
    own = SimpleNamespace(boot=design.driver.boot, start=design.driver.start, collect=design.driver.collect)
    experiment.target.design = replace(design, driver=own)
    assert "own driver" in experiment.why_no_second_operation


def test_a_bench_that_cannot_says_so():
    experiment = replace(plan(AES), bench=open_bench("virtual-husky"))
    assert "virtual-husky" in experiment.why_no_second_operation


def test_only_shares_of_a_secret_are_renewed(tmp_path):
    with pytest.raises(SidelabError, match="renewed is for a secret input that has shares"):
        core(tmp_path, "y <= p;", key='k0 = { role = "secret", renewed = true }\nk1 = 0')
