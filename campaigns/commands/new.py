from typing import Any

import click

from sidelab.campaigns import options


@click.command("new")
@click.argument("kind", type=click.Choice(["core", "firmware", "python"]))
@click.argument("folder")
@click.argument("rtl", nargs=-1, metavar="[FILE]...")
@click.option("--top", metavar="MODULE", help="By default the one module that no other uses.")
@click.option("-I", "--include", metavar="FOLDER", multiple=True, help="Where included files are.")
@options.shows_result
def command(**arguments: Any) -> Any:
    """Write a working target to start from, or describe the core in your Verilog files."""
    from sidelab.campaigns.new import new

    return new(**arguments)
