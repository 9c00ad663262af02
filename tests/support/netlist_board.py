"""An iCE40 netlist, simulated by Verilator with Yosys's models of the cells, as a virtual scope's board."""

import ctypes
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from sidelab.lab.chipwhisperer.virtual.board import Activity, UartPins
from sidelab.lab.support.tools import run_yosys
from support.verilated import verilate

HARNESS = """
#include "Vtop.h"
extern "C" Vtop *create() { return new Vtop(new VerilatedContext); }
extern "C" void run(Vtop *m, int rx, int cycles, unsigned char *tx, unsigned char *trigger) {
    m->uart_rx = rx;
    for (int i = 0; i < cycles; i++) {
        m->clk = 0; m->eval(); m->clk = 1; m->eval();
        tx[i] = m->uart_tx; trigger[i] = m->trigger;
    }
}
"""


class NetlistBoard(UartPins):
    def __init__(self, netlist):
        super().__init__()
        script = "read_json top.json\nsplitnets\nopt_clean -purge\nselect top\n"
        script += "write_verilog -noattr -selected top.v\n"
        (verilog,) = run_yosys(script, {"top.json": netlist}, ["top.v"])
        cells = (Path(find_spec("pyosys").origin).parent / "share/ice40/cells_sim.v").read_text()
        files = {"cells.v": cells, "top.v": verilog.decode()}
        self.library = verilate(files, "top", HARNESS, ["-DNO_ICE40_DEFAULT_ASSIGNMENTS"])
        self.library.create.restype = ctypes.c_void_p

    def configure(self):
        self.model = ctypes.c_void_p(self.library.create())
        self.idle()

    def advance(self, cycles, measured):
        parts = []
        for level, count in self.levels(cycles):
            parts.append(pins := np.zeros((2, count), np.uint8))
            self.library.run(self.model, level, count, pins[0].ctypes, pins[1].ctypes)
        transmitted, trigger = np.hstack(parts)
        self.listen(transmitted)
        return Activity(trigger, np.zeros(cycles * measured))
