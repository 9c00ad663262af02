"""A simulated design as a scope meets it: by its pins and its supply current, cycle by cycle."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sidelab.lab.chipwhisperer.virtual.usb_device import UsbDevice
from sidelab.lab.design import Design
from sidelab.lab.power.model import DEFAULT_POWER
from sidelab.lab.sim.kernel import lanes_for
from sidelab.lab.sim.loaded import loaded
from sidelab.lab.sim.simulation import Simulation
from sidelab.lab.timing.loading import Delays
from sidelab.lab.timing.simulation import GlitchSimulation

PINS = ("nrst", "pdic", "pdid", "tio3", "power")
#: The requests of the scopes' programmers.
FPGA_PROGRAM, PDI, AVR_ISP, SPI, BULK = 0x16, 0x20, 0x21, 0x35, -1
_ALL_LANES = 0xFFFF_FFFF
#: A design that has used its UART within so many cycles may still be at work.
_BUSY_CYCLES = 1024


class Activity(NamedTuple):
    """One value for each cycle."""

    trigger: np.ndarray
    #: Above the floor, in mA. It is empty unless it was asked for.
    current: np.ndarray


class Mount:
    """A board's pins and programming port. These lead nowhere."""

    def set_pin(self, pin: str, level: bool | None) -> None:
        """The scope has changed one of `PINS`. None is high impedance, with which all but "power" start."""

    def pin(self, pin: str) -> bool | None:
        """The level that the board drives on one of `PINS`, if it does."""
        return None

    def programmer_write(self, request: int, value: int, data: bytes) -> None:
        """A control transfer to one of the scope's programmers: `PDI`, `AVR_ISP`, `SPI` or `FPGA_PROGRAM`.

        The bulk data that follows an `FPGA_PROGRAM` comes with the request `BULK`.
        """

    def programmer_read(self, request: int, value: int, size: int) -> bytes:
        return bytes([0xFF] * size)


class Board:
    """What is at the other end of the 20-pin cable. This one is silent, and draws no current."""

    #: The scope keeps these up to date: the board's clock, and the scope's side of the UART.
    clock_hz, baud, parity, cycles_a_bit = 7.37e6, 230_400.0, "none", 32.0
    #: The frequency of a clock that the board makes itself and sends to HS1. At 0 it runs on HS2.
    own_clock_hz = 0.0
    #: The board's own USB port, which is plugged in beside the scope.
    usb: UsbDevice | None = None
    mount = Mount()
    #: Whether the design takes its board's PLL for its clock, and sends that to HS1.
    sends_clock = False

    def __init__(self) -> None:
        #: What the board has sent on the UART. The scope takes it away.
        self.received = bytearray()

    @property
    def busy(self) -> bool:
        """Simulating is slow, so an idle board runs only while the host or the scope waits for it."""
        return False

    def send(self, data: bytes) -> None:
        """The scope starts to send these on the UART, after all earlier ones."""

    def set_pin(self, pin: str, level: bool | None) -> None:
        self.mount.set_pin(pin, level)

    def pin(self, pin: str) -> bool | None:
        return self.mount.pin(pin)

    def programmer_write(self, request: int, value: int, data: bytes) -> None:
        self.mount.programmer_write(request, value, data)

    def programmer_read(self, request: int, value: int, size: int) -> bytes:
        return self.mount.programmer_read(request, value, size)

    # What an FPGA board does to its design.

    def configure(self) -> None:
        pass

    def reset(self) -> None:
        pass

    def write_register(self, address: int, data: bytes) -> None:
        pass

    def read_register(self, address: int, size: int) -> bytes:
        return bytes(size)

    def usb_trigger(self) -> None:
        pass

    # Time.

    def advance(self, cycles: int, measured: bool) -> Activity:
        return Activity(np.zeros(cycles, np.uint8), np.zeros(cycles * measured))

    def expect_glitches(self) -> None:
        """Comes at least one cycle before `disturb`."""

    def disturb(self, lengths: Sequence[float]) -> Activity:
        """One period of the scope's clock, in which the design sees cycles of these `cycle_lengths`."""
        return self.advance(1, False)


class UartPins(Board):
    """The scope's end of the UART, as levels in each clock cycle."""

    def __init__(self) -> None:
        super().__init__()
        #: The levels that the scope is still to put on the line, each with its cycles.
        self._sending: deque[list[int]] = deque()
        self._line = np.ones(1, np.uint8)
        self._quiet_cycles = 0

    @property
    def busy(self) -> bool:
        return bool(self._sending) or self._quiet_cycles < _BUSY_CYCLES

    def idle(self) -> None:
        self._sending.clear()
        # The line idles first, as it does while a host waits for USB.
        self._sending.append([1, 256])

    def send(self, data: bytes) -> None:
        bits = np.unpackbits(np.frombuffer(data, np.uint8)[:, None], axis=1, bitorder="little")
        framed = np.pad(bits, ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1))).ravel().tolist()
        position = 0
        for level, run in itertools.groupby(framed):
            start, position = position, position + len(list(run))
            self._sending.append(
                [level, round(position * self.cycles_a_bit) - round(start * self.cycles_a_bit)]
            )

    def levels(self, cycles: int) -> Iterator[tuple[int, int]]:
        """What the scope sends in the next cycles: each level, and for how many of them."""
        while cycles:
            run = self._sending[0] if self._sending else [1, cycles]
            count = min(run[1], cycles)
            self._quiet_cycles = 0 if self._sending else self._quiet_cycles + count
            yield run[0], count
            cycles, run[1] = cycles - count, run[1] - count
            if self._sending and not run[1]:
                self._sending.popleft()

    def listen(self, levels: np.ndarray) -> None:
        """Samples each bit in its middle, from the falling edge of the start bit on."""
        if not levels.all():
            self._quiet_cycles = int(levels[::-1].argmin())
        line = np.concatenate([self._line, levels])
        middles = ((np.arange(10) + 0.5) * self.cycles_a_bit).astype(int)
        position = 0
        for start in np.flatnonzero(line[:-1] > line[1:]) + 1:
            if start <= position:
                continue
            if start + middles[-1] >= len(line):
                self._line = line[start - 1 :]
                return
            bits, position = line[start + middles], start + middles[-1]
            if bits[-1] and not bits[0]:
                self.received += np.packbits(bits[1:9], bitorder="little").tobytes()
        self._line = line[-1:]


class SimulatedBoard(UartPins):
    """Every lane of the simulator runs the same execution, and the first is read."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self._model = loaded(design)
        #: Counting toggles is slow, and most cycles only carry bytes, so there is a simulation for each.
        self._simulations: dict[bool, Simulation] = {}
        self._simulation = self._simulation_for(counting=False)
        self._blank = self._simulation.save(0)
        self._toggles = np.zeros(len(DEFAULT_POWER.supply_response) - 1)
        self.configure()

    def _simulation_for(self, counting: bool) -> Simulation:
        if counting not in self._simulations:
            kernel = self._model.simulation(lanes_for(1), DEFAULT_POWER if counting else None).kernel
            self._simulations[counting] = self._model.from_reset(kernel)
        return self._simulations[counting]

    def configure(self) -> None:
        self._simulation.load(self._blank)
        self.reset()

    def reset(self) -> None:
        """Flip-flops start again, and memories keep what they hold."""
        simulation = self._simulation
        simulation.state[:] = self._blank.bits[:, None] * np.uint32(_ALL_LANES)
        for port in {"uart_rx", "reset_n"} & simulation.layout.inputs.keys():
            simulation.drive(port, 1)
        self.idle()

    def advance(self, cycles: int, measured: bool) -> Activity:
        # A design cannot have started on a request that is still arriving.
        counting = measured and sum(run[1] for run in self._sending) <= cycles + 2 * self.cycles_a_bit
        simulation, recordings = self._simulation_for(counting), []
        if simulation is not self._simulation:
            simulation.copy_state(self._simulation)
            self._simulation = simulation
        rx_plane = simulation.layout.inputs["uart_rx"][0]
        for level, count in self.levels(cycles):
            if simulation.planes[rx_plane, 0] & 1 != level:
                simulation.planes[rx_plane] = _ALL_LANES * level
                simulation.wake()
            recordings.append(simulation.run(count, record=("uart_tx", "trigger"), toggles=counting))
        pins = np.concatenate([recording.planes[:, :, 0] for recording in recordings]).astype(np.uint8) & 1
        self.listen(pins[:, 0])
        if not counting:
            return Activity(pins[:, 1], np.zeros(len(pins) * measured))
        toggles = np.concatenate([self._toggles, *(recording.counts[:, 0] for recording in recordings)])
        self._toggles = toggles[-len(self._toggles) :]
        return Activity(
            pins[:, 1],
            np.convolve(toggles, DEFAULT_POWER.supply_response, "valid") * DEFAULT_POWER.ma_per_weight,
        )

    def expect_glitches(self) -> None:
        if not isinstance(self._simulation_for(counting=False), GlitchSimulation):
            timing = Delays().time_design(self._model)
            self._simulations[False] = GlitchSimulation(self._model.netlist, timing, lanes_for(1))

    def disturb(self, lengths: Sequence[float]) -> Activity:
        simulation = self._simulation
        assert isinstance(simulation, GlitchSimulation)
        for level, _ in self.levels(1):
            simulation.drive("uart_rx", level)
        for length in lengths:
            recording, _ = simulation.run_short(simulation.steps_in(length), ("uart_tx", "trigger"))
        pins = recording.planes[:, :, 0].astype(np.uint8) & 1
        self.listen(pins[:, 0])
        return Activity(pins[:, 1], np.zeros(0))
