"""A modelled device as libusb meets it: by its descriptors and its transfers."""

from typing import ClassVar

_FIRMWARE_VERSION = 0x17


class StallError(Exception):
    """The firmware does not take this request."""


class UsbDevice:
    """One of NewAE's devices. Control transfers are the vendor's requests."""

    product_id: ClassVar[int]
    product: ClassVar[str]
    #: Of the device's own microcontroller.
    firmware: tuple[int, int, int] = (0, 0, 0)
    plugged_in = True

    def control_write(self, request: int, value: int, data: bytes) -> None:
        raise StallError(request)

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == _FIRMWARE_VERSION:
            return bytes(self.firmware)
        raise StallError(request)

    def bulk_write(self, data: bytes) -> None:
        raise StallError

    def bulk_read(self, size: int) -> bytes:
        """Empty if there is nothing to send, which the host sees as a time-out."""
        return b""
