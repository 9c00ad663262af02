"""What every `dmr` shares: firmware that checks its code, input and output, and the simulated host."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sidelab.lab.batches import Replies
from sidelab.lab.checksums import MARKER, REPLY_WORDS, REQUEST_WORDS, checksums
from sidelab.lab.design import Status
from sidelab.targets.target import Protection, Recipe

_SOURCE = "runtime/redundancy.c"


def dmr(summary: str) -> Protection:
    """For firmware that computes twice where DMR is defined, and uses runtime/redundancy.h."""
    return Protection("dmr", summary, lambda recipe: recipe.adding(_SOURCE, DMR=1, CHECKSUMS=MARKER))


def has_checksums(recipe: Recipe) -> bool:
    return _SOURCE in recipe.sources


@dataclass(frozen=True)
class Checksums:
    """The host's side in simulation. Words count from the start of `struct command`; sizes by operation."""

    input_words: tuple[int, ...]
    output_words: tuple[int, ...]

    _ENTROPY, _INPUT = 2, 10

    @property
    def _output(self) -> int:
        return self._INPUT + max(self.input_words) + REQUEST_WORDS

    def words_read(self) -> list[int]:
        """By `verified`, beside the longest output."""
        sums = [self._INPUT + words + 1 for words in self.input_words]
        return [0, *sums, self._output + max(self.output_words)]

    def append_to(self, commands: np.ndarray) -> None:
        """Writes the checksum behind the input of each row, which is zero from there on."""
        rows, operations = np.arange(len(commands)), commands[:, 0]
        ends = self._INPUT + np.array(self.input_words)[operations]
        commands[rows, ends + 1] = checksums(operations, commands[:, self._ENTROPY :])
        commands[rows, ends] = MARKER

    def verified(self, replies: Replies, read: Callable[[int, int], np.ndarray]) -> Replies:
        """With an alarm where the output belies its checksum. `read` takes a first word and a count.

        The RAM stands in for the host's memory of its request. A fault there can only add an alarm.
        """
        operations, refused = read(0, 1)[:, 0], replies.statuses == Status.OK.encode()
        for number, (taken, given) in enumerate(zip(self.input_words, self.output_words, strict=True)):
            if (chosen := operations == number).any():
                start, reply = read(self._INPUT + taken + 1, 1)[:, 0], read(self._output, given + REPLY_WORDS)
                refused &= ~chosen | (checksums(start, reply[:, :-1]) != reply[:, -1])
        return Replies(np.where(refused, Status.ALARM.encode(), replies.statuses), replies.outputs, refused)
