"""Faults a second on one core, beside two Verilator harnesses on the same design, inputs and faults.

python benchmarks/faults.py [CASE ...] [--native]

A case is one of CASES, `memory`, a name in outside_designs/ or the path of a core's description. Our figure
is for the whole call: the golden runs, the faults, their records on disk and the report. Verilator's are for
its loop over a sample of the same faults, plus the golden runs of the harness that needs checkpoints; both
must give our classes. All are CPU time, with every build cached, and held to AVX2 unless --native is given.
"""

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

from outside import description

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.faults import faults
from sidelab.campaigns.faults.plan import Plan
from sidelab.campaigns.faults.records import PART
from sidelab.lab.design import HARNESS
from sidelab.lab.faults.machine import all_storage, machine_for
from sidelab.lab.sim.kernel import NARROW_LANES, widest_lanes
from sidelab.lab.sim.loaded import loaded
from sidelab.targets.own.port_driver import DONE, GO, OPERANDS, RESULTS, TRIGGER
from sidelab.targets.registry import load_target
from support.fault_oracle import MODEL, Signal, VerilatedSoc
from support.verilated import verilate

#: Name: (target, options, the sizes of our campaigns, the faults that each Verilator harness runs).
CASES = {
    "ntt": ("ntt", {}, (10_000, 100_000), (200, 2500)),
    "ecc": ("ecc", {}, (5000,), ()),
    "newhope": ("newhope", {"operation": "encaps"}, (5000,), ()),
}
#: Likewise for any bare core. Verilator cannot flip a gate.
CORE = {"scope": "all"}, (10_000, 100_000), (10_000, 10_000)
FLAGS = ["-O3", "--x-assign", "0", "--x-initial", "0", "--no-assert", "-LDFLAGS", "-static-libstdc++"]
BUILD = FLAGS, f"-O3 -march={'native' if '--native' in sys.argv else 'haswell'}", "-O3"
LOOPS = Path(__file__).with_name("faults_harness.cpp").read_text()


class SocBaseline(VerilatedSoc):
    def __init__(self, plan):
        design = plan.experiment.target.design
        super().__init__(design, f"#define INTERVAL 128\n{LOOPS}", "public_flat_rd", *BUILD)
        add_storage(self)
        ram, size = self.signals["ram"].data, plan.reference.replies.outputs.shape[1]
        self.library.boot(Signal(ram + 4 * design.driver.output_address, size), -1)


class CoreBaseline(VerilatedSoc):
    """A bare core without an alarm, behind its ports."""

    def __init__(self, plan):
        self.design = design = plan.experiment.target.design
        circuit, ports = design.circuit, (TRIGGER, DONE, GO, OPERANDS, RESULTS)
        self.storage = {each.name: each for each in all_storage(loaded(design).netlist)}
        names = {re.sub(r".*\.|\[\d+\]$", "", name) for name in (*self.storage, *ports)}
        rules = "".join(f'public_flat_rd -module "*" -var "{name}"\n' for name in sorted(names))
        macros = {"CLOCK": circuit.clock, "RESET": circuit.reset.port, "RESET_CYCLES": circuit.reset.cycles}
        macros |= {"AFTER_RESET": "", "INTERVAL": 8}
        text = "".join(f"#define {name} {value}\n" for name, value in macros.items()) + MODEL + LOOPS
        files = {"access.vlt": f"`verilator_config\n{rules}", **circuit.files}
        self.library = library = verilate(files, circuit.top, text, *BUILD)
        library.find.restype, library.model_address.restype = Signal, ctypes.c_void_p
        library.create()
        self.signals = {name: library.find(b"TOP.TOP", name.encode()) for name in ports}
        self.signals |= {name: self._find(name) for name in self.storage}
        library.watch(self.signals[TRIGGER], self.signals[DONE], Signal())
        add_storage(self)
        library.boot(self.signals[RESULTS], design.driver.idle_cycles)

    def _find(self, name):
        circuit = self.design.circuit
        path = name if name.startswith(HARNESS) else f"{circuit.device}.{name}"
        scope, leaf, index = re.fullmatch(r"(.*)\.(\w+)(?:\[(\d+)\])?", path).groups("0")
        signal = self.library.find(f"TOP.{circuit.top}.{scope}".encode(), leaf.encode())
        return Signal(signal.data + int(index) * signal.bytes, signal.bytes)

    def hand_over(self, execution):
        operands = self.design.driver.operands([execution]).tobytes()
        self.write_bytes(OPERANDS, 0, operands)
        self.write(GO, 1)


def add_storage(model):
    for name, storage in sorted(model.storage.items(), key=lambda item: item[1].size):
        signal, bits = model.signals[name], sum(1 << bit for bit in storage.bits)
        mask = None if storage.is_memory else bits.to_bytes(signal.bytes, "little")
        whole = Signal(signal.data, signal.bytes * len(storage.words))
        model.library.add_storage(whole, mask, not name.startswith(HARNESS))


def verilator_seconds(model, plan, sample, expected, short_cuts):
    """(for the golden runs of all inputs, for each fault)"""
    injections, booted, good, faulty = plan.injections(range(sample)), model.save(), 0, 0
    inputs, visible = np.unique(injections["input"]), model.design.architecture.visible
    for index in inputs:
        places, rows = np.flatnonzero(injections["input"] == index), []
        for fault in map(plan.fault, injections[places]):
            signal = model.signals[fault.storage]
            byte = signal.data + fault.word * signal.bytes + fault.bit // 8
            rows.append((fault.cycle, byte, fault.bit % 8, fault.storage in visible, -1))
        flips = np.array(rows, np.int64)
        model.hand_over(plan.reference.executions[index])
        start = time.process_time()
        model.library.run_good(short_cuts)
        middle = time.process_time()
        model.library.run_faults(flips.ctypes, len(flips), short_cuts)
        good, faulty = good + middle - start, faulty + time.process_time() - middle
        for place, outcome in zip(places, flips[:, -1], strict=True):
            assert outcome == expected[place], f"{plan.fault(injections[place])}: {FaultClass(outcome).name}"
        model.restore(booted)
    return good / len(inputs) * len(plan.reference.executions), faulty / len(injections)


def campaign(target, count, options):
    """(seconds, the share of lanes with a fault in them, the first classes)"""
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        result = faults(target, count, jobs=1, folder=folder, **options)
        seconds, busy, simulated = time.process_time() - start, 0, 0
        for shard in result.run.shards(PART):
            with shard.open() as file:
                busy, simulated = busy + file.attrs["busy_lane_cycles"], simulated + file.attrs["lane_cycles"]
        return seconds, busy / simulated, next(result.records())["outcome"]


def measure(name):
    target, options, counts, samples = CASES.get(name) or (str(description(name)), *CORE)
    target, options = load_target(target), {**options, "seed": 1, "follow": 0}  # as Verilator does
    campaign("ntt", 300, {"settings": {"n": 256}})  # loads the compiled loops and the report's libraries
    for width in (NARROW_LANES, widest_lanes()):
        machine_for(target.design, width)
    campaign(target, 100, options)
    ours = [campaign(target, count, options) for count in counts]
    plan = Plan.of(target, options)
    model = (SocBaseline if target.whole_chip else CoreBaseline)(plan) if samples else None
    theirs = [verilator_seconds(model, plan, n, ours[0][2], cuts) for cuts, n in enumerate(samples)]
    for count, (seconds, busy, _) in zip(counts, ours, strict=True):
        totals = (good + count * each for good, each in theirs)
        cells = " | ".join(f"{count / total:,.0f} | {total / seconds:.3g}x" for total in totals) or "| | |"
        print(f"| {name} | {count:,} | {count / seconds:,.0f} | {busy:.0%} | {cells} |", flush=True)


def peak_memory(count):
    code = (
        "import resource, sys; from sidelab.campaigns.faults import faults;"
        f"faults('ntt', {count}, settings={{'n': 256}}, seed=1, jobs=1, folder=sys.argv[1]);"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)"
    )
    with tempfile.TemporaryDirectory() as folder:
        return int(
            subprocess.run([sys.executable, "-c", code, folder], capture_output=True, check=True).stdout
        )


if __name__ == "__main__":
    cases = [each for each in sys.argv[1:] if each != "--native"] or [*CASES, "sha256", "memory"]
    if "memory" in cases:  # first, since a child's peak starts at its parent's
        peak_memory(1)
        for count in (30_000, 300_000):
            print(f"Peak memory for {count:,} faults in ntt at n=256: {peak_memory(count)} MiB", flush=True)
    print(subprocess.run(["verilator", "--version"], capture_output=True, text=True, check=True).stdout)
    print("| Target | Faults | A second | Lanes busy | Verilator | Ratio | With short cuts | Ratio |")
    print("|---" * 8 + "|")
    for case in cases:
        if case != "memory":
            measure(case)
