"""A SoC target on an FPGA board: its Verilog with the firmware, its size, and its bitstream."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sidelab.firmware import compilation
from sidelab.gateware.boards import LOADER_BASE, LOADER_BYTES, Board
from sidelab.gateware.memory_map import CLOCK_HZ, RAM_BASE
from sidelab.lab.chipwhisperer import toolchains
from sidelab.lab.chipwhisperer.device import LOADER_GREETING, Firmware
from sidelab.lab.chipwhisperer.toolchains import NoRoomError, Routed, Synthesis
from sidelab.lab.design import Circuit, Design
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.support.cache import cached, digest
from sidelab.lab.support.elf import memory_image
from sidelab.lab.support.tools import run_zig
from sidelab.targets.boards import board_named
from sidelab.targets.soc import RAM, SocTarget, gateware_of
from sidelab.targets.target import Target

_ICE40_RAM_BYTES = 128 * 1024
_RESOURCES = {"luts": "LUTs", "ram_blocks": "RAM blocks", "multipliers": "multipliers"}
#: Cores that never use a memory's row in the cycle that writes it. Nor do the processor and the UART.
_COLLISION_FREE = ("sidelab.gateware.curve.",)


@dataclass(frozen=True)
class BoardDesign:
    target: SocTarget
    board: Board

    @classmethod
    def of(cls, target: Target, board: str) -> "BoardDesign":
        chosen = board_named(board)
        if not isinstance(target, SocTarget):
            if target.whole_chip:
                raise UsageError(
                    f"{target.name} has no firmware that sidelab compiles, so no board can run it"
                )
            raise UsageError(
                f"{target.name} does not run on sidelab's SoC, so no bitstream can be made for it; "
                "build your own, and describe it in a target file with a [bitstream] table"
            )
        return cls(target, chosen)

    @cached_property
    def _gateware(self) -> tuple[dict[str, str], dict[str, int]]:
        recipe = self.target.recipe
        if self.board.loads_firmware and recipe.ram_bytes > _ICE40_RAM_BYTES:
            raise self._no_room(f"{recipe.ram_bytes >> 10} KiB of RAM, of {_ICE40_RAM_BYTES >> 10}")
        return gateware_of(recipe, self.board)

    @cached_property
    def firmware(self) -> Firmware | None:
        """What the bench sends after programming, if the bitstream cannot hold it."""
        if not self.board.loads_firmware:
            return None
        sources = compilation.source_files(self.target.recipe.sources) | self.target.generated_files()
        if any("TIMER0_" in str(content) for content in sources.values()):
            raise SidelabError(f"the firmware uses the timer, for which the {self.board.title} has no room")
        identifier = bytes.fromhex(digest(sorted(self._gateware[0].items()))[:8])
        return Firmware(self.target.design.images[RAM].words.tobytes(), identifier)

    @cached_property
    def files(self) -> dict[str, str]:
        """Verilog, memory images and pins. The firmware is the very one that the simulated bench runs."""
        files, registers = self._gateware
        if self.firmware:
            name, words = "top_loader.init", _loader(registers, self.firmware.gateware_identifier)
        else:
            name, words = "top_ram.init", self.target.design.images[RAM].words
        return {**files, name: "".join(f"{word:08x}\n" for word in words)}

    @cached_property
    def for_simulation(self) -> Design:
        """The board's own Verilog, from configuration on, for a virtual scope."""
        verilog = {name: text for name, text in self.files.items() if not name.endswith((".pcf", ".xdc"))}
        circuit = Circuit(verilog, "top", "clk", as_written=self.target.recipe.as_written)
        return replace(self.target.design, circuit=circuit, images={})

    def project(self, clock_hz: float = CLOCK_HZ) -> dict[str, str]:
        """All that the part's tools need."""
        if self.board.family == "ice40":
            return self.files
        return toolchains.vivado_project(self.files, self.board.part, clock_hz)

    @cached_property
    def synthesis(self) -> Synthesis:
        """Fails if the part is too small."""
        cores = self.target.recipe.cores
        spared = [f"{name}_core" for name, core in cores.items() if core.factory.startswith(_COLLISION_FREE)]
        synthesis = toolchains.synthesize_for(self.board.family, self.files, ["top", "VexRiscv", *spared])
        size, board = synthesis.size, self.board
        over = [kind for kind in _RESOURCES if size[kind] > getattr(board, kind)]
        if over:
            raise self._no_room(
                " and ".join(f"{size[k]:,} {_RESOURCES[k]}, of {getattr(board, k):,}" for k in over)
            )
        return synthesis

    def routed(self, clock_hz: float = CLOCK_HZ) -> Routed | None:
        """None if it takes Vivado, and there is none."""
        routed: Routed | None
        if self.board.family == "ice40":
            toolchains.ice40_tools_version()
            netlist = self.synthesis.netlist
            try:
                routed = toolchains.route_ice40(netlist, self.files["top.pcf"], self.board.part, CLOCK_HZ)
            except NoRoomError as error:
                luts = self.synthesis.size["luts"]
                raise self._no_room(
                    f"more logic cells than there are, for its {luts:,} LUTs and its flip-flops"
                ) from error
        else:
            routed = toolchains.route_xilinx(self.project(clock_hz))
        if routed and routed.fmax_mhz * 1e6 < clock_hz:
            raise SidelabError(
                f"{self.target.name} on {self.board.name} reaches {routed.fmax_mhz} MHz, less than "
                f"{clock_hz / 1e6:.4g} MHz; lower `clock=`, or {self._smaller()}"
            )
        return routed

    def _no_room(self, needs: str) -> SidelabError:
        return SidelabError(
            f"{self.target.name} does not fit the {self.board.title}: it needs {needs}; {self._smaller()}"
        )

    def _smaller(self) -> str:
        values = self.target.values
        ways = [
            f"--set {setting.name}={setting.smallest}"
            for setting in self.target.settings
            if setting.smallest not in (None, values[setting.name])
        ]
        ways += [f"without --protect {protection.name}" for protection in self.target.protect]
        return f"try {', '.join(ways)}, or a larger board" if ways else "use a larger board"


def _loader(registers: Mapping[str, int], identifier: bytes) -> np.ndarray:
    defines = {name.upper(): at for name, at in registers.items() if name.startswith("uart_")}
    defines |= {"RAM_BASE": RAM_BASE, "GREETING": LOADER_GREETING}
    defines["GATEWARE_IDENTIFIER"] = int.from_bytes(identifier, "little")
    files = {
        "loader.S": (compilation.ROOT / "boot/loader.S").read_text(encoding="utf-8"),
        "loader.ld": f"SECTIONS {{ . = {LOADER_BASE:#x}; .text : {{ *(.text) }} }}\n"
        f'ASSERT(SIZEOF(.text) <= {LOADER_BYTES}, "the loader is too long")\n',
    }
    arguments = ["cc", "-target", "riscv32-freestanding-none", "-mcpu=generic_rv32", "-nostdlib"]
    arguments += [*(f"-D{name}={value:#x}" for name, value in defines.items()), "-Wl,-T,loader.ld"]
    arguments += ["-o", "loader.elf", "loader.S"]
    elf = cached(
        "firmware", digest(arguments, sorted(files.items())), lambda: run_zig(arguments, files, "loader.elf")
    )
    return memory_image(elf, LOADER_BASE)
