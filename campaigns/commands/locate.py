from typing import Any

import click

from sidelab.campaigns import options


@click.command("locate")
@click.argument("target")
@click.option("-n", type=int, help="Executions in both groups together; 2,048 by default.")
@click.option("--contrast", metavar="NAME", help="What differs between the groups: secret or input.")
@click.option("--vcd", metavar="FILE", help="Also write one execution as a waveform.")
@options.stacked(options.settings, options.protect, options.operation, options.inputs, options.window)
@options.stacked(options.seed, options.generator, options.workers, options.folder)
@options.fail_on_finding
@options.shows_result
def command(**arguments: Any) -> Any:
    """Rank the blocks, registers, cycles and source lines whose activity depends on the secret."""
    from sidelab.campaigns.locate import locate

    return locate(**arguments)
