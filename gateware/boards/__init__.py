"""NewAE's FPGA targets: their parts, their sizes, and the pins that a ChipWhisperer reaches."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

#: Where a board whose RAM starts empty keeps the program that receives the firmware.
LOADER_BASE = 0x2000_0000
LOADER_BYTES = 256


@dataclass(frozen=True)
class Board:
    name: str
    title: str
    part: str
    #: As Yosys names it: `ice40`, `xc7` or `xcu`.
    family: str
    #: Package pins for the scope's HS2, IO1, IO2 and IO4, and an active-low reset.
    clk: str
    uart_tx: str
    uart_rx: str
    trigger: str
    reset: str | None
    #: Whether the scope's nRST reaches `reset`. Otherwise the bench programs the FPGA again.
    scope_resets: bool
    luts: int
    ram_blocks: int
    multipliers: int
    #: Values for the settings that a target has and the user leaves out.
    settings: Mapping[str, int | str] = field(default_factory=dict)

    @property
    def loads_firmware(self) -> bool:
        """The iCE40's large RAM cannot be filled by a bitstream, so its firmware arrives over the UART."""
        return self.family == "ice40"

    @property
    def bitstream_suffix(self) -> str:
        return ".bin" if self.family == "ice40" else ".bit"


_CW305 = Board(
    "cw305", "CW305 with an XC7A100T", "xc7a100tftg256-2", "xc7",
    clk="N14", uart_tx="P16", uart_rx="R16", trigger="T14", reset="R1", scope_resets=False,
    luts=63_400, ram_blocks=135, multipliers=240,
)  # fmt: skip
_CW310 = Board(
    "cw310", "CW310 with an XC7K410T", "xc7k410tfbg676-2", "xc7",
    clk="Y22", uart_tx="AE25", uart_rx="AF25", trigger="AF24", reset="Y20", scope_resets=True,
    luts=254_200, ram_blocks=795, multipliers=1540,
)  # fmt: skip
_CW340 = Board(
    "cw340", "CW340 with a CW341 module", "xcku095-ffva1156-2-e", "xcu",
    clk="AL12", uart_tx="AL10", uart_rx="AN9", trigger="AM11", reset="AC31", scope_resets=False,
    luts=537_600, ram_blocks=1680, multipliers=768,
)  # fmt: skip
_A35 = Board(
    "cw312-a35", "CW312T-XC7A35", "xc7a35tcsg324-1", "xc7",
    clk="D15", uart_tx="V10", uart_rx="V11", trigger="V14", reset="A16", scope_resets=True,
    luts=20_800, ram_blocks=50, multipliers=90,
)  # fmt: skip
_ICE40 = Board(
    "cw312-ice40", "CW312T-iCE40", "ice40-up5k-uwg30", "ice40",
    clk="B3", uart_tx="E5", uart_rx="D5", trigger="A1", reset=None, scope_resets=False,
    luts=5280, ram_blocks=30, multipliers=8, settings={"cpu": "minimal", "blocks": 1, "butterflies": 1},
)  # fmt: skip
_CW305_A35 = replace(
    _CW305, name="cw305-a35", title="CW305 with an XC7A35T", part="xc7a35tftg256-2",
    luts=20_800, ram_blocks=50, multipliers=90,
)  # fmt: skip
_CW310_K160 = replace(
    _CW310, name="cw310-k160", title="CW310 with an XC7K160T", part="xc7k160tfbg676-2",
    luts=101_400, ram_blocks=325, multipliers=600,
)  # fmt: skip

BOARDS = {board.name: board for board in (_CW305, _CW305_A35, _CW310, _CW310_K160, _CW340, _A35, _ICE40)}
