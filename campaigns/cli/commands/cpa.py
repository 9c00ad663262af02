from typing import Any

import click

from sidelab.campaigns.cli import analysis_options as leakage
from sidelab.campaigns.cli import options


@options.command("cpa")
@options.source
@click.option("-n", type=int, help="The most traces to use.")
@leakage.model
@leakage.parts
@leakage.analysis
def command(**arguments: Any) -> Any:
    """Recover a key by correlation, from a target, a run folder or a trace file."""
    from sidelab.campaigns.cpa import cpa

    return cpa(**arguments)
