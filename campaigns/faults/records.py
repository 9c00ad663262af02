"""The record that a run keeps of every fault."""

from collections.abc import Iterator

import h5py
import numpy as np

from sidelab.analysis.faults import FaultClass
from sidelab.lab.runs.folder import RunFolder

#: The second part has the faults that were followed further, with their numbers in the dataset `indices`.
PART, FOLLOWED = "faults", "followed"
#: `storage` is a place in the manifest's list, and `outcome` a `FaultClass`. `cycle` is when the fault struck
#: and `cycles` when the execution ended, both from the trigger. `address` is of the last instruction retired.
RECORD = np.dtype(
    [(name, np.uint32) for name in ("cycle", "storage", "word", "bit", "address", "cycles")]
    + [("input", np.uint8), ("phase", np.uint8), ("outcome", np.uint8), ("detected", np.bool_)]
)
#: The dataset `further` has a row of these beside each record, for the other faults of its set.
PLACE = np.dtype([(name, np.uint32) for name in ("cycle", "storage", "word", "bit")])
#: Beside each record: whether the fault changed a bit; whether the execution ended only after its budget; and
#: whether it was still running, without alarm, when it was followed no further.
EVIDENCE = np.dtype([(name, np.bool_) for name in ("changed", "late", "unknown")])
#: As read, with the datasets `apart` (in the output cone) and `reached` (the named state) if a run has
#: them. An execution has `failed` if it reached that state or, without one, is an undetected SDC not apart.
JUDGED = np.dtype(EVIDENCE.descr + [(name, np.bool_) for name in ("apart", "reached", "failed")])
#: Wrong outputs are kept for as many faults as would fill this if all gave one.
KEPT_OUTPUT_BYTES = 1 << 32


def read_shard(run: RunFolder, file: h5py.File) -> tuple[np.ndarray, np.ndarray]:
    """Its `RECORD`s, and their evidence as `JUDGED`."""
    records = file["records"][:]
    judged = np.zeros(len(records), JUDGED)
    stored = file["evidence"][:] if "golden" in run.manifest else _least_evidence(run, records)
    judged[list(EVIDENCE.names or ())] = stored
    for name in {"apart", "reached"}.intersection(file):
        judged[name] = file[name][:]
    judged["unknown"] &= ~judged["apart"]
    judged["failed"] = (
        judged["reached"] if "reached" in file else is_undetected_sdc(records) & ~judged["apart"]
    )
    return records, judged


def read_first_records(run: RunFolder) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
    """Each batch, with its `RECORD`s and its evidence before any fault was followed further."""
    for shard in run.shards(PART):
        with shard.open() as file:
            yield shard.batch, *read_shard(run, file)


def read_set(run: RunFolder, index: int) -> list[np.void]:
    """The `PLACE` of each fault of one execution."""
    shard = next(shard for shard in run.shards(PART) if index in shard.batch)
    with shard.open() as file:
        row = index - shard.batch.start
        return [file["records"][row], *(file["further"][row] if "further" in file else ())]


def read_records(run: RunFolder) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
    """Each batch, with all that is known of its faults."""
    followed = []
    for shard in run.shards(FOLLOWED):
        with shard.open() as file:
            followed.append((file["indices"][:], *read_shard(run, file)))
    for batch, records, evidence in read_first_records(run):
        for indices, later_records, later_evidence in followed:
            inside = (batch.start <= indices) & (indices < batch.stop)
            places = indices[inside] - batch.start
            records[places], evidence[places] = later_records[inside], later_evidence[inside]
        yield batch, records, evidence


def read_wrong_outputs(run: RunFolder) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each shard: the numbers of the faults that gave one, their `RECORD`s, and (fault, byte) outputs.

    They are packed as an execution's are. Where a record is `detected`, the design may withhold its output.
    """
    for part in PART, FOLLOWED:
        for shard in run.shards(part):
            with shard.open() as file:
                if "wrong_outputs" in file:
                    indices = file["wrong_indices"][:]
                    held = (
                        file["indices"][:]
                        if part == FOLLOWED
                        else shard.batch.start + np.arange(len(shard.batch))
                    )
                    yield (
                        indices,
                        file["records"][:][np.searchsorted(held, indices)],
                        file["wrong_outputs"][:],
                    )


def golden_outputs(run: RunFolder) -> np.ndarray:
    """(golden run, byte). It has no rows if the run kept no outputs."""
    for shard in run.shards(PART)[:1]:
        with shard.open() as file:
            if "golden_outputs" in file:
                return file["golden_outputs"][:]
    return np.zeros((0, 0), np.uint8)


def is_undetected_sdc(records: np.ndarray) -> np.ndarray:
    return (records["outcome"] == FaultClass.SDC) & ~records["detected"]


def _least_evidence(run: RunFolder, records: np.ndarray) -> np.ndarray:
    """What the records alone prove, for a run that kept no more."""
    evidence, outcomes = np.zeros(len(records), EVIDENCE), records["outcome"]
    evidence["changed"] = (outcomes != FaultClass.uAM) | (run.manifest["choices"]["model"] == "flip")
    evidence["unknown"] = (outcomes == FaultClass.H) & ~records["detected"]
    return evidence
