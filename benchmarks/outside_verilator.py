"""A described design in Verilator at its best settings, with the harness and the inputs that sidelab uses."""

import ctypes
import pickle
import re
import resource
import subprocess
import tempfile
from fractions import Fraction
from math import lcm
from pathlib import Path

import numpy as np

from sidelab.lab.design import HARNESS
from sidelab.lab.sim.kernel import widest_lanes
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.support.cache import cached, digest
from sidelab.lab.support.tools import run_tool
from sidelab.targets.own.port_driver import PortDriver

FLAGS = (
    "-O3 --x-assign fast --x-initial fast --no-assert --no-timing -Wno-fatal -Wno-lint -Wno-style "
    "-Wno-BLKANDNBLK -Wno-MULTIDRIVEN -DSYNTHESIS -DSIDELAB --prefix Vtop -CFLAGS -fPIC "
    # Otherwise g++ inlines nothing in a shared library, which costs a tenth or more.
    "-CFLAGS -fno-semantic-interposition"
)
RAM = f"{HARNESS}.ram"
ACCESS = "`verilator_config\n" + "".join(
    f'public_flat_rd -module "{HARNESS}" -var "{name}"\n' for name in ("ram", "request", "done")
)
# An execution starts from a copy of the booted model's bytes, which is quicker than a reset.
MAIN = """
#include <cstring>
#include <ctime>
#include <vector>
#include "Vtop.h"
#include "Vtop__Syms.h"
#define HARNESS(name) m.rootp->sidelab_top__DOT__sidelab_harness__DOT__##name
static VerilatedContext context;
static Vtop m(&context);
static std::vector<char> booted(sizeof(Vtop__Syms));
static long now;
static inline void tick() {{ {tick} }}
extern "C" void boot(const unsigned *image, int words) {{
    m.eval();
    {load}
    m.sidelab_reset = 1;
    for (int i = 0; i < {reset_cycles}; i++) tick();
    m.sidelab_reset = now = 0;
    {wait}
    memcpy(booted.data(), (void *)m.rootp->vlSymsp, booted.size());
}}
extern "C" double execute(const unsigned *in, int in_words, unsigned *out, int out_words, \
int n, long limit) {{
    static const long first = now;
    clock_t start = clock();
    for (int i = 0; i < n; i++, in += in_words, out += out_words) {{
        memcpy((void *)m.rootp->vlSymsp, booted.data(), booted.size());
        now = first;
        {execute}
    }}
    return double(clock() - start) / CLOCKS_PER_SEC;
}}
"""
THROUGH_PORTS = """
        memcpy(&m.sidelab_operands, in, 4 * in_words);
        m.sidelab_go = 1;
        for (long left = limit; !m.sidelab_done && left--;) tick();
        memcpy(out, &m.sidelab_results, 4 * out_words);
"""
THROUGH_RAM = """
        memcpy(&HARNESS(ram), in, 4 * in_words);
        HARNESS(done) = 0, HARNESS(request) = 1;
        for (long left = limit; !HARNESS(done) && left--;) tick();
        memcpy(out, &HARNESS(ram), 4 * out_words);
"""
_BIT_SERIAL = re.compile(r"for \(i = 0; i <= (\d+); i = i \+ 1\) begin\s+\{t1, t2, t3\}.*?\bend\b", re.DOTALL)


def version():
    return subprocess.check_output(["verilator", "--version"], text=True).strip()


def child_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def word_serial(loop):
    """The harness's Trivium, 64 bits at a time. Bit by bit it would take most of Verilator's time."""
    bits, lines = int(loop[1]) + 1, []
    for first in range(0, bits, 64):
        width = min(64, bits - first)
        step = f"""begin : word{first} reg [{width - 1}:0] a, b, c, z;
            a = s[66] ^ s[93]; b = s[162] ^ s[177]; c = s[243] ^ s[288];
            z = a ^ b ^ c; stream[{first} +: {width}] = {{<<{{z}}}};
            s = {{s[{288 - width}:178], b ^ s[175] & s[176] ^ s[264], s[{177 - width}:94],
                 a ^ s[91] & s[92] ^ s[171], s[{93 - width}:1], c ^ s[286] & s[287] ^ s[69]}};
        end"""
        lines.append(re.sub(r"s\[(\d+)\]", rf"s[\1 -: {width}]", step))
    return "\n".join(lines)


def tick(circuit):
    """C++ for one cycle of the main clock, with an evaluation wherever any clock may change."""
    if not circuit.clocks:
        return "m.sidelab_clock = 0; m.eval(); m.sidelab_clock = 1; m.eval();"
    clocks = {circuit.clock: (Fraction(1), Fraction(0)), **circuit.clocks}
    steps = lcm(*(time.denominator for period, delay in clocks.values() for time in (period / 2, delay)))
    levels = "".join(
        f"m.{name} = (now + {int((period - delay) * steps)}) % {int(period * steps)} < {period * steps / 2};"
        for name, (period, delay) in clocks.items()
    )
    return f"for (int i = 0; i < {steps}; i++) {{ now++; {levels} m.eval(); }}"


def runtime(optimise):
    """Verilator's own library is the same for all designs, so its compilation is not counted."""
    root = subprocess.check_output(["verilator", "--getenv", "VERILATOR_ROOT"], text=True).strip()
    text = '#include "verilated.cpp"\n#include "verilated_threads.cpp"\n#include "verilated_dpi.cpp"\n'
    command = f"g++ {optimise} -fPIC -I{root}/include -I{root}/include/vltstd -c runtime.cpp".split()
    return cached(
        "verilator",
        digest(version(), command, text),
        lambda: run_tool("g++", command, {"runtime.cpp": text}, ["runtime.o"])[0],
    )


class Verilated:
    """`build_seconds` is what the build took when it was made, as it is cached."""

    def __init__(self, experiment, processor):
        self.experiment, self.design = experiment, experiment.target.design
        self.has_ports = isinstance(self.design.driver, PortDriver)
        library, self.build_seconds = self._build(f"-O3 -march={processor}")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.so")).write_bytes(library)
            self.library = ctypes.CDLL(str(path))
        self.library.execute.restype = ctypes.c_double
        image = np.zeros(0, np.uint32) if self.has_ports else self.design.images[RAM].words.astype(np.uint32)
        self.library.boot(image.ctypes, len(image))

    @staticmethod
    def takes(design):
        """Firmware on the SoC is compared by benchmarks/simulator.py."""
        return isinstance(design.driver, PortDriver) or RAM in design.images

    def _build(self, optimise):
        circuit, (source,) = self.design.circuit, self.design.circuit.sources
        if self.has_ports:
            wait = f"for (int i = 0; i < {self.design.driver.idle_cycles}; i++) tick();"
            parts = {"load": "", "wait": wait, "execute": THROUGH_PORTS}
        else:
            load, wait = "memcpy(&HARNESS(ram), image, 4 * words);", "while (!HARNESS(done)) tick();"
            parts = {"load": load, "wait": wait, "execute": THROUGH_RAM}
        main = MAIN.format(
            tick=tick(circuit), reset_cycles=circuit.reset.cycles if circuit.reset else 0, **parts
        )
        script = f"""set -e
            verilator --cc {FLAGS} --top-module {circuit.top} access.vlt {source} main.cpp
            make -C obj_dir -f Vtop.mk CXX=g++ AR=ar OPT_FAST='{optimise}' OPT_SLOW=-O0 Vtop__ALL.a main.o
            g++ -shared -static-libstdc++ -o model.so obj_dir/main.o obj_dir/Vtop__ALL.a runtime.o -pthread
        """
        files = {
            **circuit.files,
            source: _BIT_SERIAL.sub(word_serial, circuit.files[source]),
            "access.vlt": "`verilator_config\n" if self.has_ports else ACCESS,
            "main.cpp": main,
        }

        def build():
            given, start = {**files, "runtime.o": runtime("-O2")}, child_seconds()
            (library,) = run_tool("Verilator", ["sh", "-c", script], given, ["model.so"])
            return pickle.dumps((library, child_seconds() - start))

        return pickle.loads(cached("verilator", digest(version(), script, sorted(files.items())), build))

    def inputs(self, executions):
        """(execution, word): the operands, or all of the RAM."""
        if self.has_ports:
            return self.design.driver.operands(executions)
        simulation = loaded(self.design).booted(widest_lanes())
        self.design.driver.start(simulation, executions[np.arange(simulation.lanes) % len(executions)])
        return simulation.read_memory(RAM, 0, len(self.design.images[RAM].words))[: len(executions)].copy()

    def execute(self, inputs):
        """CPU seconds, and (execution, word) of the results or the RAM."""
        words = self.design.driver.result_words if self.has_ports else inputs.shape[1]
        results = np.ones((len(inputs), words), np.uint32)
        limit = ctypes.c_long(self.experiment.operation.max_cycles)
        arguments = inputs.ctypes, inputs.shape[1], results.ctypes, words, len(inputs), limit
        return self.library.execute(*arguments), results

    def outputs(self, results):
        """(execution, byte), as an outcome has them."""
        driver = self.design.driver
        if not self.has_ports:
            simulation, lanes = loaded(self.design).booted(widest_lanes()), np.arange(len(results))
            simulation.write_memory(RAM, 0, results, lanes)
            return driver.collect(simulation, lanes, self.experiment.output_bytes).outputs
        fields, first = [], 0
        for value in driver.operations[self.experiment.execution(0).operation][1]:
            words = results[:, first : (first := first + value.words * value.shares)]
            fields.append(value.join(words.reshape(len(words), value.shares, value.words)))
        return np.ascontiguousarray(np.hstack(fields), "<u4").view(np.uint8)
