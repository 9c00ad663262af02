"""Executions and outcomes as arrays. A short execution takes less time than a Python object of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelab.lab.bench import Outcome
from sidelab.lab.design import Execution, Status

_STATUSES = {status.encode(): status for status in Status}


def byte_rows(rows: Sequence[bytes], size: int) -> np.ndarray:
    """(row, byte), with short rows padded by zeros."""
    return np.array(rows, f"S{size or 1}").view(np.uint8).reshape(len(rows), size or 1)[:, :size]


@dataclass(frozen=True, eq=False)
class Executions(Sequence[Execution]):
    """The fields of `Execution`, with one row for each."""

    operations: np.ndarray
    inputs: np.ndarray
    output_bytes: np.ndarray
    entropy: np.ndarray
    noise_seeds: np.ndarray
    before: "Executions | None" = None
    pause: int = 1

    @classmethod
    def of(cls, executions: Sequence[Execution]) -> "Executions":
        if isinstance(executions, cls):
            return executions
        inputs = [execution.inputs for execution in executions]
        before = [execution.before for execution in executions if execution.before]
        if len({execution.before and execution.pause for execution in executions}) > 1:
            raise ValueError("in one batch, all executions or none follow another, and after the same pause")
        return cls(
            np.array([execution.operation for execution in executions]),
            byte_rows(inputs, max(map(len, inputs))),
            np.array([execution.output_bytes for execution in executions]),
            byte_rows([execution.entropy for execution in executions], 32),
            np.array([execution.noise_seed for execution in executions], np.uint64),
            cls.of(before) if before else None,
            executions[0].pause,
        )

    def __len__(self) -> int:
        return len(self.operations)

    def __getitem__(self, index: Any) -> Any:
        """An execution, or those that a slice or an array of indices selects."""
        columns = self.operations, self.inputs, self.output_bytes, self.entropy, self.noise_seeds
        operation, inputs, output_bytes, entropy, seed = (column[index] for column in columns)
        earlier = None if self.before is None else self.before[index], self.pause
        if np.ndim(operation):
            return Executions(operation, inputs, output_bytes, entropy, seed, *earlier)
        return Execution(
            int(operation), inputs.tobytes(), int(output_bytes), entropy.tobytes(), int(seed), *earlier
        )

    def from_reset(self) -> "Executions":
        """Itself, for a caller that would overlook a `before`."""
        if self.before is not None:
            raise ValueError("executions that follow another operation are started by start_executions()")
        return self


@dataclass(frozen=True, eq=False)
class Replies(Sequence[tuple[Status, bytes]]):
    """What `Driver.collect` returns, with one row for each lane."""

    #: Of the type "S8".
    statuses: np.ndarray
    #: (lane, byte)
    outputs: np.ndarray
    #: Where the alarm is the host's alone: the device released an output that belies its checksum.
    refused: np.ndarray | None = None

    def as_released(self) -> "Replies":
        """What an attacker gets, who heeds no checksum."""
        if self.refused is None:
            return self
        return Replies(np.where(self.refused, Status.OK.encode(), self.statuses), self.outputs)

    @classmethod
    def of(cls, replies: Sequence[tuple[Status, bytes]], size: int) -> "Replies":
        if isinstance(replies, cls):
            return replies
        statuses = np.array([status.encode() for status, _ in replies], "S8")
        return cls(statuses, byte_rows([outputs for _, outputs in replies], size))

    def __len__(self) -> int:
        return len(self.statuses)

    def __getitem__(self, lane: Any) -> Any:
        return _STATUSES[self.statuses[lane]], self.outputs[lane].tobytes()

    def __iter__(self) -> Iterator[tuple[Status, bytes]]:
        # An operation may only accept or reject, and have no output.
        size, rows = self.outputs.shape[1], [b""] * len(self)
        if size:
            rows = np.ascontiguousarray(self.outputs).view(f"V{size}")[:, 0].tolist()
        return zip(map(_STATUSES.__getitem__, self.statuses.tolist()), rows, strict=True)


@dataclass(frozen=True, eq=False)
class Outcomes(Sequence[Outcome]):
    """The fields of `Outcome`, with one row for each."""

    #: Of the type "S8".
    statuses: np.ndarray
    #: (execution, byte), of which `output_bytes` are released and the rest zero.
    outputs: np.ndarray
    output_bytes: np.ndarray
    cycles: np.ndarray
    samples: np.ndarray
    #: An execution's phases, by its place.
    phases: Callable[[int], np.ndarray]

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], output_bytes: int) -> "Outcomes":
        if isinstance(outcomes, cls):
            return outcomes
        return cls(
            np.array([outcome.status.encode() for outcome in outcomes], "S8"),
            byte_rows([outcome.outputs for outcome in outcomes], output_bytes),
            np.array([len(outcome.outputs) for outcome in outcomes]),
            np.array([outcome.cycles for outcome in outcomes]),
            np.array([outcome.samples for outcome in outcomes]),
            lambda index: outcomes[index].phases,
        )

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        """All but the last of `parts` are equally long."""
        names = "statuses", "outputs", "output_bytes", "cycles", "samples"
        columns: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        size = len(parts[0])
        return cls(**columns, phases=lambda index: parts[index // size].phases(index % size))

    def __len__(self) -> int:
        return len(self.statuses)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        return Outcome(
            _STATUSES[self.statuses[place]],
            self.outputs[place, : self.output_bytes[place]].tobytes(),
            int(self.cycles[place]),
            int(self.samples[place]),
            self.phases(place),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
