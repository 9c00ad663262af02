"""What each command costs on each target: cold, cached, from Python, and on a large input.

python benchmarks/commands.py [first-use] [files] [TARGET ...]

Figures are CPU seconds of one worker and the tools that it starts, with start-up, disk and the report. Each
target begins with an empty cache, so its cold figure includes only what no command above it built. A large
run includes compiling the simulator for more lanes, if it is the first to need that.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

TARGETS = ("ecc", "hecc", "ntt", "newhope", "mlkem", "ckks", "ssa", "polymul")
#: Command: the small and the large -n.
SIZES = {
    "run": (1, 1024),
    "capture": (128, 2048),
    "spa": (1, 16),
    "tvla": (128, 2048),
    "snr": (128, 2048),
    "cpa": (128, 2048),
    "template": (128, None),
    "locate": (128, 1024),
    "faults": (1000, 10_000),
    "compare": (None, None),
    "build": (None, None),
}
#: This attack averages chosen inputs, so one trace is too few.
OTHER_SIZES = {"mlkem": {"spa": (128, 2048)}}
#: Command: its further options, and the same as keyword arguments.
NARROWED = {"compare": ("--protect dmr --tests tvla", {"variants": [["dmr"]], "tests": ["tvla"]})}
FIRST_USE = ("--help", "targets", "spa", "faults ntt", "instructions", "noise")
FILES = (
    "capture ntt -n 512 -o stored",
    "info stored",
    "resume stored",
    "export stored -o traces.npy",
    "import traces.npy",
    "new core mine",
)


def cost(line, folder):
    """CPU seconds and peak megabytes, or None if the target has nothing for this command."""
    program = Path(sys.executable).with_name("sidelab")
    environment = {**os.environ, "SIDELAB_CACHE": f"{folder}/cache", "LOKY_MAX_CPU_COUNT": "1"}
    with tempfile.TemporaryFile() as errors:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": errors}
        process = subprocess.Popen([program, *line.split()], cwd=folder, env=environment, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        message = errors.read().decode()
    shutil.rmtree(Path(folder, "runs"), ignore_errors=True)
    if os.waitstatus_to_exitcode(status) == 2:
        print(f"sidelab {line}: {message.splitlines()[-1]}", file=sys.stderr)
        return None
    assert status == 0, f"sidelab {line} failed: {message}"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def sizes_on(target):
    return SIZES | OTHER_SIZES.get(target, {})


def command_line(command, target, size):
    options = f"-n {size}" if size else NARROWED.get(command, [""])[0]
    return f"{command} {target} {options}" + f" -o runs/{command}" * (command == "build")


def from_python(target, commands):
    """Runs in a process of its own, in which one small capture has loaded the libraries."""
    functions = {name: getattr(import_module(f"sidelab.campaigns.{name}"), name) for name in SIZES}
    functions["capture"](target, 1, window="0:100")
    seconds = {}
    for command in commands:
        small, keywords = sizes_on(target)[command][0], NARROWED.get(command, ("", {}))[1]
        keywords = {"folder": "runs/build"} if command == "build" else keywords
        start = time.process_time()
        functions[command](target, *[small] * bool(small), **keywords)
        seconds[command] = time.process_time() - start
    print(json.dumps(seconds))


def measure_target(target, folder):
    """For each command: cold, cached and Python seconds, then the large run's seconds and megabytes."""
    rows = {}
    for command, (small, large) in sizes_on(target).items():
        if cold := cost(command_line(command, target, small), folder):
            cached = cost(command_line(command, target, small), folder)
            rows[command] = [
                cold[0],
                cached[0],
                None,
                large and cost(command_line(command, target, large), folder),
            ]
    environment = {**os.environ, "SIDELAB_CACHE": f"{folder}/cache", "LOKY_MAX_CPU_COUNT": "1"}
    arguments = [sys.executable, Path(__file__).resolve(), "--from-python", target, *rows]
    for command, seconds in json.loads(
        subprocess.check_output(arguments, cwd=folder, env=environment)
    ).items():
        rows[command][2] = seconds
    return rows


def shown(seconds):
    return f"{seconds:.0f}" if seconds >= 9.95 else f"{seconds:.1f}" if seconds >= 0.2 else f"{seconds:.2f}"


def print_table(headings, rows):
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def first_use():
    rows = []
    for line in FIRST_USE:
        with tempfile.TemporaryDirectory() as folder:
            first, again = (cost(line, folder) for _ in range(2))
        rows.append([f"`{line}`", shown(first[0]), shown(again[0]), f"{again[1]:.0f}"])
    print_table(["`sidelab`", "After installing", "Cached", "MB"], rows)


def files():
    with tempfile.TemporaryDirectory() as folder:
        cost("capture ntt -n 512 --window 0:10", folder)
        costs = {line: cost(line, folder) for line in FILES}
    rows = [[f"`{line}`", shown(seconds), f"{megabytes:.0f}"] for line, (seconds, megabytes) in costs.items()]
    print_table(["`sidelab`", "Cached", "MB"], rows)


def targets(names):
    measured = {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            measured[name] = measure_target(name, folder)
        print(name, json.dumps(measured[name]), file=sys.stderr, flush=True)
    print_targets(measured)


def print_targets(measured):
    def table(size, cell):
        rows = [
            [
                f"`{command}`" + (f" {sizes[size]:,}" if sizes[size] else ""),
                *(cell(each[command]) if command in each else "–" for each in measured.values()),
            ]
            for command, sizes in SIZES.items()
            if sizes[size] or not size
        ]
        print_table(["Command, `-n`", *(f"`{name}`" for name in measured)], rows)

    table(0, lambda row: " / ".join(map(shown, row[:3])))
    table(1, lambda row: f"{shown(row[3][0])} ({row[3][1]:.0f})")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["first-use", "files", *TARGETS]
    if parts[0] == "--from-python":
        from_python(parts[1], parts[2:])
        sys.exit()
    for name, part in (("first-use", first_use), ("files", files)):
        if name in parts:
            part()
    if names := [part for part in parts if part in TARGETS]:
        targets(names)
