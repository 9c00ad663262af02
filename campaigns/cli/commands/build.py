from typing import Any

import click

from sidelab.campaigns.cli import completion, options


@options.command("build")
@options.target
@click.option(
    "--board",
    default="sim",
    metavar="NAME",
    shell_complete=completion.keys("sidelab.gateware.boards:BOARDS", "sim"),
    help="An FPGA board, such as cw305, cw340 or cw312-ice40; sim, the default, writes Verilog and images.",
)
@options.stacked(options.settings, options.protect, options.folder)
@options.shows_result
def command(**arguments: Any) -> Any:
    """Write a target's design for a board or for other simulators."""
    from sidelab.campaigns.build import build

    return build(**arguments)
