from typing import Any

import click

from sidelab.campaigns.cli import analysis_options as leakage
from sidelab.campaigns.cli import options


@options.command("template")
@options.source
@click.option("-n", type=int, help="The most traces to attack.")
@click.option(
    "--profile",
    metavar="SOURCE",
    help="The traces to learn from, which --labels then describes. By default a target's second device, "
    "or the first four fifths of SOURCE.",
)
@click.option("--profile-data", metavar="[NAME=]FILE", multiple=True, help="As --data, for --profile.")
@click.option("--profile-traces", type=click.IntRange(1), metavar="N", help="How many traces to learn from.")
@click.option(
    "--attack-labels", metavar="FILE", help="The true labels of SOURCE beside a --profile, for scoring."
)
@click.option(
    "--points", type=click.IntRange(1, 4096), help="Samples in a template; by default those that leak."
)
@click.option(
    "--dimensions", type=click.IntRange(1), help="LDA dimensions; by default those that hold signal."
)
@leakage.model
@leakage.parts
@leakage.field
@leakage.analysis
def command(**arguments: Any) -> Any:
    """Learn templates on traces whose secret is known, and attack others."""
    from sidelab.campaigns.template import template

    return template(**arguments)
