from typing import Any

import click

from sidelab.campaigns.cli import analysis_options as leakage
from sidelab.campaigns.cli import completion, options


@options.command("tvla")
@options.source
@click.option(
    "-n",
    type=int,
    help="Traces of a t-test, in both groups together. A target starts with 1,024 and may take more.",
)
@click.option("--order", type=click.IntRange(1, 3), default=1, help="Test up to this statistical order.")
@click.option(
    "--contrast",
    metavar="NAME",
    shell_complete=completion.contrasts,
    help="What differs between a target's groups: secret or input.",
)
@click.option("--keep-traces", is_flag=True, help="Store a target's traces, and not only their sums.")
@leakage.analysis
def command(**arguments: Any) -> Any:
    """Test for leakage with Welch's t-test. SOURCE is a target, a run folder, or a file with --groups."""
    from sidelab.campaigns.tvla import tvla

    return tvla(**arguments)
