"""Finishes an interrupted run."""

from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from sidelab.campaigns.core.campaign import Campaign
from sidelab.campaigns.core.keywords import recorded
from sidelab.campaigns.core.report import Result
from sidelab.campaigns.core.stored_result import StoredResult
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import MANIFEST, RunFolder
from sidelab.lab.runs.manifest import is_from_this_software
from sidelab.lab.runs.runner import Runner

#: By the name in a manifest, the module whose import defines that campaign.
CAMPAIGNS = {
    "capture": "sidelab.campaigns.capture",
    "compare": "sidelab.campaigns.compare",
    "cpa": "sidelab.campaigns.cpa",
    "faults": "sidelab.campaigns.faults",
    "glitch": "sidelab.campaigns.glitch",
    "import": "sidelab.campaigns.import_",
    "instructions": "sidelab.campaigns.instructions",
    "locate": "sidelab.campaigns.locate",
    "noise": "sidelab.campaigns.noise",
    "snr": "sidelab.campaigns.snr",
    "spa": "sidelab.campaigns.spa",
    "template": "sidelab.campaigns.template",
    "tvla": "sidelab.campaigns.tvla",
}


@recorded
def resume(folder: Path | str, *, jobs: int | None = None, cluster: str | None = None) -> Result:
    """Finishes an interrupted run, or opens a finished one.

    It does the batches that are missing or damaged, and gives the result of an unbroken run.

    Parameters
    ----------
    folder : str or Path
        The run folder.
    jobs : int, optional
        Worker processes; by default one for each core.
    cluster : str, optional
        The address of a Dask scheduler, in place of `jobs`.

    Returns
    -------
    Result
        That of the campaign. A finished run of another version may give only what it stored.

    Raises
    ------
    SidelabError
        If the folder is no run, or its batches would now come out differently, as after a change of design.

    Examples
    --------
    >>> import sidelab as sl
    >>> core = sl.new("core", "mine").target
    >>> folder = sl.capture(core, 16, seed=1).folder
    >>> sl.resume(folder).to_json()["traces"]
    16
    """
    run = RunFolder(folder)
    # A calibration has no batches, and its folder is only made once it has its result.
    if run.campaign == "calibrate" and run.finished:
        return StoredResult.read(run).saved_in(run)
    if run.campaign not in CAMPAIGNS:
        raise SidelabError(f"{folder} is a run of {run.campaign!r}, which cannot be resumed")
    import_module(CAMPAIGNS[run.campaign])
    try:
        return _kind_of(run).resumed(run).finish(run, Runner(jobs, cluster))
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


def _kind_of(run: RunFolder) -> type[Campaign[Any]]:
    """Of the campaigns of its name, the one that explains most of its manifest."""
    kinds = [kind for kind in Campaign.kinds if kind.name == run.campaign and kind.fits(run.manifest)]
    if not kinds:
        raise SidelabError(
            f"sidelab {run.manifest['packages']['sidelab']} began {run.path} with a method that gives other "
            "results than today's. Its finished batches can be read; use that version, or start anew"
        )
    return max(kinds, key=lambda kind: sum(field.name in run.manifest for field in fields(kind)))


def _is_whole(run: RunFolder) -> bool:
    """Whether it is finished, and no shard is damaged or lost."""
    ends = {
        part.name: shards[-1].batch.stop for part in run.path.iterdir() if (shards := run.shards(part.name))
    }
    gaps = any(run.missing(part, end) for part, end in ends.items())
    return run.finished and not gaps and max(ends.values(), default=0) >= run.manifest.get("count", 0)
