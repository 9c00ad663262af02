from typing import Any

import click

from sidelab.campaigns.cli import completion, options


def _sweeps(
    context: click.Context, option: click.Parameter, written: tuple[str, ...]
) -> dict[str, list[str]]:
    sweeps: dict[str, list[str]] = {}
    for name, equals, values in (each.partition("=") for each in written):
        if not equals:
            raise click.BadParameter(f"{name!r} is not NAME=A,B")
        sweeps.setdefault(name, []).extend(options.comma_separated(values))
    return sweeps


@options.command("compare")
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
@options.stacked(
    options.settings, options.operation, options.bench, options.seed, options.workers, options.folder
)
@options.fail_on_finding
@options.shows_result
def command(variants: tuple[str, ...], tests: str | None, **arguments: Any) -> Any:
    """Measure the cost and the security of a target's variants, side by side."""
    from sidelab.campaigns.compare import compare

    if tests is not None:
        arguments["tests"] = [] if tests == "none" else options.comma_separated(tests)
    return compare(variants=list(map(options.comma_separated, variants)) or None, **arguments)
