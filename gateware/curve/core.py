"""The curve accelerator of Tisserand, "Hardware Accelerators for ECC and HECC" (2015)."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

from migen import Cat, If, Mux, Replicate, Signal, log2_int

from sidelab.gateware.accelerator import FIRST_REGISTER, Accelerator
from sidelab.gateware.curve import isa
from sidelab.gateware.curve.adder import Adder
from sidelab.gateware.curve.address_table import AddressTable
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.isa import Bus
from sidelab.gateware.curve.key_unit import KeyUnit
from sidelab.gateware.curve.multiplier import Multiplier
from sidelab.gateware.curve.parts import Logic, Store, Transfer, Value, index_bits, masked, register
from sidelab.gateware.curve.sequencer import Sequencer
from sidelab.gateware.curve.trivium import Trivium
from sidelab.gateware.curve.unit import Buses, Unit
from sidelab.gateware.curve.wide_units import Inverter, Squarer


class CurveCore(Accelerator, Logic):
    """Runs field programs on a register file and functional units. Takes the arguments of `Config`.

    LAUNCH streams two registers to a unit and WRITE streams a result back, a word a cycle each and at the
    same time. Neither waits for its stream to end: a later stream follows a few words behind an earlier
    one, so a result can be read while it is still being written.
    """

    def __init__(self, **arguments: Any) -> None:
        self.config = config = Config(**arguments)
        word_address_bits = index_bits(config.words)
        super().__init__(config.word_bits + word_address_bits + index_bits(config.registers))
        self.submodules.key = key = KeyUnit(config)
        self.submodules.sequencer = sequencer = Sequencer(config, key)
        self.submodules.table = AddressTable(config)
        self.submodules.file = Store("registers", config.word_bits, config.registers << word_address_bits)
        self.submodules.modulus = Store("modulus", config.word_bits * config.lanes, config.groups + 1)

        # # #

        self.launch, self.store = self.wire(sequencer.issues("LAUNCH")), self.wire(sequencer.issues("WRITE"))
        launched, stored = sequencer.operands("LAUNCH")[0], sequencer.operands("WRITE")[0]
        self.submodules.reading = Transfer("read", config.words, self.launch, launched)
        self.submodules.writing = Transfer("write", config.words, self.store, stored)
        self.storing = self.delayed("store_valid", self.writing.active, reset=True)

        self._look_up()
        buses = self._read_operands()
        self.units: list[Unit] = [Adder(config, buses)]
        self.units += [
            Multiplier(name, number, config, buses)
            for name, number in config.units.items()
            if number >= isa.FIRST_MULTIPLIER
        ]
        self.units += [Squarer(config, buses)] if config.binary else []
        self.units += [Inverter(config, buses)] if config.inverter else []
        self.submodules += self.units
        self._write_back()
        if config.randomized:
            self._randomize()
        self._interlock()
        self._serve_bus(buses.a)

    def _at(self, address: Bus) -> Value:
        if address < Bus.DATA:
            return self.address == address
        bits = log2_int(Bus.CODE) if address == Bus.CODE else isa.WINDOW_BITS
        return self.address[bits:] == address >> bits

    def _of_unit(self, number: Value, signal: Callable[[Unit], Value]) -> Value:
        return self.wire(reduce(or_, (masked(signal(unit), number == unit.number) for unit in self.units)))

    def _look_up(self) -> None:
        """The table has one port: READ looks up its first register, and LAUNCH the second."""
        sequencer, table = self.sequencer, self.table
        first, second = sequencer.operands("READ")
        reads = self.wire(sequencer.issues("READ"))
        pending = self.delayed("second_operand", second, reads)
        operand = self.wire(
            Mux(sequencer.holds("READ"), first, Mux(sequencer.holds("WRITE"), second, pending))
        )
        entry, slot = sequencer.operands("SETADDR")
        self.comb += [
            table.look.eq(reads | self.launch | self.store | (self.write & self._at(Bus.SELECT))),
            table.entry.eq(Mux(self.busy, operand ^ masked(self.key.index, operand[-1]), self.write_data)),
            table.assign.eq(sequencer.issues("SETADDR")),
            table.assigned_entry.eq(entry),
            table.assigned_slot.eq(slot),
        ]
        self.first_slot = self.delayed("first_slot", table.slot, self.delayed("looked_up", reads, reset=True))

    def _host_row(self) -> Value:
        """Where the processor's word of the selected register lies."""
        low = log2_int(self.config.word_bits // 32)
        return Cat(self.address[low : low + len(self.reading.word)], self.table.slot)

    def _read_operands(self) -> Buses:
        reading = self.reading
        slot_a, slot_b = (
            self.wire(Mux(reading.first, slot, self.delayed(name, slot, reading.first)))
            for name, slot in (("read_slot_a", self.first_slot), ("read_slot_b", self.table.slot))
        )
        row_a = Mux(self.busy, Cat(reading.word, slot_a), self._host_row())
        launched, mode = self.sequencer.operands("LAUNCH")
        return Buses(
            running=self.busy,
            launch=self.launch,
            launched=launched,
            reading=reading,
            valid=self.delayed("operand_valid", reading.active, reset=True),
            unit=self.delayed("operand_unit", reading.unit),
            mode=self.delayed("operand_mode", self.delayed("read_mode", mode, self.launch)),
            word=self.delayed("operand_word", reading.word),
            a=self.file.read_row(reading.active | (self.read & self._at(Bus.DATA)), row_a),
            b=self.file.read_row(reading.active, Cat(reading.word, slot_b)),
            writing=self.writing,
            modulus=self.modulus,
        )

    def _write_back(self) -> None:
        writing, width = self.writing, self.config.word_bits
        first = self.delayed("store_first", writing.first)
        row = Cat(
            self.delayed("store_word", writing.word),
            self.delayed("store_slot", self.table.slot, writing.first),
        )
        value = self._of_unit(self.delayed("store_unit", writing.unit), lambda unit: unit.result)
        if not self.config.binary:
            value = self._reduced(value, first)

        nonzero = register("store_nonzero")
        self.sync += If(self.storing, nonzero.eq((nonzero & ~first) | (value != 0)))
        self.comb += [
            self.sequencer.value_is_zero.eq(~nonzero),
            self.commit.eq(self.storing),
            self.commit_data.eq(Cat(value, row)),
        ]

        parts = width // 32
        host_writes = self.write & self._at(Bus.DATA)
        self.file.write_parts(
            Cat(self.storing | (host_writes & ((self.address & parts - 1) == part)) for part in range(parts)),
            Mux(self.busy, row, self._host_row()),
            Mux(self.busy, value, Replicate(self.write_data, parts)),
        )

    def _reduced(self, result: Value, first: Value) -> Value:
        """Adds -p, 0 or p to a unit's result, in the same time for each."""
        writing, width = self.writing, self.config.word_bits
        verdict = self._of_unit(writing.unit, lambda unit: Cat(unit.too_large, unit.negative))
        subtract = self.delayed("store_subtract", verdict[0], writing.first)
        correct = self.delayed("store_correct", verdict != 0, writing.first)
        modulus = self.modulus.read(writing.active, writing.word, width)
        correction = self.wire(masked(modulus ^ Replicate(subtract, width), correct))
        carry = register("store_carry")
        total = self.wire(result + correction + self.wire(Mux(first, subtract, carry)), width + 1)
        self.sync += If(self.storing, carry.eq(total[width]))
        return total[:width]

    def _randomize(self) -> None:
        self.submodules.generator = generator = Trivium(len(self.table.choice))
        moves = self.writing.first if self.config.random_addresses else 0
        self.comb += [
            generator.load.eq(self.write & self._at(Bus.SEED)),
            generator.word.eq(self.write_data),
            generator.advance.eq(self.key.tosses | moves),
            self.key.coin.eq(generator.bits[0]),
            self.table.choice.eq(generator.bits),
            self.table.overwritten.eq(self.store),
        ]

    def _interlock(self) -> None:
        sequencer = self.sequencer
        launched, stored, awaited = (
            self._of_unit(sequencer.operands(name)[0], lambda unit: unit.busy)
            for name in ("LAUNCH", "WRITE", "WAIT")
        )
        # A stream must start two cycles after the one that writes its register.
        cannot_launch = launched | ~self.reading.free | self.writing.first
        self.comb += sequencer.hold.eq(
            (sequencer.holds("LAUNCH") & cannot_launch)
            | (sequencer.holds("WRITE") & (stored | ~self.writing.free))
            | (sequencer.holds("WAIT") & awaited)
            | (sequencer.holds("TST", "HALT", "SETADDR") & (self.writing.active | self.storing))
            | (sequencer.holds("HALT") & self.reading.active)
            | ~self.key.ready
        )

    def _serve_bus(self, operand: Signal) -> None:
        sequencer, word = self.sequencer, self.address[: isa.WINDOW_BITS]
        sequencer.code.write(
            self.write & self._at(Bus.CODE), self.address, self.write_data[: isa.INSTRUCTION_BITS]
        )
        self.modulus.write(self.write & self._at(Bus.MODULUS), word, self.write_data)
        self.comb += [
            self.key.write.eq(self.write & self._at(Bus.KEY)),
            self.key.word.eq(word),
            self.key.rewind.eq(self.write & self._at(Bus.KEY_LENGTH)),
            self.key.data.eq(self.write_data),
        ]

        asked = self.delayed("data_asked", self.read & self._at(Bus.DATA))
        data = self.file.part_of(operand, self.read, word, 32)
        self.comb += [
            self.busy.eq(sequencer.running),
            self.stall.eq(self.busy & (self.address >= FIRST_REGISTER)),
            sequencer.start.eq(self.write & self._at(Bus.START)),
            sequencer.entry.eq(self.write_data),
            self.read_data.eq(Mux(asked, data, sequencer.flags)),
        ]
