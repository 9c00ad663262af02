"""The loop around a kernel's cycle."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sidelab._jit import compiled


@intrinsic
def run_cycle(typing_context: Any, address: Any, buffer: Any) -> Any:
    """In compiled code, `run_cycle(kernel.address, simulation.buffer)` simulates one cycle."""

    def call(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[1])(context, builder, arguments[1]).data
        cycle = builder.inttoptr(arguments[0], ir.FunctionType(ir.VoidType(), [data.type]).as_pointer())
        builder.call(cycle, [data])

    return types.void(types.int64, buffer), call


@compiled()
def run_cycles(
    address: int,
    buffer: np.ndarray,
    until: int,
    recorded: np.ndarray,
    record: np.ndarray,
    counter_offset: int,
    counts: np.ndarray,
) -> int:
    """Fills `record` (cycle, plane, word) and `counts` (cycle, lane), and returns the cycles done.

    `until` and `recorded` are planes' offsets.
    """
    cycles, _, plane_words = record.shape
    counters = buffer[counter_offset:]
    for cycle in range(cycles):
        run_cycle(address, buffer)  # type: ignore[call-arg]
        for index in range(len(recorded)):
            plane = buffer[recorded[index] :]
            for word in range(plane_words):
                record[cycle, index, word] = plane[word]
        for word in range(counts.shape[1]):
            counts[cycle, word] = counters[word]
        if until >= 0:
            everywhere = np.uint32(0xFFFFFFFF)
            for word in range(plane_words):
                everywhere &= buffer[until + word]
            if everywhere == 0xFFFFFFFF:
                return cycle + 1
    return cycles
