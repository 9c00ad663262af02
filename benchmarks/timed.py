"""Power traces with gate delays, beside Icarus on the same cells and inputs.

    python benchmarks/timed.py --liberty CELLS.lib --models CELLS.v [--check]
    python benchmarks/timed.py CORE.toml [--liberty CELLS.lib] [--check]

Without a target, Yosys maps the example AES to the library, and both simulate that netlist: Icarus with the
library's Verilog models and their path delays, as a designer would.

Icarus also gets the least work that gives such transitions: each cell as one primitive with a rise and a fall
delay, and each flip-flop's recorded values. It then has no clock and no lags at pins. It never makes a trace.

Rates are in CPU time. The machine's speed drifts, so ours is taken around each of Icarus's runs. sidelab is
held to AVX2 unless --native is given.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np

if "--native" not in sys.argv:
    os.environ |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sidelab.campaigns.core.experiment import Experiment
from sidelab.lab.bench import Window
from sidelab.lab.sim.kernel import widest_lanes
from sidelab.lab.sim.layout import lane_bits
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.sim.observing import SHOWN
from sidelab.lab.sim.starting import start_executions
from sidelab.lab.support.tools import run_yosys
from sidelab.lab.timing.bench import TimedBench
from sidelab.lab.timing.waves import Waves
from support import timed_icarus

_ICARUS_CYCLES, _CHECKED_CYCLES = 600, 12
_AES = Path(__file__).parents[1] / "examples" / "aes"
_MAPPING = """read_verilog aes.v; synth -top aes -flatten; dfflibmap -liberty cells.lib
abc -liberty cells.lib -script +strash;dch;map;topo;buffer,-p;upsize;dnsize
splitnets; opt_clean -purge; write_verilog -noattr gates.v"""
#: Each ciphertext is the next plaintext. The first is that of FIPS 197.
_TESTBENCH = """`timescale 1ns/10ps
module bench;
  reg clk = 0, rst_n = 0, start = 0;
  reg [127:0] key = 128'h000102030405060708090a0b0c0d0e0f, plaintext = 128'h00112233445566778899aabbccddeeff;
  wire [127:0] ciphertext; wire done; integer cycles = 0;
  aes core(.clk(clk), .rst_n(rst_n), .start(start), .key(key), .plaintext(plaintext),
           .ciphertext(ciphertext), .done(done));
  always #10 clk = !clk;
  always @(posedge clk) cycles = cycles + 1;
  initial begin
    if ($test$plusargs("dump")) begin $dumpfile("timed.vcd"); $dumpvars(1, core); end
    FORCE #41 RELEASE rst_n = 1;
    if (!$test$plusargs("load")) repeat (3) begin
      start = 1; @(negedge clk) start = 0;
      repeat (210) @(negedge clk);
      $display("%h", ciphertext); plaintext = ciphertext;
    end
    $display("%0d", cycles); $finish;
  end
endmodule
"""


def _run_beyond_loading(command: list[str], folder: Path) -> tuple[float, str]:
    """Its CPU seconds, less those of a run that only loads the design, and what it printed."""
    seconds = []
    for more in (["+load"], []):
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        printed = subprocess.run(command + more, cwd=folder, check=True, capture_output=True, text=True)
        seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start)
    return seconds[1] - seconds[0], printed.stdout


def _map_example(liberty: Path, folder: Path) -> Path:
    files = {"aes.v": (_AES / "aes.v").read_bytes(), "cells.lib": liberty.read_bytes()}
    (folder / "aes.v").write_bytes(run_yosys(_MAPPING, files, ["gates.v"])[0])
    (folder / "cells.lib").write_bytes(files["cells.lib"])
    description = (_AES / "aes.toml").read_text().replace("[core]", '[core]\nliberty = ["cells.lib"]')
    (target := folder / "aes.toml").write_text(description)
    return target


def _rate_with_models(models: Path, folder: Path, dump: bool) -> float:
    # Gates would keep the unknown value that flip-flops start with.
    outputs = re.findall(r"(\w+) \([^;]*\.Q\(", (folder / "aes.v").read_text())
    bench = _TESTBENCH.replace("FORCE", "".join(f"force core.{name}.Q = 0; " for name in outputs))
    bench = bench.replace("RELEASE", "".join(f"release core.{name}.Q; " for name in outputs))
    (folder / "bench.v").write_text(bench)
    compiling = ["iverilog", "-gspecify", "-Ttyp", "-s", "bench", "bench.v", "aes.v", models.absolute()]
    subprocess.run(compiling, cwd=folder, check=True, capture_output=True)
    seconds, printed = _run_beyond_loading(["vvp", "-n", "a.out", *["+dump"] * dump], folder)
    assert "69c4e0d86a7b0430d8cdb78070b4c55a" in printed, printed
    return next(int(line) for line in printed.splitlines() if line.isdigit()) / seconds


def _rate_with_primitives(timing, sources: np.ndarray, folder: Path, dump: bool) -> float:
    primitives, body = timed_icarus.cells_as_verilog(timing, with_lags=False)
    before = '$dumpfile("timed.vcd"); $dumpvars;' if dump else ""
    before += f' if ($test$plusargs("load")) #{2 * timing.steps} $finish;'
    command = timed_icarus.compile_bench(
        folder, primitives, body + timed_icarus.driving(timing, sources, folder, before)
    )
    return len(sources) / _run_beyond_loading(command, folder)[0]


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", nargs="?")
    parser.add_argument("--liberty", type=Path)
    parser.add_argument("--models", type=Path, help="the library's cells in Verilog")
    parser.add_argument("--resolution", type=float)
    parser.add_argument("--check", action="store_true", help="compare every net's transitions")
    parser.add_argument("--icarus", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--native", action="store_true", help="allow AVX-512")
    given = parser.parse_args()
    if given.models if given.target else not given.liberty:
        parser.error("give a target, or --liberty to map the example AES to; only that takes --models")
    target = str(given.target or _map_example(given.liberty, folder))
    bench = TimedBench(liberty=given.liberty, resolution=given.resolution)
    experiment, lanes = Experiment.plan(target, {"bench": bench, "seed": 1}), widest_lanes()
    design, executions = experiment.target.design, experiment.executions(range(lanes))
    model, limit = loaded(design), experiment.operation.max_cycles
    outcomes, timing = experiment.execute(executions, None, lambda block: None), bench.time_design(model)

    def our_rates() -> list[float]:
        run = partial(experiment.execute, executions, None, lambda block: None)
        return [outcomes.cycles.sum() / each for each in timeit.repeat(run, timer=process_time, number=1)]

    cells = sum(cell.rise > 0 for cell in timing.cells.values())
    print(f"{cells:,} cells, {timing.steps} steps of {timing.step_ps or 'one unit; no'} ps, {lanes} lanes")
    print(f"sidelab: {np.median(our_rates()):,.0f} cycles a second")

    simulation = model.boot(bench.counting(model, lanes))
    start_executions(design, simulation, executions, Window(), limit)
    recorded = simulation.run(min(int(outcomes.cycles[0]) + 1, _ICARUS_CYCLES), record=[SHOWN]).planes
    by_lane = lane_bits(recorded[:, :, :1]).transpose(2, 0, 1)
    sources = by_lane[: max(1, _ICARUS_CYCLES // len(recorded))].reshape(-1, recorded.shape[1])
    rivals = {"primitives": partial(_rate_with_primitives, timing, sources, folder)}
    if given.models:
        rivals["the library's models"] = partial(_rate_with_models, given.models, folder)
    for (name, rate), dump in product(rivals.items() if given.icarus else (), (False, True)):
        before, theirs = our_rates(), rate(dump)
        ours = np.median(before + our_rates())
        print(f"Icarus, {name}{', with a VCD' * dump}: {theirs:,.0f} cycles a second; {ours / theirs:,.0f}x")
    if given.check:
        checked = slice(first := max(0, len(recorded) // 2 - _CHECKED_CYCLES), first + _CHECKED_CYCLES)
        waves, found = Waves(timing, lanes, {}, 1, timing.cells), set()
        for cycle, planes in enumerate(recorded[checked]):
            waves.settle(planes)
            found |= timed_icarus.transitions_of(waves, cycle, 0)
        expected = timed_icarus.transitions_in_icarus(timing, by_lane[0, checked], folder)
        print(f"{len(expected):,} transitions in Icarus; {len(found ^ expected):,} differ")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
