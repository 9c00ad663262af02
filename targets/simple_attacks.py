"""What a target offers to `spa`: a scalar loop for the general methods, or an attack with chosen inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sidelab.analysis.spa.loop import Loop
from sidelab.analysis.spa.search import Challenge
from sidelab.targets.attacks.base import Attack
from sidelab.targets.fields import Values


@dataclass(frozen=True, kw_only=True)
class ScalarLoop(Loop, ABC):
    """A target's loop over a secret scalar, of at most `bits` bits."""

    #: Whether the scalar is randomized, so that the bits differ in each execution.
    blinded: bool = False
    #: Whether it multiplies by other bases too, beside doubling and adding.
    multibase: bool = False
    operation: str = "mul"
    secret: str = "k"

    @abstractmethod
    def challenge(self, inputs: Values, outputs: Values) -> Challenge:
        """The public values of an execution, against which a reading is verified."""

    @abstractmethod
    def true_bits(self, k: int) -> str | None:
        """What a perfect reading gives, if k alone fixes that. For the scorer alone."""


@dataclass(frozen=True)
class Readout:
    #: For each bit that was read, in the order of `SimpleAttack.true_bits`: the log-odds that it is 1.
    log_odds: np.ndarray
    #: The secret fields that the bits spell, or None if they spell none.
    secret: Values | None
    #: How many candidates for the secret were tried.
    searched: int = 1


class SimpleAttack(Attack):
    """The campaign captures each query once. Until the secret verifies, it doubles that and averages."""

    #: The window that is captured, as `--window` takes it. None: the trigger window.
    window: str | None = None
    #: The most times that each query is captured.
    max_repeats: int = 32

    @abstractmethod
    def queries(self, rng: np.random.Generator, known: Values) -> Sequence[Values]:
        """The inputs that the attacker chooses, knowing the public fields of `victim`."""

    @abstractmethod
    def read(self, traces: np.ndarray, known: Values, split: Callable[..., np.ndarray]) -> Readout:
        """Reads one mean trace for each query. Traces that end early are padded with NaN.

        `split` is `sidelab.analysis.spa.clusters.split`, which an attack may as well import.
        """

    @abstractmethod
    def verify(self, secret: Values, known: Values) -> bool:
        """Whether a secret agrees with the public fields."""

    @abstractmethod
    def true_bits(self, victim: Values, queries: Sequence[Values]) -> np.ndarray:
        """The bits that a perfect reading gives. For the scorer alone."""

    def independent_bits(self, readout: Readout, victim: Values) -> tuple[np.ndarray, np.ndarray] | None:
        """Read and true bits that agree only if the traces tell, if `true_bits` follow from the queries too.

        For the scorer alone.
        """
        return None
