"""A campaign that runs as a step of another, in a folder below that one's."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sidelab.campaigns.core.report import Result
from sidelab.campaigns.resume import resume
from sidelab.lab.runs.folder import MANIFEST, RESULT
from sidelab.lab.runs.runner import Runner


def nested(
    folder: Path, runner: Runner, campaign: Callable[..., Result], *arguments: Any, **options: Any
) -> dict[str, Any]:
    """The JSON form of its result, which is worked out only as far as it is not on disk."""
    workers: dict[str, Any] = {"jobs": runner.jobs, "cluster": runner.cluster}
    if not (folder / MANIFEST).exists():
        campaign(*arguments, folder=folder, **workers | options)
    elif not (folder / RESULT).exists():
        resume(folder, **workers)
    return json.loads((folder / RESULT).read_bytes())
