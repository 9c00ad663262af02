from migen import Cat, If, Mux, Signal

from sidelab.gateware.curve import isa
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.key_unit import KeyUnit
from sidelab.gateware.curve.parts import Logic, Store, Value, control, index_bits, register


class Sequencer(Logic):
    """The code memory, and control flow. An instruction takes one cycle, a taken branch too, unless held."""

    def __init__(self, config: Config, key: KeyUnit) -> None:
        self.start = Signal()
        self.entry = Signal(index_bits(config.code_words))
        self.hold = Signal()
        self.value_is_zero = Signal()
        self.running = control("running")
        self.flags = control("flags", 2)
        self.submodules.code = Store("code", isa.INSTRUCTION_BITS, config.code_words)

        # # #

        self.issue = self.wire(self.running & ~self.hold)
        pc = register("pc", len(self.entry))
        next_pc = Signal(len(self.entry), name_override="sequencer1")  # See `stable_names`.
        fetch = self.wire(self.start | self.issue)
        self.instruction = self.code.read_row(fetch, next_pc)
        self._decoded = self._decode()
        self.sync += [
            If(fetch, pc.eq(next_pc)),
            If(self.start, self.running.eq(1)).Elif(self.issues("HALT"), self.running.eq(0)),
        ]

        # Tests and flags.
        zero, counter = register("zero"), register("counter", isa.COUNTER_BITS)
        (flag,), (digit,), (count,) = self.operands("TST"), self.operands("CMPD"), self.operands("SETC")
        testable = self.wire(Cat(self.flags, ~self.value_is_zero, key.started, ~key.exhausted, key.digit[-1]))
        chosen = self.wire(Cat(flag == number for number in isa.Flag))
        self.comb += key.advance.eq(self.issues("NEXTD"))
        self.sync += [
            If(self.issues("NEXTD"), zero.eq(key.exhausted)),
            If(self.issues("CMPD"), zero.eq(key.digit == digit)),
            If(self.issues("TST"), zero.eq((testable & chosen) == 0)),
            If(self.issues("SET"), self.flags.eq(self.flags | chosen)),
            If(self.issues("CLR"), self.flags.eq(self.flags & ~chosen)),
            If(self.start, self.flags.eq(0)),
            If(self.issues("SETC"), counter.eq(count)),
            If(self.issues("LOOP"), counter.eq(counter - 1)),
        ]

        # Branches and the call stack.
        stack = [register(f"stack{depth}", len(pc)) for depth in range(isa.CALL_DEPTH)]
        following = self.wire(pc + 1, len(pc))
        taken = (
            self.holds("CALL", "JMP")
            | (self.holds("BZ") & zero)
            | (self.holds("BNZ") & ~zero)
            | (self.holds("LOOP") & (counter != 1))
        )
        (target,) = self.operands("JMP")
        onward = Mux(self.wire(taken), target, Mux(self.holds("RET"), stack[0], following))
        self.comb += next_pc.eq(Mux(self.running, onward, self.entry))
        self.sync += [
            If(self.issues("CALL"), Cat(stack).eq(Cat(following, stack[:-1]))),
            If(self.issues("RET"), Cat(stack[:-1]).eq(Cat(stack[1:]))),
        ]

    def holds(self, *names: str) -> Value:
        """Whether the current instruction is one of these."""
        return Cat(self._decoded[name] for name in names) != 0

    def _decode(self) -> dict[str, Signal]:
        """No comprehension: see `stable_names`."""
        decoded = {}
        for name, form in isa.INSTRUCTIONS.items():
            decoded[name] = self.wire(self.instruction[-len(form.prefix) :] == int(form.prefix, 2))
        return decoded

    def issues(self, name: str) -> Value:
        return self.issue & self._decoded[name]

    def operands(self, name: str) -> list[Value]:
        return [self.instruction[at] for at in isa.INSTRUCTIONS[name].operand_slices()]
