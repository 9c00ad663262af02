"""The small cores of every SoC: RAM, bench control, LFSR, bus monitor, and the bridge to an accelerator."""

from collections.abc import Sequence
from functools import reduce
from operator import xor

from litex.gen import LiteXModule
from litex.soc.interconnect import wishbone
from litex.soc.interconnect.csr import CSR, CSRStorage
from migen import READ_FIRST, Cat, ClockSignal, If, Instance, Memory, Replicate, ResetSignal, Signal

from sidelab.gateware.accelerator import Accelerator, DmaAccelerator

#: x^32 + x^22 + x^2 + x + 1, a primitive polynomial.
LFSR_TAPS = (32, 22, 2, 1)


def bus_interface() -> wishbone.Interface:
    return wishbone.Interface(data_width=32, address_width=32, addressing="word")


def only_when(condition: Signal, value: Signal) -> Signal:
    return value & Replicate(condition, len(value))


class Ram(LiteXModule):
    """Single-port memory for code and data: two cycles an access, and idle between accesses."""

    autocsr_exclude = frozenset({"memory"})

    def __init__(self, size_bytes: int, image: list[int]) -> None:
        self.bus = bus = bus_interface()
        self.memory = Memory(32, size_bytes // 4, init=image, name="ram")

        # # #

        port = self.memory.get_port(write_capable=True, we_granularity=8, has_re=True, mode=READ_FIRST)
        self.specials += port
        access = Signal()
        bus.ack.name_override = "ram_acknowledge"
        self.comb += [
            access.eq(bus.cyc & bus.stb & ~bus.ack),
            port.adr.eq(bus.adr),
            port.dat_w.eq(bus.dat_w),
            port.we.eq(only_when(access & bus.we, bus.sel)),
            port.re.eq(access & ~bus.we),
            bus.dat_r.eq(port.dat_r),
        ]
        self.sync += bus.ack.eq(access)


class Windows(LiteXModule):
    """Maps several ranges of byte addresses to one RAM, in which they follow each other."""

    def __init__(self, windows: Sequence[range], ram: wishbone.Interface) -> None:
        self.bus = bus = bus_interface()

        # # #

        low = min((end & -end).bit_length() - 3 for each in windows for end in (each.start, each.stop) if end)
        page, offset = bus.adr[low:], 0
        frame = Signal(len(page), name_override="ram_frame")
        for window in windows:
            first, end = window.start >> low + 2, window.stop >> low + 2
            inside = (page >= first) & (page < end)
            self.comb += If(inside, frame.eq(page + (offset - first) % (1 << len(page))))
            offset += end - first
        self.comb += [
            bus.connect(ram, omit={"adr"}),
            ram.adr.eq(Cat(bus.adr[:low], frame)),
        ]


class Control(LiteXModule):
    """What firmware tells the bench, and the doorbell by which a simulated bench skips the UART."""

    def __init__(self) -> None:
        self.trigger = CSRStorage(1, description="Drives the trigger pin.")
        self.phase = CSRStorage(5, description="The current phase of the operation.")
        self.alarm = CSRStorage(1, description="A countermeasure has fired.")
        self.request = CSRStorage(1, description="The command buffer holds work.")
        self.done = CSRStorage(1, description="The command buffer holds the result.")
        for name in ("trigger", "phase", "alarm", "request", "done"):
            getattr(self, name).storage.name_override = f"control_{name}"


class Lfsr(LiteXModule):
    """A 32-bit LFSR. A write seeds it, and each read moves it on by 32 steps."""

    def __init__(self) -> None:
        self.word = CSR(32)

        # # #

        state = Signal(32, reset=1, name_override="lfsr_state")
        # Each bit of the sequence as the set of state bits whose parity it is.
        sequence = [frozenset({index}) for index in range(32)]
        for _ in range(32):
            sequence.append(reduce(xor, (sequence[-tap] for tap in LFSR_TAPS)))
        advanced = Cat(*(reduce(xor, (state[index] for index in sorted(bits))) for bits in sequence[32:]))
        self.comb += self.word.w.eq(state)
        self.sync += If(self.word.re, state.eq(self.word.r)).Elif(self.word.we, state.eq(advanced))


class BusMonitor(LiteXModule):
    """Ends accesses that no slave would answer, since VexRiscv ignores Wishbone errors.

    Such a data access raises `unmapped` until reset. A fetch reads zero, which is an illegal
    instruction if it is executed and harmless if it was only predicted.
    """

    def __init__(self, data_bus: wishbone.Interface) -> None:
        self.bus = bus = bus_interface()
        self.unmapped = Signal(name_override="monitor_unmapped")

        # # #

        bus.ack.name_override = "monitor_acknowledge"
        self.sync += [
            bus.ack.eq(bus.cyc & bus.stb & ~bus.ack),
            If(bus.ack & data_bus.ack, self.unmapped.eq(1)),
        ]


class AcceleratorBridge(LiteXModule):
    """Connects the accelerator's module `module`, and holds its inputs at zero between accesses."""

    def __init__(self, name: str, module: str, core: Accelerator) -> None:
        self.bus = bus = bus_interface()

        # # #

        select = Signal(name_override=f"{name}_select")
        self.comb += select.eq(bus.cyc & bus.stb)
        self.specials += Instance(
            module,
            name=name,
            i_sys_clk=ClockSignal(),
            i_sys_rst=ResetSignal(),
            i_select=select,
            i_write_enable=select & bus.we,
            i_address=only_when(select, bus.adr[: len(core.address)]),
            i_write_data=only_when(select & bus.we, bus.dat_w),
            o_acknowledge=bus.ack,
            o_response=bus.dat_r,
            **(self._master_ports(name, core) if isinstance(core, DmaAccelerator) else {}),
        )

    def _master_ports(self, name: str, core: DmaAccelerator) -> dict[str, Signal]:
        self.dma = dma = bus_interface()
        self.interrupt = Signal(name_override=f"{name}_interrupt")
        address = Signal(len(core.dma_address), name_override=f"{name}_dma_address")
        self.comb += [dma.stb.eq(dma.cyc), dma.sel.eq(0b1111), dma.adr.eq(address)]
        return {
            "o_dma_request": dma.cyc,
            "o_dma_write": dma.we,
            "o_dma_address": address,
            "o_dma_write_data": dma.dat_w,
            "o_interrupt_request": self.interrupt,
            "i_dma_acknowledge": dma.ack,
            "i_dma_read_data": only_when(dma.ack, dma.dat_r),
        }
