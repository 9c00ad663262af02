from migen import Array, If, Mux, Signal

from sidelab.gateware.curve.config import SPARE_SLOTS, Config
from sidelab.gateware.curve.parts import Logic, Store, index_bits


class AddressTable(Logic):
    """Gives the `slot` of the register file that holds a register, from the cycle after `look`.

    With random addresses, a register that is `overwritten` trades its slot for the spare that `choice` names.
    """

    def __init__(self, config: Config) -> None:
        bits = index_bits(config.registers)
        self.look = Signal()
        self.entry = Signal(bits)
        self.overwritten = Signal()
        self.choice = Signal(index_bits(SPARE_SLOTS))
        self.assign = Signal()
        self.assigned_entry = Signal(bits)
        self.assigned_slot = Signal(bits)
        self.submodules.slots = Store("address_table", bits, config.registers, list(range(config.registers)))

        # # #

        stored = self.slots.read_row(self.look, self.entry)
        if not config.random_addresses:
            self.slot = stored
            self.slots.write(self.assign, self.assigned_entry, self.assigned_slot)
            return

        spares = Array(
            Signal(bits, name_override=f"spare_slot{number}", reset=config.usable_registers + number)
            for number in range(SPARE_SLOTS)
        )
        moving = self.delayed("moving", self.overwritten, reset=True)
        entry = self.delayed("looked_entry", self.entry, self.look)
        # A look-up in the cycle of a move still reads the old slot from the memory.
        stale = self.delayed("stale_slot", moving & (self.entry == entry), self.look)
        spare = self.wire(spares[self.choice])
        current = self.wire(Mux(stale, self.delayed("moved_slot", spare, moving), stored))
        self.slot = self.wire(Mux(moving, spare, current))
        self.sync += If(moving, spares[self.choice].eq(current))
        self.slots.write(
            self.assign | moving,
            Mux(moving, entry, self.assigned_entry),
            Mux(moving, spare, self.assigned_slot),
        )
