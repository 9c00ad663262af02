"""The checksums of `dmr`, against the faults that computing twice cannot show."""

import pytest

from sidelab.lab.design import Execution, Status
from sidelab.lab.faults.engine import inject
from sidelab.lab.faults.golden_run import run_reference
from sidelab.lab.faults.machine import machine_for
from sidelab.lab.faults.models import Fault
from sidelab.lab.faults.space import in_scope, in_use, injections_of
from sidelab.lab.support.elf import symbol_address
from sidelab.targets.fields import pack_fields
from sidelab.targets.registry import load_target
from sidelab.targets.soc import RAM_BASE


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


@pytest.mark.slow
def test_a_late_flip_in_the_mask_of_an_output_does_not_reach_the_host_s_copy(rng):
    target = load_target("mlkem", {"level": 512}, ["mask", "dmr"])
    operation, design = target.operation("decaps"), target.design
    inputs = pack_fields(operation.inputs, operation.draw(rng))
    execution = Execution(target.operations.index(operation), inputs, 32, rng.bytes(32))
    machine = machine_for(design)
    reference = run_reference(machine, [execution], operation.max_cycles)
    word = design.driver.address + 10 + target.sharing.output_mask.start // 4
    faults = [Fault(cycle, "ram", 3, word) for cycle in (0, int(reference.cycles[0]) - 1)]
    seen = inject(machine, reference, injections_of(machine, faults, [0, 0]))
    assert seen.wrong.tolist() == seen.detected.tolist() == [True, False]
    (ram,) = in_scope(design, "ram")
    assert set(design.driver.noted_mask).isdisjoint(in_use(machine, reference, ram).words)
