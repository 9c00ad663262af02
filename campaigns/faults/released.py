"""The wrong outputs that a design released although it raised its alarm."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sidelab.campaigns.core.report import counted
from sidelab.campaigns.faults.records import golden_outputs, read_wrong_outputs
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

    @classmethod
    def read(cls, target: Target, run: RunFolder) -> "Released":
        count, firsts = 0, []
        # No redundancy covers the gates that withhold an output.
        deciding = np.array([each.get("kind") != OUTPUT_CONE for each in run.manifest["storage"]])
        for indices, records, _ in read_released(target, run):
            alarmed = indices[records["detected"] & deciding[records["storage"]]]
            count += len(alarmed)
            firsts += alarmed[:1].tolist()
        return cls(count, min(firsts, default=None), target.withholds_outputs)

    @property
    def is_finding(self) -> bool:
        return self.forbidden and self.count > 0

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
    ((commonest, count),) = Counter(output for output, _ in pairs).most_common(1)
    replaced = {due for output, due in pairs if output == commonest}
    is_blank = 2 * count > len(pairs) and len(replaced) >= min(2, len(np.unique(right, axis=0)))
    return np.frombuffer(commonest, np.uint8) * is_blank
