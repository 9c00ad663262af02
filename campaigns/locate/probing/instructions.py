"""Which instruction a bit in a processor's pipeline belongs to."""

import numpy as np

from sidelab.campaigns.locate.probing.setting import Prober
from sidelab.lab.inspect.instruction_leakage import InstructionCounts
from sidelab.lab.probing.recording import EXECUTIONS_STEP
from sidelab.lab.support.source_lines import Place, SourceLines

#: The cycles before and after an observation in which its instruction is sought.
_BEFORE, _AFTER = 512, 48


def name_instructions(prober: Prober, nets: np.ndarray, steps: np.ndarray) -> list[tuple[int, Place] | None]:
    """For each observation, the nearest instruction whose result has that bit, or else the next to retire."""
    design, recorder = prober.graph.design, prober.recorder
    if not design.elf or not InstructionCounts.applies(design):
        return [None] * len(nets)
    executions, cycles = range(EXECUTIONS_STEP), steps // prober.graph.ticks
    span = range(max(-1, int(cycles.min()) - _BEFORE), int(cycles.max()) + _AFTER)
    seen = prober.simulate(recorder.rows(nets, steps), executions)
    wires = prober.simulate(recorder.wire_rows(InstructionCounts(design, 1).wires, span), executions)
    wires = wires.reshape(len(span), -1, wires.shape[1])
    # The first execution stands for all in where it is.
    first = (wires[:, :, 0] & np.uint64(1)).astype(np.int64)
    addresses, retires, writes = first[:, :32] @ (1 << np.arange(32)), first[:, -2] > 0, first[:, -1] > 0
    lines, named = SourceLines(design.elf), list[tuple[int, Place] | None]()
    for row, cycle in zip(seen, cycles.tolist(), strict=True):
        distance = np.array(span) - cycle
        has_bit = ((wires[:, 32:-2] == row).all(axis=2) | (wires[:, 32:-2] == ~row).all(axis=2)).any(axis=1)
        candidates = np.flatnonzero(retires & writes & has_bit)
        if not len(candidates):
            candidates = np.flatnonzero(retires & (distance >= 0))
        address = (
            int(addresses[candidates[np.abs(distance[candidates]).argmin()]]) if len(candidates) else None
        )
        named.append(None if address is None else (address, lines.at(address)))
    return named
