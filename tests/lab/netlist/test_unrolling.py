"""Both edges, several clocks, latches and tristates: against Icarus, and what their nets count."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from sidelab.lab.design import Circuit, Reset
from sidelab.lab.errors import SidelabError
from sidelab.lab.faults.models import Fault
from sidelab.lab.faults.space import inject_into
from sidelab.lab.netlist.synthesis import synthesize
from sidelab.lab.power.model import DEFAULT_POWER
from sidelab.lab.sim.kernel import compile_kernel
from sidelab.lab.sim.layout import lane_bits
from sidelab.lab.sim.observing import SHOWN
from sidelab.lab.sim.simulation import Simulation
from support.random_clocking import PORTS, in_icarus, in_sidelab, netlist_of, random_module

TIMINGS = [((2, 0), (1, "1/4")), ((1, "1/2"), (3, "1/2")), (("2/3", 0), ("5/4", "1/8")), (("1/2", 0), (4, 1))]


def assert_agrees_with_icarus(modules, timing, cycles=60, first=0):
    """Compares from the tick `first` on."""
    inputs = np.random.default_rng(1).integers(1 << 16, size=cycles).tolist()
    times, ours = in_sidelab(netlist_of(modules, *timing), inputs)
    differing = (ours != in_icarus(modules, inputs, times, *timing)).reshape(len(ours), len(modules), -1)[
        first:
    ]
    assert [name for name, wrong in zip(modules, differing.any(axis=(0, 2)), strict=True) if wrong] == []
    return (ours != ours[0]).any(axis=0)


def random_modules(seeds):
    return {f"m{seed}": random_module(seed) for seed in seeds}


def test_random_designs():
    assert assert_agrees_with_icarus(random_modules(range(3)), TIMINGS[2]).mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("first", range(100, 180, 10))
def test_80_random_designs(first):
    modules = random_modules(range(first, first + 10))
    assert assert_agrees_with_icarus(modules, TIMINGS[first // 10 % 4]).mean() > 0.9


IDIOMS = {
    "ripple_counter": """reg [7:0] n = 0; always @(negedge clk) if (run) n[0] <= !n[0];
        genvar i; for (i = 1; i < 8; i = i + 1) always @(negedge n[i - 1]) if (run) n[i] <= !n[i];
        assign y = n;""",
    "clears_itself": """reg [3:0] n = 0; wire full = n == 10;
        always @(posedge clk or posedge full) if (full) n <= 0; else n <= n + run; assign y = n;""",
    "stops_its_own_clock": """reg [3:0] n = 0; wire gated = clk & (n != a[3:0]);
        always @(posedge gated) if (run) n <= n + 1; assign y = n;""",
    "switched_clocks": """reg s = 0, t = 0; reg [7:0] n = 0; wire chosen = clk & s | c2 & t;
        always @(negedge clk) s <= run & a[0] & !t; always @(negedge c2) t <= run & !a[0] & !s;
        always @(posedge chosen) if (run) n <= n + 1; assign y = n;""",
    "double_data_rate": """reg [7:0] p = 0, n = 0; always @(posedge clk) if (run) p <= a ^ n;
        always @(negedge clk) if (run) n <= a[15:8] ^ p; assign y = {clk ? p : n, p ^ n};""",
    "odd_divider": """reg [1:0] c = 0; reg late = 0; reg [7:0] n = 0; wire third = c[1] | late;
        always @(posedge clk) c <= c == 2 ? 0 : c + run; always @(negedge clk) late <= c[1];
        always @(negedge third) if (run) n <= n + a; assign y = n;""",
    "file_of_latches": """reg [3:0] words [0:3]; reg [3:0] data = 0, open = 0; integer j;
        initial for (j = 0; j < 4; j = j + 1) words[j] = 0;
        always @(posedge clk) data <= a[7:4] + y; always @* if (!clk) open = run << a[1:0];
        genvar i; for (i = 0; i < 4; i = i + 1) always @* if (clk && open[i]) words[i] <= data;
        assign y = words[a[3:2]];""",
    "addressed_latches": """reg [3:0] words [0:31]; integer j;
        initial for (j = 0; j < 32; j = j + 1) words[j] = 0;
        always @* if (run && !clk) words[a[4:0] & 5'h13] = a[15:12]; assign y = words[a[9:5] & 5'h13];""",
    "latch_with_reset": """reg [3:0] q = 0; always @* if (a[2:0] == 0) q = 5; else if (c3) q = a[7:4];
        assign y = q;""",
    "one_tristate": "assign y = a[0] ? a : 'bz;",
    "cases_that_float": """reg [3:0] p; wire [3:0] w; assign y = w; assign w = 4'bz;
        always @* case (a[1:0]) 0: p = a[7:4]; 1: p = 4'bz; 2: p = a[11:8]; default: p = 4'bzz10; endcase
        assign w = p; assign w = a[0] ? a[15:12] : {4{1'bz}}; notif1 (w[0], a[2], 1'b0);""",
}


def test_idioms():
    modules = {name: f"module {name}({PORTS});\n{body}\nendmodule\n" for name, body in IDIOMS.items()}
    moved = assert_agrees_with_icarus(modules, TIMINGS[2], 300)
    assert moved.reshape(len(modules), -1)[:, :4].all()


#: An instance of each design, by its folder in logikbench.
OUTSIDE = {
    "memory/fifoasync": """fifoasync #(.DW(8), .AW(5)) u(.wr_clk(c2), .wr_rst(!up[2]), .wr_data(a[7:0]),
        .wr_en(a[8]), .full(y[8]), .rd_clk(c3), .rd_rst(!up[2]), .rd_en(a[9]), .rd_data(y[7:0]),
        .empty(y[9])); assign y[63:10] = 0;""",
    "memory/ramtdpdc": """ramtdpdc #(.DW(4), .AW(5)) u(.clk_a(clk), .en_a(run), .we_a(a[0]),
        .addr_a({3'd5, a[2:1]}), .din_a(a[7:4]), .dout_a(y[3:0]), .clk_b(c3), .en_b(run), .we_b(a[8]),
        .addr_b({3'd5, a[10:9]}), .din_b(a[15:12]), .dout_b(y[7:4])); assign y[63:8] = 0;""",
    "basic/latch": "latch #(.DW(8)) u(c3, a[7:0], y[7:0]); assign y[63:8] = 0;",
}
CELLS = ("la_tdpram.v", "la_tdpram_impl.v", "la_vlatq.v")


def test_designs_from_logikbench():
    bench, cells = (Path(find_spec(name).origin).parent for name in ("logikbench", "lambdalib"))
    modules, paths = {}, [next(cells.glob(f"*/*/rtl/{name}")) for name in CELLS]
    for folder, instance in OUTSIDE.items():
        name, paths = f"uses_{Path(folder).name}", [*paths, *(bench / "benchmarks" / folder).glob("rtl/*.v")]
        resets = "reg [2:0] up = 0; always @(posedge clk) if (run) up <= up + !up[2];"
        sources, paths = "\n".join(path.read_text() for path in paths), []
        modules[name] = f"{sources}\nmodule {name}({PORTS});\n{resets}\n{instance}\nendmodule\n"
    # Until its first edge in the reset, the FIFO's flags are x.
    moved = assert_agrees_with_icarus(modules, TIMINGS[2], 400, first=12)
    assert moved.reshape(len(modules), -1)[:, :8].all()


def simulate(body, counted=False):
    text = f"module top(input clk, rst, input [7:0] a, output [7:0] y);\n{body}\nendmodule"
    netlist = synthesize(Circuit({"top.v": text}, "top", "clk", Reset("rst")))
    return Simulation(compile_kernel(netlist, 128, DEFAULT_POWER.weigh_nets(netlist) if counted else None))


def test_only_the_written_nets_draw_current_and_each_half_cycle_counts(rng):
    simulation = simulate(
        """reg [7:0] p = 0, n = 0, l = 0; always @(posedge clk) p <= a; always @(negedge clk) n <= p;
        always @* if (!clk) l = p ^ n; assign y = l;""",
        counted=True,
    )
    words = rng.integers(256, size=(6, 128))
    for cycle, word in enumerate(words):
        simulation.drive("a", word)
        counts = simulation.run(1, toggles=True).counts[0]
        if cycle > 1:
            entering, moving = (np.bitwise_count(words[c] ^ words[c - 1]) for c in (cycle, cycle - 1))
            # p and n load once. Their XOR is high for half a cycle, and the latch never shows that.
            assert (
                counts.tolist() == (4 * entering.astype(int) + (8 + 8 + 2 * 4) * moving.astype(int)).tolist()
            )
    kinds = {ff.register: ff.is_latch for ff in simulation.kernel.netlist.hardware.flip_flops}
    assert kinds == {"p": False, "n": False, "l": True}


def test_counts_are_those_of_every_net_in_every_tick(rng):
    netlist = netlist_of(random_modules(range(3)), *TIMINGS[2])
    ticks, weights = netlist.ticks, DEFAULT_POWER.weigh_nets(netlist)
    count, nets = len(ticks.times[0]), [net for net in weights if net not in ticks.flips]
    cells = [(copy, weights[net]) for net in ticks.flips.keys() & weights for copy in ticks.flips[net]]
    copies = np.transpose([ticks.copies.get(net, (net,) * count) for net in nets]).ravel().tolist()
    showing = Simulation(compile_kernel(netlist, 128, shown=(*copies, *(copy for copy, _ in cells))))
    counting, levels, counts = Simulation(compile_kernel(netlist, 128, weights)), [], []
    for cycle in range(24):
        word = rng.integers(1 << 16, size=128)
        # Inputs that stand still let regions sleep.
        for simulation in (showing, counting) if cycle < 12 else ():
            simulation.drive("a", word)
            simulation.drive("run", cycle < 11)
        levels.append(lane_bits(showing.run(1, record=[SHOWN]).planes[0]))
        counts.append(counting.run(1, toggles=True).counts[0])
    in_ticks, flips = np.split(np.array(levels), [len(copies)], axis=1)
    in_ticks = in_ticks.reshape(-1, len(nets), 128)
    toggles = np.array([weights[net] for net in nets]) @ (in_ticks[1:] ^ in_ticks[:-1])
    flipped = np.array([weight for _, weight in cells]) @ (flips[1:] ^ flips[:-1])
    assert flipped.any()
    assert (toggles[count - 1 :].reshape(-1, count, 128).sum(axis=1) + flipped == counts[1:]).all()


@pytest.mark.parametrize(
    "storage",
    [
        "always @(negedge clk) s <= a;",
        "always @* if (clk) s = a;",
    ],
)
def test_a_fault_hits_the_value_that_a_half_cycle_stores(storage):
    simulation = simulate(f"reg [7:0] s, q; {storage} always @(posedge clk) q <= s; assign y = q;")
    simulation.drive("a", 0b0101)
    simulation.run(2)
    hit = {"flip": 0b0110, "set": 0b0111, "reset": 0b0100, "zero": 0, "stuck-1": 0b0111}
    for lane, model in enumerate(hit):
        inject_into(simulation, None, Fault(0, "s", model=model, width=1 if model == "zero" else 2), lane)
    simulation.run(1)
    assert simulation.read("q")[:6].tolist() == [*hit.values(), 0b0101]
    simulation.run(1)
    assert set(simulation.read("q")) == {0b0101}


def test_one_edge_needs_no_ticks():
    body = (
        "reg [7:0] q, unread; always @(negedge clk) unread <= a; always @(posedge clk) q <= a; assign y = q;"
    )
    assert simulate(body).kernel.netlist.ticks is None


def test_clocks_that_hardly_repeat_are_refused():
    module = f"module m({PORTS}); reg q; always @(posedge c2) q <= a; assign y = q; endmodule"
    with pytest.raises(SidelabError, match="repeat only after 997,997 cycles"):
        netlist_of({"m": module}, ("1001/1000", 0), ("997/1000", 0))
