"""Each masked gadget alone, under the probes of `locate`."""

import pytest
from migen import Cat, If, Module, Mux, Signal

from sidelab.campaigns.locate import locate
from sidelab.campaigns.run import run
from sidelab.gateware.masking.conversions import UNIFORM_BITS, IntervalTest, WeightedSum
from sidelab.gateware.masking.lanes import STATE, WIDTH, Instruction, Lanes, keccak_round
from sidelab.gateware.ntt.arithmetic import Moduli, gated
from sidelab.gateware.ntt.ring import Ring
from sidelab.targets.own import CoreTarget

Q = 3329
MODULI = [Ring(256, Q, incomplete=True)]


class Bench(Module):
    """`at[t]` is a register that is high t cycles after the start."""

    def __init__(self, cycles, secret_bits, fresh_bits, result_bits):
        self.start, self.done, self.at = Signal(), Signal(), Signal(cycles)
        self.x0, self.x1, self.fresh = Signal(secret_bits), Signal(secret_bits), Signal(fresh_bits)
        self.y0, self.y1 = Signal(result_bits), Signal(result_bits)
        self.sync += Cat(self.at, self.done).eq(Cat(self.start, self.at))


class Gadget(CoreTarget):
    summary = "a gadget alone"
    core = {"clock": "sys_clk", "reset": "sys_rst", "start": "start", "done": "done"}  # noqa: RUF012


def ports(secret, result, **others):
    return {
        "x": {"role": "secret", "shares": ["x0", "x1"], **secret},
        "y": {"role": "secret-output", "shares": ["y0", "y1"], **result},
        "fresh": "fresh",
        **others,
    }


class Interval(Gadget):
    name = "interval"
    ports = ports(
        {"modulus": Q}, {}, **{name: {"role": "public", "range": [0, Q]} for name in ("low", "high")}
    )

    def gateware(self):
        bench = Bench(33, 12, 2, 1)
        bench.low, bench.high, value, at = Signal(12), Signal(12), Signal(12), bench.at
        bench.sync += value.eq(gated(at[1], bench.x0) | gated(at[3], bench.x1))
        bounds = [bench.low, bench.high]
        test = IntervalTest(
            Moduli(MODULI, 0), value, [at[2], at[4]], bounds, bench.high < bench.low, bench.fresh
        )
        bench.submodules += test
        bench.comb += Cat(bench.y0, bench.y1).eq(Cat(test.result))
        return bench


class Binomial(Gadget):
    name = "binomial"
    ports = ports({}, {"modulus": Q})

    def gateware(self):
        bench = Bench(12, 4, UNIFORM_BITS, 12)
        at, bit = bench.at, [Signal(), Signal()]
        for own, share in zip(bit, (bench.x0, bench.x1), strict=True):
            bench.sync += own.eq(at[2:6] & share != 0)
        weight = Mux(at[3:5] != 0, 1, gated(at[5:7] != 0, Signal(12, reset=Q - 1)))
        total = WeightedSum(Moduli(MODULI, 0), bit, weight, at[3:6] != 0, bench.fresh, at[6])
        bench.submodules += total
        bench.sync += If(at[6 + WeightedSum.LATENCY], Cat(bench.y0, bench.y1).eq(Cat(total.sums)))
        return bench


class Rounds(Gadget):
    """Into the second round of Keccak, from a state that is zero but for one secret lane."""

    name = "rounds"
    ports = ports({}, {"random": True})

    def gateware(self):
        bench = Bench(36 + len(keccak_round()) + 16, WIDTH, WIDTH, 1)
        bench.submodules.lanes = lanes = Lanes(bench.fresh, [0, 0])
        script = {place: Instruction(destination=STATE + place) for place in range(25)}
        for share, (place, value) in enumerate(((27, bench.x0), (31, bench.x1))):
            bench.sync += If(bench.at[place], lanes.word.eq(value)).Elif(
                bench.at[place + 2], lanes.word.eq(0)
            )
            script[place] = Instruction(a=STATE, put=1 << share, destination=STATE)
        for place, step in script.items():
            bench.comb += If(bench.at[place], lanes.issue.eq(1), lanes.instruction.eq(step.encoded()))
        bench.comb += [lanes.permute.eq(bench.at[35]), Cat(bench.y0, bench.y1).eq(Cat(lanes.bit_out))]
        return bench


def test_the_interval_test_is_right_at_every_edge():
    edges = [(0, 1), (0, Q), (Q, 5), (Q - 1, 0), (833, 2497), (2497, 833), (7, 7)]
    cases = [(x % Q, *edge) for edge in edges for bound in edge for x in (bound - 1, bound, bound + 1)] * 12
    inputs = [dict(zip(("x", "low", "high"), case, strict=True)) for case in cases]
    found = [each.outputs["y"] for each in run(Interval(), inputs=inputs, seed=1, jobs=1).results]
    assert found == [low <= x < high if low <= high else not high <= x < low for x, low, high in cases]


@pytest.mark.slow
def test_the_weighted_sum_is_binomial():
    results = run(Binomial(), inputs=[{"x": x} for x in range(16)] * 8, seed=1, jobs=1).results
    expected = [((x & 3).bit_count() - (x >> 2).bit_count()) % Q for x in range(16)]
    assert [each.outputs["y"] for each in results] == expected * 8


@pytest.mark.slow
@pytest.mark.parametrize("gadget", [Interval, Binomial, Rounds])
@pytest.mark.parametrize("generator", [True, False])
def test_no_probe_sees_the_secret_unless_the_generator_is_off(gadget, generator):
    verdict = locate(gadget(), tests="probing", generator=generator, seed=1, jobs=1).verdict
    assert verdict.finding == ("none" if generator else "found")
