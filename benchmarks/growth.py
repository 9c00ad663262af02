"""Runs each campaign at a usual size and at ten times that, and prints its CPU time and peak memory.

python benchmarks/growth.py [NAME ...]

Each has a fresh process with one worker. A first run, which is not counted, builds and imports what it needs.
"""

import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
FILE_SAMPLES = 2000
ONE = "--seed 1 --jobs 1"
# In this noise no attack succeeds, so each takes all its traces.
HOPELESS = f"{{aes}} --model aes-sbox --noise 50 -n {{n}} {ONE}"
#: The usual size, and the command.
CAMPAIGNS = {
    "capture": (200_000, f"capture {{aes}} -n {{n}} {ONE}"),
    "tvla": (200_000, f"tvla {{aes}} -n {{n}} {ONE}"),
    "cpa": (100_000, f"cpa {HOPELESS}"),
    "snr": (100_000, f"snr {HOPELESS}"),
    "template": (50_000, f"template {HOPELESS}"),
    "faults": (100_000, f"faults {{aes}} -n {{n}} {ONE}"),
    "locate": (20_000, f"locate {{aes}} -n {{n}} {ONE}"),
    "spa": (4, f"spa {{branch}} --keys {{n}} {ONE}"),
    "instructions": (16, f"instructions --set cpu=standard -n {{n}} {ONE}"),
    "noise": (2, f"noise --set scalar_bits=64 -n 1 --keys {{n}} {ONE}"),
    "glitch": (1_000, f"glitch {{branch}} -n {{n}} {ONE}"),
    "import": (40_000, "import {traces} --data {plaintexts}"),
    "export": (40_000, "export {traces} --data {plaintexts} -o out/traces.trs"),
    "cpa-file": (40_000, "cpa {traces} --data {plaintexts}"),
    "tvla-file": (40_000, "tvla {traces} --groups {groups} --filter average:4"),
}


def write_files(count: int) -> None:
    rng = np.random.default_rng(0)
    block = rng.integers(-2000, 2000, (1000, FILE_SAMPLES), np.int16)
    with Path(f"{count}.npy").open("wb") as file:
        header = {"descr": "<i2", "fortran_order": False, "shape": (count, FILE_SAMPLES)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(count // len(block)):
            file.write(block.data)
    np.savetxt(f"{count}-plaintexts.csv", rng.integers(0, 256, (count, 16)), "%d", ",")
    np.savetxt(f"{count}-groups.csv", rng.integers(0, 2, count), "%d")


def measured(command: str, size: int) -> tuple[float, float]:
    """CPU seconds, and the peak of this process so far in MB."""
    from sidelab.campaigns.cli import main

    places = {"aes": EXAMPLES / "aes/aes.toml", "branch": EXAMPLES / "branch/power.toml", "n": size}
    places |= {
        "traces": f"{size}.npy",
        "plaintexts": f"{size}-plaintexts.csv",
        "groups": f"{size}-groups.csv",
    }
    arguments = [word.format(**places) for word in command.split()]
    Path("out").mkdir()
    started = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main([*arguments, *["-o", "out"] * ("-o" not in arguments)], standalone_mode=False)
    seconds = time.process_time() - started
    shutil.rmtree("out")
    status = Path("/proc/self/status").read_text()
    return seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def print_row(name: str) -> None:
    size, command = CAMPAIGNS[name]
    _, (seconds, peak), (more_seconds, higher) = (measured(command, n) for n in (size, size, 10 * size))
    print(
        f"| `{name}` | {size:,} | {seconds:.1f} | {more_seconds:.1f} | {peak:.0f} | {higher:.0f} |",
        flush=True,
    )


def main() -> None:
    if sys.argv[1:2] == ["--row"]:
        print_row(sys.argv[2])
        return
    names = sys.argv[1:] or list(CAMPAIGNS)
    print("| Campaign | Size | CPU s | At ten times | Peak MB | At ten times |", flush=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for size in {CAMPAIGNS[name][0] for name in names if "{traces}" in CAMPAIGNS[name][1]}:
            write_files(size)
            write_files(10 * size)
        for name in names:
            subprocess.run([sys.executable, __file__, "--row", name], check=True)


if __name__ == "__main__":
    main()
