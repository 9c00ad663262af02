"""The power attacks on NewHope and ML-KEM, bare and protected, and what one flip can zero in the NTT core.

    python benchmarks/lattice_attacks.py [keys] [protected] [spa] [flips]

Times are CPU time on one core, once the designs are built.
"""

import sys
import tempfile
import time
from itertools import product

import numpy as np

from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.faults.devices import Copy
from sidelab.campaigns.faults.plan import plan_experiment
from sidelab.campaigns.spa.campaign import spa
from sidelab.lab.faults.models import Fault
from sidelab.lab.power.simulated_bench import SimulatedBench

KEMS = list(product(("newhope", "mlkem"), ("hw", "sw")))


def show(campaign, name, impl, keys, seed=1, **options):
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        result = campaign(name, settings={"impl": impl}, seed=seed, jobs=1, folder=f"{folder}/run", **options)
    values = {**vars(result), **result.values()}
    found = {key: values[key] for key in keys}
    chosen = {key: options[key] for key in ("protect", "order") if key in options}
    print(name, impl, chosen, found, f"{time.process_time() - start:.0f} s", flush=True)
    return result


def whole_keys():
    for name, impl in KEMS:
        for seed in range(101, 111 if impl == "hw" else 102):
            show(cpa, name, impl, ("verified", "traces", "parts_correct"), seed)


def protected():
    """Whole keys on the cores, and the first coefficients in software, whose traces are long."""
    keys = ("finding", "verified", "traces", "parts_correct")
    for (name, impl), (protection, order) in product(KEMS, (("shuffle", 1), ("mask", 2))):
        more = {"parts": 16} if impl == "sw" else {}
        show(cpa, name, impl, keys, protect=[protection], order=order, bench=SimulatedBench(noise=0), **more)


def decoding():
    for impl, protect in (("hw", []), ("sw", []), ("hw", ["shuffle"])):
        show(spa, "mlkem", impl, ("verified", "traces"), protect=protect)


def flips():
    """Every flip of the core's registers, in every cycle of an inverse transform of 256 coefficients."""
    options = {"settings": {"impl": "hw", "n": 256}, "operation": "inverse", "seed": 1}
    own, inputs = Copy(plan_experiment("ntt", options), {}), {}
    cycles = own.profile(inputs).phases["transform"][0]
    most, tried = 0, 0
    for storage in own.storage("ntt:registers"):
        flipped = [Fault(cycle, storage.name, bit) for bit, cycle in product(storage.bits, cycles)]
        zeros = [
            np.count_nonzero(end.outputs["a"] == 0) if end.outputs else 0 for end in own.run(flipped, inputs)
        ]
        tried += len(flipped)
        if max(zeros) > most:
            most, worst = max(zeros), flipped[np.argmax(zeros)]
        if zeroing := sum(count >= 64 for count in zeros):
            print(f"{storage.name}: {zeroing} flips zero a quarter of the coefficients or more")
    print(f"{tried:,} flips; at most {most} zeros, by {worst}")


if __name__ == "__main__":
    parts = {"keys": whole_keys, "protected": protected, "spa": decoding, "flips": flips}
    for part in sys.argv[1:] or parts:
        parts[part]()
