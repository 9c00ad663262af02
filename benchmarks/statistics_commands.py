"""The commands on a trace file, start-up and report included: CPU seconds and peak memory, on one core.

    python benchmarks/statistics_commands.py [TRACES ...]

The files hold 5,000 `int16` samples a trace, in which each byte of an AES key leaks weakly. The largest
default one takes 5 GB in the temporary folder.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from sidelab.targets.attacks.aes import SBOX
from sidelab.targets.predictions import hamming_weight

SAMPLES = 5_000
BATCH = 5_000
PROGRAM = [sys.executable, "-c", "from sidelab.campaigns.cli import main; main()"]
COMMANDS = [
    ("cpa traces.npy --data plaintext.npy", "traces_to_disclosure"),
    ("tvla traces.npy --groups groups.npy", "max_t"),
    ("snr traces.npy --labels plaintext.npy", "max_snr"),
]


def write_files(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    plaintext = rng.integers(256, size=(count, 16), dtype=np.uint8)
    np.save(folder / "plaintext.npy", plaintext)
    np.save(folder / "groups.npy", rng.integers(2, size=count, dtype=np.uint8))
    header = {"descr": "<i2", "fortran_order": False, "shape": (count, SAMPLES)}
    with (folder / "traces.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for top in range(0, count, BATCH):
            texts = plaintext[top : top + BATCH]
            traces = rng.integers(-256, 256, (len(texts), SAMPLES), np.int16)
            traces[:, 1000:2600:100] += 10 * hamming_weight(SBOX[texts ^ np.arange(16, dtype=np.uint8)])
            traces.tofile(file)


def measured(command: str, folder: Path) -> tuple[float, float, dict]:
    """Seconds, MB and the result."""
    environment = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    with tempfile.TemporaryFile() as output:
        arguments = [*PROGRAM, *command.split(), "--jobs", "1", "--json"]
        process = subprocess.Popen(
            arguments, cwd=folder, env=environment, stdout=output, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"sidelab {command} failed")
        output.seek(0)
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, json.load(output)


def main(counts: list[int]) -> None:
    print("| Traces | Command | CPU time | Peak memory | Result |\n|---|---|---|---|---|")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), count)
            for command, key in COMMANDS:
                if command == COMMANDS[0][0] or count == counts[0]:
                    measured(command, Path(folder))  # compiles the kernels, and hashes the file
                seconds, megabytes, result = measured(command, Path(folder))
                cells = f"{count:,} | `{command.split()[0]}` | {seconds:.2f} s | {megabytes:.0f} MB"
                print(f"| {cells} | {key} = {result[key]} |", flush=True)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [500, 50_000, 500_000])
