from migen import Signal

from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.parts import Logic, Store, index_bits


class AddressTable(Logic):
    """Gives the `slot` of the register file that holds a register, from the cycle after `look`."""

    def __init__(self, config: Config) -> None:
        bits = index_bits(config.registers)
        self.look = Signal()
        self.entry = Signal(bits)
        self.assign = Signal()
        self.assigned_entry = Signal(bits)
        self.assigned_slot = Signal(bits)
        self.submodules.slots = Store("address_table", bits, config.registers, list(range(config.registers)))

        # # #

        self.slot = self.slots.read_row(self.look, self.entry)
        self.slots.write(self.assign, self.assigned_entry, self.assigned_slot)
