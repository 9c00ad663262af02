from typing import Any

import click

from sidelab.campaigns.cli import options


@options.command("info")
@options.source
@click.option("--channel", metavar="NAME", help="The channel of a file that has several.")
@options.shows_result
def command(**arguments: Any) -> Any:
    """Describe a target, a run folder or a trace file."""
    from sidelab.campaigns.info import info

    return info(**arguments)
