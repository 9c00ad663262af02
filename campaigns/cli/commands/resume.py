from typing import Any

import click

from sidelab.campaigns.cli import options


@options.command("resume")
@click.argument("folder", metavar="FOLDER")
@options.workers
@options.fail_on_finding
@options.shows_result
def command(**arguments: Any) -> Any:
    """Finish an interrupted run."""
    from sidelab.campaigns.resume import resume

    return resume(**arguments)
