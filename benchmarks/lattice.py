"""Cycles, area and capture speed of the lattice targets, beside the published figures.

    python benchmarks/lattice.py [cycles] [protections] [cores] [area] [capture]

Area is Yosys's for Xilinx 7-series parts, the family of the 2019 paper. Times are CPU time on one core.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from sidelab.campaigns.capture import capture
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.run import run
from sidelab.gateware.accelerator import core_verilog
from sidelab.gateware.keccak import KeccakCore
from sidelab.gateware.masking.core import MaskedNttCore
from sidelab.gateware.ntt.core import NttCore
from sidelab.gateware.ntt.ring import Ring
from sidelab.gateware.ntt.sequencer import Opcode
from sidelab.lab.chipwhisperer.toolchains import synthesize_for
from sidelab.lab.power.model import DEFAULT_POWER
from sidelab.lab.sim.kernel import widest_lanes
from sidelab.lab.sim.loaded import loaded
from sidelab.targets.lattice import transform
from sidelab.targets.registry import load_target

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.ntt_driver import NttDriver

Q30 = 1073479681
TARGETS = [
    *(("ntt", {"impl": impl}) for impl in ("sw", "sw-lut", "hw")),
    *(("newhope", {"impl": impl}) for impl in ("hw", "sw")),
    *(("mlkem", {"impl": impl, "level": level}) for impl in ("hw", "sw") for level in (512, 768, 1024)),
]
#: Name: (n, modulus, butterflies, slots, incomplete).
CORES = {
    "ntt": (1024, 12289, 1, 1, False),
    "newhope": (1024, 12289, 1, 4, False),
    "mlkem": (256, 3329, 1, 14, True),
    "RISE's, published 447": (1024, Q30, 32, 1, False),
    "RISE's, published 1,918": (4096, Q30, 32, 1, False),
}


def row(*cells):
    print(
        "|",
        " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def cycles_of(name, operation, **options):
    (answer,) = run(name, operation=operation, seed=1, jobs=1, **options).results
    assert answer.status == "ok"
    return answer.cycles


def cycles():
    """Published: 344,403 in software and 24,609 with the core; NewHope with the cores, 1,113,984."""
    for name, settings in TARGETS:
        counts = {op.name: cycles_of(name, op.name, settings=settings) for op in load_target(name).operations}
        row(name, settings, counts, sum(counts.values()))


def protections():
    """Cycles of each protection, on the operation that it guards."""
    for name, impl in (("ntt", "sw"), ("ntt", "hw"), ("newhope", "hw"), ("mlkem", "hw")):
        for protection in load_target(name).protections:
            operation = "encaps" if name != "ntt" and protection.name.startswith("zero") else None
            if protection.name != "noise":
                bare, protected = (
                    cycles_of(name, operation, settings={"impl": impl}, protect=protect)
                    for protect in ([], [protection.name])
                )
                row(name, impl, protection.name, protected, f"{protected / bare - 1:+.0%}")


def cores():
    row("core", "n", "bits", "butterflies", "cycles", "memory bits")
    for name, (n, q, butterflies, slots, incomplete) in CORES.items():
        settings = {"butterflies": butterflies, "slots": slots, "incomplete": incomplete}
        driver, a = NttDriver(n, [q], **settings), np.random.default_rng(1).integers(q, size=n)
        driver.load(0, a)
        count = driver.run(Opcode.FORWARD)
        assert np.array_equal(driver.fetch(0), transform.forward(Ring(n, q, incomplete), a))
        row(name, n, q.bit_length(), butterflies, count, NttCore(n, [q], **settings).engine.memory_bits)


def area():
    row("core", "LUTs", "flip-flops", "DSPs")
    ntt_cores = {name: NttCore(n, [q], *more) for name, (n, q, *more) in CORES.items()}
    for name, core in {
        "Keccak": KeccakCore(),
        "masked mlkem": MaskedNttCore(256, [3329], 1, 15, True),
        **ntt_cores,
    }.items():
        size = synthesize_for("xc7", core_verilog(core, "top")).size
        row(name, size["luts"], size["flip_flops"], size["multipliers"])


def simulator_seconds(name, settings, length):
    """One pass of the toggle-counting kernel on real inputs, and nothing else."""
    experiment = Experiment.plan(name, {"settings": settings, "seed": 1})
    design, lanes = experiment.target.design, widest_lanes()
    simulation = loaded(design).booted(lanes, DEFAULT_POWER)
    design.driver.start(simulation, [experiment.execution(i, experiment.values(i)) for i in range(lanes)])
    start = time.process_time()
    for _ in range(0, length, 256):
        simulation.run(256, toggles=True)
    return time.process_time() - start


def capture_speed():
    row("target", "cycles", "traces a second", "the simulator alone", "share")
    lanes = widest_lanes()
    for name, impl, passes in (("ntt", "hw", 8), ("ntt", "sw", 2), ("newhope", "hw", 2), ("mlkem", "hw", 1)):
        settings = {"impl": impl}
        length = cycles_of(name, None, settings=settings)
        alone = lanes / simulator_seconds(name, settings, length)
        with tempfile.TemporaryDirectory() as folder:
            capture(name, lanes, settings=settings, window=":64", jobs=1, folder=f"{folder}/warm")
            start = time.process_time()
            capture(name, passes * lanes, settings=settings, jobs=1, folder=f"{folder}/run")
            rate = passes * lanes / (time.process_time() - start)
        row(f"{name} {impl}", length, round(rate), round(alone), f"{rate / alone:.0%}")


if __name__ == "__main__":
    parts = {
        "cycles": cycles,
        "protections": protections,
        "cores": cores,
        "area": area,
        "capture": capture_speed,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
