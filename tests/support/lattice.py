"""Runs a lattice target's operations together, in one pass of the simulator."""

from sidelab.lab.design import Execution, Status
from sidelab.lab.power.simulated_bench import SimulatedBench
from sidelab.targets.fields import format_fields, pack_fields, parse_fields, unpack_fields


def run_together(target, calls):
    """For each (operation, inputs in any form): its outcome, and its outputs as JSON or None."""
    operations = [target.operation(name) for name, _ in calls]
    executions = [
        Execution(
            target.operations.index(operation),
            pack_fields(operation.inputs, parse_fields(operation.inputs + operation.published, inputs)),
            sum(field.padded_size for field in operation.outputs),
            entropy=bytes([index + 1]) * 32,
        )
        for index, (operation, (_, inputs)) in enumerate(zip(operations, calls, strict=True))
    ]
    limit = max(operation.max_cycles for operation in operations)
    outcomes = SimulatedBench().execute(target.design, executions, limit)
    return [
        (
            end,
            format_fields(op.outputs, unpack_fields(op.outputs, end.outputs))
            if end.status is Status.OK
            else None,
        )
        for op, end in zip(operations, outcomes, strict=True)
    ]


def check_against_reference(target, calls):
    """Returns the outcomes."""
    results = run_together(target, calls)
    for (name, inputs), (outcome, outputs) in zip(calls, results, strict=True):
        operation = target.operation(name)
        assert outcome.status is Status.OK, (name, outcome.status)
        assert outputs == format_fields(operation.outputs, operation.reference(inputs)), name
    return [outcome for outcome, _ in results]
