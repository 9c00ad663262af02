from typing import Any

import click

from sidelab.campaigns.cli import completion, options


@options.command("noise")
@click.argument("target", default="ecc", shell_complete=completion.source)
@click.option("-n", type=int, help="Sets of functions to try; 32 by default.")
@click.option("--instructions", metavar="RUN|CSV", help="Your characterization. By default one is made.")
@click.option(
    "--keys", type=int, default=32, help="Fresh keys on which the chosen set is checked; 32 by default."
)
@options.stacked(
    options.settings, options.protect, options.bench, options.seed, options.workers, options.folder
)
@options.fail_on_finding
@options.shows_result
def command(**arguments: Any) -> Any:
    """Search for the cheapest functions with which `--protect noise` hides the key."""
    from sidelab.campaigns.noise import noise

    return noise(**arguments)
