from functools import reduce
from operator import add, xor

from migen import C, Cat, If, Mux, log2_int, wrap

from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.parts import Store, Value, control, index_bits, masked, register
from sidelab.gateware.curve.unit import Buses, Unit


class Multiplier(Unit):
    """Montgomery's a·b/R, by finely integrated operand scanning, in `Config.latency` cycles for any data.

    For each word b[i], a *row* computes t ← (t + a·b[i] + q·p) / 2^w. Its *head* step finds the q that
    clears the low word, and each *body* step takes one group of `lanes` words. Steps pass three stages:
    read the operands; u = t + a·b[i]; u + q·p + carry. With one block, the last two take turns on it.

    If a < p, then t < 2p throughout, for any b. In a binary field the same steps run without carries.

    A balanced multiplier never rests while a program runs: it repeats its last product, and stores nothing.
    """

    def __init__(self, name: str, number: int, config: Config, buses: Buses) -> None:
        super().__init__(name, number, buses)
        self.name, self.config = name, config
        width, groups = config.word_bits, config.groups
        group_bits = width * config.lanes
        self.submodules.a = Store(f"{name}_a", group_bits, groups, init=[0] * groups)
        self.submodules.b = Store(f"{name}_b", width, config.words)
        self.submodules.t = Store(f"{name}_t", group_bits, groups)
        u = register(f"{name}_u", group_bits + width + 1)
        q = register(f"{name}_q", width)
        carry = register(f"{name}_carry", width + 1)
        overflow = register(f"{name}_overflow")

        # # #

        self.a.write(self.fed, buses.word, buses.a)
        self.b.write(self.fed, buses.word, buses.b)

        # Every stage advances on `step`. The last one does its work on `settle`.
        step = settle = working = self.wire(self.busy | buses.running) if config.balanced else self.busy
        if config.blocks == 1:
            turn = control(f"{name}_turn")
            self.sync += turn.eq(working & ~turn & ~self.launch)
            step = wrap(self.wire(working & turn))  # Unnamed on every Python: see `stable_names`.
            settle = self.wire(working & ~turn)

        # Read the operands.
        head, body, group, row, wanted = self._steps(self.fed & (buses.word == config.starting_word), step)
        reading = self.wire(step & (head | body))
        a = self.a.read_row(reading, group)
        b = self.b.read_row(step & head, row)
        fetched = buses.writing.word
        t = self.t.read_row(
            self.fetch | (reading & (row != 0)), Mux(self.fetch, fetched >> log2_int(config.lanes), group)
        )
        self.comb += self.result.eq(self.t.part_of(t, self.fetch, fetched, width))
        stage = {"head": head, "body": body, "group": group, "last_row": row == config.words - 1}
        stage |= {"wanted": wanted} if config.balanced else {}
        stage1 = self._staged(1, step, **stage, first_row=row == 0)
        stage2 = self._staged(2, step, **{key: stage1[key] for key in stage})

        # The two products. The modulus memory keeps the Montgomery factor after the modulus.
        multiplying = self.wire(step & (stage1["head"] | stage1["body"]))
        p = buses.modulus.read_row(multiplying, Mux(stage1["head"], groups, stage1["group"]))
        factor = self.wire(Mux(stage2["head"], u[:width], q))
        if config.blocks == 1:
            product = reduction = self.wire(
                self._product(self.wire(Mux(turn, a, p)), self.wire(Mux(turn, b, factor))), 2 * width
            )
        else:
            product, reduction = self._product(a, b), self.wire(self._product(p, factor), group_bits + width)
        whole_t = Cat(t, overflow & (stage1["group"] == groups - 1))
        self.sync += If(
            multiplying, u.eq(self._sum(product, self.wire(masked(whole_t, ~stage1["first_row"]))))
        )
        total = self.wire(self._sum(u, reduction, carry), len(u))
        accumulating = self.wire(settle & stage2["body"])
        self.sync += [
            If(settle & stage2["head"], q.eq(reduction[:width]), carry.eq(0)),
            If(accumulating, carry.eq(total[group_bits:])),
        ]

        # Dividing by 2^w puts each group of t one step behind, and the last one after the body.
        stage3 = self._staged(3, step, **{key: stage2[key] for key in stage if key != "head"})
        shifted = Mux(stage2["body"], total[:width], carry[:width])
        if config.lanes > 1:
            shifted = Cat(
                self.delayed(f"{name}_rest", total[width:group_bits], accumulating), self.wire(shifted)
            )
        shifted = self.wire(shifted)
        storing = self.wire(settle & stage3["body"] & stage3.get("wanted", 1))
        self.t.write(storing, stage3["group"], shifted)
        row_ends = self.wire(storing & ~stage2["body"])
        self.sync += If(row_ends, overflow.eq(carry[width]))
        self.comb += self.finish.eq(row_ends & stage3["last_row"])
        self.sync += If(self.finish, stage3["body"].eq(0))

        if not config.binary:
            borrow = register(f"{name}_borrow")
            earlier_p = self.delayed(f"{name}_earlier_p", p, accumulating)
            borrowed = self.wire(borrow & (stage3["group"] != 0))
            self.sync += If(storing, borrow.eq(self.wire(shifted - earlier_p - borrowed, group_bits + 1)[-1]))
            self.comb += self.too_large.eq(overflow | ~borrow)

    def _steps(self, start: Value, step: Value) -> tuple[Value, ...]:
        """Returns whether the step is a head, or a body; its group and row; and whether it was asked for."""
        config = self.config
        head, active = control(f"{self.name}_head"), control(f"{self.name}_active")
        group = control(f"{self.name}_group", index_bits(config.row_steps - 1))
        row = control(f"{self.name}_row", index_bits(config.words))
        last_row = self.wire(row == config.words - 1)
        stepping = 1 if config.balanced else active
        ends = last_row & (group == config.groups - 1)
        first_step = [head.eq(1), group.eq(0), row.eq(0)]
        next_step = (
            If(head, head.eq(0))
            .Elif(ends, active.eq(0), *(first_step if config.balanced else []))
            .Elif(group == config.row_steps - 2, head.eq(1), group.eq(0), row.eq(row + 1))
            .Else(group.eq(group + 1))
        )
        self.sync += If(start, active.eq(1), *first_step).Elif(step & stepping, next_step)
        return head, self.wire(~head & (group <= config.groups - 1) & stepping), group, row, active

    def _staged(self, stage: int, step: Value, **values: Value) -> dict[str, Value]:
        return {
            key: self.delayed(f"{self.name}_{key}{stage}", value, step, reset=True)
            for key, value in values.items()
        }

    def _product(self, a: Value, b: Value) -> Value:
        if not self.config.binary:
            return a * b
        rows = [
            Cat(C(0, shift), masked(a, b[shift])) if shift else masked(a, b[0]) for shift in range(len(b))
        ]
        return self.wire(reduce(xor, rows), len(a) + len(b))

    def _sum(self, *terms: Value) -> Value:
        return reduce(xor if self.config.binary else add, terms)
