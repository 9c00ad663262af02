"""What a directed attack's faults did, kept so that a resumed attack need not inject them again.

An attack depends on its seed and its answers alone. So it resumes by starting over, and asks the same again.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import h5py
import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import RunFolder, write_shard


class Answers(NamedTuple):
    """One row for each fault."""

    statuses: np.ndarray
    outputs: np.ndarray
    cycles: np.ndarray
    unknown: np.ndarray


class Journal:
    """One part of a run folder. `earlier` is that of an attempt that waited less long."""

    def __init__(self, run: RunFolder, part: str, earlier: "Journal | None" = None) -> None:
        self._run, self._part, self._done = run, part, 0
        run.missing(part, 0)  # sets damaged shards aside
        self._shards = {shard.batch.start: shard for shard in run.shards(part)}
        self._earlier = earlier._shards if earlier else {}

    def answer(self, request: str, count: int, inject: Callable[[np.ndarray], Answers]) -> Answers:
        """`request` names `count` faults and their inputs. `inject` runs those of some numbers."""
        batch, digest = range(self._done, self._done + count), hashlib.sha256(request.encode()).hexdigest()
        self._done = batch.stop
        if shard := self._shards.get(batch.start):
            with shard.open() as file:
                if answers := _read(file, digest):
                    return answers
            raise SidelabError(f"{self._run.path} holds other faults than its attack now chooses; start anew")
        answers = None
        if shard := self._earlier.get(batch.start):
            with shard.open() as file:
                answers = _read(file, digest)
        if answers is None:
            answers = inject(np.arange(count))
        elif len(unknown := np.flatnonzero(answers.unknown)):
            for column, later in zip(answers, inject(unknown), strict=True):
                column[unknown] = later

        def write(file: h5py.File) -> None:
            file.update(answers._asdict())
            file.attrs["request"] = digest

        (self._run.path / self._part).mkdir(exist_ok=True)
        self._shards[batch.start] = write_shard(self._run.path / self._part, batch, write)
        return answers


def _read(file: h5py.File, digest: str) -> Answers | None:
    return Answers(*(file[name][:] for name in Answers._fields)) if file.attrs["request"] == digest else None
