"""What a variant costs."""

from contextlib import suppress
from typing import Any

import numpy as np

from sidelab.campaigns.build.campaign import simulated_size
from sidelab.campaigns.core.energy import energy_nj
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.storing import require_ok
from sidelab.gateware.memory_map import RAM_BASE
from sidelab.lab.power.model import DEFAULT_POWER
from sidelab.lab.sim.kernel import lanes_for
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.support.elf import code_size, symbol_address
from sidelab.lab.traces.stored import StoredTraces
from sidelab.targets.soc import RAM, SocTarget

#: The firmware's counts of the words that it has drawn from its two generators.
_COUNTERS = ("words_drawn", "lfsr_words_drawn")


def measure_cost(experiment: Experiment, traces: StoredTraces, count: int) -> dict[str, Any]:
    """Means over the first `count` traces, which are those of the experiment's first executions."""
    design, lengths = experiment.target.design, traces.lengths[:count]
    require_ok(traces.column("status")[:count], f"{traces.run.path} has no cost to compare")
    total = sum(
        int(traces.read(slice(row, row + 1))[0, :length].sum(dtype=np.int64))
        for row, length in enumerate(lengths)
    )
    current = total / int(lengths.sum()) * traces.scale + traces.offset
    cycles, size = float(traces.column("cycles")[:count].mean()), simulated_size(design)
    in_ma = traces.unit == "mA"
    return {
        "cycles": cycles,
        "current_ma": current if in_ma else None,
        "energy_uj": energy_nj(current, cycles, design.clock_hz) / 1000 if in_ma else None,
        "luts": size["luts"],
        "flip_flops": size["flip_flops"],
        "code_bytes": code_size(design.elf) if design.elf else None,
        "random_bits": _random_bits(experiment),
    }


def _random_bits(experiment: Experiment) -> int | None:
    """Read from the firmware's own counters after one simulated execution."""
    design, addresses = experiment.target.design, []
    if not isinstance(experiment.target, SocTarget) or not design.elf:
        return None
    if not any(protection.randomized for protection in experiment.target.protect):
        return 0
    for name in _COUNTERS:
        with suppress(KeyError):  # The linker drops a counter that nothing uses.
            addresses.append((symbol_address(design.elf, name) - RAM_BASE) // 4)
    lanes = lanes_for(1)
    simulation = loaded(design).booted(lanes, DEFAULT_POWER)
    design.driver.start(simulation, [experiment.execution(0)] * lanes)
    simulation.run(experiment.operation.max_cycles, until=design.probes.done)
    return 32 * sum(int(simulation.read_memory(RAM, address, 1)[0, 0]) for address in addresses)
