"""The USART of a scope's microcontroller, with the firmware's two ring buffers."""

import math

_PARITIES = ("none", "odd", "even", "mark", "space")


class Usart:
    def __init__(self, master_hz: float, capacity: int) -> None:
        self._master_hz, self.capacity = master_hz, capacity
        self.baud, self.parity, self.enabled = 115_200.0, "none", False
        self.received = bytearray()
        self._byte_s, self._sent_at = 10 / self.baud, 0.0

    def initialize(self, settings: bytes) -> None:
        """The divider counts in eighths, so a fast rate is only approached."""
        wanted = max(1, int.from_bytes(settings[:4], "little"))
        oversampling = 16 if self._master_hz >= 16 * wanted else 8
        eighths = max(8, round(8 * self._master_hz / oversampling / wanted))
        self.baud, self.parity = 8 * self._master_hz / oversampling / eighths, _PARITIES[settings[5]]
        self._byte_s = (10 + settings[4] / 2 + (self.parity != "none")) / self.baud
        self.received.clear()

    def unsent(self, now: float) -> int:
        """The byte on the line has left the buffer."""
        return max(0, math.ceil((self._sent_at - now) / self._byte_s) - 1)

    def queue(self, data: bytes, now: float) -> bytes:
        """Those bytes for which there is room."""
        data = data[: self.capacity - self.unsent(now)]
        self._sent_at = max(self._sent_at, now) + len(data) * self._byte_s
        return data

    def hear(self, data: bytes | bytearray) -> None:
        if self.enabled:
            self.received += data[: self.capacity - len(self.received)]

    def take(self, size: int) -> bytes:
        """An empty buffer reads as 0xFF."""
        taken = bytes(self.received[:size])
        del self.received[:size]
        return taken.ljust(size, b"\xff")
