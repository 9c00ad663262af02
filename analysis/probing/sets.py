"""Probing sets as rows of bit planes."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np


class Sets(NamedTuple):
    """Compressed sparse rows: set s is rows[starts[s] : starts[s + 1]]."""

    starts: np.ndarray
    rows: np.ndarray

    @classmethod
    def from_lists(cls, sets: Sequence[Sequence[int]]) -> "Sets":
        return cls.from_widths([len(rows) for rows in sets], np.fromiter(chain(*sets), np.int64))

    @classmethod
    def from_widths(cls, widths: Sequence[int] | np.ndarray, rows: np.ndarray) -> "Sets":
        return cls(np.append(0, np.cumsum(widths, dtype=np.int64)), rows)

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def owners(self) -> np.ndarray:
        """The set to which each entry of `rows` belongs."""
        return np.repeat(np.arange(len(self.starts) - 1), self.widths)

    def select(self, chosen: np.ndarray) -> "Sets":
        """The sets that a mask chooses."""
        return Sets.from_widths(self.widths[chosen], self.rows[np.repeat(chosen, self.widths)])

    def keep_rows(self, kept: np.ndarray) -> "Sets":
        """All sets, with the entries of `rows` that a mask keeps."""
        return Sets(np.append(0, np.cumsum(kept))[self.starts], self.rows[kept])
