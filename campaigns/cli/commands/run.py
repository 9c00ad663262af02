from typing import Any

import click

from sidelab.campaigns.cli import completion, options


@options.command("run")
@options.target
@click.argument("named", metavar="[OPERATION]", required=False, shell_complete=completion.operations)
@click.option("-n", type=int, help="How many executions; one by default, or one for each of --inputs.")
@options.stacked(options.settings, options.protect, options.operation, options.inputs, options.generator)
@options.stacked(options.bench, options.seed, options.workers)
@options.shows_result
def command(named: str | None, operation: str | None, **arguments: Any) -> Any:
    """Run an operation on each input, and print the outputs."""
    if named and operation and named != operation:
        raise click.UsageError(f"give one operation, not {named} and {operation}")

    from sidelab.campaigns.run import run

    return run(operation=named or operation, **arguments)
