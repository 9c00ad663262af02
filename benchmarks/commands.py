"""What a user waits for: wall time and peak memory of commands, from an empty cache and again.

python benchmarks/commands.py ["COMMAND" ...]

All commands share one cache, which starts empty, so "first" includes only what no command above it built.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGETS = ("ecc", "hecc", "ntt", "newhope", "mlkem", "ckks", "ssa", "polymul")
COMMANDS = [
    "--help",
    "targets",
    "spa",
    "faults ntt",
    "instructions",
    *(f"run {target}" for target in TARGETS),
    "tvla ntt",
    "cpa ecc --protect ladder",
]


def timed(command, folder):
    """Seconds, and the peak megabytes of its largest process."""
    program = Path(sys.executable).with_name("sidelab")
    environment = {**os.environ, "SIDELAB_CACHE": f"{folder}/cache"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    process = subprocess.Popen([program, *command.split()], cwd=folder, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"sidelab {command} failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1024


if __name__ == "__main__":
    print("| `sidelab` | First, s | Cached, s | Cached, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for line in sys.argv[1:] or COMMANDS:
            (first, _), (again, megabytes) = timed(line, scratch), timed(line, scratch)
            print(f"| `{line}` | {first:.1f} | {again:.2f} | {megabytes:.0f} |", flush=True)
