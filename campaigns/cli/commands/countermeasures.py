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
@options.target
@click.option(
    "--protect",
    "variants",
    metavar="A,B",
    multiple=True,
    shell_complete=completion.protections,
    help="One variant, with these stacked. By default each of the target's protections alone.",
)
@click.option(
    "--sweep",
    metavar="NAME=A,B",
    multiple=True,
    callback=_sweeps,
    shell_complete=completion.settings,
    help="Values of a setting; repeatable.",
)
@options.choice("--effort", "quick", "full", help="How deep the tests go")
@click.option(
    "--tests",
    metavar="A,B",
    shell_complete=completion.words("spa", "cpa", "tvla", "fault-attacks", "flips", "none", listed=True),
    help="Only some of spa, cpa, tvla, fault-attacks and flips; or none.",
)
@options.stacked(options.settings, options.operation, options.bench, options.running)
def compare(variants: tuple[str, ...], tests: str | None, **arguments: Any) -> Any:
    """Measure the cost and the security of a target's variants, side by side."""
    chosen: dict[str, Any] = {} if tests is None else {"tests": tests}
    return sl.compare(variants=variants or None, **chosen, **arguments)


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
