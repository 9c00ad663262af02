"""The size of a core on a Xilinx 7-series part, by Yosys: whole, or from one of each repeated part."""

from collections import Counter
from collections.abc import Sequence

from migen import Module
from migen.fhdl.tools import list_signals, list_special_ios

from sidelab.gateware.accelerator import Accelerator, core_verilog
from sidelab.lab.chipwhisperer.toolchains import synthesize_for


def whole_size(core: Accelerator) -> Counter:
    return Counter(synthesize_for("xc7", core_verilog(core, "top")).size)


class _Piece(Module):
    """Logic that is cut out of a core. What it shares with the rest becomes its ports."""

    def __init__(self, module: Module) -> None:
        self._fragment = fragment = module.get_fragment()
        self.signals = list_signals(fragment) | list_special_ios(fragment, True, True, True)
        self.ports = set()

    def inputs(self):
        return self.ports

    outputs = inputs


def size_by_parts(core: Accelerator, alike: Sequence[Module]) -> Counter:
    """The last of `alike`, which are submodules of `core`, counts for each of them; the rest counts once.

    Nothing is simplified across a cut, and parts that differ in constants count as equal.
    """
    outside = {*core.inputs(), *core.outputs()}
    core._submodules = [(name, module) for name, module in core._submodules if module not in alike]
    rest, *parts = pieces = [_Piece(module) for module in (core, *alike)]
    for piece in rest, parts[-1]:
        others = (other.signals for other in pieces if other is not piece)
        piece.ports = piece.signals & outside.union(*others)
    return sum([whole_size(parts[-1])] * len(parts), whole_size(rest))
