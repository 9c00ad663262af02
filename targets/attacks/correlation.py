"""How a target offers a correlation attack.

The target knows the cryptography: what is computed when, and what each key hypothesis predicts. The
campaign knows the traces. They meet in `Evidence`, which the attack asks to rank one subkey after another.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sidelab.analysis.distinguishers.subkeys import Part, Ranking
from sidelab.targets.attacks.base import Attack
from sidelab.targets.fields import Values

#: For each phase, the cycles of each time that it is entered.
Phases = Mapping[str, Sequence[range]]


class Evidence(ABC):
    """All that an attack may see. Cycles count from the start of the captured window."""

    #: The number of traces, and the cycles that each one covers.
    count: int
    cycles: int
    #: Where the phases lie in an execution on the attacker's own inputs.
    phases: Phases
    #: Only in profiling, where keys may vary: traces × subkeys, or one row for all.
    known_subkeys: np.ndarray | None = None

    @abstractmethod
    def public(self, name: str) -> Sequence:
        """A public input, public output or published field: one value for each trace."""

    @abstractmethod
    def rank(self, parts: Sequence[Part]) -> list[Ranking]:
        """Scores every hypothesis of each subkey. Ranking a subkey again replaces its earlier result.

        Subkeys are read fastest in the order of time, and those with equal cycles in one call.
        """

    @abstractmethod
    def correlate(self, known: np.ndarray, cycles: range | None = None) -> np.ndarray:
        """The correlation in each of `cycles` with one number a trace, to find where a public value moves."""

    @abstractmethod
    def mean(self, cycles: range | None = None) -> np.ndarray:
        """The mean trace, one value a cycle."""

    @abstractmethod
    def read(self, traces: range, cycles: range) -> np.ndarray:
        """Traces × cycles, for what a single trace shows."""


class WeighedEvidence(Evidence):
    """What an attack gets outside profiling. It can weigh rankings, and take back those of a dead end."""

    @abstractmethod
    def log_likelihoods(self, ranking: Ranking) -> np.ndarray:
        """Of each hypothesis, up to a constant that all rankings share."""

    @abstractmethod
    def chance(self, index: int) -> float:
        """The p-value of a subkey's last ranking; 1 if the leakage of public data explains it."""

    @abstractmethod
    def forget(self, indices: Iterable[int]) -> None:
        """Leaves these subkeys out of the result."""


class RoundKey(NamedTuple):
    name: str
    value: bytes


class Budget(NamedTuple):
    """For a key search."""

    #: None: the attack's default.
    candidates: int | None
    #: No search is made whose keys hold less of the probability.
    least_probability: float
    #: Whether it must take no more than a moment, as other models or more traces are still to come.
    quick: bool = False

    def limit(self, default: int, quick: int) -> int:
        return min(self.candidates or default, quick) if self.quick else self.candidates or default


class Search(NamedTuple):
    """The outcome of a key search."""

    found: "Guess | None"
    tried: int


@dataclass(eq=False, kw_only=True)
class Guess(dict[str, Any]):
    """Secret fields as `recover` returns them, with more to say. It has none if only round keys are known."""

    #: How many subkeys it rests on, where only the traces could tell.
    parts: int | None = None
    #: The hypothesis of each subkey under this guess.
    subkeys: Sequence[int] = ()
    #: The hypotheses that the predictions for later subkeys were made with.
    assumed: Mapping[int, int] = field(default_factory=dict)
    cipher: str | None = None
    direction: str | None = None
    cipher_key: bytes | None = None
    round_keys: Sequence[RoundKey] = ()
    #: The cipher whose whole key this is, if it may also be a part of a longer one.
    whole_if: str | None = None
    #: Tries other keys on public values.
    search: Callable[[Budget], Search] | None = None


class CorrelationAttack(Attack):
    """Recovers a secret that stays fixed while public inputs vary."""

    #: The capture holds the first `visits` to this phase, joined end to end. None: the trigger window.
    phase: str | None = None
    visits: int = 1
    #: Whether it seeks its leaks wherever they are, so that a user may choose the window.
    movable: bool = False
    #: Whether it ranks subkeys again in the light of later ones. Its last rankings then say nothing of how
    #: it would have done with fewer traces.
    revises: bool = False
    #: With 2 its leaks say where both shares are. It runs only if it is named or the second order is asked
    #: for, and then takes the place of the target's other attacks, and of the search for pairs of samples.
    order: int = 1
    #: How many subkeys the secret has, and what one is called.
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
        """The length of the capture that holds the first `parts` subkeys, if it is less than all."""
        return None

    @abstractmethod
    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        """Ranks the first `parts` subkeys; with all of them, returns the secret fields that they spell.

        Later predictions may depend on earlier rankings. It may go back, search, or give up early with None.
        """

    @abstractmethod
    def verify(self, secret: Values, evidence: Evidence) -> bool | None:
        """Whether the result of `recover` agrees with public values. None if there are none to try it on."""

    @abstractmethod
    def true_guesses(self, victim: Values) -> Sequence[int]:
        """Each subkey's right value. For the scorer, and for profiling a device of the attacker's own."""
