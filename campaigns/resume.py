"""Finishes an interrupted run."""

from importlib import import_module
from importlib.util import find_spec
from keyword import iskeyword
from pathlib import Path

from sidelab.campaigns.core.report import Result
from sidelab.campaigns.core.stored_result import StoredResult
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import MANIFEST, RunFolder
from sidelab.lab.runs.manifest import is_from_this_software
from sidelab.lab.runs.runner import Runner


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
    except SidelabError:
        # A later version may build another design, or keep other sums. What was finished still opens.
        if is_from_this_software(run.manifest) or not _is_whole(run):
            raise
        return StoredResult.read(run).saved_in(run)
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        if "checksum" in run.manifest:
            raise
        raise SidelabError(
            f"{run.path / MANIFEST} has no checksum, and seems to be damaged: {error!r}"
        ) from error


def _is_whole(run: RunFolder) -> bool:
    """Whether it is finished, and no shard is damaged or lost."""
    ends = {
        part.name: shards[-1].batch.stop for part in run.path.iterdir() if (shards := run.shards(part.name))
    }
    gaps = any(run.missing(part, end) for part, end in ends.items())
    return run.finished and not gaps and max(ends.values(), default=0) >= run.manifest.get("count", 0)
