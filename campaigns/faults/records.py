"""The record that a run keeps of every fault, and their sums."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sidelab.analysis.faults import FaultClass, Tally
from sidelab.lab.runs.folder import RunFolder

#: The second part has the faults that were followed further, with their numbers in the dataset `indices`.
PART, FOLLOWED = "faults", "followed"
#: `storage` is a place in the manifest's list, and `outcome` a `FaultClass`. `cycle` is when the fault struck
#: and `cycles` when the execution ended, both from the trigger. `address` is of the last instruction retired.
RECORD = np.dtype(
    [(name, np.uint32) for name in ("cycle", "storage", "word", "bit", "address", "cycles")]
    + [("input", np.uint8), ("phase", np.uint8), ("outcome", np.uint8), ("detected", np.bool_)]
)
#: Beside each record: whether the fault changed a bit; whether the execution ended only after its budget; and
#: whether it was still running, without alarm, when it was followed no further.
EVIDENCE = np.dtype([(name, np.bool_) for name in ("changed", "late", "unknown")])
_PERIODS = 60
_EXAMPLES = 5


class Summary(NamedTuple):
    tally: Tally
    #: The records of the first few undetected SDCs, and of the first few unknown outcomes, by their numbers.
    examples: dict[int, np.void]
    unknown_examples: dict[int, np.void]
    #: The cycle up to which every unknown outcome was followed.
    followed_to: int


def read_first_records(run: RunFolder) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
    """Each batch, with its `RECORD`s and its `EVIDENCE` before any fault was followed further."""
    for shard in run.shards(PART):
        with shard.open() as file:
            records = file["records"][:]
            kept = "golden" in run.manifest
            yield shard.batch, records, file["evidence"][:] if kept else _least_evidence(run, records)


def read_records(run: RunFolder) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
    """Each batch, with all that is known of its faults."""
    followed = []
    for shard in run.shards(FOLLOWED):
        with shard.open() as file:
            followed.append([file[name][:] for name in ("indices", "records", "evidence")])
    for batch, records, evidence in read_first_records(run):
        for indices, later_records, later_evidence in followed:
            inside = (batch.start <= indices) & (indices < batch.stop)
            places = indices[inside] - batch.start
            records[places], evidence[places] = later_records[inside], later_evidence[inside]
        yield batch, records, evidence


def is_failure(records: np.ndarray) -> np.ndarray:
    return (records["outcome"] == FaultClass.SDC) & ~records["detected"]


def _least_evidence(run: RunFolder, records: np.ndarray) -> np.ndarray:
    """What the records alone prove, for a run that kept no more."""
    evidence, outcomes = np.zeros(len(records), EVIDENCE), records["outcome"]
    evidence["changed"] = (outcomes != FaultClass.uAM) | (run.manifest["choices"]["model"] == "flip")
    evidence["unknown"] = (outcomes == FaultClass.H) & ~records["detected"]
    return evidence


def summarize(run: RunFolder) -> Summary:
    first, end = run.manifest["span"]
    periods = min(_PERIODS, end - first)
    summary, followed_to = Summary(Tally(len(run.manifest["storage"]), periods), {}, {}, 0), (1 << 32) - 1
    for batch, records, evidence in read_records(run):
        period = (records["cycle"].astype(np.int64) - first) * periods // (end - first)
        labels = {name: records[name] for name in ("address", "phase", "input")}
        labels |= {name: evidence[name] for name in ("changed", "late", "unknown")}
        summary.tally.update(records["outcome"], records["detected"], records["storage"], period, **labels)
        failed = is_failure(records)
        for examples, chosen in (summary.examples, failed), (summary.unknown_examples, evidence["unknown"]):
            places = np.flatnonzero(chosen)[: _EXAMPLES - len(examples)]
            examples.update((batch[place], records[place].copy()) for place in places)
        followed_to = int(records["cycles"][evidence["unknown"]].min(initial=followed_to))
    return summary._replace(followed_to=followed_to)
