import sys
from typing import Any

import click

from sidelab.campaigns import options


@click.command("doctor")
@click.argument("target", default="ecc")
@options.stacked(options.settings, options.protect, options.bench_by_default("chipwhisperer"))
@options.shows_result
def command(**arguments: Any) -> Any:
    """Check a ChipWhisperer bench, and say what to do about the first step that fails.

    The exit status is 1 if one does.
    """
    from sidelab.campaigns.doctor import doctor

    result = doctor(**arguments)
    if not result.ok:
        click.get_current_context().call_on_close(lambda: sys.exit(1))
    return result
