"""How a target offers a correlation attack.

The target knows the cryptography: what is computed when, and what each guess predicts. The campaign knows
the traces. They meet in `Evidence`, which the attack asks to rank the guesses of one part after another.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sidelab.targets.attacks.base import Attack
from sidelab.targets.fields import Values
from sidelab.targets.predictions import Predictions

#: For each phase, the cycles of each time that it is entered.
Phases = Mapping[str, Sequence[range]]


@dataclass(frozen=True)
class Leak:
    """An intermediate value: what each guess predicts of it, and the cycles in which it is sought."""

    predictions: Predictions
    #: Counted from the start of the captured window. None: all of the window.
    cycles: range | None = None
    #: One for each of `cycles`, which are then added up into one value. Only a positive correlation counts.
    weights: Sequence[float] | None = None
    #: The value is held through `cycles`, which are added up with equal weights. Either sign counts.
    summed: bool = False
    #: The public bytes that the predictions follow from, traces × bytes. Their own leakage is allowed for.
    public: np.ndarray | None = None

    @property
    def merged(self) -> bool:
        """Whether its cycles make one value. Such leaks of one shape share their template and their SNR."""
        return self.summed or self.weights is not None


@dataclass(frozen=True)
class Part:
    """A piece of the secret that can be guessed alone: a bit, a byte, a coefficient."""

    #: Its place in `CorrelationAttack.true_guesses`.
    index: int
    #: A guess scores the root mean square of its peak correlations with these.
    leaks: Sequence[Leak]


@dataclass(frozen=True)
class Ranking:
    #: One for each guess; higher is likelier.
    scores: np.ndarray
    #: Whether the best score is high enough to build on. The verdict asks for more.
    significant: bool
    #: The cycle in which the best guess fits the first leak best.
    cycle: int
    #: The p-value of the best score, allowing for all guesses and samples.
    chance: float = 0.0

    @property
    def best(self) -> int:
        return int(np.argmax(self.scores))

    def likeliest(self, count: int) -> list[int]:
        return np.argsort(-self.scores, kind="stable")[:count].tolist()


class Evidence(ABC):
    """All that an attack may see. Cycles count from the start of the captured window."""

    #: The number of traces, and the cycles that each one covers.
    count: int
    cycles: int
    #: Where the phases lie in an execution on the attacker's own inputs.
    phases: Phases

    @abstractmethod
    def public(self, name: str) -> Sequence:
        """A public input, public output or published field: one value for each trace."""

    @abstractmethod
    def rank(self, parts: Sequence[Part]) -> list[Ranking]:
        """Scores every guess of each part. Ranking a part again replaces its earlier result.

        Parts are read fastest in the order of time, and those with equal cycles in one call.
        """

    @abstractmethod
    def correlate(self, known: np.ndarray, cycles: range | None = None) -> np.ndarray:
        """The correlation in each of `cycles` with one number a trace, to find where a public value moves."""

    @abstractmethod
    def mean(self, cycles: range | None = None) -> np.ndarray:
        """The mean trace, one value a cycle."""


class CorrelationAttack(Attack):
    """Recovers a secret that stays fixed while public inputs vary."""

    #: The capture holds the first `visits` to this phase, joined end to end. None: the trigger window.
    phase: str | None = None
    visits: int = 1
    #: Whether it seeks its leaks wherever they are, so that a user may choose the window.
    movable: bool = False
    #: Whether it ranks parts again in the light of later ones. Its last rankings then say nothing of how
    #: it would have done with fewer traces.
    revises: bool = False
    #: How many parts the secret has, and what one is called.
    parts: int
    part_name: str = "part"
    #: The campaign doubles the traces, from the first number up to the second, until the secret verifies.
    first_traces: int = 512
    max_traces: int = 8192

    def query(self, rng: np.random.Generator, known: Values) -> Values:
        """The inputs that the attacker chooses for one execution, from the public ones of `victim`.

        The operation draws whatever is still missing.
        """
        return {}

    def cycles_needed(self, parts: int, phases: Phases) -> int | None:
        """The length of the capture that holds the first `parts` parts, if it is less than all."""
        return None

    @abstractmethod
    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        """Ranks the first `parts` parts; with all of them, returns the secret fields that they spell.

        Later predictions may depend on earlier rankings. It may go back, search, or give up early with None.
        """

    @abstractmethod
    def verify(self, secret: Values, evidence: Evidence) -> bool | None:
        """Whether the result of `recover` agrees with public values. None if there are none to try it on."""

    @abstractmethod
    def true_guesses(self, victim: Values) -> Sequence[int]:
        """The right guess of each part. For the scorer, and for profiling a device of the attacker's own."""
