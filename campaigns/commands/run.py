from typing import Any

import click

from sidelab.campaigns import options


@click.command("run")
@click.argument("target")
@click.argument("operation", required=False)
@options.stacked(options.inputs, options.count, options.settings, options.protect)
@options.stacked(options.bench, options.seed, options.generator, options.workers)
@options.shows_result
def command(**arguments: Any) -> Any:
    """Run an operation on each input, and print the outputs."""
    from sidelab.campaigns.run import run

    return run(**arguments)
