"""Records the USB traffic of a real bench, and plays it back in the devices' place.

A recording is gzipped JSON, one event a line: a device that is opened, a transfer, or a reading of the clock.
"""

import gzip
import hashlib
import json
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple

from sidelab.lab.chipwhisperer import clock, usb
from sidelab.lab.chipwhisperer.bench import disconnect
from sidelab.lab.errors import SidelabError, UsageError

_HEADER = {"format": "sidelab USB traffic", "version": 1}
#: Longer writes, such as bitstreams, are kept as their digest.
_LONGEST_WRITE = 128
_WRITES = (usb.CONTROL_OUT, usb.BULK_OUT)
_STREAM_REQUEST = [usb.CONTROL_OUT, 0x14]
_MAX_LINE, _MAX_BYTES = 1 << 29, 1 << 31
_LATEST_S = 1e10


@contextmanager
def record_usb(path: str | PathLike[str]) -> Iterator[None]:
    """Writes all USB traffic of the bench `chipwhisperer` within the block to a new file.

    The file holds the keys and inputs that were sent to the target.

    Parameters
    ----------
    path : str or path
        It must not exist yet.

    Examples
    --------
    >>> import sidelab as sl
    >>> with sl.record_usb("kit.usb"):  # doctest: +SKIP
    ...     sl.capture("ecc", 5, seed=1, bench=sl.open_bench("chipwhisperer", board="cw305"))
    """
    backend = usb.naeusb().NAEUSB_Backend
    if Path(path).exists():
        raise UsageError(f"{path} exists already; record to a new file")
    disconnect()
    with gzip.open(path, "xt", compresslevel=1, encoding="ascii") as file:
        log, original = _Log(file, clock.source), backend.open

        def open_tapped(self: Any, *arguments: Any, **options: Any) -> Any:
            if (handle := original(self, *arguments, **options)) is not None:
                device = usb.Descriptor(self.pid, self.device.getProduct(), self.sn)
                self.handle = self._usbdev = _TappedHandle(handle, log, log.opened(device))
            return self.handle

        with usb.timed_by(log), usb.replaced(backend, "open", open_tapped):
            try:
                yield
            finally:
                disconnect()


@contextmanager
def replay_usb(path: str | PathLike[str]) -> Iterator[None]:
    """Within the block, a recording answers for the devices of the bench `chipwhisperer`.

    Parameters
    ----------
    path : str or path
        A file from `record_usb`. The block must do the same as then, with the same seed.

    Raises
    ------
    SidelabError
        At the first transfer that differs from the recorded one, or if some are left over.

    Examples
    --------
    >>> import sidelab as sl
    >>> with sl.replay_usb("kit.usb"):  # doctest: +SKIP
    ...     sl.capture("ecc", 5, seed=1, bench=sl.open_bench("chipwhisperer", board="cw305"))
    """
    replay = _Replay(Path(path))
    disconnect()
    with usb.plugged(replay):
        try:
            try:
                yield
            finally:
                disconnect()
        # The package swallows some errors and rewords others.
        except Exception:
            if not replay.difference:
                raise
    if replay.difference or replay.transfers_left:
        problem = replay.difference or f"{replay.transfers_left:,} recorded transfers were not made"
        raise SidelabError(
            f"the replay of {path} differs: {problem}. Give the command and the `seed=` that were recorded; "
            "if they are the same, the driver has changed"
        )


def _request(device: int, transfer: usb.Transfer) -> list[Any]:
    kind, request, value, size, data = transfer
    sent = data.hex() if len(data) <= _LONGEST_WRITE else f"sha256:{hashlib.sha256(data).hexdigest()}"
    return [device, kind, request, value, size, sent]


class _Log:
    """Also the clock, since time-outs must end at the same poll when they are replayed."""

    def __init__(self, file: IO[str], source: clock.Clock) -> None:
        self._file, self._source, self.sleep = file, source, source.sleep
        self._devices: list[usb.Descriptor] = []
        self._lock = threading.Lock()
        self.write(_HEADER)

    def write(self, event: dict[str, Any]) -> None:
        with self._lock:
            if not self._file.closed:
                self._file.write(json.dumps(event, separators=(",", ":")) + "\n")

    def opened(self, device: usb.Descriptor) -> int:
        if device not in self._devices:
            self._devices.append(device)
            self.write({"device": device})
        return self._devices.index(device)

    def monotonic(self) -> float:
        now = self._source.monotonic()
        if not usb.in_stream():
            self.write({"time": now})
        return now


class _TappedHandle:
    """Passes every call on to libusb's handle."""

    def __init__(self, handle: Any, log: _Log, device: int) -> None:
        self._handle, self._log, self._device = handle, log, device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handle, name)

    def _logged(self, transfer: usb.Transfer, call: Callable[[], Any]) -> Any:
        event: dict[str, Any] = {"transfer": _request(self._device, transfer)}
        try:
            answer = call()
        except import_module("usb1").USBError as error:
            self._log.write(event | {"error": error.value})
            raise
        self._log.write(event | {"answer": "" if transfer.kind in _WRITES else bytes(answer).hex()})
        return answer

    def controlWrite(self, kind: int, request: int, value: int, index: int, data: Any, timeout: int) -> Any:
        return self._logged(
            usb.Transfer(usb.CONTROL_OUT, request, value, data=bytes(data)),
            lambda: self._handle.controlWrite(kind, request, value, index, data, timeout),
        )

    def controlRead(self, kind: int, request: int, value: int, index: int, size: int, timeout: int) -> Any:
        return self._logged(
            usb.Transfer(usb.CONTROL_IN, request, value, size),
            lambda: self._handle.controlRead(kind, request, value, index, size, timeout),
        )

    def bulkWrite(self, endpoint: int, data: Any, timeout: int) -> Any:
        transfer = usb.Transfer(usb.BULK_OUT, data=bytes(data))
        return self._logged(transfer, lambda: self._handle.bulkWrite(endpoint, data, timeout))

    def bulkRead(self, endpoint: int, size: int, timeout: int) -> Any:
        transfer = usb.Transfer(usb.STREAM_IN if usb.in_stream() else usb.BULK_IN, size=size)
        return self._logged(transfer, lambda: self._handle.bulkRead(endpoint, size, timeout))

    def getTransfer(self) -> Any:
        """One of those by which the package reads a Husky's stream."""
        transfer = self._handle.getTransfer()

        def set_bulk(endpoint: int, size: int, callback: Callable[[Any], None]) -> None:
            def completed(done: Any) -> None:
                if data := done.getBuffer()[: done.getActualLength()]:
                    self._logged(usb.Transfer(usb.STREAM_IN, size=size), lambda: data)
                callback(done)

            type(transfer).setBulk(transfer, endpoint, size, callback=completed)

        transfer.setBulk = set_bulk
        return transfer


class _Event(NamedTuple):
    line: int
    #: None for a reading of the clock.
    request: list[Any] | None
    time: float = 0.0
    answer: bytes = b""
    error: int = 0


class _Replay(usb.Bus):
    def __init__(self, path: Path) -> None:
        self._devices: list[usb.Descriptor] = []
        #: A stream was read by a thread of its own, whose transfers have no fixed place among the others.
        self._events, self._streams = deque[_Event](), deque([deque[_Event]()])
        self._now, self.difference = 0.0, ""
        try:
            with gzip.open(path, "rt", encoding="ascii") as file:
                self._read(file)
        except (
            gzip.BadGzipFile,
            EOFError,
            zlib.error,
            ValueError,
            KeyError,
            TypeError,
            RecursionError,
        ) as error:
            raise UsageError(f"{path} is no whole recording of USB traffic ({error})") from error

    def _read(self, file: IO[str]) -> None:
        if json.loads(file.readline(_MAX_LINE)) != _HEADER:
            raise ValueError("its first line is not that of version 1")
        size = 0
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), 2):
            if (size := size + len(line)) > _MAX_BYTES:
                raise ValueError(f"it unpacks to more than {_MAX_BYTES >> 30} GiB")
            if "device" in (event := json.loads(line)):
                product_id, product, serial_number = event["device"]
                self._devices.append(usb.Descriptor(int(product_id), str(product), str(serial_number)))
            elif "time" in event:
                if not 0 <= (time := float(event["time"])) < _LATEST_S:
                    raise ValueError(f"line {number:,} has the time {time:g}")
                self._events.append(_Event(number, None, time))
            else:
                request, answer = list(event["transfer"]), bytes.fromhex(event.get("answer", ""))
                if request[1:3] == _STREAM_REQUEST:
                    self._streams.append(deque())
                queue = self._streams[-1] if usb.STREAM_IN in request else self._events
                queue.append(_Event(number, request, 0.0, answer, int(event.get("error", 0))))

    @property
    def transfers_left(self) -> int:
        return sum(event.request is not None for event in self._events)

    def descriptors(self) -> list[usb.Descriptor]:
        return self._devices

    def monotonic(self) -> float:
        if self._events and self._events[0].request is None and not usb.in_stream():
            self._now = self._events.popleft().time
        return self._now

    def sleep(self, seconds: float, /) -> None:
        self._now += seconds

    def stream_ready(self) -> bool:
        """Once the bench's own last reading of the clock, in its wait for the stream, is next."""
        return len(self._events) < 2 or any(self._events[at].request for at in (0, 1))

    def transfer(self, device: usb.Descriptor, transfer: usb.Transfer) -> bytes:
        libusb, request = import_module("usb1"), _request(self._devices.index(device), transfer)
        queue = self._streams[0] if transfer.kind == usb.STREAM_IN else self._events
        while queue and queue[0].request is None:
            self._now = queue.popleft().time
        if queue is not self._events and not queue:
            raise libusb.USBErrorTimeout
        if not self.difference and not (queue and queue[0].request == request):
            recorded = (
                f"line {queue[0].line:,} has {queue[0].request}" if queue else "the recording has ended"
            )
            self.difference = f"{recorded}, and the bench asks for {request}"
        if self.difference:
            raise libusb.USBErrorNoDevice
        if request[1:3] == _STREAM_REQUEST:
            self._streams.popleft()
        if (event := queue.popleft()).error:
            raise libusb.STATUS_TO_EXCEPTION_DICT.get(event.error, libusb.USBError)(event.error)
        return event.answer
