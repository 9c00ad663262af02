"""Finishes an interrupted run."""

from importlib import import_module
from importlib.util import find_spec
from keyword import iskeyword
from pathlib import Path

from sidelab.campaigns.report import Result
from sidelab.lab.errors import SidelabError
from sidelab.lab.runfolder import MANIFEST, RunFolder
from sidelab.lab.runner import Runner


def resume(folder: Path | str, *, jobs: int | None = None, cluster: str | None = None) -> Result:
    """Does the batches that are missing or damaged, and gives the result of an unbroken run."""
    run = RunFolder(folder)
    name = f"sidelab.campaigns.{run.campaign}{'_' * iskeyword(str(run.campaign))}"
    known = str(run.campaign).isidentifier() and find_spec(name)
    finish = getattr(import_module(name), "finish", None) if known else None
    if finish is None:
        raise SidelabError(f"{folder} is a run of {run.campaign!r}, which cannot be resumed")
    try:
        return finish(run, Runner(jobs, cluster))
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        if "checksum" in run.manifest:
            raise
        raise SidelabError(
            f"{run.path / MANIFEST} has no checksum, and seems to be damaged: {error!r}"
        ) from error
