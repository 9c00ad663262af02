from typing import Any

import click

from sidelab.campaigns import options


def _items(written: str) -> list[str]:
    return [item.strip() for item in written.split(",") if item.strip()]


def _sweeps(
    context: click.Context, option: click.Parameter, written: tuple[str, ...]
) -> dict[str, list[str]]:
    sweeps: dict[str, list[str]] = {}
    for name, equals, values in (each.partition("=") for each in written):
        if not equals:
            raise click.BadParameter(f"{name!r} is not NAME=A,B")
        sweeps.setdefault(name, []).extend(_items(values))
    return sweeps


@click.command("compare")
@click.argument("target")
@click.option(
    "--protect",
    "variants",
    metavar="A,B",
    multiple=True,
    help="One variant, with these stacked. By default each of the target's protections alone.",
)
@click.option("--sweep", metavar="NAME=A,B", multiple=True, callback=_sweeps, help="Values of a setting.")
@click.option("--effort", default="quick", metavar="quick|full", help="How deep the tests go.")
@click.option("--tests", metavar="A,B", help="Only some of spa, cpa, tvla, fault-attacks and flips; or none.")
@options.stacked(
    options.settings, options.operation, options.bench, options.seed, options.workers, options.folder
)
@options.fail_on_finding
@options.shows_result
def command(variants: tuple[str, ...], tests: str | None, **arguments: Any) -> Any:
    """Measure the cost and the security of a target's variants, side by side."""
    from sidelab.campaigns.compare import compare

    if tests is not None:
        arguments["tests"] = [] if tests == "none" else _items(tests)
    return compare(variants=list(map(_items, variants)) or None, **arguments)
