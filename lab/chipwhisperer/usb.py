"""Puts modelled or replayed devices in libusb's place, below all of the package's own classes."""

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from importlib import import_module
from threading import Thread, current_thread
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.package import chipwhisperer

CONTROL_IN, CONTROL_OUT, BULK_IN, BULK_OUT = "control in", "control out", "bulk in", "bulk out"
#: A bulk read by the thread that the package starts for a stream.
STREAM_IN = "stream in"
_NEWAE = 0x2B3E
_EPOCH = datetime(2000, 1, 1)


class Descriptor(NamedTuple):
    product_id: int
    product: str
    serial_number: str


class Transfer(NamedTuple):
    kind: str
    request: int = 0
    value: int = 0
    #: The bytes that are asked for.
    size: int = 0
    data: bytes = b""


class Bus(ABC):
    """The devices that are plugged in, and the time in which they live."""

    @abstractmethod
    def descriptors(self) -> Sequence[Descriptor]: ...

    @abstractmethod
    def transfer(self, device: Descriptor, transfer: Transfer) -> bytes:
        """Raises libusb's own errors."""

    @abstractmethod
    def stream_ready(self) -> bool:
        """Whether a stream has ended, so that the package's thread can read it without waiting."""

    @abstractmethod
    def monotonic(self) -> float: ...

    @abstractmethod
    def sleep(self, seconds: float, /) -> None: ...


_plugged: list[Bus] = []
#: Not empty while a stream is read in the caller's thread.
_reading: list[Thread] = []


def plugged_bus() -> Bus | None:
    return _plugged[-1] if _plugged else None


def in_stream() -> bool:
    """Whether the caller is the package's reader of a stream."""
    return bool(_reading) or type(current_thread()).__name__.startswith("StreamModeCaptureThread")


def naeusb() -> ModuleType:
    chipwhisperer()
    return import_module("chipwhisperer.hardware.naeusb.naeusb")


@contextmanager
def replaced(owner: Any, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def timed_by(source: clock.Clock) -> Iterator[None]:
    """The bench and the package both read this clock, and sleep by it."""
    chipwhisperer()
    import_module("chipwhisperer.hardware.naeusb.programmer_targetfpga")
    time, dates = import_module("time"), import_module("datetime")
    readings = dict.fromkeys(("time", "monotonic", "perf_counter"), clock.now)
    own_time = SimpleNamespace(**vars(time) | readings | {"sleep": clock.sleep})
    own_dates = SimpleNamespace(datetime=SimpleNamespace(now=lambda: _EPOCH + timedelta(seconds=clock.now())))
    with ExitStack() as stack:
        stack.enter_context(replaced(clock, "source", source))
        for name, module in list(sys.modules.items()):
            for real, own in ((time, own_time), (dates, own_dates)):
                if name.partition(".")[0] == "chipwhisperer" and vars(module).get(real.__name__) is real:
                    stack.enter_context(replaced(module, real.__name__, own))
        yield


@contextmanager
def plugged(bus: Bus) -> Iterator[None]:
    """The package finds the devices of `bus`, and no others."""
    module, host = naeusb(), _Libusb(bus)
    with ExitStack() as stack:
        stack.enter_context(timed_by(host))
        library = SimpleNamespace(**vars(module.usb1) | {"USBContext": lambda: host})
        stack.enter_context(replaced(module, "usb1", library))
        for kind in (module.NAEUSB.StreamModeCaptureThreadHusky, module.NAEUSB.StreamModeCaptureThreadPro):
            stack.enter_context(replaced(kind, "start", lambda thread: host.readers.append(thread)))
            stack.enter_context(replaced(kind, "join", lambda thread: host.read_streams()))
        _plugged.append(bus)
        stack.callback(_plugged.pop)
        yield


class _Libusb:
    """As `usb1.USBContext`. A stream's thread runs in the caller's, once the data is there."""

    def __init__(self, bus: Bus) -> None:
        self.bus, self.monotonic = bus, bus.monotonic
        self.readers: list[Thread] = []
        self.submitted: deque[_AsyncTransfer] = deque()

    def sleep(self, seconds: float, /) -> None:
        self.bus.sleep(seconds)
        if self.readers and self.bus.stream_ready():
            self.read_streams()

    def read_streams(self) -> None:
        while self.readers:
            _reading.append(self.readers.pop())
            try:
                _reading[0].run()
            finally:
                _reading.clear()

    def open(self) -> None:
        pass

    close = open

    def getDeviceIterator(self, skip_on_error: bool = False) -> list["_Handle"]:
        return [_Handle(self, descriptor) for descriptor in self.bus.descriptors()]

    def handleEvents(self) -> None:
        self.submitted.popleft().complete()


class _Handle:
    """As both `usb1.USBDevice` and its handle."""

    def __init__(self, host: _Libusb, device: Descriptor) -> None:
        self.host, self._device = host, device

    def open(self) -> "_Handle":
        return self

    def claimInterface(self, interface: int) -> None:
        pass

    def getVendorID(self) -> int:
        return _NEWAE

    def getProductID(self) -> int:
        return self._device.product_id

    def getProduct(self) -> str:
        return self._device.product

    def getSerialNumber(self) -> str:
        return self._device.serial_number

    def controlWrite(self, kind: int, request: int, value: int, index: int, data: Any, timeout: int) -> None:
        self.host.bus.transfer(self._device, Transfer(CONTROL_OUT, request, value, data=bytes(data)))

    def controlRead(
        self, kind: int, request: int, value: int, index: int, size: int, timeout: int
    ) -> bytearray:
        return bytearray(self.host.bus.transfer(self._device, Transfer(CONTROL_IN, request, value, size)))

    def bulkWrite(self, endpoint: int, data: Any, timeout: int) -> None:
        self.host.bus.transfer(self._device, Transfer(BULK_OUT, data=bytes(data)))

    def bulkRead(self, endpoint: int, size: int, timeout: int) -> bytearray:
        # The package's `flushInput` passes 0.01, which ctypes refuses before any transfer.
        if not isinstance(timeout, int):
            raise TypeError("a time-out is a whole number of milliseconds")
        kind = STREAM_IN if in_stream() else BULK_IN
        return bytearray(self.host.bus.transfer(self._device, Transfer(kind, size=size)))

    def getTransfer(self) -> "_AsyncTransfer":
        return _AsyncTransfer(self)


class _AsyncTransfer:
    """As `usb1.USBTransfer`."""

    def __init__(self, handle: _Handle) -> None:
        self._handle, self._data = handle, bytearray()

    def setBulk(self, endpoint: int, size: int, callback: Callable[["_AsyncTransfer"], None]) -> None:
        self._size, self._callback = size, callback

    def submit(self) -> None:
        self._handle.host.submitted.append(self)

    def isSubmitted(self) -> bool:
        return self in self._handle.host.submitted

    def cancel(self) -> None:
        self._handle.host.submitted.remove(self)

    def complete(self) -> None:
        try:
            self._data = self._handle.bulkRead(0, self._size, 0)
        except import_module("usb1").USBError:
            return
        self._callback(self)

    def getStatus(self) -> int:
        return int(import_module("usb1").TRANSFER_COMPLETED)

    def getBuffer(self) -> bytearray:
        return self._data

    def getActualLength(self) -> int:
        return len(self._data)
