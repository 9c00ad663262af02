"""Any circuit in Verilator, with every signal readable by its name."""

import ctypes

from support.verilated import verilate

HARNESS = """
#include "Vtop.h"
#include "verilated_syms.h"
extern "C" Vtop *create() { Vtop *m = new Vtop(new VerilatedContext); m->eval(); return m; }
extern "C" void evaluate(Vtop *m) { m->eval(); }
extern "C" void *find(Vtop *m, const char *scope, const char *name, int *bytes) {
    const VerilatedScope *found = m->contextp()->scopeFind(scope);
    VerilatedVar *variable = found ? found->varFind(name) : nullptr;
    if (!variable) return nullptr;
    *bytes = variable->entSize();
    return variable->datap();
}
"""


class Oracle:
    def __init__(self, circuit, files=None):
        self.circuit = circuit
        self.library = verilate(files or circuit.files, circuit.top, HARNESS, ["--public-flat-rw"], "-O0")
        self.library.create.restype = self.library.find.restype = ctypes.c_void_p
        self.model = ctypes.c_void_p(self.library.create())
        self.places = {}

    def reset(self):
        reset = self.circuit.reset
        self.drive(reset.port, reset.active)
        for _ in range(reset.cycles):
            self.settle()
            self.edge()
        self.drive(reset.port, 1 - reset.active)

    def _view(self, scope, name, word=0):
        if (scope, name) not in self.places:
            size = ctypes.c_int()
            address = self.library.find(self.model, scope.encode(), name.encode(), ctypes.byref(size))
            assert address, f"Verilator has no {scope}.{name}"
            self.places[scope, name] = address, size.value
        address, size = self.places[scope, name]
        return (ctypes.c_char * size).from_address(address + word * size)

    def _inner(self, name, word):
        scope, _, leaf = f"TOP.{self.circuit.top}.{name}".rpartition(".")
        return self._view(scope, leaf, word)

    def read(self, name, word=0):
        return int.from_bytes(self._inner(name, word).raw, "little")

    def write(self, name, value, word=0):
        view = self._inner(name, word)
        view.raw = int(value).to_bytes(len(view), "little")

    def drive(self, port, value):
        view = self._view("TOP.TOP", port)
        view.raw = int(value).to_bytes(len(view), "little")

    def settle(self):
        self.drive(self.circuit.clock, 0)
        self.library.evaluate(self.model)

    def edge(self):
        self.drive(self.circuit.clock, 1)
        self.library.evaluate(self.model)


def assert_same_cycles(simulation, oracles, cycles, stimulus=lambda cycle: {}):
    """Steps both, and compares each wire before every edge and each register after it.

    `oracles` maps lanes to their models, and `stimulus` gives each input's values for all lanes.
    """
    layout = simulation.layout
    stored = {
        name: sum(1 << bit for bit, plane in enumerate(planes) if plane >= 0)
        for name, planes in layout.registers.items()
    }
    for cycle in range(cycles):
        for port, values in stimulus(cycle).items():
            simulation.drive(port, values)
            for lane, oracle in oracles.items():
                oracle.drive(port, values[lane])
        simulation.run(1)
        for lane, oracle in oracles.items():
            bit, word = divmod(lane, layout.plane_words)
            column = simulation.planes[:, word]

            def ours(planes, column=column, bit=bit):
                digits = column[planes[::-1]] >> bit & 1
                return int((digits + 48).astype("u1").tobytes(), 2)

            oracle.settle()
            for name, planes in layout.wires.items():
                assert ours(planes) == oracle.read(name), f"wire {name}, lane {lane}, cycle {cycle}"
            oracle.edge()
            for name, planes in layout.registers.items():
                assert not (ours(planes) ^ oracle.read(name)) & stored[name], (
                    f"{name}, lane {lane}, cycle {cycle}"
                )


def assert_same_memories(simulation, oracles):
    for name, tables in simulation.memories.items():
        for lane, oracle in oracles.items():
            ours = [int.from_bytes(word.tobytes(), "little") for word in tables[:, :, lane].T]
            assert ours == [oracle.read(name, word) for word in range(len(ours))], f"{name}, lane {lane}"
