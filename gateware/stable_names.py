"""Names for the signals of the SoC that Migen would name differently on each Python.

Migen guesses a name from the bytecode that makes the signal, and Pythons differ in comprehensions and in
assignments to two variables. Names decide the order of the Verilog, and so its hash and its netlist.
The odd ones here are Python 3.11's, with which runs have been stored.
"""

from litex.soc.interconnect import wishbone
from migen import Module
from migen.genlib.cdc import MultiReg


def name_bus(bus: wishbone.Interface, prefix: str) -> None:
    for field, *_ in bus.layout:
        getattr(bus, field).name_override = f"{prefix}_{field}"


def name_selection(decoder: wishbone.Decoder) -> None:
    """The decoder keeps neither signal as an attribute, and its one clocked statement joins them."""
    (registering,) = decoder._fragment.sync["sys"]
    registering.l.name_override, registering.r.name_override = "soc_slaves", "soc_master"


class NamedSynchronizer:
    """Lowers the UART's `MultiReg`."""

    @staticmethod
    def lower(special: MultiReg) -> Module:
        lowered = MultiReg.lower(special)
        for stage, register in enumerate(lowered.regs):
            register.name_override = f"simulated_soc_regs{stage}"
        return lowered
