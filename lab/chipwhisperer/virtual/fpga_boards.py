"""What lies between a scope and a design on each FPGA board: configuration, reset, USB port and PLL."""

from typing import ClassVar

from sidelab.lab.chipwhisperer.virtual.board import BULK, FPGA_PROGRAM, SPI, Board, Mount
from sidelab.lab.chipwhisperer.virtual.scope import READ_BULK, READ_CONTROL, WRITE_BULK, WRITE_CONTROL
from sidelab.lab.chipwhisperer.virtual.usb_device import UsbDevice

_XILINX_SYNC, _ICE40_SYNC = bytes.fromhex("aa995566"), bytes.fromhex("7eaa997e")
#: Of a bitstream the models read only the word that starts it. This one has room for a header, and both.
BITSTREAM = bytes(128) + _XILINX_SYNC + _ICE40_SYNC
_SPI_DATA = 0xA4
_STATUS, _SYSTEM, _PLL = 0x15, 0x22, 0x30
_START, _CLOCK_OFF, _CLOCK_ON, _TOGGLE = 0xA0, 4, 5, 6
_CRYSTAL_HZ = 12e6


class Fpga(Mount):
    """On no board in particular. The scope's nRST resets its design."""

    sync = _XILINX_SYNC

    def __init__(self, design: Board) -> None:
        self.design, design.mount = design, self
        #: What has arrived since the configuration was cleared.
        self.bitstream = bytearray()
        self.done, self._pins = False, dict[str, bool | None]()
        self.configurations = self.resets = 0

    def clear(self) -> None:
        self.done = False
        self.bitstream.clear()

    def load(self, data: bytes) -> None:
        self.bitstream += data
        if not self.done and self.sync in self.bitstream[:4096]:
            self.done = True
            self.configurations += 1
            self.design.configure()

    def set_pin(self, pin: str, level: bool | None) -> None:
        if pin == "nrst" and self._pins.get(pin) is False:
            self.resets += 1
            self.design.reset()
        self._pins[pin] = level


class Artix(Fpga):
    """The CW312T-XC7A35, with PROGRAM on PDIC, DONE on PDID and INIT on IO3."""

    def set_pin(self, pin: str, level: bool | None) -> None:
        super().set_pin(pin, level)
        if pin == "pdic" and level is False:
            self.clear()

    def pin(self, pin: str) -> bool | None:
        return {"pdid": self.done, "tio3": self._pins.get("pdic") is not False}.get(pin)

    def programmer_write(self, request: int, value: int, data: bytes) -> None:
        if request == BULK:
            self.load(data)


class Ice40(Fpga):
    """The CW312T-iCE40, whose nRST clears the configuration."""

    sync = _ICE40_SYNC

    def set_pin(self, pin: str, level: bool | None) -> None:
        if pin == "nrst" and level is False:
            self.clear()

    def programmer_write(self, request: int, value: int, data: bytes) -> None:
        if (request, value) == (SPI, _SPI_DATA):
            self.load(data)


class Cw305(Fpga, UsbDevice):
    """With its own microcontroller, which programs the FPGA, reaches its registers and sets a CDCE906."""

    product_id, product, firmware = 0xC305, "ChipWhisperer CW305", (9, 0, 0)
    #: The PLL whose output clocks a design, and that output's register.
    _core_pll: ClassVar[tuple[int, int]] = 1, 20

    def __init__(self, design: Board) -> None:
        super().__init__(design)
        design.usb = self
        self.usb_clock, self.pll = True, bytearray(32)
        # As it leaves the factory, every output is on.
        self.pll[19:25] = [0x38] * 6
        self._answer = b""
        #: Where bulk data goes, unless it is a bitstream.
        self._address: int | None = None

    def control_write(self, request: int, value: int, data: bytes) -> None:
        size, address = (int.from_bytes(data[at : at + 4], "little") for at in (0, 4))
        if request == FPGA_PROGRAM:
            self._address = None
            if value & 0xFF == _START:
                self.clear()
        elif request == _PLL:
            if data[0]:
                self.pll[data[1]] = data[2]
            self._answer = bytes([2, self.pll[data[1]]])
        elif request == _SYSTEM and value == _TOGGLE:
            self.design.usb_trigger()
        elif request == _SYSTEM:
            self.usb_clock = {_CLOCK_OFF: False, _CLOCK_ON: True}.get(value, self.usb_clock)
        elif request in (READ_CONTROL, READ_BULK):
            self._answer = self.design.read_register(address, size) if self.usb_clock else b"\xff" * size
        elif request == WRITE_CONTROL:
            self._write(address, data[8:])
        elif request == WRITE_BULK:
            self._address = address
        else:
            super().control_write(request, value, data)
        self._follow_clock()

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == _STATUS:
            return bytes([self.done, 1, 0, 0])
        return self._answer if request in (_PLL, READ_CONTROL) else super().control_read(request, value, size)

    def bulk_write(self, data: bytes) -> None:
        if self._address is None:
            self.load(data)
        else:
            self._write(self._address, data)

    def bulk_read(self, size: int) -> bytes:
        answer, self._answer = self._answer, b""
        return answer

    def _write(self, address: int, data: bytes) -> None:
        if self.usb_clock:
            self.design.write_register(address, data)

    def _follow_clock(self) -> None:
        number, output = self._core_pll
        low_divider, low_factor, high = self.pll[1 + 3 * number : 4 + 3 * number]
        divider = (low_divider | (high & 1) << 8) * (self.pll[13 + number] & 0x7F)
        runs = divider and self.pll[output] & 8 and not self.pll[12] & 0x40
        sent = runs and self.done and self.design.sends_clock
        self.design.own_clock_hz = _CRYSTAL_HZ * (low_factor | (high & 0x1E) << 7) / divider if sent else 0.0


class Cw310(Cw305):
    product_id, product = 0xC310, "ChipWhisperer CW310"


class Cw340(Cw305):
    product_id, product, _core_pll = 0xC340, "ChipWhisperer CW340", (2, 23)


def mount(design: Board, board: str) -> Fpga:
    kinds = {"cw312-a35": Artix, "cw312-ice40": Ice40, "cw305": Cw305, "cw310": Cw310, "cw340": Cw340}
    return next((kind for name, kind in kinds.items() if board.startswith(name)), Fpga)(design)
