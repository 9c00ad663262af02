"""Commands that take traces, or show them."""

from typing import Any

import click

import sidelab as sl
from sidelab.campaigns.cli import options


@options.command
@options.target
@options.count("How many traces; 100 by default, or one for each of --inputs.")
@click.option("--fresh-secrets", is_flag=True, help="A new secret in every trace, not one for the run.")
@options.campaign
def capture(**arguments: Any) -> Any:
    """Store power traces of a target."""
    return sl.capture(**arguments)
