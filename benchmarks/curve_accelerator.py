"""Cycles and area of the curve accelerator, beside the figures of Tisserand's 2015 talk.

Cycles are counted in Verilator, on random scalars, for the accelerator alone. Area is Yosys's for Spartan-6
without DSP blocks, which is the talk's device and choice.

    python benchmarks/curve_accelerator.py [talk] [recodings] [options]
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import mean

import numpy as np

from sidelab.gateware.accelerator import core_verilog
from sidelab.gateware.curve.core import CurveCore
from sidelab.gateware.curve.recodings import RECODINGS
from sidelab.lab.support.cache import cached, digest
from sidelab.lab.support.tools import run_yosys
from sidelab.targets.ecc.curves import draw_below
from sidelab.targets.registry import load_target

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.curve_bench import curve_bench

SCALARS = 4
#: (target, multipliers, blocks): the talk's milliseconds, megahertz and LUTs, all with 4-NAF.
TALK = {
    ("ecc", 1, 1): (28.1, 231, 1460),
    ("ecc", 1, 2): (17.7, 233, 1625),
    ("ecc", 1, 4): (11.1, 233, 1875),
    ("ecc", 2, 1): (15.3, 220, 1903),
    ("ecc", 2, 2): (9.6, 227, 2210),
    ("ecc", 2, 4): (6.2, 220, 2701),
    ("ecc", 3, 4): (5.4, 214, 3430),
    ("ecc", 4, 4): (5.1, 216, 4293),
    ("hecc", 1, 1): (15.6, 235, 1374),
    ("hecc", 1, 2): (11.9, 234, 1513),
    ("hecc", 2, 1): (8.6, 220, 1783),
    ("hecc", 2, 2): (6.2, 234, 2055),
    ("hecc", 4, 1): (4.7, 218, 2424),
    ("hecc", 6, 2): (2.8, 208, 3908),
    ("hecc", 12, 1): (3.6, 191, 5128),
}
OPTIONS = [
    *(({}, protect) for protect in ([], ["always-add"], ["ladder"], ["unified"], ["random-addresses"])),
    ({"inversion": "unit"}, []),
    ({"curve": "b233"}, []),
    ({"curve": "b233"}, ["balanced-multiplier"]),
]
SYNTHESIS = """
read_verilog core.v
hierarchy -top core
delete -port core/commit core/commit_data
synth_xilinx -family xc6s -nodsp -noiopad -flatten -top core
tee -q -o cells.json stat -json
"""
#: The LUTs that each kind of distributed memory takes.
MEMORY_LUTS = {"RAM32M": 4, "RAM64M": 4, "RAM32X1D": 2, "RAM64X1D": 2, "RAM128X1D": 4, "RAM256X1S": 4}


def cycles(target):
    rng, bench, group = np.random.default_rng(1), curve_bench(target.config), target.group
    counts = []
    for _ in range(SCALARS):
        k = draw_below(rng, group.order)
        bench.seed(draw_below(rng, 1 << 288))
        point, entries = bench.multiply_as(target, k, group.generator)
        assert point == group.multiply(k, group.generator)
        counts.append(sum(entries.values()))
    return round(mean(counts))


def area(target):
    files = core_verilog(CurveCore(**asdict(target.config)), "core")
    key = digest(SYNTHESIS, sorted(files.items()))
    report = cached("curve-area", key, lambda: run_yosys(SYNTHESIS, files, ["cells.json"])[0])
    cells = json.loads(report)["design"]["num_cells_by_type"]
    luts = sum(count * MEMORY_LUTS.get(kind, kind.startswith("LUT")) for kind, count in cells.items())
    return luts, sum(count for kind, count in cells.items() if kind.startswith("FD"))


def row(*cells):
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else cell for cell in cells), "|", flush=True)


def heading(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def talk():
    heading("Target", "Multipliers", "Blocks", "Cycles", "The talk's", "Ratio", "LUTs", "The talk's")
    for (name, multipliers, blocks), (milliseconds, megahertz, luts) in TALK.items():
        target = load_target(name, {"multipliers": multipliers, "blocks": blocks, "recoding": "naf4"})
        ours, theirs = cycles(target), round(milliseconds * megahertz) * 1000
        row(f"`{name}`", multipliers, blocks, ours, theirs, f"{ours / theirs:.2f}", area(target)[0], luts)


def recodings():
    heading("Recoding", "Cycles")
    for name in (*RECODINGS, "eac"):
        row(f"`{name}`", cycles(load_target("ecc", {"recoding": name})))


def options():
    heading("Setting or protection", "Cycles", "LUTs", "Flip-flops")
    for settings, protect in OPTIONS:
        target = load_target("ecc", settings, protect)
        choices = [f"`{name}={value}`" for name, value in settings.items()] + [
            f"`{name}`" for name in protect
        ]
        row(", ".join(choices) or "default", cycles(target), *area(target))


if __name__ == "__main__":
    for table in talk, recodings, options:
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table()
