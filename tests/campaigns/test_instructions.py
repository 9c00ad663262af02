import csv

import numpy as np
import pytest

from sidelab.analysis.levels import differs_from_zero, reference_lengths, three_levels
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.instructions import instructions
from sidelab.campaigns.noise.candidates import read_characterization, usable
from sidelab.lab.errors import UsageError
from sidelab.targets.cpu.kernels import KERNELS, Kernel

STANDARD = {"settings": {"cpu": "standard"}, "jobs": 1}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return [instructions(12, seed=seed, folder=tmp_path_factory.mktemp("run"), **STANDARD) for seed in (1, 2)]


def test_levels_are_found_in_traces_of_unequal_lengths(rng):
    steps, middles = rng.normal(0, 0.5, 40), rng.integers(400, 3000, 40)
    traces = [
        np.r_[np.zeros(530), np.full(size, step), np.zeros(470)]
        for step, size in zip(steps, middles, strict=True)
    ]
    traces = [trace + rng.normal(9, 0.3, len(trace)) for trace in traces]
    assert reference_lengths(traces) == (530, 470)
    padded = np.array([np.pad(trace, (0, 4000 - len(trace))) for trace in traces])
    levels = three_levels(padded, middles + 1000, 530, 470)
    assert levels[:, 1] - levels[:, 0] == pytest.approx(steps, abs=0.1)
    assert np.array_equal(levels[:, 3], middles)


def test_noise_has_no_levels_and_no_row_that_differs(rng):
    with pytest.raises(ValueError, match="no levels"):
        reference_lengths(list(rng.normal(size=(40, 3000))))
    values = rng.normal(size=(200, 32))
    values[5] += 2
    assert np.flatnonzero(differs_from_zero(values)).tolist() == [5]


def test_the_kernels_compute_what_they_are_named_for():
    experiment, words = Experiment.plan("cpu", {"settings": {"cpu": "standard"}}), 1 << 32
    operands = np.arange(1, 11) * 0x1234567
    first, second = int(operands[9]), int(operands[2])
    expected = {"add": first + second, "mulhu": first * second >> 32, "remu": first % second, "lw": first}
    inputs = [{"kernel": KERNELS.index(Kernel(name, "random")), "operands": operands} for name in expected]
    executions = [experiment.execution(0, each) for each in (*inputs, {"kernel": 999, "operands": operands})]
    (*outcomes, refused), _ = experiment.bench.capture(experiment.target.design, executions, 100_000)
    assert [int.from_bytes(each.outputs, "little") for each in outcomes] == [
        v % words for v in expected.values()
    ]
    assert refused.status == "rejected"


def test_the_table_follows_operands_and_pipeline(runs):
    rows = {(row["name"], row["operands"]): row for row in runs[0].values()["instructions"]}
    assert len({name for name, _ in rows}) == 47
    currents = [rows["xori", kind]["over_nop_ma"] for kind in ("zeros", "random", "alternating")]
    assert currents == sorted(currents)
    assert rows["add", "random"]["cycles"] == pytest.approx(1, abs=0.1)
    assert rows["div", "random"]["cycles"] > 30
    for branch in ("beq", "bne", "blt", "bltu", "bge", "bgeu"):
        assert rows[branch, "taken"]["cycles"] > rows[branch, "not-taken"]["cycles"] + 1
    assert rows["add", "random"]["differs_from_nop"]


def test_seeds_agree_and_nop_equals_nop(runs):
    first, second = (run.processors[0].over_nop for run in runs)
    assert not differs_from_zero(first - second).any()
    assert not differs_from_zero(np.c_[first, second][:1]).any()


def test_the_csv_file_is_the_table_and_feeds_the_search(runs):
    with (runs[0].folder / "instructions.csv").open(newline="") as file:
        assert [float(row["current_ma"]) for row in csv.DictReader(file)] == [
            row["current_ma"] for row in runs[0].rows
        ]
    assert len(usable(read_characterization(runs[0].folder), "standard")) > 40


def test_an_unknown_processor_is_named():
    with pytest.raises(UsageError, match="valid: minimal, lite, standard"):
        instructions(settings={"cpu": "lite,huge"})
