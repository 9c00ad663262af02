"""Power traces with gate delays, beside Icarus on the same cells, delays and inputs.

    python benchmarks/timed.py examples/aes/aes.toml --liberty CELLS.lib [--check]

Icarus gets each cell as one primitive with a rise and a fall delay, and each flip-flop's recorded values. It
has no clock, no lags at pins and no trace to make, all of which would slow it.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from sidelab.campaigns.core.experiment import Experiment
from sidelab.lab.bench import Window
from sidelab.lab.sim.kernel import widest_lanes
from sidelab.lab.sim.layout import lane_bits
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.sim.observing import SHOWN
from sidelab.lab.sim.starting import start_executions
from sidelab.lab.timing.bench import TimedBench
from sidelab.lab.timing.waves import Waves

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import timed_icarus

_ICARUS_CYCLES, _CHECKED_CYCLES = 300, 12


def _children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _icarus_rate(timing, sources: np.ndarray, folder: Path, dump: bool) -> float:
    """Without the time to load the design."""
    primitives, body = timed_icarus.cells_as_verilog(timing, with_lags=False)
    before = '$dumpfile("timed.vcd"); $dumpvars;' if dump else ""
    before += f' if ($test$plusargs("load")) #{2 * timing.steps} $finish;'
    command = timed_icarus.compile_bench(
        folder, primitives, body + timed_icarus.driving(timing, sources, folder, before)
    )
    seconds = []
    for more in (["+load"], []):
        start = _children_seconds()
        subprocess.run(command + more, cwd=folder, check=True, capture_output=True)
        seconds.append(_children_seconds() - start)
    return len(sources) / (seconds[1] - seconds[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target")
    parser.add_argument("--liberty")
    parser.add_argument("--resolution", type=float)
    parser.add_argument("--check", action="store_true", help="compare every net's transitions")
    parser.add_argument("--icarus", action=argparse.BooleanOptionalAction, default=True)
    given = parser.parse_args()
    bench = TimedBench(liberty=given.liberty, resolution=given.resolution)
    experiment, lanes = Experiment.plan(given.target, {"bench": bench, "seed": 1}), widest_lanes()
    design, executions = experiment.target.design, experiment.executions(range(lanes))
    model, limit, rates = loaded(design), experiment.operation.max_cycles, []
    for _ in range(4):
        start = time.process_time()
        outcomes = experiment.execute(executions, None, lambda block: None)
        rates.append(outcomes.cycles.sum() / (time.process_time() - start))
    timing, ours = bench.time_design(model), float(np.median(rates[1:]))
    cells = sum(cell.rise > 0 for cell in timing.cells.values())
    print(f"{cells:,} cells, {timing.steps} steps of {timing.step_ps or 'one unit; no'} ps, {lanes} lanes")
    print(f"sidelab: {ours:,.0f} cycles a second")

    simulation = model.boot(bench.counting(model, lanes))
    start_executions(design, simulation, executions, Window(), limit)
    recorded = simulation.run(min(int(outcomes.cycles[0]) + 1, _ICARUS_CYCLES), record=[SHOWN]).planes
    by_lane = lane_bits(recorded[:, :, :1]).transpose(2, 0, 1)
    sources = by_lane[: max(1, _ICARUS_CYCLES // len(recorded))].reshape(-1, recorded.shape[1])
    with tempfile.TemporaryDirectory() as scratch:
        for dump, name in [(False, "Icarus"), (True, "Icarus with a VCD")] if given.icarus else []:
            theirs = _icarus_rate(timing, sources, Path(scratch), dump)
            print(f"{name}: {theirs:,.0f} cycles a second; {ours / theirs:,.0f}x")
        if given.check:
            first, waves, found = (
                max(0, len(recorded) // 2 - _CHECKED_CYCLES),
                Waves(timing, lanes, {}, 1, timing.cells),
                set(),
            )
            for cycle, planes in enumerate(recorded[first:][:_CHECKED_CYCLES]):
                waves.settle(planes)
                found |= timed_icarus.transitions_of(waves, cycle, 0)
            expected = timed_icarus.transitions_in_icarus(
                timing, by_lane[0, first:][:_CHECKED_CYCLES], Path(scratch)
            )
            print(f"{len(expected):,} transitions in Icarus; {len(found ^ expected):,} differ")


if __name__ == "__main__":
    main()
