from typing import Any

import click

from sidelab.campaigns.leakage import options


@click.command("snr")
@click.argument("source")
@click.option("-n", type=int, help="How many traces.")
@options.model
@options.parts
@options.field
@options.analysis
def command(**arguments: Any) -> Any:
    """Find where traces depend on a known value: --labels, a --field, or the right guesses of a --model."""
    from sidelab.campaigns.snr import snr

    return snr(**arguments)
