"""The wrong outputs that a design released although it raised its alarm."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sidelab.analysis.faults import FaultClass
from sidelab.campaigns.core.report import counted
from sidelab.campaigns.core.verdict import Doubt
from sidelab.campaigns.faults.records import golden_outputs, read_records, read_wrong_outputs
from sidelab.campaigns.faults.sampling import OUTPUT_CONE
from sidelab.lab.runs.folder import RunFolder
from sidelab.targets.target import Target

#: The outputs from which a design's stand-in for a withheld one is told.
_SAMPLE = 4096


@dataclass(frozen=True)
class Released:
    count: int = 0
    #: The number of the first such fault.
    example: int | None = None
    #: Whether the design's description says that there are none.
    forbidden: bool = False
    #: Whether a constant was taken for withheld that may as well be the one way to be wrong.
    uncertain: bool = False

    @classmethod
    def read(cls, target: Target, run: RunFolder) -> "Released":
        count, firsts = 0, []
        # No redundancy covers the gates that withhold an output.
        deciding = np.array([each.get("kind") != OUTPUT_CONE for each in run.manifest["storage"]])
        for indices, records, _ in read_released(target, run):
            alarmed = indices[records["detected"] & deciding[records["storage"]]]
            count += len(alarmed)
            firsts += alarmed[:1].tolist()
        forbidden = target.withholds_outputs
        return cls(count, min(firsts, default=None), forbidden, forbidden and _is_blank_uncertain(run))

    @property
    def is_finding(self) -> bool:
        return self.forbidden and self.count > 0

    def doubts(self) -> Iterator[Doubt]:
        if self.uncertain:
            yield Doubt(
                "Most wrong outputs beside the alarm were one constant, but many alarms came with the right "
                "output, so that constant may not stand for a withheld one.",
                "Give `inputs=` with more different outputs, or withhold them as zeros.",
            )

    def summary(self) -> Iterator[str]:
        if self.count:
            why = ", though it is described as withholding them" if self.forbidden else ", which DFA can use"
            yield (
                f"The design released {counted(self.count, 'wrong output')} beside its alarm{why}; "
                f"`replay=` {self.example} shows one."
            )


def read_released(target: Target, run: RunFolder) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """As `read_wrong_outputs`, but only what an attacker sees."""
    blank = None
    for indices, records, outputs in read_wrong_outputs(run):
        seen = ~records["detected"]
        if not seen.all() and not target.whole_chip:
            blank = _find_blank(run) if blank is None else blank
            seen |= outputs.any(axis=1) & (outputs != blank).any(axis=1)
        yield indices[seen], records[seen], outputs[seen]


def _find_blank(run: RunFolder) -> np.ndarray:
    """What stands for a withheld output: zeros, or the constant that most alarms come with on any input."""
    right = golden_outputs(run)
    pairs = list[tuple[bytes, bytes]]()
    for _, records, outputs in read_wrong_outputs(run):
        rows = np.flatnonzero(records["detected"])[: _SAMPLE - len(pairs)]
        pairs += zip(map(bytes, outputs[rows]), map(bytes, right[records["input"][rows]]), strict=True)
    if not pairs:
        return np.zeros(right.shape[1], np.uint8)
    ((commonest, count),) = Counter(output for output, _ in pairs).most_common(1)
    replaced = {due for output, due in pairs if output == commonest}
    is_blank = 2 * count > len(pairs) and len(replaced) >= min(2, len(set(map(bytes, right)) - {commonest}))
    return np.frombuffer(commonest, np.uint8) * is_blank


def _is_blank_uncertain(run: RunFolder) -> bool:
    """Where it replaces one output only, as a yes does a no, the right outputs beside an alarm tell."""
    blank, right = _find_blank(run), golden_outputs(run)
    differs = (right != blank).any(axis=1)
    if not blank.any() or len(np.unique(right[differs], axis=0)) > 1:
        return False
    replaced = passed = 0
    for _, records, evidence in read_records(run):
        outcomes = records["outcome"][records["detected"] & differs[records["input"]] & ~evidence["apart"]]
        replaced += int(np.count_nonzero(outcomes == FaultClass.SDC))
        passed += int(np.isin(outcomes, (FaultClass.uAM, FaultClass.AM, FaultClass.LAT)).sum())
    return 2 * passed >= replaced
