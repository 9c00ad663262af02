"""What the SoC expects of an accelerator, and how one becomes a Verilog module of its own."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from migen import ClockDomain, Module, Mux, Signal

ADDRESS_BITS = 18
#: DMA reaches 2^22 words of RAM, and ignores the address bits that select the RAM.
DMA_ADDRESS_BITS = 22
#: Word addresses that every accelerator shares. Its own registers start at FIRST_REGISTER.
STATUS, WAIT, FIRST_REGISTER = range(3)


class Accelerator(Module):
    """A bus slave that works by itself once started.

    `write` and `read` are high for one cycle of each access, with `address` (in words) and
    `write_data`. A read's `read_data` is due in the next cycle, as a synchronous memory gives it.
    An access waits while the core holds `stall`, which may depend on `address`. Between accesses
    the SoC holds these inputs at zero, so that other traffic toggles nothing in the core.

    Reading STATUS gives `busy`. Reading WAIT stalls the processor until `busy` falls, so `busy`
    must rise in the cycle after the write that starts the core.

    `commit` marks the cycles in which the core writes a result to its storage, and `commit_data`
    says what and where. Fault campaigns compare these effects; they drive no hardware.
    """

    def __init__(self, commit_bits: int) -> None:
        self.select = Signal(name_override="select")
        self.write_enable = Signal(name_override="write_enable")
        self.address = Signal(ADDRESS_BITS, name_override="address")
        self.write_data = Signal(32, name_override="write_data")
        self.acknowledge = Signal(name_override="acknowledge")
        self.response = Signal(32, name_override="response")
        self.commit = Signal(name_override="commit")
        self.commit_data = Signal(commit_bits, name_override="commit_data")

        self.write = Signal()
        self.read = Signal()
        self.read_data = Signal(32)
        self.stall = Signal()
        self.busy = Signal()

        # # #

        accepted = Signal()
        status_read = Signal()
        waiting = self.stall | (self.busy & (self.address == WAIT))
        self.comb += [
            accepted.eq(self.select & ~self.acknowledge & ~waiting),
            self.write.eq(accepted & self.write_enable),
            self.read.eq(accepted & ~self.write_enable),
            self.response.eq(Mux(status_read, self.busy, self.read_data)),
        ]
        self.sync += [self.acknowledge.eq(accepted), status_read.eq(self.address < FIRST_REGISTER)]

    def inputs(self) -> list[Signal]:
        return [self.select, self.write_enable, self.address, self.write_data]

    def outputs(self) -> list[Signal]:
        return [self.acknowledge, self.response, self.commit, self.commit_data]


class DmaAccelerator(Accelerator):
    """An accelerator that also reads and writes the RAM by itself, and can interrupt the processor.

    It holds `dma_request`, with `dma_address` (in words), `dma_write` and `dma_write_data`, up to the cycle
    of `dma_acknowledge`, in which `dma_read_data` is due. The RAM does not pass through the processor's
    bus for this, so the processor may be stalled on WAIT meanwhile. No cache sees these writes.
    """

    def __init__(self, commit_bits: int) -> None:
        super().__init__(commit_bits)
        self.dma_request = Signal(name_override="dma_request")
        self.dma_write = Signal(name_override="dma_write")
        self.dma_address = Signal(DMA_ADDRESS_BITS, name_override="dma_address")
        self.dma_write_data = Signal(32, name_override="dma_write_data")
        self.dma_acknowledge = Signal(name_override="dma_acknowledge")
        self.dma_read_data = Signal(32, name_override="dma_read_data")
        self.interrupt = Signal(name_override="interrupt_request")

    def inputs(self) -> list[Signal]:
        return [*super().inputs(), self.dma_acknowledge, self.dma_read_data]

    def outputs(self) -> list[Signal]:
        dma = [self.dma_request, self.dma_write, self.dma_address, self.dma_write_data]
        return [*super().outputs(), *dma, self.interrupt]


@dataclass(frozen=True)
class CoreSpec:
    """An accelerator by name ("package.module:Class") and plain arguments, so that it can key a cache."""

    factory: str
    arguments: dict[str, Any] = field(default_factory=dict)

    def build(self) -> Accelerator:
        module, name = self.factory.split(":")
        return getattr(import_module(module), name)(**self.arguments)


def core_verilog(core: Accelerator, name: str) -> dict[str, str]:
    """The files of the core as module `name`, with the clock `sys_clk` and the reset `sys_rst`."""
    from litex.gen.fhdl import verilog  # slow to import, and not needed once the Verilog is cached

    core.clock_domains.cd_sys = domain = ClockDomain("sys")
    ports = {*core.inputs(), *core.outputs(), domain.clk, domain.rst}
    return verilog_files(verilog.convert(core, ios=ports, name=name, platform=_NoPlatform()), name)


def verilog_files(converted: Any, name: str) -> dict[str, str]:
    """LiteX's output by file name, less the comments that date it: equal designs give equal text."""
    lines = [line for line in converted.main_source.splitlines() if not line.startswith("//")]
    body = "\n".join(lines)
    return {f"{name}.v": body + "\n", **converted.data_files}


class _NoPlatform:
    device = "any"
