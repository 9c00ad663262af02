"""How far the passes of an analysis over its traces have come, kept in its run folder until it ends."""

import shutil
import time
from collections.abc import Mapping

import numpy as np

from sidelab.lab.runs.folder import RunFolder, write_shard
from sidelab.lab.support.cache import digest

_PART = "checkpoints"
#: A kill loses about this many seconds of work, or this many times what it takes to write the checkpoint.
SECONDS, _WORK_RATIO = 1.0, 20
_BYTES_PER_SECOND = 500e6

Arrays = Mapping[str, np.ndarray]


class Checkpoints:
    """`inputs` says all that the passes depend on. With others, no earlier checkpoint is found."""

    def __init__(self, run: RunFolder, inputs: object) -> None:
        self._run, self._inputs, self._written = run, digest(inputs), time.monotonic()

    def read(self, key: object) -> tuple[int, Arrays]:
        """The traces that a pass had done, and what it had made of them. A damaged checkpoint is none."""
        for shard in self._run.shards(self._part(key)):
            if shard.is_intact():
                with shard.open() as file:
                    return shard.batch.stop, {name: np.asarray(array) for name, array in file.items()}
        return 0, {}

    def is_due(self, size: int) -> bool:
        """Whether a pass that is under way should write a checkpoint of so many bytes."""
        return _is_worth_keeping(size, self._written, SECONDS)

    def keep(self, key: object, done: int, arrays: Arrays, begun: float) -> None:
        """Writes the outcome of a whole pass, unless that is about as quickly done again."""
        if _is_worth_keeping(sum(array.nbytes for array in arrays.values()), begun, SECONDS / 5):
            self.write(key, done, arrays)

    def write(self, key: object, done: int, arrays: Arrays) -> None:
        (folder := self._run.path / self._part(key)).mkdir(parents=True, exist_ok=True)
        latest = write_shard(folder, range(done), lambda file: file.update(arrays))
        for earlier in set(folder.iterdir()) - {latest.path}:
            earlier.unlink()
        self._written = time.monotonic()

    def clear(self) -> None:
        shutil.rmtree(self._run.path / _PART, ignore_errors=True)

    def _part(self, key: object) -> str:
        return f"{_PART}/{digest(self._inputs, key)[:32]}"


def _is_worth_keeping(size: int, since: float, least_seconds: float) -> bool:
    return time.monotonic() - since >= max(least_seconds, _WORK_RATIO * size / _BYTES_PER_SECOND)
