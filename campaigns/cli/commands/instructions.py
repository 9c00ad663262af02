from typing import Any

import click

from sidelab.campaigns.cli import options


@options.command("instructions")
@click.option("-n", type=int, help="Traces of each instruction and class of operands; 64 by default.")
@options.stacked(options.settings, options.bench, options.seed, options.workers, options.folder)
@options.shows_result
def command(**arguments: Any) -> Any:
    """Measure the current of each instruction. --set cpu= takes minimal, lite, standard, a list, or all."""
    from sidelab.campaigns.instructions import instructions

    return instructions(**arguments)
