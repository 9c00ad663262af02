from typing import Any

import click

from sidelab.campaigns.cli import options


@options.command("new")
@click.argument("kind", type=click.Choice(["core", "firmware", "python"]))
@click.argument("folder", metavar="FOLDER")
@click.argument("rtl", nargs=-1, metavar="[FILE]...")
@click.option("--top", metavar="MODULE", help="By default the one module that no other uses.")
@click.option("-I", "--include", metavar="FOLDER", multiple=True, help="Where included files are.")
@options.shows_result
def command(**arguments: Any) -> Any:
    """Write a target to start from, or describe the core in your Verilog."""
    from sidelab.campaigns.new import new

    return new(**arguments)
