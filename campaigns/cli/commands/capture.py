from typing import Any

import click

from sidelab.campaigns.cli import options


@options.command("capture")
@options.target
@click.option("-n", type=int, help="How many traces; 100 by default, or one for each of --inputs.")
@click.option("--fresh-secrets", is_flag=True, help="A new secret in every trace, not one for the run.")
@options.campaign
@options.fail_on_finding
@options.shows_result
def command(**arguments: Any) -> Any:
    """Store power traces of a target."""
    from sidelab.campaigns.capture import capture

    return capture(**arguments)
