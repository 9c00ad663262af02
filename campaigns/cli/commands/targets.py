from typing import Any

from sidelab.campaigns.cli import options


@options.command("targets")
@options.shows_result
def command(**arguments: Any) -> Any:
    """List the targets with their operations, settings and protections. `info TARGET` shows one."""
    from sidelab.campaigns.catalogue import targets

    return targets(**arguments)
