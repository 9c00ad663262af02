from typing import Any

import click

from sidelab.campaigns.leakage import options


@click.command("cpa")
@click.argument("source")
@click.option("-n", type=int, help="The most traces to use.")
@options.model
@options.parts
@options.analysis
def command(**arguments: Any) -> Any:
    """Recover a key by correlation, from a target, a run folder or a trace file."""
    from sidelab.campaigns.cpa import cpa

    return cpa(**arguments)
