import sys
from typing import Any

import click

from sidelab.campaigns.cli import completion, options


@options.command("doctor")
@click.argument("target", default="ecc", shell_complete=completion.source)
@options.stacked(options.settings, options.protect, options.bench_by_default("chipwhisperer"))
@options.shows_result
def command(**arguments: Any) -> Any:
    """Check a ChipWhisperer bench, step by step.

    It says what to do about the first step that fails, and then exits with 1.
    """
    from sidelab.campaigns.doctor import doctor

    result = doctor(**arguments)
    if not result.ok:
        click.get_current_context().call_on_close(lambda: sys.exit(1))
    return result
