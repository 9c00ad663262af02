"""Faults a second on one core, beside two Verilator harnesses on the same design, inputs and faults.

python benchmarks/faults.py [CASE ...]

Our figure is for the whole call: the fault-free runs, the faults, their records on disk and the report.
Verilator's are for its loop over a sample of the same faults, plus the fault-free runs of the harness that
needs checkpoints; both must give our classes. All are CPU time, with every build cached.
"""

import ctypes
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.faults import faults
from sidelab.campaigns.faults.plan import Plan
from sidelab.campaigns.faults.records import PART
from sidelab.lab.faults.machine import machine_for
from sidelab.lab.sim.kernel import NARROW_LANES, widest_lanes
from sidelab.targets.registry import load_target
from support.fault_oracle import Signal, VerilatedSoc

#: Name: (target, options, the sizes of our campaigns, the faults that each Verilator harness runs).
CASES = {
    "ntt": ("ntt", {}, (10_000, 100_000), (200, 2500)),
    "ecc": ("ecc", {}, (5000,), ()),
    "newhope": ("newhope", {"operation": "encaps"}, (5000,), ()),
}
FLAGS = ["-O3", "--x-assign", "0", "--x-initial", "0", "--no-assert", "-LDFLAGS", "-static-libstdc++"]
HARNESS = Path(__file__).with_name("faults_harness.cpp").read_text()


class Baseline(VerilatedSoc):
    def __init__(self, plan):
        design = plan.experiment.target.design
        super().__init__(design, HARNESS, "public_flat_rd", FLAGS, "-O3 -march=native", "-O3")
        self.plan, library, driver = plan, self.library, design.driver
        for name, storage in sorted(self.storage.items(), key=lambda item: item[1].size):
            signal, mask = self.signals[name], sum(1 << bit for bit in storage.bits)
            whole = Signal(signal.data, signal.bytes * len(storage.words))
            library.add_storage(whole, None if storage.is_memory else mask.to_bytes(signal.bytes, "little"))
        ram, size = self.signals["ram"].data, plan.reference.replies.outputs.shape[1]
        library.boot(Signal(ram + 4 * driver.output_address, size))
        self.booted = self.save()

    def seconds(self, sample, expected, short_cuts):
        """(for the fault-free runs of all inputs, for each fault)"""
        injections, good, faulty = self.plan.injections(range(sample)), 0, 0
        inputs = np.unique(injections["input"])
        for index in inputs:
            self.restore(self.booted)
            self.hand_over(self.plan.reference.executions[index])
            start = time.process_time()
            self.library.run_good(short_cuts)
            good += time.process_time() - start
            for place in np.flatnonzero(injections["input"] == index):
                fault = self.plan.fault(injections[place])
                signal = self.signals[fault.storage]
                byte = ctypes.c_void_p(signal.data + fault.word * signal.bytes + fault.bit // 8)
                visible = fault.storage in self.design.architecture.visible
                start = time.process_time()
                outcome = self.library.run_fault(fault.cycle, byte, fault.bit % 8, visible, short_cuts)
                faulty += time.process_time() - start
                assert outcome == expected[place], f"{fault}: {FaultClass(outcome).name} in Verilator"
        return good / len(inputs) * len(self.plan.reference.executions), faulty / len(injections)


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
    target, options, counts, samples = CASES[name]
    target, options = load_target(target), {**options, "seed": 1, "follow": 0}  # as Verilator does
    campaign("ntt", 300, {"settings": {"n": 256}})  # loads the compiled loops and the report's libraries
    for width in (NARROW_LANES, widest_lanes()):
        machine_for(target.design, width)
    ours = [campaign(target, count, options) for count in counts]
    baseline = Baseline(Plan.of(target, options)) if samples else None
    theirs = [baseline.seconds(sample, ours[0][2], short_cuts) for short_cuts, sample in enumerate(samples)]
    for count, (seconds, busy, _) in zip(counts, ours, strict=True):
        totals = (good + count * each for good, each in theirs)
        cells = " | ".join(f"{count / total:.3g} | {total / seconds:.0f}x" for total in totals) or "| | |"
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
    cases = sys.argv[1:] or [*CASES, "memory"]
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
