"""The life of every campaign: its options go into a manifest, and a run folder leads to its result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import MISSING, asdict, dataclass, fields, is_dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

from sidelab.campaigns.core import provenance
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.report import Result
from sidelab.campaigns.traces.passes import Passes
from sidelab.lab.errors import check_range
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner

R = TypeVar("R", bound=Result)
MAX_TRACES = 100_000_000
#: The `metadata` of a field that the manifest does not hold, such as work done while planning.
NOT_STORED = {"stored": False}


def check_count(count: int, limit: int = MAX_TRACES, least: int = 1) -> int:
    return check_range("n", count, least, limit)


@dataclass(frozen=True)
class Campaign(ABC, Generic[R]):
    """The fields are its options. A manifest holds each under its name, so those are part of the format."""

    #: In the manifest. Campaigns that share one differ in their fields.
    name: ClassVar[str]
    #: Those that have been imported.
    kinds: ClassVar[list[type["Campaign[Any]"]]] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            Campaign.kinds.append(cls)

    @abstractmethod
    def execute(self, run: RunFolder, runner: Runner) -> R:
        """Does the batches that `run` lacks, and judges all of them."""

    def prepare(self, runner: Runner) -> dict[str, Any]:
        """Whatever may fail before there is a folder. Returns further entries for the manifest."""
        return {}

    def start(self, options: Mapping[str, Any]) -> R:
        runner = Runner.of(options)
        return self.finish(self.create_folder(options, self.prepare(runner)), runner)

    def finish(self, run: RunFolder, runner: Runner) -> R:
        # With one job, BLAS must not take the other cores either.
        blas = runner.threads(1) if runner.cores == 1 else nullcontext()
        with run.writing(), blas, Passes(Runner(runner.jobs)).used():
            return self.execute(run, runner).saved_in(run)

    def create_folder(self, options: Mapping[str, Any], more: Mapping[str, Any]) -> RunFolder:
        names = [field.name for field in fields(self) if field.metadata.get("stored", True)]
        stored = {name: _to_json(getattr(self, name)) for name in names}
        given = {"command": invocation.command} if (invocation := provenance.current()) else {}
        return RunFolder.create(options.get("folder"), self.name, {**given, **stored, **more})

    @classmethod
    def fits(cls, manifest: Mapping[str, Any]) -> bool:
        return all(field.name in manifest for field in fields(cls) if field.default is MISSING)

    @classmethod
    def resumed(cls, run: RunFolder) -> Self:
        names = [field.name for field in fields(cls) if field.name in run.manifest]
        return cls(**{name: cls.restore(name, run) for name in names})

    @classmethod
    def restore(cls, name: str, run: RunFolder) -> Any:
        """One option from the manifest. A subclass adds those that are not JSON or flat dataclasses."""
        if name == "experiment":
            return Experiment.resumed(run)
        kind: Any = cls.__dataclass_fields__[name].type
        stored = run.manifest[name]
        return kind(**stored) if isinstance(kind, type) and is_dataclass(kind) else stored


def _to_json(option: Any) -> Any:
    if hasattr(option, "to_json"):
        return option.to_json()
    if isinstance(option, list):
        return list(map(_to_json, option))
    return asdict(option) if is_dataclass(option) and not isinstance(option, type) else option


@dataclass(frozen=True)
class Measurement(Campaign[R]):
    """A campaign that takes power traces of a target: `count` of them, or that many at first."""

    experiment: Experiment
    count: int

    def prepare(self, runner: Runner) -> dict[str, Any]:
        bench, design = self.experiment.bench, self.experiment.target.design
        workers = self.experiment.runner(runner).workers
        bench.prepare(design, bench.batch_size(self.count, workers), traces=True)
        return {"calibration": bench.calibration(design)._asdict()}
