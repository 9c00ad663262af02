"""Measures `view`, resampling, clock recovery and cutting on one long trace.

python benchmarks/preparing.py [--samples N]

The trace is synthetic: 8-bit samples, about 10 to a cycle of a clock that wanders by 2%, and an operation
every 1,000 cycles. Each figure is of a fresh process, imports included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

COMMANDS = (
    "view long.npy -o page",
    "export long.npy --resample 1/4 -o resampled.npy",
    "export long.npy --recover-clock -o recovered.npy",
    "export long.npy --recover-clock --per-cycle 4 --cut 400:2400 -o cut.npy",
)


def write_trace(path: Path, samples: int) -> None:
    rng = np.random.default_rng(1)
    operation = rng.normal(60, 12, 1000)
    trace = np.lib.format.open_memmap(path, "w+", np.int8, (samples,))
    for first in range(0, samples, 1 << 20):
        steps = np.arange(first, min(samples, first + (1 << 20)))
        time = (steps + 1000 * np.sin(steps / 50_000)) / 10.3
        pulses = operation[time.astype(int) % 1000] * np.sin(np.pi * time) ** 4
        trace[first : first + len(steps)] = pulses + rng.normal(0, 3, len(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000_000)
    samples = parser.parse_args().samples
    program = [sys.executable, "-c", "from sidelab.campaigns.cli import main; main()"]
    with tempfile.TemporaryDirectory() as folder:
        write_trace(Path(folder, "long.npy"), samples)
        for command in COMMANDS:
            process = subprocess.Popen([*program, *command.split()], cwd=folder)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{command} failed")
            print(f"{command}: {usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB\n")
        print(f"The page takes {Path(folder, 'page', 'report.html').stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
