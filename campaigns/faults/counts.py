"""The counts of a fault campaign, on which its verdict and its report rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from sidelab.analysis.faults import Estimate, FaultClass, Tally, extrapolated_failures
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.faults.golden import GoldenRuns
from sidelab.campaigns.faults.latent import NextOperation, read_next_operation
from sidelab.campaigns.faults.plan import Choices, stored_choices
from sidelab.campaigns.faults.records import is_failure, read_records
from sidelab.lab.runs.folder import RunFolder

_PERIODS = 60
_EXAMPLES = 5


@dataclass(frozen=True)
class FaultCounts:
    experiment: Experiment
    run: RunFolder
    golden: GoldenRuns
    next_operation: NextOperation
    tally: Tally
    #: The records of the first few undetected SDCs, and unknown outcomes, by the numbers that replay them.
    examples: dict[int, np.void]
    unknown_examples: dict[int, np.void]
    #: The cycle up to which every unknown outcome was followed.
    followed_to: int

    @classmethod
    def read(cls, experiment: Experiment, run: RunFolder, golden: GoldenRuns) -> Self:
        first, end = run.manifest["span"]
        periods, followed_to = min(_PERIODS, end - first), (1 << 32) - 1
        tally = Tally(len(run.manifest["storage"]), periods)
        failures, unknown = dict[int, np.void](), dict[int, np.void]()
        for batch, records, evidence in read_records(run):
            period = (records["cycle"].astype(np.int64) - first) * periods // (end - first)
            labels = {name: records[name] for name in ("address", "phase", "input")}
            labels |= {name: evidence[name] for name in ("changed", "late", "unknown")}
            tally.update(records["outcome"], records["detected"], records["storage"], period, **labels)
            for examples, chosen in (failures, is_failure(records)), (unknown, evidence["unknown"]):
                places = np.flatnonzero(chosen)[: _EXAMPLES - len(examples)]
                examples.update((batch[place], records[place].copy()) for place in places)
            followed_to = int(records["cycles"][evidence["unknown"]].min(initial=followed_to))
        return cls(experiment, run, golden, read_next_operation(run), tally, failures, unknown, followed_to)

    @property
    def choices(self) -> Choices:
        return stored_choices(self.run.manifest)

    @property
    def faults(self) -> int:
        return int(self.tally.counts.sum())

    @property
    def counts(self) -> dict[str, int]:
        return {each.name: int(self.tally.counts[each]) for each in FaultClass}

    @property
    def detected(self) -> dict[str, int]:
        return {each.name: int(self.tally.detected[each]) for each in FaultClass}

    @property
    def undetected_sdc(self) -> int:
        return int(self.tally.map[..., Tally.UNDETECTED].sum())

    @property
    def unknown(self) -> int:
        """The hangs that raised no alarm and may still end."""
        return int(self.tally.flagged("unknown")[FaultClass.H])

    @property
    def late(self) -> int:
        """The executions that ended after their budget. They are in the class of their end."""
        return int(self.tally.flagged("late")[: Tally.UNDETECTED].sum())

    @property
    def places(self) -> int:
        return sum(storage["places"] for storage in self.run.manifest["storage"])

    @property
    def bits(self) -> int:
        return sum(storage["bits"] for storage in self.run.manifest["storage"])

    @property
    def cycles(self) -> float:
        """The mean length of the window."""
        return self.run.manifest["cycles"]

    @property
    def extrapolated_failures(self) -> Estimate:
        """The undetected SDCs that all possible faults of this model and scope would give."""
        return extrapolated_failures(self.undetected_sdc, self.faults, self.places, self.cycles)

    def records(self) -> Iterator[np.ndarray]:
        """Every fault's `records.RECORD`, in order, a batch at a time."""
        return (records for _, records, _ in read_records(self.run))
