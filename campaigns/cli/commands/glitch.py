from typing import Any

import click

from sidelab.campaigns.cli import options


@options.command("glitch")
@options.target
@click.option("-n", type=int, help="Glitches across the ranges; 1,000 by default, fewer on a virtual scope.")
@options.choice("--kind", "clock", "voltage", help="What is glitched")
@click.option("--width", default="2:48", metavar="LOW:HIGH", help="In percent of a period; 2:48 by default.")
@click.option("--offset", default="-48:48", metavar="LOW:HIGH", help="Likewise; -48:48 by default.")
@click.option("--cycle", metavar="LOW:HIGH", help="Since the trigger; by default the whole window.")
@options.choice("--search", "random", "grid", help="How the ranges are covered")
@click.option("--refine", type=int, help="Further glitches near those that worked; half of -n by default.")
@click.option("--repeat", type=int, default=1, help="Pulses in consecutive cycles.")
@options.choice("--crowbar", "lp", "hp", "both", help="The transistor for voltage glitches")
@options.stacked(options.settings, options.protect, options.operation, options.inputs, options.window)
@options.stacked(options.bench_by_default("virtual-husky"), options.seed, options.generator, options.jobs)
@options.folder
@options.fail_on_finding
@options.shows_result
def command(**arguments: Any) -> Any:
    """Sweep clock or voltage glitches with a ChipWhisperer."""
    from sidelab.campaigns.glitch import glitch

    return glitch(**arguments)
