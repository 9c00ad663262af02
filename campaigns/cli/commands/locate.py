from typing import Any

import click

from sidelab.campaigns.cli import completion, options


@options.command("locate")
@options.target
@click.option(
    "-n",
    type=int,
    help="Executions of a test, in both groups together. It starts with 2,048 and may take more.",
)
@click.option(
    "--contrast",
    metavar="NAME",
    shell_complete=completion.contrasts,
    help="What differs between the groups: secret or input.",
)
@click.option("--vcd", metavar="FILE", help="Also write one execution as a waveform.")
@options.stacked(options.settings, options.protect, options.operation, options.inputs, options.window)
@options.stacked(options.seed, options.generator, options.workers, options.folder)
@options.fail_on_finding
@options.shows_result
def command(**arguments: Any) -> Any:
    """Rank the registers, cycles and source lines that depend on the secret."""
    from sidelab.campaigns.locate import locate

    return locate(**arguments)
