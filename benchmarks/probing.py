"""The tests of probing sets on one core with AVX2: observations in a CPU second, and the effects in reach.

    python benchmarks/probing.py [SIMULATIONS]

An observation is one set in one simulation. The bits are independent and uniform, which is the slowest case:
no row can be left out.
"""

import os
import sys
import time

os.environ.update(
    NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+f16c,+movbe"
)

import numpy as np

from sidelab.analysis.probing import Sets, assess_sets

#: The bits of each set, and the sets of the call.
CASES = [(4, 1000), (8, 1000), (14, 500), (18, 300), (26, 200), (64, 100), (200, 30), (200, 1)]
ROWS = 400
#: A campaign's rate, divided among 100,000 sets.
FALSE_ALARM = 1e-10


def main(simulations: int = 1_536_000) -> None:
    rng = np.random.default_rng(0)
    planes = rng.integers(1 << 64, size=(ROWS, simulations // 128 * 2), dtype=np.uint64)
    assess_sets(planes, Sets.from_lists([range(2), range(20)]))  # compiles
    print("| Bits | Sets | Million observations a second | `detectable` | `distance` | `parity_bits` |")
    for width, count in CASES:
        sets = Sets.from_lists([rng.choice(ROWS, width, replace=False).tolist() for _ in range(count)])
        began = time.process_time()
        found = assess_sets(planes, sets, FALSE_ALARM)
        rate = count * simulations / (time.process_time() - began) / 1e6
        effects = f"{found.detectable.max():.3f} | {found.distance.max():.3f} | {found.parity_bits.min()}"
        print(f"| {width} | {count} | {rate:,.0f} | {effects} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
