from typing import Any

import click

from sidelab.campaigns import options


@click.command("targets")
@options.shows_result
def command(**arguments: Any) -> Any:
    """List the targets with their operations, settings and protections."""
    from sidelab.campaigns.info import targets

    return targets(**arguments)
