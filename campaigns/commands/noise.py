from typing import Any

import click

from sidelab.campaigns import options


@click.command("noise")
@click.argument("target", default="ecc")
@click.option("-n", type=int, help="Sets of functions to try; 32 by default.")
@click.option("--instructions", metavar="RUN|CSV", help="Your characterization. By default one is made.")
@click.option("--keys", type=int, default=32, help="Fresh keys on which the chosen set is checked.")
@options.stacked(
    options.settings, options.protect, options.bench, options.seed, options.workers, options.folder
)
@options.fail_on_finding
@options.shows_result
def command(**arguments: Any) -> Any:
    """Search for the functions of the protection `noise` that hide the key for the least current."""
    from sidelab.campaigns.noise import noise

    return noise(**arguments)
