"""Campaigns on virtual scopes: the package's SimpleSerial class talks to the netlist's UART pins."""

import numpy as np
import pytest

from sidelab.campaigns.capture import capture
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.doctor import doctor
from sidelab.campaigns.glitch import glitch
from sidelab.campaigns.instructions import instructions
from sidelab.campaigns.run import run
from sidelab.campaigns.spa import spa
from sidelab.campaigns.tvla import tvla
from sidelab.lab.bench import open_bench
from sidelab.lab.chipwhisperer.links import SocLink
from sidelab.lab.design import Status
from sidelab.lab.errors import SidelabError
from sidelab.targets.boards.device import TargetDevice
from sidelab.targets.cpu import CpuTarget
from support.hardware import connected_scope
from support.software import SoftwareTarget

pytestmark = pytest.mark.chipwhisperer
SHORT_CURVE = {"curve": "p192", "inversion": "unit"}


@pytest.mark.parametrize(("scope", "window"), [("husky", None), ("lite", "multiply:5:60")])
def test_a_scope_sees_what_the_simulated_bench_does(scope, window):
    options = {"seed": 1, "window": window, "jobs": 1, "fresh_secrets": True}
    ideal = capture(SoftwareTarget(), 3, bench=open_bench("sim", noise=0), **options).traces
    seen = capture(SoftwareTarget(), 3, bench=open_bench(f"virtual-{scope}", noise=0), **options).traces
    assert np.array_equal(seen.lengths, ideal.lengths)
    assert np.corrcoef(seen.read().ravel(), ideal.read().ravel())[0, 1] > 0.97


def test_inputs_and_outputs_longer_than_a_frame_at_another_clock():
    bench = open_bench("virtual-pro", clock=10e6, gain=20)
    (answer,) = run(SoftwareTarget(), operation="reverse", bench=bench).results
    assert answer.outputs["data"] == answer.inputs["data"][::-1]


def test_refusals_are_results_and_crashes_are_not():
    bench = open_bench("virtual-husky", gain=20, retries=1)
    assert run(SoftwareTarget(), inputs=[{"base": 0}], bench=bench).results[0].status is Status.REJECTED
    experiment = Experiment.plan(
        SoftwareTarget(), {"operation": "misbehave", "inputs": [{"how": 4}], "bench": bench}
    )
    bench, design = experiment.bench, experiment.target.design
    assert bench.execute(design, [experiment.execution(0, {"how": 4})], 2000)[0].status is Status.ALARM
    for how in (2, 3):
        with pytest.raises(SidelabError, match="after 2 attempts: hung target"):
            bench.execute(design, [experiment.execution(0, {"how": how})], 2000)


def test_the_soc_recovers_from_a_corrupt_frame_and_a_hang():
    experiment = Experiment.plan(SoftwareTarget(), {"bench": open_bench("virtual-lite", gain=20)})
    connected_scope().schedule("corrupt frame")
    connected_scope().schedule("hang", after=1)
    execution = experiment.execution(0, values := experiment.values(0))
    (outcome,) = experiment.bench.execute(experiment.target.design, [execution], 2000)
    assert int.from_bytes(outcome.outputs, "little") == pow(values["base"], values["exponent"], 1 << 32)
    assert experiment.bench.incidents == {"corrupt frame": 1, "hung target": 1}


def test_another_build_is_refused(monkeypatch):
    assert doctor(SoftwareTarget(), bench=open_bench("virtual-husky", noise=0, gain=20)).ok
    monkeypatch.setattr(TargetDevice, "link", lambda self: SocLink("0123456789abcdef", 32))
    failure = doctor(SoftwareTarget(), bench="virtual-husky").failure
    assert failure.check == "bitstream" and "not '0123456789abcdef'" in failure.problem


@pytest.mark.parametrize("scope", ["husky", "pro", "lite"])
def test_spa_verifies_a_key(scope):
    result = spa(
        "ecc", settings=SHORT_CURVE | {"scalar_bits": 32}, seed=1, bench=f"virtual-{scope}"
    ).to_json()
    assert result["verified"] and result["bits_correct"] == result["bits_total"]


@pytest.mark.slow
def test_cpa_verifies_a_key():
    settings, bench = SHORT_CURVE | {"scalar_bits": 4}, open_bench("virtual-husky", noise=0.05)
    assert cpa("ecc", 32, settings=settings, protect=["ladder"], seed=1, bench=bench).to_json()["verified"]


def test_tvla_finds_the_leak():
    bench = open_bench("virtual-husky", noise=0.02)
    assert tvla(SoftwareTarget(), 60, seed=1, bench=bench).to_json()["leaks"]


def test_instructions_rank_as_on_the_simulated_bench(monkeypatch):
    monkeypatch.setattr(CpuTarget, "kernels", CpuTarget().kernels[::24])

    def currents(bench):
        rows = instructions(4, seed=1, jobs=1, bench=open_bench(bench, noise=0.05)).to_json()["instructions"]
        return [row["over_nop_ma"] for row in sorted(rows, key=lambda row: (row["name"], row["operands"]))]

    assert np.corrcoef(currents("virtual-husky"), currents("sim"))[0, 1] > 0.95


def test_a_virtual_scope_glitches_the_soc_as_the_simulated_bench_does():
    ranges = {"width": "3:8", "offset": "1:6", "cycle": "20:400", "refine": 0, "seed": 1}
    virtual, simulated = (
        glitch(SoftwareTarget(), 32, bench=name, **ranges) for name in ("virtual-lite", "sim")
    )
    assert virtual.corruptions
    assert [each.outcome for each in virtual.attempts] == [each.outcome for each in simulated.attempts]
