"""The SoC on a board: the scope's clock with no PLL, which would filter glitches, and a reset."""

from collections.abc import Mapping
from pathlib import Path

from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect.csr import CSRStatus
from migen import Cat, ClockDomain, If, Memory, Signal

from sidelab.gateware.accelerator import CoreSpec, verilog_files
from sidelab.gateware.boards import LOADER_BASE, LOADER_BYTES, Board
from sidelab.gateware.boards.platforms import board_platform, pin_constraints
from sidelab.gateware.peripherals import bus_interface
from sidelab.gateware.soc import Soc


class _ClockAndReset(LiteXModule):
    """Holds the reset for 64 cycles after configuration, and after the pin was last low.

    The iCE40's block RAM returns zeros in its first microseconds.
    """

    def __init__(self, clock: Signal, reset_n: Signal | int) -> None:
        self.cd_sys = ClockDomain("sys")

        # # #

        released = Signal(2, reset_less=True)
        waited = Signal(7, reset_less=True)
        self.comb += [self.cd_sys.clk.eq(clock), self.cd_sys.rst.eq(~waited[-1])]
        self.sync += [
            released.eq(Cat(reset_n, released[0])),
            If(~released[1], waited.eq(0)).Elif(~waited[-1], waited.eq(waited + 1)),
        ]


class _LoaderRom(LiteXModule):
    autocsr_exclude = frozenset({"memory"})

    def __init__(self) -> None:
        self.bus = bus = bus_interface()
        self.memory = Memory(32, LOADER_BYTES // 4, init=[0], name="loader")

        # # #

        port = self.memory.get_port(has_re=True)
        self.specials += port
        self.comb += [port.adr.eq(bus.adr), port.re.eq(bus.cyc & bus.stb), bus.dat_r.eq(port.dat_r)]
        self.sync += bus.ack.eq(bus.cyc & bus.stb & ~bus.ack)


class _SocWithoutTimer(Soc):
    """For the iCE40, of which the timer would take a twentieth. The other registers keep their addresses."""

    def add_timer(self, name: str = "timer0") -> None:
        placeholder = LiteXModule()
        placeholder.absent = CSRStatus()
        self.add_module(name, placeholder)


def board_soc(
    board: Board, cpu: str, ram_bytes: int, cores: Mapping[str, CoreSpec]
) -> tuple[dict[str, str], dict[str, int]]:
    """The files of module `top` with its pin constraints, and the addresses of its control registers.

    `top_ram.init`, or `top_loader.init` on a board that loads its firmware, is still to be filled.
    """
    platform = board_platform(board)
    soc = (_SocWithoutTimer if board.family == "ice40" else Soc)(platform, cpu, ram_bytes, cores)
    clock, uart = platform.request("clk"), platform.lookup_request("serial")
    soc.crg = _ClockAndReset(clock, platform.request("reset_n") if board.reset else 1)
    uart.rx.name_override, uart.tx.name_override = "uart_rx", "uart_tx"
    if board.loads_firmware:
        soc.ram.memory.init = None
        soc.loader = _LoaderRom()
        soc.bus.add_slave("loader", soc.loader.bus, SoCRegion(LOADER_BASE, LOADER_BYTES, mode="rx"))
        soc.cpu.set_reset_address(LOADER_BASE)
    soc.finalize()
    converted = platform.get_verilog(soc.get_fragment(), name="top")
    processor = {Path(path).name: Path(path).read_text() for path, *_ in platform.sources}
    files = {**verilog_files(converted, "top"), **processor, **soc.core_files}
    return files | pin_constraints(board, platform, converted.ns), soc.register_addresses()
