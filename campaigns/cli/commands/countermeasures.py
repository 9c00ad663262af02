"""Commands that design and compare countermeasures."""

from typing import Any

import click

import sidelab as sl
from sidelab.campaigns.cli import completion, options
from sidelab.lab.support.lists import listed


def _sweeps(
    context: click.Context, option: click.Parameter, written: tuple[str, ...]
) -> dict[str, list[str]]:
    sweeps: dict[str, list[str]] = {}
    for name, equals, values in (each.partition("=") for each in written):
        if not equals:
            raise click.BadParameter(f"{name!r} is not NAME=A,B")
        sweeps.setdefault(name, []).extend(listed(values))
    return sweeps


@options.command
@click.argument("targets", metavar="TARGET...", nargs=-1, required=True, shell_complete=completion.source)
@click.option(
    "--protect",
    "--variant",
    "variants",
    metavar="A,B",
    multiple=True,
    shell_complete=completion.protections,
    help="One variant: protections, and settings as NAME=VALUE. By default each protection alone.",
)
@click.option(
    "--sweep",
    metavar="NAME=A,B",
    multiple=True,
    callback=_sweeps,
    shell_complete=completion.settings,
    help="Values of a setting; repeatable.",
)
@click.option("--search", is_flag=True, help="Also seek the cheapest stacks of protections that hold.")
@click.option("--keys", type=int, help="Keys on which each attack is made; 3 at the effort quick.")
@options.choice("--effort", "quick", "full", help="How deep the tests go")
@click.option(
    "--tests",
    metavar="A,B",
    shell_complete=completion.words(
        "spa", "cpa", "tvla", "probing", "fault-attacks", "flips", "second-order", "none", listed=True
    ),
    help="Only some of spa, cpa, tvla, probing, fault-attacks, flips and second-order; or none.",
)
@options.stacked(options.settings, options.operation, options.bench, options.running)
def compare(targets: tuple[str, ...], variants: tuple[str, ...], tests: str | None, **arguments: Any) -> Any:
    """Measure the cost and the security of variants, and name the one to ship."""
    chosen: dict[str, Any] = {} if tests is None else {"tests": tests}
    return sl.compare(targets, variants=variants or None, **chosen, **arguments)


@options.command
@options.count("Traces of each instruction and class of operands; 64 by default.")
@options.stacked(options.settings, options.bench, options.seed, options.workers, options.folder)
def instructions(**arguments: Any) -> Any:
    """Measure the current of each instruction. --set cpu= takes minimal, lite, standard, a list, or all."""
    return sl.instructions(**arguments)


@options.command
@click.argument("target", default="ecc", shell_complete=completion.source)
@options.count("Sets of functions to try; 32 by default.")
@click.option("--instructions", metavar="RUN|CSV", help="Your characterization. By default one is made.")
@click.option(
    "--keys", type=int, default=32, help="Fresh keys on which the chosen set is checked; 32 by default."
)
@options.stacked(options.settings, options.protect, options.bench, options.running)
def noise(**arguments: Any) -> Any:
    """Search for the cheapest functions with which `--protect noise` hides the key."""
    return sl.noise(**arguments)
