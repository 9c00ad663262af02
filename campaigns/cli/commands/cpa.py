"""Key recovery from many traces."""

from typing import Any

import sidelab as sl
from sidelab.campaigns.cli import options
from sidelab.campaigns.cli.commands import analysis_options


@options.command
@options.source
@options.count("The most traces to use.")
@analysis_options.model
@analysis_options.parts
@analysis_options.analysis
def cpa(**arguments: Any) -> Any:
    """Recover a key by correlation, from a target, a run folder or a trace file."""
    return sl.cpa(**arguments)
