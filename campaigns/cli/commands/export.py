from typing import Any

import click

from sidelab.campaigns.cli import options
from sidelab.campaigns.cli.commands.import_ import reader


@options.command("export")
@options.source
@click.option("-o", "file", metavar="FILE", required=True, help="Ends in .npy, .h5, .trs or .csv.")
@reader
@click.option("--no-secrets", "secrets", flag_value=False, default=True, help="Leave stored keys out.")
@click.option("-n", type=int, help="How many traces of a target to capture; 100 by default.")
@options.stacked(options.settings, options.protect, options.operation, options.inputs)
@options.stacked(options.window, options.generator, options.bench, options.seed, options.workers)
@options.shows_result
def command(**arguments: Any) -> Any:
    """Write the traces of a run folder, a trace file or a target for other tools."""
    from sidelab.campaigns.export import export_traces

    return export_traces(**arguments)
