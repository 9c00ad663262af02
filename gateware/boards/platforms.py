"""LiteX platforms for the boards, and their pins as the tools want them written."""

from typing import Any

from litex.build.generic_platform import GenericPlatform, IOStandard, Pins, Subsignal
from litex.build.lattice import LatticeiCE40Platform
from litex.build.xilinx import Xilinx7SeriesPlatform, XilinxUSPlatform

from sidelab.gateware.boards import Board

_PLATFORMS = {"ice40": LatticeiCE40Platform, "xc7": Xilinx7SeriesPlatform, "xcu": XilinxUSPlatform}
_BUFFERED_CLOCKS = {"xc7": "clk_IBUF", "xcu": "clk_IBUF_inst/O"}


def board_platform(board: Board) -> GenericPlatform:
    """Offers `clk`, `serial`, `trigger` and, where there is a pin for it, `reset_n`."""
    level = IOStandard("LVCMOS33")
    serial = Subsignal("tx", Pins(board.uart_tx)), Subsignal("rx", Pins(board.uart_rx))
    io: list[tuple[Any, ...]] = [
        ("clk", 0, Pins(board.clk), level),
        ("serial", 0, *serial, level),
        ("trigger", 0, Pins(board.trigger), level),
    ]
    if board.reset:
        # The CW341's power-on reset is in a 1.8 V bank.
        io.append(
            ("reset_n", 0, Pins(board.reset), IOStandard("LVCMOS18") if board.family == "xcu" else level)
        )
    toolchain = "icestorm" if board.family == "ice40" else "vivado"
    return _PLATFORMS[board.family](board.part, io, toolchain=toolchain, name=board.name)


def pin_constraints(board: Board, platform: GenericPlatform, namespace: Any) -> dict[str, str]:
    """The file that places each port of the converted design, by its name."""
    ports = [
        (name, pins[0], others[0].name) for name, pins, others, _ in platform.resolve_signals(namespace)[0]
    ]
    if board.family == "ice40":
        return {"top.pcf": "".join(f"set_io {name} {pin}\n" for name, pin, _ in ports)}
    lines = [
        f"set_property -dict {{PACKAGE_PIN {pin} IOSTANDARD {level}}} [get_ports {name}]"
        for name, pin, level in ports
    ]
    lines += [
        "# The reset is inactive while nothing drives it.",
        "set_property PULLUP true [get_ports reset_n]",
        "# HS2 is not on a clock pin of every board.",
        "set_property CLOCK_DEDICATED_ROUTE FALSE [get_nets -of_objects [get_ports clk]]",
        "# The placer looks at the net after the input buffer, which synthesis adds.",
        f"set_property -quiet CLOCK_DEDICATED_ROUTE FALSE [get_nets -quiet {_BUFFERED_CLOCKS[board.family]}]",
        "set_property CFGBVS VCCO [current_design]",
        "set_property CONFIG_VOLTAGE 3.3 [current_design]",
    ]
    return {"top.xdc": "\n".join(lines) + "\n"}
