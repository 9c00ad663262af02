"""A campaign on traces that exist."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidelab.campaigns.core.campaign import Campaign, R
from sidelab.campaigns.core.provenance import stamp_inputs
from sidelab.campaigns.traces.passes import Passes
from sidelab.campaigns.traces.recording import Recording
from sidelab.lab.errors import interruption, is_full_disk
from sidelab.lab.runs.checkpoints import Checkpoints
from sidelab.lab.runs.folder import RUNS, RunFolder, WorkersLostError
from sidelab.lab.runs.manifest import software
from sidelab.lab.runs.runner import Runner

_SMALL = 1 << 23


@dataclass(frozen=True)
class Analysis(Campaign[R]):
    """Its folder holds checkpoints until it has a result, and goes again if the traces are refused.

    Traces in memory get none, unless one is named.
    """

    recording: Recording

    @abstractmethod
    def analyse(self, runner: Runner) -> R: ...

    def start(self, options: Mapping[str, Any]) -> R:
        runner, folder = Runner.of(options), options.get("folder")
        if None in self.recording.origin.values() or not getattr(self, "resumable", True):
            with Passes(runner).used():
                result = self.analyse(runner)
            if self.recording.in_memory and folder is None:
                return result
            run = self.create_folder(options, {})
            with run.writing():
                return result.saved_in(run)
        wanted = Path(RUNS if folder is None else folder)
        missing = [path for path in (wanted, *wanted.parents) if not path.exists()]
        run = self.create_folder(options, {})
        try:
            return self.finish(run, runner)
        except Exception as error:
            if not (isinstance(error, WorkersLostError) or is_full_disk(error) or interruption(error)):
                _remove(run, [run.path, *missing] if folder is None else missing)
            raise

    def finish(self, run: RunFolder, runner: Runner) -> R:
        checkpoints = Checkpoints(run, (software(), run.manifest, stamp_inputs(run.manifest)))
        # Waking BLAS's threads for each product of a small analysis costs more than they gain.
        blas = (
            runner.threads(1)
            if runner.cores == 1 or self.recording.count * self.recording.stored.samples < _SMALL
            else nullcontext()
        )
        with run.writing(), blas, Passes(runner, None if run.finished else checkpoints).used():
            result = self.analyse(runner).saved_in(run)
            checkpoints.clear()
            return result

    def execute(self, run: RunFolder, runner: Runner) -> R:
        return self.analyse(runner)

    @classmethod
    def restore(cls, name: str, run: RunFolder) -> Any:
        return Recording.reopened(run.manifest[name]) if name == "recording" else super().restore(name, run)


def _remove(run: RunFolder, made: Sequence[Path]) -> None:
    Checkpoints(run, None).clear()
    run.discard()
    with suppress(OSError):
        for folder in made:
            folder.rmdir()
