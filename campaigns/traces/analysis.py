"""A campaign on traces that exist."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sidelab.campaigns.core.campaign import Campaign, R
from sidelab.campaigns.traces.recording import Recording
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner


@dataclass(frozen=True)
class Analysis(Campaign[R]):
    """It stores no batches, so it gets its folder only once it has succeeded.

    Traces in memory get none, unless one is named.
    """

    recording: Recording

    @abstractmethod
    def analyse(self, runner: Runner) -> R: ...

    def start(self, options: Mapping[str, Any]) -> R:
        result = self.analyse(Runner.of(options))
        if self.recording.in_memory and options.get("folder") is None:
            return result
        run = self.create_folder(options, {})
        with run.writing():
            return result.saved_in(run)

    def execute(self, run: RunFolder, runner: Runner) -> R:
        return self.analyse(runner)

    @classmethod
    def restore(cls, name: str, run: RunFolder) -> Any:
        return Recording.reopened(run.manifest[name]) if name == "recording" else super().restore(name, run)
