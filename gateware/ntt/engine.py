"""Banks, sequencer, twiddles and butterflies, wired together. A bus or a DMA unit goes on top."""

from collections.abc import Sequence

from migen import C, Cat, Mux, Signal

from sidelab.gateware.ntt.arithmetic import Logic, Moduli, Value, any_of, gated
from sidelab.gateware.ntt.banks import Access, Banks
from sidelab.gateware.ntt.butterfly import BUTTERFLY_LATENCY, Butterfly, Operands
from sidelab.gateware.ntt.ring import Ring
from sidelab.gateware.ntt.sequencer import MAX_MODULI, MAX_SLOTS, Sequencer
from sidelab.gateware.ntt.twiddles import Twiddles, twiddle_latency

BUTTERFLIES = (1, 2, 4, 8, 16, 32)


def drain_cycles(butterflies: int) -> int:
    """Cycles from the issue of a row to the write of its result, which also separate two passes."""
    return twiddle_latency(butterflies.bit_length() - 1) + 1 + BUTTERFLY_LATENCY


class Engine(Logic):
    """Computes on `slots` stored polynomials, modulo whichever of `rings` a command names.

    A round of a transform takes points / (2 × butterflies) cycles, and any other pass twice that, each
    followed by `drain_cycles`. No duration depends on data. Commands go to `sequencer`.

    While it is idle, `load` stores `load_data` as coefficient `index` of `slot`, and `fetch` gives that
    coefficient as `fetch_data` a cycle later. With `reverse`, the index within its part is bit-reversed.
    """

    def __init__(self, rings: Sequence[Ring], butterflies: int, slots: int, masked: bool = False) -> None:
        super().__init__("engine")
        if butterflies not in BUTTERFLIES:
            raise ValueError(
                f"butterflies must be a power of two from 1 to {BUTTERFLIES[-1]}, not {butterflies}"
            )
        if not 1 <= slots <= MAX_SLOTS or not 1 <= len(rings) <= MAX_MODULI:
            raise ValueError(f"the core takes 1 to {MAX_SLOTS} slots and 1 to {MAX_MODULI} moduli")
        ring = rings[0]
        lane_bits = butterflies.bit_length() - 1
        drain = drain_cycles(butterflies)
        self.submodules.sequencer = mode = Sequencer(ring, lane_bits, slots, len(rings), drain)
        self.submodules.moduli = moduli = Moduli(rings, mode.modulus)
        self.submodules.twiddles = Twiddles(moduli, mode, lane_bits)
        self.width = width = moduli.width

        self.load = Signal()
        self.fetch = Signal()
        self.reverse = Signal()
        self.slot = Signal(max=max(2, slots))
        self.index = Signal(max=ring.n)
        self.load_data = Signal(width)
        self.fetch_data = Signal(width)

        # # #

        # Bit reversal is only wiring.
        odd, position = list(self.index)[: ring.incomplete], list(self.index)[ring.incomplete :]
        placed = self.wire("placed", Mux(self.reverse, Cat(position[::-1]), Cat(position)))
        host_part, host_row = Cat(*odd, self.slot), placed[lane_bits:]
        host_lanes = self.wire(
            "lanes", Cat(placed & (butterflies - 1) == lane for lane in range(butterflies))
        )

        # A transform reads both rows at once and writes them an odd number of cycles later, when the
        # reads have moved to the other two banks. Other passes use each port at its own age modulo 4.
        valid = self.delays("valid", mode.issuing, drain, reset=True)
        rows = self.delays("row", mode.row, drain)
        y_age = drain - BUTTERFLY_LATENCY - 1
        w_age, x_age = y_age - 1, y_age + 2
        x_results, y_results = (self.signal(f"{name}_results", butterflies * width) for name in "xy")
        all_lanes = C((1 << butterflies) - 1, butterflies)
        self.writes = x_write, _ = [
            Access(
                valid[drain] | self.load,
                Mux(mode.busy, mode.destination, host_part),
                Mux(mode.busy, rows[drain], host_row),
                self.wire("stored", Mux(mode.busy, x_results, Cat([self.load_data] * butterflies))),
                Mux(mode.busy, all_lanes, host_lanes),
            ),
            Access(
                valid[drain] & mode.transform,
                mode.destination,
                rows[drain] | mode.partner,
                y_results,
                all_lanes,
            ),
        ]
        ports = {
            "w": Access(
                valid[w_age] & mode.uses_w | self.fetch,
                Mux(mode.busy, mode.w, host_part),
                Mux(mode.busy, rows[w_age], host_row),
            ),
            "y": Access(valid[y_age], mode.y, rows[y_age] | mode.partner),
            "x": Access(
                Mux(mode.transform, valid[y_age], valid[x_age]) & mode.uses_x,
                mode.x,
                Mux(mode.transform, rows[y_age], rows[x_age]),
            ),
            "x_result": x_write,
            "y_result": self.writes[1],
        }
        self.submodules.banks = Banks(mode.parts, ring.points >> lane_bits, butterflies, width, ports, masked)
        x, y, w = (
            [self.banks.read_data[name][lane * width : (lane + 1) * width] for lane in range(butterflies)]
            for name in "xyw"
        )
        fetched = self.register("fetched_lane", gated(self.fetch, host_lanes))
        self.comb += self.fetch_data.eq(
            any_of([gated(fetched[lane], w[lane]) for lane in range(butterflies)])
        )

        # Rounds within a pair of rows rotate its indices, which brings the next round's partners to one
        # lane. After the last of them, every coefficient is back in its place.
        short = mode.transform & (mode.distance <= lane_bits)
        pair = x + y
        inputs = self._either("input", short & mode.inverse, pair[0::2] + pair[1::2], pair)
        lanes = []
        for lane, twiddle in enumerate(self.twiddles.factors):
            # Neighbouring positions hold the values at opposite points.
            odd_position = (lane & 1) if lane_bits else rows[drain - 1][0]
            negate = mode.subtract | mode.twist & odd_position
            operands = Operands(inputs[lane], inputs[butterflies + lane], w[lane], twiddle, negate)
            lanes.append(Butterfly(f"butterfly{lane}", moduli, mode, operands))
        self.submodules += lanes
        results = [lane.x_result for lane in lanes] + [lane.y_result for lane in lanes]
        interleaved = [result for lane in lanes for result in (lane.x_result, lane.y_result)]
        self.comb += Cat(x_results, y_results).eq(
            Cat(self._either("output", short & ~mode.inverse, interleaved, results))
        )

    @property
    def memory_bits(self) -> int:
        return self.banks.bits + self.twiddles.bits

    def _either(self, name: str, choice: Value, chosen: list[Value], otherwise: list[Value]) -> list[Value]:
        return [
            first if first is second else self.wire(f"{name}{i}", Mux(choice, first, second))
            for i, (first, second) in enumerate(zip(chosen, otherwise, strict=True))
        ]
