"""One variant of a comparison. Each campaign on it is an ordinary run in its own folder, and so resumes."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.nested import nested
from sidelab.campaigns.core.report import Result
from sidelab.lab.bench import open_bench
from sidelab.lab.runs.runner import Runner
from sidelab.lab.support.files import written_atomically
from sidelab.targets.target import Target

NOISELESS = "noiseless"


@dataclass(frozen=True)
class Effort:
    #: Executions on different inputs, for the costs, of which the first few keys also go to the SPA.
    executions: int
    keys: int
    #: Traces of one key for the adapted SPA, and what a chosen-input SPA and a CPA may take.
    averaged: int
    attack_traces: int
    #: The subkeys that CPA attacks; None for all.
    parts: int | None
    #: None: as many as the test takes by itself.
    tvla_traces: int | None
    #: Random flips times the operation's cycles, and the bounds on their number.
    flip_cycles: int
    flips: tuple[int, int]


EFFORTS = {
    "quick": Effort(16, 2, 16, 16_384, 16, None, 1 << 27, (512, 4096)),
    "full": Effort(64, 32, 448, 1 << 18, None, 8192, 1 << 32, (10_000, 100_000)),
}


@dataclass(frozen=True)
class Variant:
    #: The bare target's, whose seed gives every variant the same inputs.
    baseline: Experiment
    effort: Effort
    runner: Runner
    default_noise: bool
    settings: Mapping[str, Any]
    protect: Sequence[str]
    folder: Path
    #: The most traces of a CPA. None: the attack's own limit.
    cpa_traces: int | None = None

    def without_default_noise(self) -> "Variant":
        if not self.default_noise:
            return self
        settings: dict[str, Any] = self.baseline.bench.to_json() | {"noise": 0.0}
        baseline = replace(self.baseline, bench=open_bench(**settings))
        return replace(self, baseline=baseline, folder=self.folder / NOISELESS, default_noise=False)

    @cached_property
    def target(self) -> Target:
        return type(self.baseline.target)(self.settings, self.protect)

    def on_target(self, name: str, campaign: Callable[..., Result], **arguments: Any) -> dict[str, Any]:
        shared = {"bench": self.baseline.bench, "seed": self.baseline.seed}
        return nested(self.folder / name, self.runner, campaign, self.target, **shared | arguments)

    def kept(self, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """What `measure` gives, from a file if it has done so before."""
        if not (path := self.folder / f"{name}.json").exists():
            text = json.dumps(measure(), indent=2)
            with written_atomically(path) as temporary:
                temporary.write_text(text, encoding="utf-8")
        return json.loads(path.read_bytes())
