"""NewAE's microcontroller targets: how each is flashed and reset. Pins and times are its tutorials'."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Chip:
    title: str
    #: The class in the package's `programmers`, if it has one for the chip.
    programmer: str | None = None
    #: The addresses of its flash memory in a hex file.
    flash: range = range(0)
    reset_pin: str = "nrst"
    #: How long the pin is held low, and how long the chip then takes to start.
    reset_s: float = 0.05


def _stm32(title: str, kibibytes: int = 2048) -> Chip:
    return Chip(title, "STM32FProgrammer", range(0x0800_0000, 0x0800_0000 + (kibibytes << 10)))


_XMEGA = Chip("XMEGA128D4", "XMEGAProgrammer", range(136 << 10), "pdic", 0.1)
_SAM4S = Chip("SAM4S2A", "SAM4SProgrammer", range(0x40_0000, 0x42_0000), reset_s=0.25)
_AVR = Chip("ATmega328P", "AVRProgrammer", range(32 << 10))
#: These need their maker's tool or a debug probe to be flashed.
_OTHERS = (
    "aurix cc2538 efm32gg11 efm32tg11b efr32mg21a fe310 imxrt1062 k24f k82f lpc55s6x mpc5676r nrf52 psoc62 "
    "rx65n sam4l saml11"
)

CHIPS = {
    "cwlite-arm": _stm32("STM32F303", 256),
    "cwlite-xmega": _XMEGA,
    "cwnano": _stm32("STM32F0", 32),
    "cw312-sam4s": _SAM4S,
    **{
        f"cw308-stm32{name}": _stm32(f"STM32{name.upper()}")
        for name in ("f0", "f1", "f2", "f3", "f4", "l4", "l5")
    },
    "cw308-xmega": _XMEGA,
    "cw308-sam4s": _SAM4S,
    "cw308-avr": _AVR,
    "cw308-megarf": replace(_AVR, title="ATmegaRFR2", flash=range(256 << 10)),
    **{f"cw308-{name}": Chip(name.upper(), reset_s=0.25) for name in _OTHERS.split()},
    "cw308-other": Chip("microcontroller", reset_s=0.25),
}
