"""The LiteX SoC that every built-in target runs on, in simulation and on a board."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from litex.build.generic_platform import GenericPlatform, Pins, Subsignal
from litex.gen.fhdl import verilog
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect import csr_bus, wishbone
from migen import ClockDomain, Instance, Signal
from migen.genlib.cdc import MultiReg

from sidelab.gateware.accelerator import ADDRESS_BITS, CoreSpec, DmaAccelerator, core_verilog, verilog_files
from sidelab.gateware.memory_map import BAUD_RATE, CLOCK_HZ, RAM_BASE, AddressMap, core_base, core_interrupt
from sidelab.gateware.peripherals import (
    AcceleratorBridge,
    BusMonitor,
    Control,
    Lfsr,
    Ram,
    Windows,
    bus_interface,
    only_when,
)
from sidelab.gateware.stable_names import NamedSynchronizer, name_bus, name_selection


class Soc(SoCCore):
    """VexRiscv, RAM, UART, timer, trigger pin, LFSR, bus monitor and the given accelerators.

    The platform offers `serial` and `trigger`; the caller adds the clock domain `sys`.
    """

    def __init__(
        self,
        platform: GenericPlatform,
        cpu: str,
        ram_bytes: int,
        cores: Mapping[str, CoreSpec],
        *,
        ram_image: list[int] | None = None,
        clock_hz: float = CLOCK_HZ,
        addresses: AddressMap | None = None,
    ) -> None:
        with _root_logger_untouched():
            super().__init__(
                platform,
                int(clock_hz),
                cpu_variant=cpu,
                cpu_reset_address=addresses.reset if addresses else RAM_BASE,
                integrated_sram_size=0,
                uart_baudrate=BAUD_RATE,
                with_ctrl=False,
                # Waiting for an accelerator is one long access.
                bus_timeout=None,
            )
        self.ram = Ram(ram_bytes, ram_image or [0])
        if addresses:
            self.ram_windows = Windows(addresses.windows, self.ram.bus)
            self.bus.regions["ram"], self.bus.slaves["ram"] = _Scattered(addresses), self.ram_windows.bus
        else:
            self.bus.add_slave("ram", self.ram.bus, SoCRegion(RAM_BASE, ram_bytes))
        self.control = Control()
        self.lfsr = Lfsr()
        self.comb += platform.request("trigger").eq(self.control.trigger.storage)

        #: The accelerators' Verilog. Each is a module of its own, so that its signals keep its name.
        self.core_files: dict[str, str] = {}
        masters = []
        for index, (name, spec) in enumerate(cores.items()):
            core = spec.build()
            self.core_files |= core_verilog(core, f"{name}_core")
            bridge = AcceleratorBridge(name, f"{name}_core", core)
            self.add_module(f"{name}_bridge", bridge)
            self.bus.add_slave(name, bridge.bus, SoCRegion(core_base(index), 4 << ADDRESS_BITS, cached=False))
            if isinstance(core, DmaAccelerator):
                masters.append(bridge.dma)
                self.comb += self.cpu.interrupt[core_interrupt(index)].eq(bridge.interrupt)
        if masters:
            self._share_ram(masters)

    def _share_ram(self, masters: list[wishbone.Interface]) -> None:
        self.bus.slaves["ram"] = from_bus = bus_interface()
        self.ram_arbiter = wishbone.Arbiter([from_bus, *masters], self.ram.bus)
        self.ram_arbiter.rr.grant.name_override = "ram_grant"

    def add_csr_bridge(self, name: str = "csr", origin: int = 0, register: bool = False) -> None:
        """As LiteX's, but quiet between accesses; and the last slave, so the monitor can follow."""
        outer, inner = bus_interface(), bus_interface()
        csr = csr_bus.Interface(address_width=self.csr.address_width, data_width=32)
        for signal in ("adr", "dat_w", "we", "re"):
            getattr(csr, signal).name_override = f"csr_bus_{signal}"
        self.csr_bridge = wishbone.Wishbone2CSR(inner, csr, register=True)
        self.comb += [outer.connect(inner, omit={"dat_w"}), inner.dat_w.eq(only_when(outer.cyc, outer.dat_w))]
        self.bus.add_slave(name, outer, SoCRegion(origin, 4 << self.csr.address_width, cached=False))
        self.csr.add_master(name, csr)
        self._add_bus_monitor()

    def _add_bus_monitor(self) -> None:
        self.monitor = BusMonitor(self.cpu.dbus)
        if self.cpu.variant == "imac":
            # This variant takes zero for a valid compressed instruction.
            self.comb += self.monitor.bus.dat_r.eq(0xFFFF_FFFF)
        self.bus.regions["monitor"] = _Elsewhere([self.bus.regions[name] for name in self.bus.slaves])
        self.bus.slaves["monitor"] = self.monitor.bus
        # Nothing else uses this interrupt, so firmware takes it for a trap.
        self.cpu.cpu_params["i_timerInterrupt"] = self.monitor.unmapped

    def register_addresses(self) -> dict[str, int]:
        """The byte address of each control register of the finalized SoC."""
        return {
            f"{block}_{register.name}": region.origin + 4 * index
            for block, region in self.csr.regions.items()
            for index, register in enumerate(region.obj)
        }


class _Scattered(SoCRegion):
    def __init__(self, addresses: AddressMap) -> None:
        super().__init__(addresses.reset, 4)
        self.windows = addresses.windows

    def decoder(self, bus: Any) -> Callable[[Signal], Signal]:
        return lambda word: reduce(or_, ((word >= w.start >> 2) & (word < w.stop >> 2) for w in self.windows))


class _Elsewhere(SoCRegion):
    """Every address that is in none of `others`."""

    def __init__(self, others: list[SoCRegion]) -> None:
        super().__init__(0, 4)
        self.others = others

    def decoder(self, bus: Any) -> Callable[[Signal], Signal]:
        return lambda address: ~reduce(or_, (region.decoder(bus)(address) for region in self.others))


@contextmanager
def _root_logger_untouched() -> Iterator[None]:
    """LiteX turns on INFO logging for the whole process unless it finds a handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def simulated_soc(
    cpu: str, ram_bytes: int, cores: Mapping[str, CoreSpec], addresses: AddressMap | None = None
) -> tuple[dict[str, str], dict[str, int]]:
    """The files of module `top` with its RAM empty, and the addresses of its control registers."""
    serial = ("serial", 0, Subsignal("rx", Pins(1)), Subsignal("tx", Pins(1)))
    platform = GenericPlatform("sim", [serial, ("trigger", 0, Pins(1))], name="sim")
    soc = Soc(platform, cpu, ram_bytes, cores, addresses=addresses)
    soc.cd_sys = ClockDomain("sys")
    uart = platform.lookup_request("serial")
    ports = {
        "clk": soc.cd_sys.clk,
        "rst": soc.cd_sys.rst,
        "uart_rx": uart.rx,
        "uart_tx": uart.tx,
        "trigger": platform.lookup_request("trigger"),
    }
    for name, signal in ports.items():
        signal.name_override = name
    soc.finalize()
    soc.csr_bridge.fsm.state.name_override = "csr_bus_state"
    name_bus(soc.bus.slaves["csr"], "soc_interface")
    name_bus(soc.csr_bridge.wishbone, "soc_inner")
    name_selection(soc.bus._interconnect.decoder)
    fragment = soc.get_fragment()
    for special in fragment.specials:
        if isinstance(special, Instance) and special.of == "VexRiscv":
            special.name_override = "cpu"
    converted = verilog.convert(
        fragment,
        ios=set(ports.values()),
        name="top",
        platform=platform,
        special_overrides={MultiReg: NamedSynchronizer},
    )
    processor = {Path(path).name: Path(path).read_text() for path, *_ in platform.sources}
    return {**verilog_files(converted, "top"), **processor, **soc.core_files}, soc.register_addresses()
