"""A modelled scope and its board on a modelled USB, in time that passes only by transfers and sleeps."""

from importlib import import_module

from sidelab.lab.chipwhisperer import usb
from sidelab.lab.chipwhisperer.virtual.scope import ModelledScope
from sidelab.lab.chipwhisperer.virtual.usb_device import StallError, UsbDevice


class ModelledBus(usb.Bus):
    def __init__(self, scope: ModelledScope) -> None:
        self.scope, self.transfers = scope, 0
        self._libusb = import_module("usb1")
        self._devices: dict[usb.Descriptor, UsbDevice] = {
            usb.Descriptor(device.product_id, device.product, f"model-{device.product_id:x}"): device
            for device in (scope, scope.board.usb)
            if device is not None
        }

    def descriptors(self) -> list[usb.Descriptor]:
        return [descriptor for descriptor, device in self._devices.items() if device.plugged_in]

    def monotonic(self) -> float:
        return self.scope.now

    def sleep(self, seconds: float, /) -> None:
        self.scope.elapse(seconds)

    def stream_ready(self) -> bool:
        return self.scope.stream_ready()

    def transfer(self, device: usb.Descriptor, transfer: usb.Transfer) -> bytes:
        scope, addressed = self.scope, self._devices[device]
        self.transfers += 1
        # A stream was read while it was recorded.
        if transfer.kind != usb.STREAM_IN:
            scope.elapse(scope.transfer_s + len(transfer.data) / scope.bytes_per_s)
        if addressed is not scope:
            scope.board_addressed(transfer)
        try:
            answer = self._answer(addressed, transfer) if addressed.plugged_in else b""
        except StallError:
            raise self._libusb.USBErrorPipe from None
        if not addressed.plugged_in:
            raise self._libusb.USBErrorNoDevice
        if transfer.kind in (usb.BULK_IN, usb.STREAM_IN) and not answer:
            raise self._libusb.USBErrorTimeout
        if transfer.kind != usb.STREAM_IN:
            scope.elapse(len(answer) / scope.bytes_per_s)
        return answer

    @staticmethod
    def _answer(device: UsbDevice, transfer: usb.Transfer) -> bytes:
        kind, request, value, size, data = transfer
        if kind == usb.CONTROL_IN:
            return device.control_read(request, value, size)[:size]
        if kind == usb.CONTROL_OUT:
            device.control_write(request, value, data)
        elif kind == usb.BULK_OUT:
            device.bulk_write(data)
        else:
            return device.bulk_read(size)
        return b""


def modelled_scope() -> ModelledScope:
    """The model that is plugged in now."""
    bus = usb.plugged_bus()
    assert isinstance(bus, ModelledBus)
    return bus.scope
