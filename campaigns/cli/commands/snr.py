from typing import Any

import click

from sidelab.campaigns.cli import analysis_options as leakage
from sidelab.campaigns.cli import options


@options.command("snr")
@options.source
@click.option("-n", type=int, help="How many traces.")
@leakage.model
@leakage.parts
@leakage.field
@leakage.analysis
def command(**arguments: Any) -> Any:
    """Find where traces depend on a known value. That is --labels, a --field, or a --model's values."""
    from sidelab.campaigns.snr import snr

    return snr(**arguments)
