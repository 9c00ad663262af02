"""From Boolean shares to arithmetic ones modulo q, and back to a Boolean answer."""

from migen import C, Cat, If, Mux, Signal

from sidelab.gateware.ntt.arithmetic import Modular, Moduli, Value, gated

#: A mask modulo q is the high part of q times so many random bits, which is uniform to within q / 2^32.
UNIFORM_BITS = 32


class WeightedSum(Modular):
    """Arithmetic shares of a sum of Boolean-shared bits, each times a public weight. One bit a cycle.

    With x = w b0 - r, the shares of w (b0 ^ b1) are (x, r) if b1 is 0, and otherwise (w - x, -r).
    The sum restarts after each cycle without `going_on`.
    `sums` are zero but for one cycle, LATENCY cycles after the `last` bit. `fresh` is used in every cycle,
    from the one before the first bit.
    """

    LATENCY = 3

    def __init__(
        self, moduli: Moduli, bit: list[Value], weight: Value, going_on: Value, fresh: Value, last: Value
    ) -> None:
        super().__init__("weighted", moduli)
        scaled = self.wire("scaled", fresh * moduli.q, UNIFORM_BITS + moduli.width)
        mask = self.register("mask", scaled[UNIFORM_BITS:])
        hidden = self.register("hidden", self.subtract("hiding", gated(bit[0], weight), mask))
        kept, flip = self.register("kept", mask), self.register("flip", bit[1])
        flipped = (
            self.subtract("flipped0", self.register("weight", weight), hidden),
            self.subtract("flipped1", C(0, moduli.width), kept),
        )
        ending = self.delays("last", last, 2)[-1]
        keeping = self.delays("going_on", going_on, 2)[-1]
        self.sums = []
        for share, straight in enumerate((hidden, kept)):
            term = self.register(f"term{share}", Mux(flip, flipped[share], straight))
            partial = self.signal(f"partial{share}", moduli.width, reset_less=True)
            total = self.add(f"total{share}", partial, term)
            self.sync += partial.eq(gated(keeping, total))
            self.sums.append(self.register(f"sum{share}", gated(ending, total)))


class IntervalTest(Modular):
    """Boolean shares of whether x0 + x1 mod q lies from `low` up to, but without, `high`, going round q.

    That is [x0 < low] ^ [x0 < high] ^ [high < low] ^ carry(low) ^ carry(high), where carry(t) says whether
    (x0 - t mod q) + x1 reaches q. The caller gives [high < low] as `invert`. The two carries ripple by turns
    through one domain-oriented AND, so that no gate sees two steps of one of them in a row.

    `value` is x0 in the cycle of `load[0]`, and x1 in the later one of `load[1]`. `result` holds from
    `cycles` after that. The two bits of `fresh` are used in every cycle until then, from `load[0]` on.
    """

    def __init__(
        self,
        moduli: Moduli,
        value: Value,
        load: list[Value],
        bounds: list[Value],
        invert: Value,
        fresh: Value,
    ) -> None:
        super().__init__("interval", moduli)
        width = moduli.width
        self.cycles = 2 * width + 3

        signed = [self.wire(f"signed{i}", value - bound, width + 1) for i, bound in enumerate(bounds)]
        moved = [self._lifted(f"moved{i}", each) for i, each in enumerate(signed)]
        raised = self.wire("raised", value + ((1 << width) - moduli.q), width)
        below = self.signal("below", reset_less=True)
        self.sync += If(load[0], below.eq(signed[0][width] ^ signed[1][width] ^ invert))

        left = self.signal("left", self.cycles.bit_length())
        shifting, self.done = self.signal("shifting"), self.signal("done")
        self.sync += [
            If(load[1], left.eq(self.cycles - 2)).Elif(left != 0, left.eq(left - 1)),
            shifting.eq(load[1] | (left > 2)),
            self.done.eq(left == 1),
        ]
        bits = []
        for share, pair in enumerate((moved, [raised, raised])):
            queue = self.signal(f"queue{share}", 2 * width, reset_less=True)
            by_turns = Cat(each[i] for i in range(width) for each in pair)
            self.sync += queue.eq(Mux(load[share], by_turns, Mux(shifting, queue[1:], queue)))
            bits.append(self.wire(f"bit{share}", shifting & queue[0]))

        # The next carry is x ^ (x ^ y) & (x ^ carry). Zeros for x and y clear it.
        carry = [Signal() for _ in range(2)]
        x = self.register("x", bits[0])
        differ = [self.register(f"differ{share}", bits[share] ^ fresh[0]) for share in range(2)]
        other = [self.register("other0", carry[0] ^ bits[0]), self.register("other1", carry[1])]
        self.result = [self.signal(f"result{share}", reset_less=True) for share in range(2)]
        for share in range(2):
            own = differ[share] & other[share]
            inner = self.register(f"inner{share}", own if share else own ^ x)
            cross = self.register(f"cross{share}", differ[share] & other[1 - share] ^ fresh[1])
            self.comb += carry[share].eq(inner ^ cross)
            both = carry[share] ^ other[share]
            self.sync += If(self.done, self.result[share].eq(both if share else both ^ below))
