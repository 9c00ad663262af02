"""Simulated cycles a second on one core, beside Verilator on the same design, firmware and inputs.

python benchmarks/simulator.py [CASE ...] [--rounds N] [--native]

Our figure counts the cycles that executions needed, not those that lanes idled after finishing, and
takes in loading, reading the results and, where traces are stored, noise and the disk. Verilator's
counts its loop of cycles alone. Both are CPU time. The sides take turns, since a shared machine's speed
drifts, and the figures are medians of the rounds. Both sides are held to AVX2 unless --native is given.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

if "--native" not in sys.argv:
    os.environ |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sidelab.campaigns.capture import Capture
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.storing import store_traces
from sidelab.lab.runs.runner import Runner
from sidelab.lab.sim.kernel import widest_lanes
from sidelab.lab.sim.loaded import loaded
from support.verilated import verilate, with_inline_images

#: Name: (target, options). Every lane gets inputs of its own.
CASES = {
    "cpu-lite": ("ntt", {"settings": {"cpu": "lite", "n": 256}}),
    "cpu-standard": ("ntt", {"settings": {"cpu": "standard"}}),
    "cpu-diverging": ("mlkem", {"settings": {"impl": "sw", "level": 512}, "operation": "keygen"}),
    "ecc": ("ecc", {}),
}
VERILATOR_SECONDS = 2

ACCESS = """`verilator_config
public_flat_rw -module "top" -var "ram"
public_flat_rw -module "top" -var "control_request"
public_flat_rw -module "top" -var "control_done"
"""
HARNESS = """
#include <ctime>
#include "Vtop.h"
#include "Vtop___024root.h"
static void tick(Vtop &m) { m.clk = 0; m.eval(); m.clk = 1; m.eval(); }
extern "C" double execute(unsigned *ram, int words, const unsigned *command, int at, int length) {
    VerilatedContext context;
    Vtop m(&context);
    auto &root = *m.rootp;
    m.eval();
    for (int i = 0; i < words; i++) root.top__DOT__ram[i] = ram[i];
    m.uart_rx = m.rst = 1;
    for (int i = 0; i < 4; i++) tick(m);
    m.rst = 0;
    while (!root.top__DOT__control_done) tick(m);
    for (int i = 0; i < length; i++) root.top__DOT__ram[at + i] = command[i];
    root.top__DOT__control_done = 0;
    root.top__DOT__control_request = 1;
    clock_t start = clock();
    while (!root.top__DOT__control_done) tick(m);
    double seconds = double(clock() - start) / CLOCKS_PER_SEC;
    for (int i = 0; i < words; i++) ram[i] = root.top__DOT__ram[i];
    return seconds;
}
"""


def verilated(design, processor):
    # VexRiscv marks debugging signals as public, which would slow Verilator down.
    sources = with_inline_images(design.circuit.files)
    files = {name: re.sub(r"/\* verilator public \*/", "", text) for name, text in sources.items()}
    flags = [
        "-O3",
        "--x-assign",
        "fast",
        "--x-initial",
        "fast",
        "--no-assert",
        "-LDFLAGS",
        "-static-libstdc++",
        "-MAKEFLAGS",
        "CXX=g++ LINK=g++ AR=ar",
    ]
    library = verilate(
        {"access.vlt": ACCESS, **files}, "top", HARNESS, flags, f"-O3 -march={processor}", "-O3"
    )
    library.execute.restype = ctypes.c_double
    return library


def verilator_rate(library, experiment, executions, outcomes):
    design = experiment.target.design
    image, driver = design.images["ram"].words, design.driver
    seconds = cycles = 0
    for execution, outcome in zip(executions, outcomes, strict=True):
        ram = np.zeros(experiment.target.recipe.ram_bytes // 4, np.uint32)
        ram[: len(image)] = image
        command = execution.operation.to_bytes(8, "little") + execution.entropy + execution.inputs
        seconds += library.execute(ram.ctypes, len(ram), command, driver.address, len(command) // 4)
        assert ram[driver.output_address :].tobytes().startswith(outcome.outputs), "the simulators disagree"
        cycles += outcome.cycles
        if seconds > VERILATOR_SECONDS:
            break
    return cycles / seconds


def measure(name, store, rounds, processor):
    target, options = CASES[name]
    experiment, lanes = Experiment.plan(target, {**options, "seed": 1}), widest_lanes()
    design, bench, limit = experiment.target.design, experiment.bench, experiment.operation.max_cycles
    executions = [experiment.execution(index, experiment.values(index)) for index in range(lanes)]
    bench.prepare(design, lanes, traces=False)
    outcomes, library = bench.execute(design, executions, limit), verilated(design, processor)
    cycles = sum(outcome.cycles for outcome in outcomes)

    def simulating():
        start = time.process_time()
        bench.execute(design, executions, limit)
        return cycles / (time.process_time() - start)

    def storing():
        with tempfile.TemporaryDirectory() as folder:
            campaign = Capture(experiment, lanes)
            run = campaign.create_folder({"folder": folder}, campaign.prepare(Runner(1)))
            bench.capture(design, executions, 1000)
            start = time.process_time()
            store_traces(run, Runner(1), experiment, lanes)
            return cycles / (time.process_time() - start)

    for label, rate in [(name, simulating), *[(f"{name}, storing traces", storing)] * store]:
        pairs = [(rate(), verilator_rate(library, experiment, executions, outcomes)) for _ in range(rounds)]
        ours, theirs = np.median(pairs, axis=0) / 1e6
        least, ratio, most = np.quantile([a / b for a, b in pairs], (0, 0.5, 1))
        print(
            f"| {label} | {len(loaded(design).netlist.gates):,} | {ours:.1f} | {theirs:.2f} "
            f"| {ratio:.1f}x ({least:.1f} to {most:.1f}) |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--native", action="store_true", help="use all that this processor has")
    options = parser.parse_args()
    print(subprocess.check_output(["verilator", "--version"], text=True))
    print(f"| Case, {widest_lanes()} lanes | Gates | Million cycles/s | Verilator | Ratio |")
    print("|---|---|---|---|---|")
    for case in options.cases or CASES:
        measure(
            case, case in ("cpu-standard", "ecc"), options.rounds, "native" if options.native else "haswell"
        )
