"""How a target offers a simple power analysis of its own: chosen inputs, and bits read from each trace."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sidelab.targets.fields import Values

#: Sorts segments (one a row, all of one length) into two clusters without labels, and gives each one's
#: log-odds of being in the cluster that draws more current.
Splitter = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Readout:
    #: For each bit that was read, in the order of `SimpleAttack.true_bits`: the log-odds that it is 1.
    log_odds: np.ndarray
    #: The secret fields that the bits spell, or None if they spell none.
    secret: Values | None
    #: How many candidates for the secret were tried.
    searched: int = 1


class SimpleAttack(ABC):
    """The campaign captures each query once. Until the secret verifies, it doubles that and averages."""

    name: str
    summary: str
    operation: str
    #: The window that is captured, as `--window` takes it. None: the trigger window.
    window: str | None = None
    #: The most times that each query is captured.
    max_repeats: int = 32

    @abstractmethod
    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        """The fields that stay fixed: a fresh secret, unless `given` has one, and what is published of it."""

    @abstractmethod
    def queries(self, rng: np.random.Generator, known: Values) -> Sequence[Values]:
        """The inputs that the attacker chooses, knowing the public fields of `victim`."""

    @abstractmethod
    def read(self, traces: np.ndarray, known: Values, split: Splitter) -> Readout:
        """Reads one mean trace for each query. Traces that end early are padded with NaN."""

    @abstractmethod
    def verify(self, secret: Values, known: Values) -> bool:
        """Whether a secret agrees with the public fields."""

    @abstractmethod
    def true_bits(self, victim: Values, queries: Sequence[Values]) -> np.ndarray:
        """The bits that a perfect reading gives. For the scorer alone."""
