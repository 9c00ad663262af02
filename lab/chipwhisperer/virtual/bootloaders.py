"""The ways into a microcontroller's flash memory, as far as the package's programmers use them."""

import binascii
import re
from collections.abc import Generator, Mapping
from functools import reduce
from operator import xor

from sidelab.lab.chipwhisperer.virtual.board import PDI, Mount

#: It asks for so many bytes, and is sent them.
_Dialogue = Generator[int, bytes, None]


class Bootloader(Mount):
    """This one lets nobody in. Until it is erased, the memory holds a program that nobody can read."""

    def __init__(self, addresses: range) -> None:
        self.base, self.flash = addresses.start, bytearray(len(addresses))
        #: Whether it has the UART, in place of the firmware.
        self.active = False
        self.erasures = 0
        self._answer, self._arrived = bytearray(), bytearray()

    @property
    def blank(self) -> bool:
        return self.flash[:4] == b"\xff" * 4

    def erase(self) -> None:
        self.flash[:] = b"\xff" * len(self.flash)
        self.erasures += 1

    def write(self, address: int, data: bytes) -> None:
        """Only erasing sets a bit."""
        place = slice(address - self.base, address - self.base + len(data))
        self.flash[place] = bytes(old & new for old, new in zip(self.flash[place], data, strict=True))

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.flash[address - self.base :][:size])

    def restart(self, pins: Mapping[str, bool | None]) -> None:
        self.active = self.is_called(pins)
        self._arrived.clear()
        self._dialogue = self.talk()
        self._wanted = next(self._dialogue)

    def receive(self, data: bytes) -> bytes:
        """Its answer."""
        self._arrived += data
        while len(self._arrived) >= self._wanted:
            taken = bytes(self._arrived[: self._wanted])
            del self._arrived[: self._wanted]
            self._wanted = self._dialogue.send(taken)
        answer, self._answer = bytes(self._answer), bytearray()
        return answer

    def is_called(self, pins: Mapping[str, bool | None]) -> bool:
        return False

    def talk(self) -> _Dialogue:
        while True:
            yield 1


class Stm32(Bootloader):
    """The system memory's bootloader, which runs if BOOT0, on PDIC, is high at a reset."""

    _ACK, _NACK, _SYNC = b"\x79", b"\x1f", b"\x7f"
    _GET, _GET_ID, _READ, _WRITE, _ERASE = 0x00, 0x02, 0x11, 0x31, 0x44
    _VERSION, _PRODUCT = 0x31, b"\x04\x22"

    def is_called(self, pins: Mapping[str, bool | None]) -> bool:
        return bool(pins.get("pdic"))

    def talk(self) -> _Dialogue:
        while (yield 1) != self._SYNC:
            pass
        commands = bytes([self._GET, self._GET_ID, self._READ, self._WRITE, self._ERASE])
        self._agree(True)
        while True:
            command, complement = yield 2
            if not self._agree(command in commands and command ^ complement == 0xFF):
                continue
            if command == self._GET:
                self._answer += bytes([len(commands), self._VERSION]) + commands + self._ACK
            elif command == self._GET_ID:
                self._answer += b"\1" + self._PRODUCT + self._ACK
            elif command == self._ERASE:
                if self._agree((yield 3) == b"\xff\xff\0"):
                    self.erase()
            else:
                yield from self._access(command)

    def _access(self, command: int) -> _Dialogue:
        checked = yield 5
        address = int.from_bytes(checked[:4])
        if not self._agree(not reduce(xor, checked) and 0 <= address - self.base < len(self.flash)):
            return
        (last,) = yield 1
        if command == self._READ:
            if self._agree((yield 1)[0] ^ last == 0xFF):
                self._answer += self.read(address, last + 1)
        elif self._agree(reduce(xor, data := (yield last + 2)) == last and last % 4 == 3):
            self.write(address, data[:-1])

    def _agree(self, sound: bool) -> bool:
        self._answer += self._ACK if sound else self._NACK
        return sound


class Sam4s(Bootloader):
    """SAM-BA, which runs from when ERASE, on PDIC, has been high until a bit says to boot from flash."""

    _CHIP_ID, _FLASH_COMMAND, _FLASH_STATUS, _FLASH_RESULT = 0x400E0740, 0x400E0A04, 0x400E0A08, 0x400E0A0C
    _ERASE_ALL, _SET_BIT, _BOOT_BIT = 5, 11, 1
    _RAM, _RAM_BYTES, _BLOCK = 0x2000_0000, 1 << 16, 128
    _SOH, _EOT, _ACK, _NAK = b"\1", b"\4", b"\6", b"\x15"

    def __init__(self, addresses: range) -> None:
        super().__init__(addresses)
        self._boots_from_flash, self._ram = True, bytearray(self._RAM_BYTES)

    def set_pin(self, pin: str, level: bool | None) -> None:
        if pin == "pdic" and level:
            self._boots_from_flash = False
            self.erase()

    def is_called(self, pins: Mapping[str, bool | None]) -> bool:
        return not self._boots_from_flash

    def read(self, address: int, size: int) -> bytes:
        if 0 <= (offset := address - self._RAM) < self._RAM_BYTES:
            return bytes(self._ram[offset : offset + size])
        if 0 <= address - self.base < len(self.flash):
            return super().read(address, size)
        words = {
            self._CHIP_ID: 0x288B07E0,
            self._FLASH_STATUS: 1,
            self._FLASH_RESULT: self._boots_from_flash << 1,
        }
        return words.get(address, 0).to_bytes(size, "little")

    def write(self, address: int, data: bytes) -> None:
        if 0 <= (offset := address - self._RAM) < self._RAM_BYTES:
            self._ram[offset : offset + len(data)] = data
        elif 0 <= address - self.base < len(self.flash):
            super().write(address, data)
        elif address == self._FLASH_COMMAND and data[0] == self._ERASE_ALL:
            self.erase()
        elif address == self._FLASH_COMMAND and data[:2] == bytes([self._SET_BIT, self._BOOT_BIT]):
            self._boots_from_flash = True

    def talk(self) -> _Dialogue:
        while True:
            line = b""
            while not line.endswith(b"#"):
                line += yield 1
            if not (match := re.fullmatch(rb"([wWSRG])([\dA-F]{8}),?([\dA-F]*)#", line)):
                self._answer += b"\n\r" if line == b"N#" else b"\n\r>"
                continue
            command, address, number = match[1], int(match[2], 16), int(match[3] or b"0", 16)
            if command == b"w":
                self._answer += self.read(address, 4)
            elif command == b"W":
                self.write(address, number.to_bytes(4, "little"))
            elif command == b"G":
                # The package's applet copies words. Its arguments follow its vectors.
                to, source, words = (
                    int.from_bytes(self.read(address + at, 4), "little") for at in (8, 12, 16)
                )
                self.write(to, self.read(source, 4 * words))
            else:
                yield from (self._take_blocks if command == b"S" else self._give_blocks)(address, number)

    def _block(self, number: int, data: bytes) -> bytes:
        """Of XMODEM."""
        return bytes([number % 256, ~number % 256]) + data + binascii.crc_hqx(data, 0).to_bytes(2)

    def _take_blocks(self, address: int, size: int) -> _Dialogue:
        self._answer += b"C"
        data = b""
        while (yield 1) == self._SOH:
            block = yield self._BLOCK + 4
            sound = block == self._block(len(data) // self._BLOCK + 1, block[2:-2])
            data += block[2:-2] * sound
            self._answer += self._ACK if sound else self._NAK
        self._answer += self._ACK
        self.write(address, data[:size])

    def _give_blocks(self, address: int, size: int) -> _Dialogue:
        for number, first in enumerate(range(0, size, self._BLOCK), 1):
            yield 1
            self._answer += self._SOH + self._block(number, self.read(address + first, self._BLOCK))
        yield 1
        self._answer += self._EOT
        yield 1


class Xmega(Bootloader):
    """An XMEGA128D4 behind the scope's PDI programmer, which has a buffer for a page."""

    _ENTER, _LEAVE, _ERASE, _WRITE, _READ, _PARAMETER, _STATUS, _FILL = 1, 2, 3, 4, 5, 7, 0x20, 0x22
    _FLASH, _SIGNATURE = 0x80_0000, 0x100_0090

    def __init__(self, addresses: range) -> None:
        super().__init__(addresses)
        self._buffer, self._status = bytearray(256), bytes(3)

    def programmer_write(self, request: int, value: int, data: bytes) -> None:
        offset, command = divmod(value, 256)
        if request != PDI:
            return
        if command == self._FILL:
            self._buffer[offset : offset + len(data)] = data
            return
        failed = not self.active and command in (self._ERASE, self._WRITE, self._READ)
        self._status = bytes([command, failed, 0])
        if command in (self._ENTER, self._LEAVE):
            self.active = command == self._ENTER
        elif command == self._ERASE and not failed:
            self.erase()
        elif command in (self._WRITE, self._READ) and not failed:
            address, size = int.from_bytes(data[-6:-2], "little"), int.from_bytes(data[-2:], "little")
            if command == self._WRITE:
                self.write(address - self._FLASH, bytes(self._buffer[:size]))
            else:
                is_signature = address == self._SIGNATURE
                self._buffer[:size] = (
                    b"\x1e\x97\x47" if is_signature else self.read(address - self._FLASH, size)
                )

    def programmer_read(self, request: int, value: int, size: int) -> bytes:
        if request != PDI:
            return super().programmer_read(request, value, size)
        return self._status if value == self._STATUS else bytes(self._buffer[value >> 8 :][:size])


#: By the package's class for the chip.
BOOTLOADERS: dict[str, type[Bootloader]] = {
    "STM32FProgrammer": Stm32,
    "SAM4SProgrammer": Sam4s,
    "XMEGAProgrammer": Xmega,
}
