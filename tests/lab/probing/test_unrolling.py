"""The unrolled design, evaluated on the simulator's inputs, must have the simulator's values."""

import numpy as np
import pytest

from sidelab.campaigns.core.groups import Groups
from sidelab.campaigns.locate.proving import make_prover
from sidelab.lab.probing import unrolling as module
from sidelab.lab.probing.expressions import OPAQUE, Expressions, Leaf
from sidelab.lab.sim.kernel import compile_kernel
from sidelab.lab.sim.layout import lane_bits
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.sim.observing import SHOWN
from support.own_designs import MASKED, small_core
from support.paths import EXAMPLES

MEMORY = """
reg [3:0] cells [2:6]; reg [2:0] step; reg [7:0] q;
always @(posedge clk) begin
    step <= rst ? 0 : step + 1;
    if (e[7]) cells[e[2:0]] <= d[3:0];
    cells[step] <= d[7:4] + q[3:0];
    q <= {cells[d[2:0]], cells[step - 3'd1]};
end
assign y = q;
"""


def evaluate(expressions, leaves):
    """`leaves` has an array for each leaf's literal."""
    zero = np.zeros_like(next(iter(leaves.values())))
    values = []
    for number, node in enumerate(expressions.nodes):
        if isinstance(node, Leaf):
            values.append(leaves.get(2 * number, zero))
        else:
            left, right = (values[each >> 1] ^ each & 1 for each in node[1:])
            values.append(left ^ right if node.is_xor else left & right)
    return lambda literal: values[literal >> 1] ^ literal & 1


def test_every_gate_keeps_its_function():
    expressions = Expressions()
    a, b, c = (expressions.leaf(module.random_bit()) for _ in range(3))
    rows = np.arange(8)
    choices = [(a, b, c), (c, a ^ 1, b), (a, 1, b), (0, b, b), (a, a ^ 1, c)]
    gates = [(table, inputs, expressions.gate(table, *inputs)) for table in range(256) for inputs in choices]
    value = evaluate(expressions, {a: rows & 1, b: rows >> 1 & 1, c: rows >> 2})
    for table, inputs, literal in gates:
        row = sum(value(each) << place for place, each in enumerate(inputs))
        assert (value(literal) == table >> row & 1).all()


def test_two_opaque_values_never_cancel():
    for table in range(16):
        for inputs in [(OPAQUE, OPAQUE), (OPAQUE, OPAQUE ^ 1)]:
            assert (Expressions().gate(table, *inputs) < OPAQUE) == (table in (0, 15))


@pytest.mark.parametrize("case", ["gadget", "window", "stream", "memory"])
def test_each_net_has_the_simulators_value_in_each_cycle(case, tmp_path):
    target = {"gadget": MASKED, "stream": str(EXAMPLES / "stream/chi.toml")}.get(case)
    window = "2:5" if case == "window" else None
    groups = Groups.plan(target or small_core(tmp_path, MEMORY), None, {"seed": 1, "window": window})
    unrolling, design = make_prover(groups).unrolling, groups.experiment.target.design
    netlist = loaded(design).netlist
    hardware = netlist.hardware
    device = sorted(netlist.physical_nets() & hardware.driven_nets() - {0, 1})
    inputs = [net for net, given in unrolling._stimulus.inputs.items() if isinstance(given, Leaf)]
    nets = (*device, *inputs, *unrolling._fresh)
    simulation = loaded(design).boot(loaded(design).from_reset(compile_kernel(netlist, 128, shown=nets)))
    design.driver.start(simulation, groups.executions(range(128)))
    bits = lane_bits(simulation.run(100, record=[design.probes.trigger, SHOWN]).planes)
    triggered = np.flatnonzero(bits[:, 0, 0])[2 if window else 0 :]
    assert unrolling.count_cycles() == len(triggered)
    simulated = {
        (net, cycle): bits[triggered[0] + cycle, 1 + place]
        for place, net in enumerate(nets)
        for cycle in range(-1, len(triggered))
    }
    literals = {observation: unrolling.literal(observation) for observation in simulated}
    given = set(nets[len(device) :])
    value = evaluate(unrolling.expressions, {literals[o]: simulated[o] for o in simulated if o[0] in given})
    known = [observation for observation, literal in literals.items() if literal >> 1 != OPAQUE >> 1]
    assert len(known) == len(literals)
    assert not [each for each in known if (value(literals[each]) != simulated[each]).any()]


def test_what_lies_beyond_the_budget_is_opaque(monkeypatch):
    monkeypatch.setattr(module, "MAX_EVALUATIONS", 10)
    unrolling = make_prover(Groups.plan(MASKED, None, {"seed": 1})).unrolling
    assert unrolling.literal((0, 0)) == OPAQUE
    assert unrolling.count_cycles() is None
