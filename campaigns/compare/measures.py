"""What a variant costs."""

from contextlib import suppress
from typing import Any

import numpy as np

from sidelab.analysis.levels import mean_interval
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


def measure_cost(
    experiment: Experiment, traces: StoredTraces, count: int
) -> tuple[dict[str, Any], np.ndarray]:
    """Means over the traces of the experiment's first `count` executions, and the current of each."""
    design, lengths = experiment.target.design, traces.lengths[:count]
    require_ok(traces.column("status")[:count], f"{traces.run.path} has no cost to compare")
    means = [traces.read(slice(row, row + 1))[0, :length].mean() for row, length in enumerate(lengths)]
    currents = np.array(means) * traces.scale + traces.offset
    current = float(np.average(currents, weights=lengths))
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
        "memory_bits": size["memory_bits"],
    }, currents


def measure_intervals(cost: dict[str, Any], traces: StoredTraces, currents: np.ndarray) -> dict[str, Any]:
    """The 95% confidence intervals of the means that vary with the inputs."""
    cycles = traces.column("cycles")[: len(currents)].astype(float)
    shares, intervals = {}, {}
    for name, values in ("cycles", cycles), ("current_ma", currents), ("energy_uj", cycles * currents):
        mean, half = mean_interval(values)
        shares[name] = float(half / abs(mean)) if mean else 0.0
        if cost[name] is not None:
            intervals[name] = [cost[name] * (1 - shares[name]), cost[name] * (1 + shares[name])]
    return {"intervals": intervals, "time_ci": shares["cycles"]}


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
