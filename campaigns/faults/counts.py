"""The counts of a fault campaign, on which its verdict and its report rest."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sidelab.analysis.faults import Estimate, FaultClass, Tally, extrapolated_failures
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.faults.golden import GoldenRuns
from sidelab.campaigns.faults.latent import NextOperation
from sidelab.campaigns.faults.plan import Choices, stored_choices
from sidelab.campaigns.faults.records import read_records
from sidelab.lab.runs.folder import RunFolder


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
        return self.tally.undetected_sdc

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
