"""Traces and faults a second on the example AES core, beside Verilator on the same RTL. One core, CPU time.

python benchmarks/own_core.py

Our figures are for the whole call with every build cached: inputs, noise, statistics, shards and the report.
Verilator's are for its loop alone, in three forms: with toggle coverage on our fused gates, fewer than we
count; with toggle coverage on the RTL, which leaves out the gates between named signals; and with none.
Its trace is the growth of the counters' sum. Its faults start from a saved fault-free state in their own
cycle, run to the end, and must come out as ours did.
"""

import ctypes
import logging
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.capture import capture
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.faults import faults
from sidelab.campaigns.faults.plan import Plan
from sidelab.campaigns.locate import locate
from sidelab.campaigns.tvla import tvla
from sidelab.lab.design import Circuit
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.targets.registry import load_target
from support.own_designs import AES
from support.paths import EXAMPLES
from support.verilated import verilate

COUNT, SAMPLE, ROUNDS = 1_000_000, 1000, 3
REGISTERS = ("state", "mixed", "round_key", "round_constant", "step", "busy", "done")
FLAGS = ["-O3", "--x-assign", "fast", "--x-initial", "fast", "--no-assert", "-LDFLAGS", "-static-libstdc++"]
ACCESS = "`verilator_config\n" + "".join(
    f'public_flat_rd -module "aes" -var "{name}"\n' for name in REGISTERS
)
HARNESS = """
#include <array>
#include <cstring>
#include <vector>
#include "Vtop.h"
#include "Vtop__Syms.h"
static VerilatedContext context;
static Vtop m(&context);
static auto &r = *m.rootp;
// As Verilator 5.052 names it. Writable registers would have it evaluate all logic in every call.
bool Vtop___024root___eval_stl(Vtop___024root *, CData first_iteration);
struct Register { void *data; size_t bytes; };
static const Register registers[] = {REGISTERS, {&m.done, 1}};
static void tick() { m.clk = 0; m.eval(); m.clk = 1; m.eval(); }
static void hand_over(const unsigned *inputs) {
    m.rst_n = m.start = 0; tick(); m.rst_n = m.start = 1;
    memcpy(&m.key, inputs, 16); memcpy(&m.plaintext, inputs + 4, 16);
}
extern "C" void trace(const unsigned *inputs, int count, unsigned *outputs, unsigned *samples) {
    for (int i = 0; i < count; i++) {
        hand_over(inputs + 8 * i);
        for (int cycle = 0; !m.done; cycle++, m.start = 0) {
            tick();
#if VM_COVERAGE
            unsigned sum = 0;
            for (unsigned toggles : r.vlSymsp->__Vcoverage) sum += toggles;
            samples[cycle] = sum;
#endif
        }
        memcpy(outputs + 4 * i, &m.ciphertext, 16);
    }
}
// Rows of (cycle, register, bit). An outcome is 0 for the right output, 1 for a wrong one, 2 for a hang.
extern "C" void strike(const unsigned *inputs, const int *faults, int count, int *outcomes) {
    std::vector<std::array<char, 64>> states;
    auto copy = [](char *at, bool save) {
        for (auto &[data, bytes] : registers) {
            memcpy(save ? at : data, save ? data : at, bytes);
            at += bytes;
        }
    };
    for (hand_over(inputs); copy(states.emplace_back().data(), true), !m.done; m.start = 0) tick();
    auto good = m.ciphertext;
    size_t budget = 2 * states.size() + 2;  // ours counts the harness's two cycles
    for (int i = 0; i < count; i++, faults += 3) {
        size_t cycle = faults[0];
        m.start = !cycle;
        copy(states[cycle].data(), false);
        ((char *)registers[faults[1]].data)[faults[2] / 8] ^= 1 << faults[2] % 8;
        Vtop___024root___eval_stl(m.rootp, 1);
        for (bool armed = cycle; cycle < budget && !(armed && m.done); cycle++, m.start = 0) {
            armed |= !m.done;
            tick();
        }
        outcomes[i] = cycle == budget ? 2 : memcmp(&m.ciphertext, &good, 16) != 0;
    }
}
""".replace(
    "REGISTERS", ", ".join(f"{{&r.aes__DOT__{name}, sizeof r.aes__DOT__{name}}}" for name in REGISTERS[:-1])
)


def model(verilog, *flags):
    return verilate(
        {"access.vlt": ACCESS, "aes.v": verilog}, "aes", HARNESS, [*FLAGS, *flags], "-O3 -march=native", "-O3"
    )


def as_gates(rtl):
    """Our netlist of the core as Verilog: one wire for each gate, and the same ports and registers."""
    netlist = synthesize(Circuit({"aes.v": rtl}, "aes", "clk"))
    names = {0: "1'b0", 1: "1'b1"} | {net: f"n{net}" for net in netlist.gates}
    names |= {net: f"{port}[{bit}]" for port, nets in netlist.inputs.items() for bit, net in enumerate(nets)}
    names |= {ff.q: f"{ff.register}[{ff.bit}]" for ff in netlist.flip_flops}

    def formula(table, inputs):
        """The algebraic normal form, which Verilator evaluates without a branch."""
        rows = range(1 << len(inputs))
        terms = [row for row in rows if sum(table >> part & 1 for part in rows if part & row == part) % 2]
        factors = ([names[net] for place, net in enumerate(inputs) if row >> place & 1] for row in terms)
        return " ^ ".join(" & ".join(each) or "1'b1" for each in factors)

    widths = Counter(ff.register for ff in netlist.flip_flops)
    ports = (f"input [{len(nets) - 1}:0] {port}" for port, nets in netlist.inputs.items())
    return "\n".join(
        [
            f"module aes(input clk, {', '.join(ports)}, output [127:0] ciphertext, output reg [0:0] done);",
            *(f"reg [{width - 1}:0] {name};" for name, width in widths.items() if name != "done"),
            *(f"wire n{net} = {formula(*gate[:2])};" for net, gate in netlist.gates.items()),
            "always @(posedge clk) begin",
            *(f"{names[ff.q]} <= {names[ff.d]};" for ff in netlist.flip_flops),
            "end assign ciphertext = state; endmodule",
        ]
    )


def best_rate(count, call):
    """Of a few rounds, since other processes slow a core down."""
    seconds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    return count / min(seconds)


def our_rate(campaign, target, count=COUNT):
    def call(count):
        with tempfile.TemporaryDirectory() as folder:
            campaign(target, count, seed=1, jobs=1, folder=folder)

    call(20_000)
    return best_rate(count, lambda: call(count))


def trace_rate(library, target):
    experiment = Experiment.plan(target, {"seed": 1})
    executions = experiment.executions(range(SAMPLE))
    outputs, samples = np.zeros((SAMPLE, 16), np.uint8), np.zeros(256, np.uint32)
    rate = best_rate(
        SAMPLE, lambda: library.trace(executions.inputs.ctypes, SAMPLE, outputs.ctypes, samples.ctypes)
    )
    ours = experiment.bench.execute(target.design, executions, experiment.operation.max_cycles)
    assert (ours.outputs == outputs).all(), "the simulators disagree"
    return rate


def fault_rate(library, target):
    plan = Plan.of(target, {"seed": 1, "scope": "all"})
    injections = plan.injections(range(16 * SAMPLE))
    injections = injections[injections["input"] == injections["input"][0]]
    chosen = map(plan.fault, injections)
    rows = np.array([(fault.cycle, REGISTERS.index(fault.storage), fault.bit) for fault in chosen], np.int32)
    inputs, outcomes = (
        plan.reference.executions[int(injections["input"][0])].inputs,
        np.zeros(len(rows), np.int32),
    )
    rate = best_rate(
        len(rows), lambda: library.strike(ctypes.c_char_p(inputs), rows.ctypes, len(rows), outcomes.ctypes)
    )
    classes = plan.run(injections)[0]
    assert (outcomes == (classes == FaultClass.SDC) + 2 * (classes == FaultClass.H)).all(), (
        "the classes differ"
    )
    return rate


if __name__ == "__main__":
    logging.getLogger("sidelab").setLevel(logging.ERROR)
    print(subprocess.check_output(["verilator", "--version"], text=True))
    aes, rtl = load_target(AES), (EXAMPLES / "aes/aes.v").read_text()
    models = model(as_gates(rtl), "--coverage-toggle"), model(rtl, "--coverage-toggle"), model(rtl)
    print("| Campaign | A second | Verilator: gates | Ratio | RTL | Ratio | No toggles | Ratio |")
    print("|---" * 8 + "|")
    for campaign, baseline in ((tvla, trace_rate), (capture, trace_rate), (faults, fault_rate)):
        # The baseline flips stored bits alone.
        measured = partial(faults, scope="all") if campaign is faults else campaign
        theirs, ours = [baseline(library, aes) for library in models], our_rate(measured, aes)
        cells = " | ".join(f"{rate:,.0f} | {ours / rate:.0f}x" for rate in theirs)
        print(f"| `{campaign.__name__}` | {ours:,.0f} | {cells} |", flush=True)
    print(f"| `locate` | {our_rate(locate, aes, COUNT // 10):,.0f} |")
