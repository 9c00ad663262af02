"""RTL that is mapped to a library keeps its shares apart and its registers."""

from collections import Counter

import pytest

from sidelab.lab.timing.loading import Delays
from support.timed_netlists import GATES, library, load

#: An optimiser would make `m` of a0 ^ a1, and one register of the twins.
RTL = """module top(input clk, a0, a1, b, r, input [11:0] w, output reg m, p, twin0, twin1, output [11:0] y);
  wire left = a0 & b ^ r, right = a1 & b;
  assign y = w & {12{left}};
  always @(posedge clk) begin m <= left ^ right; p <= b ? left : a1; twin0 <= right; twin1 <= right; end
endmodule"""


def inputs_behind(timing):
    behind = {signal: frozenset([net]) for signal, net in timing.sources.items()}
    for signal, cell in timing.cells.items():
        behind[signal] = frozenset().union(*(behind.get(each, ()) for each in cell.inputs))
    return behind


@pytest.mark.parametrize("cells", [tuple(GATES), ("INV", "NAND"), ("INV", "NOR", "BUF")], ids=len)
def test_no_shares_meet_and_no_registers_merge(tmp_path, cells):
    model = load(tmp_path, RTL, liberty=library(cells))
    mapped, wires = Delays().time_design(model), model.netlist.hardware.wires
    assert mapped.step_ps and len(mapped.loaded) == 4
    drawing = Counter(cell.net for cell in mapped.cells.values() if cell.weight)
    assert all(drawing[wires[name][0]] for name in ("twin0", "twin1", "m", "p"))
    behind = inputs_behind(mapped)
    a0, a1, r = (behind[mapped.signals[model.netlist.hardware.inputs[name][0]]] for name in ("a0", "a1", "r"))
    joining = [inputs for inputs in behind.values() if a0 | a1 <= inputs]
    assert joining and all(r <= inputs for inputs in joining)
