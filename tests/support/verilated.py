"""Verilator as a library: the oracle for the simulator, and a bench for a core by itself."""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

from sidelab.gateware.accelerator import WAIT, core_verilog
from sidelab.lab.support.cache import cached, digest
from sidelab.lab.support.tools import run_tool

FLAGS = ["-Wno-fatal", "-Wno-lint", "-Wno-style", "--no-timing", "--x-assign", "0", "--x-initial", "0"]


def verilate(files, top, harness, flags=(), optimise="-O1", optimise_runtime="-O0"):
    """Builds `files` with the C++ text `harness` into a library, and loads it."""
    version = subprocess.run(["verilator", "--version"], capture_output=True, text=True, check=True).stdout
    sources = [name for name in files if name.endswith((".v", ".sv", ".vlt"))]
    command = [
        *["verilator", "--cc", "--exe", "--build", "--top-module", top, "--prefix", "Vtop", *FLAGS, *flags],
        *[
            "-CFLAGS",
            "-fPIC",
            "-CFLAGS",
            "-fno-semantic-interposition",
            "-LDFLAGS",
            "-shared",
            "-o",
            "model.so",
        ],
        *[
            "-MAKEFLAGS",
            f"OPT_FAST='{optimise}' OPT_SLOW=-O0 OPT_GLOBAL={optimise_runtime}",
            *sources,
            "harness.cpp",
        ],
    ]
    files = {**files, "harness.cpp": harness}
    library = cached(
        "verilator",
        digest(version, command, sorted(files.items())),
        lambda: run_tool("Verilator", command, files, ["obj_dir/model.so"])[0],
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.so"
        path.write_bytes(library)
        return ctypes.CDLL(str(path))


def with_inline_images(files):
    """Replaces each $readmemh by assignments, so that a model needs no file when it starts."""

    def assignments(match):
        words = files[match[1]].split()
        # Verilator limits the tokens of a line.
        return "\n".join(
            f"{match[2]}[{index}] = {4 * len(word)}'h{word};" for index, word in enumerate(words)
        )

    pattern = re.compile(r'\$readmemh\("([^"]+)", (\w+)\);')
    return {name: pattern.sub(assignments, text) for name, text in files.items() if name.endswith(".v")}


CORE_HARNESS = """
#include "Vtop.h"
static void tick(Vtop *m) { m->sys_clk = 0; m->eval(); m->sys_clk = 1; m->eval(); }
extern "C" Vtop *create() {
    Vtop *m = new Vtop(new VerilatedContext);
    m->sys_rst = 1; tick(m); m->sys_rst = 0;
    return m;
}
extern "C" long transfer(Vtop *m, int write, unsigned address, unsigned *data, long limit) {
    long cycles = 0;
    m->select = 1; m->write_enable = write; m->address = address; m->write_data = *data;
    do { tick(m); if (++cycles > limit) return -1; } while (!m->acknowledge);
    *data = m->response;
    tick(m);
    m->select = m->write_enable = m->address = m->write_data = 0;
    return cycles + 1;
}
"""


class CoreBench:
    """Drives an accelerator through its registers, as firmware would. Addresses count words."""

    def __init__(self, core, limit=50_000_000, harness=CORE_HARNESS):
        self.library = verilate(with_inline_images(core_verilog(core, "core")), "core", harness)
        self.library.create.restype = ctypes.c_void_p
        self.library.transfer.restype = ctypes.c_long
        self.model = ctypes.c_void_p(self.library.create())
        self.limit = ctypes.c_long(limit)
        self.cycles = 0

    def _transfer(self, write, address, value):
        data = ctypes.c_uint32(value)
        cycles = self.library.transfer(self.model, write, address, ctypes.byref(data), self.limit)
        assert cycles >= 0, f"the access to word {address} never ended"
        self.cycles += cycles
        return data.value

    def write(self, address, value):
        self._transfer(1, address, value)

    def read(self, address):
        return self._transfer(0, address, 0)

    def wait(self):
        """Waits until the core is idle, and returns the cycles that it took."""
        start = self.cycles
        self.read(WAIT)
        return self.cycles - start
