"""Faults in Verilator, the plain way: one at a time, from the start to the end, with every commit kept.

It shares no code with the engine or with the classification, only the list of what counts as storage.
"""

import ctypes
import re
from collections import namedtuple

from sidelab.lab.faults.machine import all_storage
from sidelab.lab.sim.loaded import loaded
from support.verilated import verilate, with_inline_images

#: Finds signals, and takes the model back to an earlier state.
MODEL = """
#include <cstring>
#include <string>
#include <vector>
#include "Vtop.h"
#include "Vtop__Syms.h"
#include "verilated_syms.h"
struct Signal { unsigned char *data; long bytes; };
struct Commit { std::vector<Signal> valid, data; };
static Vtop *m;
static Signal trigger, done, alarm_wire;
static std::vector<Signal> traps;
static std::vector<Commit> commits;
static size_t high(const std::vector<Signal> &wires) {
    size_t count = 0;
    for (auto &wire : wires) count += *wire.data;
    return count;
}
static bool is_valid(const Commit &commit) { return high(commit.valid) == commit.valid.size(); }
extern "C" {
void create() {
    m = new Vtop(new VerilatedContext);
    m->eval();
    m->RESET = 1;
    for (int i = 0; i < RESET_CYCLES; i++) { m->CLOCK = 0; m->eval(); m->CLOCK = 1; m->eval(); }
    m->RESET = 0; AFTER_RESET;
}
Signal find(const char *scope, const char *name) {
    VerilatedVar *variable = m->contextp()->scopeFind(scope)->varFind(name);
    return {(unsigned char *)variable->datap(), (long)variable->entSize()};
}
void watch(Signal t, Signal d, Signal a) { trigger = t; done = d; alarm_wire = a; }
void add_trap(Signal wire) { traps.push_back(wire); }
void add_commit() { commits.emplace_back(); }
void add_to_commit(int data, Signal w) { (data ? commits.back().data : commits.back().valid).push_back(w); }
long model_bytes() { return sizeof(Vtop__Syms); }
void *model_address() { return m->rootp->vlSymsp; }
}
"""
SOC_PORTS = "#define CLOCK clk\n#define RESET rst\n#define RESET_CYCLES 4\n#define AFTER_RESET m->uart_rx = 1"
PLAIN = """
static std::string logs[16];
extern "C" {
long cycles, first_triggered, triggered, finished, trapped, alarmed;
void restart() {
    cycles = triggered = finished = trapped = alarmed = 0;
    first_triggered = -1;
    for (auto &log : logs) log.clear();
}
void run_to(long limit) {
    while (cycles < limit && !finished && !trapped) {
        m->clk = 0; m->eval();
        if (*trigger.data && !triggered++) first_triggered = cycles;
        finished = *done.data; trapped = high(traps); alarmed |= *alarm_wire.data;
        for (size_t c = 0; c < commits.size(); c++)
            if (is_valid(commits[c]))
                for (auto &w : commits[c].data) logs[c].append((char *)w.data, w.bytes);
        m->clk = 1; m->eval();
        cycles++;
    }
}
Signal log_of(int commit) { return {(unsigned char *)logs[commit].data(), (long)logs[commit].size()}; }
}
"""
OK, ALARM, TRAP = 0, 17, 18
Run = namedtuple("Run", "cycles trigger triggered finished trapped alarmed status output effects state")


def word_sum(data):
    return (sum(memoryview(data).cast("I")) % 2**32).to_bytes(4, "little")


class Signal(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_long))


class VerilatedSoc:
    """A booted SoC, whose storage and probes can be read by name."""

    def __init__(self, design, harness, access, *build):
        self.design = design
        self.storage = {storage.name: storage for storage in all_storage(loaded(design).netlist)}
        names = {name.rpartition(".")[2] for name in (*self.storage, *design.probes.wires())}
        rules = "".join(f'{access} -module "*" -var "{name}"\n' for name in sorted(names))
        # VexRiscv marks debugging signals as public, which would only slow Verilator down.
        sources = with_inline_images(design.circuit.files)
        files = {name: re.sub(r"/\* verilator public \*/", "", text) for name, text in sources.items()}
        self.library = library = verilate(
            {"access.vlt": f"`verilator_config\n{rules}", **files}, "top", SOC_PORTS + MODEL + harness, *build
        )
        library.find.restype, library.model_address.restype = Signal, ctypes.c_void_p
        library.create()
        self.signals = {name: self._find(name) for name in (*self.storage, *design.probes.wires())}
        probes = design.probes
        library.watch(*(self.signals[name] for name in (probes.trigger, probes.done, probes.alarm)))
        for trap in probes.traps:
            library.add_trap(self.signals[trap])
        for commit in probes.commits:
            library.add_commit()
            for wire in (*commit.valid, *commit.data):
                library.add_to_commit(wire not in commit.valid, self.signals[wire])
        self.write_bytes("ram", 0, design.images["ram"].words.tobytes())

    def _find(self, name):
        scope, _, leaf = f"TOP.top.{name}".rpartition(".")
        return self.library.find(scope.encode(), leaf.encode())

    def read_bytes(self, name, word, size):
        return ctypes.string_at(self.signals[name].data + word * self.signals[name].bytes, size)

    def write_bytes(self, name, word, data):
        ctypes.memmove(self.signals[name].data + word * self.signals[name].bytes, data, len(data))

    def read(self, name, word=0):
        return int.from_bytes(self.read_bytes(name, word, self.signals[name].bytes), "little")

    def write(self, name, value, word=0):
        self.write_bytes(name, word, value.to_bytes(self.signals[name].bytes, "little"))

    def save(self):
        return ctypes.string_at(self.library.model_address(), self.library.model_bytes())

    def restore(self, saved):
        ctypes.memmove(self.library.model_address(), saved, len(saved))

    def hand_over(self, execution):
        command = execution.operation.to_bytes(8, "little") + execution.entropy + execution.inputs
        if self.design.driver.checksums:
            command += b"CSum" + word_sum(command)
        self.write_bytes("ram", self.design.driver.address, command)
        self.write("control_done", 0)
        self.write("control_request", 1)


class FaultOracle(VerilatedSoc):
    def __init__(self, design):
        super().__init__(design, PLAIN, "public_flat_rw")
        self.library.log_of.restype = Signal
        self.masks = {name: sum(1 << bit for bit in storage.bits) for name, storage in self.storage.items()}
        self.library.restart()
        self._run_to(10**7)
        self.booted = self.save()
        self.fault_free = {}

    def _run_to(self, cycle):
        self.library.run_to(ctypes.c_long(cycle))

    def _number(self, name):
        return ctypes.c_long.in_dll(self.library, name).value

    def _begin(self, execution):
        self.restore(self.booted)
        self.hand_over(execution)
        self.library.restart()

    def _result(self, execution):
        driver = self.design.driver
        logs = map(self.library.log_of, range(len(self.design.probes.commits)))
        return Run(
            *map(self._number, ("cycles", "first_triggered", "triggered", "finished", "trapped", "alarmed")),
            self.read("ram", driver.address + 1),
            self.read_bytes("ram", driver.output_address, execution.output_bytes),
            [ctypes.string_at(log.data, log.bytes) for log in logs],
            [
                self.read_bytes(name, 0, len(storage.words) * self.signals[name].bytes)
                if storage.is_memory
                else self.read(name) & self.masks[name]
                for name, storage in self.storage.items()
            ],
        )

    def good_run(self, execution):
        if execution not in self.fault_free:
            self._begin(execution)
            self._run_to(10**8)
            self.fault_free[execution] = self._result(execution)
        return self.fault_free[execution]

    def _strike(self, fault):
        """Says whether it changed anything."""
        old = self.read(fault.storage, fault.word)
        whole = fault.model in ("zero", "skip")
        mask = (1 << (32 if whole else fault.width)) - 1 << fault.bit & self.masks[fault.storage]
        high = fault.model in ("set", "stuck-1")
        new = old ^ mask if fault.model == "flip" else old | mask if high else old & ~mask
        new |= 0x13 * (fault.model == "skip")
        self.write(fault.storage, new, fault.word)
        return new != old

    def _run_faulty(self, faults, cycle):
        """Says whether a lasting fault changed anything on the way."""
        changed, lasting = False, [fault for fault in faults if fault.model.startswith("stuck")]
        while lasting and self._is_running() and self._number("cycles") < cycle:
            self._run_to(self._number("cycles") + 1)
            changed |= any([self._strike(fault) for fault in lasting])  # noqa: C419
        self._run_to(cycle)
        return changed

    def _is_running(self):
        return not self._number("finished") and not self._number("trapped")

    def judge(self, execution, fault, budget=2, follow=0):
        """The class of a fault or a list of them, and whether it was detected.

        It proves no hang: it waits until `follow`.
        """
        good, faults = self.good_run(execution), fault if isinstance(fault, list) else [fault]
        self._begin(execution)
        changed = False
        for count, each in enumerate(faults):
            changed |= self._run_faulty(faults[:count], good.trigger + each.cycle)
            changed |= self._is_running() and self._strike(each)
        changed |= self._run_faulty(faults, int(budget * good.cycles))
        limit = good.trigger + follow
        while self._is_running() and not self._number("alarmed") and self._number("cycles") < limit:
            changed |= self._run_faulty(faults, min(limit, (self._number("cycles") // 256 + 1) * 256))
        bad = self._result(execution)

        if bad.trapped or (bad.finished and bad.status == TRAP):
            return "UT", bool(bad.alarmed)
        if not bad.finished:
            return "H", bool(bad.alarmed)
        detected = bool(bad.alarmed) or bad.status == ALARM
        if self.design.driver.checksums and bad.status == OK:
            request = execution.operation.to_bytes(4, "little") + execution.entropy + execution.inputs
            checksum = self.read_bytes("ram", self.design.driver.output_address + len(bad.output) // 4, 4)
            detected |= checksum != word_sum(request + bad.output)
        spoilt = bad.output != good.output or bad.status not in (OK, ALARM)
        if spoilt if good.status == OK else bad.status == OK:
            return "SDC", detected
        software_sees_it = changed and any(f.storage in self.design.architecture.visible for f in faults)
        if bad.effects != good.effects or (software_sees_it and bad.state == good.state):
            return "AM", detected
        return "LAT" if bad.state != good.state else "uAM", detected
