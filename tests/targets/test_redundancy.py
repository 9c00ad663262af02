"""The checksums of `dmr`, against the faults that computing twice cannot show."""

import pytest

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.run import run
from sidelab.lab.bench import open_bench
from sidelab.lab.chipwhisperer.links import SocLink
from sidelab.lab.design import Execution, Status
from sidelab.lab.faults.engine import inject
from sidelab.lab.faults.golden_run import run_reference
from sidelab.lab.faults.machine import machine_for
from sidelab.lab.faults.models import Fault
from sidelab.lab.faults.space import injections_of
from sidelab.lab.support.elf import symbol_address
from sidelab.targets.fields import pack_fields
from sidelab.targets.registry import load_target
from sidelab.targets.soc import RAM_BASE, SocTarget


def test_flips_in_the_input_the_code_and_the_finished_output_are_detected(rng):
    target = load_target("ssa", protect=["dmr"])
    operation, design = target.operation(), target.design
    inputs = pack_fields(operation.inputs, operation.draw(rng))
    execution = Execution(0, inputs, operation.outputs[0].padded_size, rng.bytes(32))
    machine = machine_for(design)
    reference = run_reference(machine, [execution], operation.max_cycles)

    def word(address):
        return (address - RAM_BASE) // 4

    first_input = word(design.driver.input_addresses(operation.inputs)["a"].start)
    code = range(word(symbol_address(design.elf, "mul")), word(symbol_address(design.elf, "mul")) + 60)
    faults = [
        Fault(0, "ram", 3, first_input),
        Fault(int(reference.cycles[0]) - 1, "ram", 3, design.driver.output_address),
        *(Fault(0, "ram", 20, each) for each in code),
    ]
    seen = inject(machine, reference, injections_of(machine, faults, [0] * len(faults)), keep_replies=True)
    assert seen.wrong[:2].all() and seen.wrong[2:].sum() > 5
    assert seen.detected[seen.wrong].all()
    # Only the host can see the second, and an attacker gets that output all the same.
    assert [status for status, _ in seen.replies[:2]] == [Status.ALARM, Status.OK]


@pytest.mark.chipwhisperer
@pytest.mark.parametrize("sends_checksums", [True, False])
def test_a_board_serves_hosts_with_and_without_checksums(monkeypatch, sends_checksums):
    if not sends_checksums:
        monkeypatch.setattr(SocTarget, "link", lambda self: SocLink(self.design.identifier, 32))
    bench = open_bench("virtual-husky", gain=20)
    inputs = [{"key": "00" * 16}] * 2
    results = run("aes", protect=["dmr"], inputs=inputs, bench=bench).results
    assert [(each.status, each.agrees) for each in results] == [(Status.OK, True)] * 2


@pytest.mark.chipwhisperer
@pytest.mark.parametrize("damaged", ["l", "g"])
def test_a_board_and_its_host_each_notice_a_damaged_word(monkeypatch, damaged):
    ask = SocLink._ask

    def flipping(link, command, data, *more):
        if command == damaged == "l" and data[:3] == bytes(3):
            data = data[:-1] + bytes([data[-1] ^ 1])
        reply = ask(link, command, data, *more)
        return bytes([reply[0] ^ 1]) + reply[1:] if command == damaged == "g" else reply

    monkeypatch.setattr(SocLink, "_ask", flipping)
    experiment = Experiment.plan("aes", {"protect": ["dmr"], "bench": open_bench("virtual-husky", gain=20)})
    (outcome,) = experiment.bench.execute(experiment.target.design, [Execution(0, bytes(32), 16)], 50_000)
    assert outcome.status is Status.ALARM
