"""Addresses and rates that gateware, firmware and the host agree on."""

from typing import NamedTuple

CPUS = ("minimal", "lite", "standard")
RAM_BASE = 0x1000_0000
#: A ChipWhisperer's default clock, and SimpleSerial 2.1's rate: 32 cycles a bit.
CLOCK_HZ = 7_372_800
BAUD_RATE = 230_400
CONTROL_ADDRESSES = range(0xF000_0000, 0xF001_0000)


class AddressMap(NamedTuple):
    """For a program that was linked for another chip."""

    #: The addresses that the RAM answers to, in its order.
    windows: tuple[range, ...]
    reset: int


def core_base(index: int) -> int:
    """The byte address of the accelerator at `index`, in the range that no cache holds."""
    return 0x8000_0000 + (index << 24)


def core_interrupt(index: int) -> int:
    """The processor's interrupt line for the accelerator at `index`, above those that LiteX hands out."""
    return 8 + index
