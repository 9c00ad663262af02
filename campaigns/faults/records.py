"""The record that a run keeps of every fault, and their sums."""

from collections.abc import Iterator

import numpy as np

from sidelab.analysis.faults import FaultClass, Tally
from sidelab.lab.runfolder import RunFolder

PART = "faults"
#: `storage` is a place in the manifest's list, and `outcome` a `FaultClass`. `cycle` is when the fault struck
#: and `cycles` when the execution ended, both from the trigger. `address` is of the last instruction retired.
RECORD = np.dtype(
    [(name, np.uint32) for name in ("cycle", "storage", "word", "bit", "address", "cycles")]
    + [("input", np.uint8), ("phase", np.uint8), ("outcome", np.uint8), ("detected", np.bool_)]
)
_PERIODS = 60
_EXAMPLES = 5


def read_records(run: RunFolder) -> Iterator[tuple[range, np.ndarray]]:
    for shard in run.shards(PART):
        with shard.open() as file:
            yield shard.batch, file["records"][:]


def summarize(run: RunFolder) -> tuple[Tally, dict[int, np.void]]:
    """The counts, and the first few undetected SDCs by their numbers."""
    first, end = run.manifest["span"]
    periods = min(_PERIODS, end - first)
    tally, examples = Tally(len(run.manifest["storage"]), periods), dict[int, np.void]()
    for batch, records in read_records(run):
        period = (records["cycle"].astype(np.int64) - first) * periods // (end - first)
        labels = {name: records[name] for name in ("address", "phase")}
        tally.update(records["outcome"], records["detected"], records["storage"], period, **labels)
        failures = np.flatnonzero((records["outcome"] == FaultClass.SDC) & ~records["detected"])
        examples |= {batch[place]: records[place].copy() for place in failures[: _EXAMPLES - len(examples)]}
    return tally, examples
