"""Sorts a source into victims: the traces of one key, what is public of them, and the scorer's truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelab.analysis.spa.search import Challenge
from sidelab.analysis.spa.signals import checked
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.spa.public import challenge_of
from sidelab.campaigns.traces.preparation import Preparation, PreparedTraces
from sidelab.lab.design import Status
from sidelab.lab.errors import SidelabError
from sidelab.lab.traces.stored import StoredTraces
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.fields import Field, Values
from sidelab.targets.simple_attacks import ScalarLoop

MAX_SAMPLES = 1 << 27
#: Alignment looks this share of a trace's length either way.
_MAX_SHIFT = 0.05


@dataclass(frozen=True)
class Victim:
    rows: Sequence[int]
    challenge: Challenge | None
    #: For the scorer alone: the bits that the device may have processed, if the secret is known.
    truths: tuple[str, ...] = ()


def victims_of_run(
    traces: StoredTraces, experiment: Experiment, loop: ScalarLoop, rows: range
) -> list[Victim]:
    """Traces of equal keys go together. That they are equal is all that an attack learns of them."""
    statuses, victims = traces.column("status").astype(str), []
    for members in _by_key(traces, loop.secret, rows).values():
        inputs, outputs = _execution(traces, experiment, members[0], statuses[members[0]] == Status.OK)
        challenge = loop.challenge(inputs, outputs) if outputs else None
        truth = loop.true_bits(inputs[loop.secret])
        victims.append(Victim(members, challenge, (truth,) if truth else ()))
    return victims


def _by_key(traces: StoredTraces, name: str, rows: range) -> dict[bytes, list[int]]:
    """The rows of the executions that ended normally."""
    statuses, by_key = traces.column("status").astype(str), dict[bytes, list[int]]()
    for row in rows:
        if statuses[row] in (Status.OK, Status.STOPPED):
            by_key.setdefault(traces.secrets[name][row].tobytes(), []).append(row)
    if not by_key:
        raise SidelabError(f"no execution ran to its end: the first ended as {statuses[rows[0]]}")
    return by_key


def _execution(
    traces: StoredTraces, experiment: Experiment, row: int, whole: bool
) -> tuple[Values, Values | None]:
    operation, stored = experiment.operation, {**traces.secrets, **traces.data}

    def values(fields: Sequence[Field], prefix: str) -> Values:
        return {each.name: each.encoding.unpack(stored[prefix + each.name][row].tobytes()) for each in fields}

    inputs = values(operation.inputs, "")
    if whole:
        return inputs, values(operation.outputs, "output_")
    # A window stops the simulation early, but a device would go on and publish its result.
    return inputs, operation.reference and operation.reference(inputs)


def scanned_bits(secret: Field) -> int:
    return getattr(secret.encoding, "bits", 8 * secret.encoding.size)


def victims_of_input(traces: StoredTraces, secret: Field, rows: range, bits: int) -> list[Victim]:
    """For a loop of which nothing is known, so that a reading can be scored but not verified."""
    victims = []
    for packed, members in _by_key(traces, secret.name, rows).items():
        key = secret.encoding.unpack(packed)
        scalar = key if isinstance(key, int) else int.from_bytes(key)
        victims.append(victim_of_file(members, None, scalar, bits))
    return victims


def victim_of_file(
    rows: Sequence[int], public: Mapping[str, Any] | None, secret: int | None, bits: int
) -> Victim:
    challenge = challenge_of(public, rows[0]) if public else None
    if secret is None:
        return Victim(rows, challenge)
    # Many libraries add the order once or twice, so that every scalar has the same length.
    orders = (challenge.group.order, 2 * challenge.group.order) if challenge else ()
    padded = (f"{secret + order:b}"[-bits:] for order in orders)
    return Victim(rows, challenge, (f"{secret:0{bits}b}", f"{secret:b}", *padded))


def mean_trace(traces: TraceSet, align: bool = False) -> np.ndarray:
    """In physical units, and as long as the shortest of the traces."""
    if not 1 <= (length := int(traces.lengths.min())) <= MAX_SAMPLES:
        raise SidelabError(
            f"spa takes 1 to {MAX_SAMPLES:,} samples of a trace, not {length:,}; see `window=`"
        )
    reach = int(length * _MAX_SHIFT)
    preparation = Preparation(align and traces.count > 1, f"{reach}:{length - reach}", reach)
    prepared = PreparedTraces(traces, traces.count, [range(length)], preparation, read_once=True)
    total = sum((batch.sum(axis=0, dtype=np.float64) for _, batch in prepared.batches()), np.zeros(length))
    return checked(total * (traces.scale / traces.count) + traces.offset)
