"""Times reading and writing each trace format, beside the usual way to read it in Python.

python benchmarks/formats.py [--traces N] [--samples N]

Each figure is the CPU time of a fresh process, imports included, with the file in the page cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import scipy.io

READ = "from sidelab.lab.formats import open_traces\nfor _, b in open_traces(path).batches(): b.max()"
USUAL = {
    "set.npy": "import numpy; numpy.load(path).max()",
    "set.h5": "import h5py; h5py.File(path)['traces'][:].max()",
    "set.trs": "import trsfile\nfor trace in trsfile.open(path): trace.samples.max()",
    "set.mat": "import scipy.io; scipy.io.loadmat(path)['traces'].max()",
    "scope.csv": "import numpy; numpy.loadtxt(path, delimiter=',', skiprows=1).max()",
    "rows.csv": "import numpy; numpy.loadtxt(path, delimiter=',').max()",
    "folder": "import numpy, pathlib\nfor file in pathlib.Path(path).iterdir(): numpy.load(file).max()",
}
# A child's own peak: `ru_maxrss` would start from its parent's.
PEAK = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"


def measured(code: str, path: Path) -> str:
    before = sum(os.times()[2:4])
    command = [sys.executable, "-c", f"import sys; path = sys.argv[1]\n{code}{PEAK}", path]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=path.parent)
    return f"{sum(os.times()[2:4]) - before:6.2f} s {int(done.stdout.split()[-1]) / 1024:5.0f} MB"


def command_line(*arguments: str) -> str:
    return f"from sidelab.campaigns.cli import main; main({[*arguments, '--json']!r}, standalone_mode=False)"


def write_inputs(folder: Path, count: int, samples: int) -> None:
    rng = np.random.default_rng(0)
    traces = rng.integers(-2000, 2000, (count, samples), np.int16)
    np.save(folder / "set.npy", traces)
    np.save(folder / "rows.npy", traces[: count // 25])
    scipy.io.savemat(folder / "set.mat", {"traces": traces})
    with h5py.File(folder / "set.h5", "w") as file:
        file["traces"] = traces
    (folder / "folder").mkdir()
    for index in range(count // 10):
        np.save(folder / "folder" / f"trace{index}.npy", traces[index])
    record = traces.ravel()[: count * 40] / 8000
    table = np.column_stack([np.arange(len(record)) * 4e-10, record])
    np.savetxt(folder / "scope.csv", table, "%.8e", ",", header="TIME,CH1", comments="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=50_000)
    parser.add_argument("--samples", type=int, default=5_000)
    size = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder, size.traces, size.samples)
        exports = [("set.npy", name) for name in ("out.npy", "out.h5", "set.trs")] + [
            ("rows.npy", "rows.csv")
        ]
        for source, name in exports:
            print(f"export {name:9}", measured(command_line("export", source, "-o", name), folder / source))
            if name.startswith("out"):
                (folder / name).unlink()
        print("import set.npy  ", measured(command_line("import", "set.npy"), folder / "set.npy"))
        print(f"\n{'read':10}{'MB':>5}{'sidelab':>18}{'usual way':>18}")
        for name, usual in USUAL.items():
            path = folder / name
            megabytes = (
                sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e6
            )
            print(f"{name:10}{megabytes:5.0f}", measured(READ, path), measured(usual, path), flush=True)


if __name__ == "__main__":
    main()
