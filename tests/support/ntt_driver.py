"""The NTT core under Verilator, driven as the firmware drives it."""

import numpy as np

from sidelab.gateware.ntt.core import COMMAND, ORDER, SELECT, WINDOW, NttCore
from sidelab.gateware.ntt.sequencer import command
from sidelab.targets.fields import Polynomial
from support.verilated import CoreBench


class NttDriver:
    def __init__(self, n, moduli, **settings):
        self.bench = CoreBench(NttCore(n, moduli, **settings))
        self.encoding = Polynomial(n, max(moduli))

    def load(self, slot, coefficients, reverse=False):
        self.bench.write(SELECT, 2 * slot + reverse)
        for offset, word in enumerate(np.frombuffer(self.encoding.pack(coefficients), "<u4").tolist()):
            self.bench.write(WINDOW + offset, word)

    def fetch(self, slot, reverse=False):
        self.bench.write(SELECT, 2 * slot + reverse)
        words = [self.bench.read(WINDOW + offset) for offset in range(self.encoding.size // 4)]
        return self.encoding.unpack(np.array(words, "<u4").tobytes())

    def run(self, opcode, order=0, **fields):
        """Returns the cycles from the command's write to the end of the wait."""
        self.bench.write(ORDER, order)
        self.bench.write(COMMAND, command(opcode, **fields))
        return self.bench.wait()
