"""What the traces and the choice of models add to the verdict of an analysis."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Protocol, TypeVar

from sidelab.campaigns.core.verdict import Doubt, Verdict

HIGHER_ORDERS = "masking and other leaks of higher order, which show only in several samples together"
DRIFT = Doubt(
    "The classes differ, but they were not interleaved, and the samples drift as much within each.",
    "Measure the classes in random order.",
)


@dataclass(frozen=True)
class Scope:
    #: Sentences.
    remarks: Sequence[str] = ()
    doubts: Sequence[Doubt] = ()
    covered: Sequence[str] = ()
    not_covered: Sequence[str] = ()

    def __add__(self, other: "Scope") -> "Scope":
        joined = ([*getattr(self, each.name), *getattr(other, each.name)] for each in fields(self))
        return Scope(*(tuple(dict.fromkeys(items)) for items in joined))

    def verdict(self, summary: str, found: bool) -> Verdict:
        return Verdict(" ".join([summary, *self.remarks]), found, self.doubts, self.covered, self.not_covered)


class Judged(Protocol):
    @property
    def verdict(self) -> Verdict: ...


_Judged = TypeVar("_Judged", bound=Judged)


def most_telling(
    trials: Iterable[_Judged],
    is_final: Callable[[_Judged], bool] = lambda trial: trial.verdict.found,
    strength: Callable[[_Judged], int] = lambda trial: 0,
) -> _Judged:
    """The first trial that is final; else the strongest that finds, or that doubts. So `none` is of all."""

    def weight(trial: _Judged) -> tuple[bool, bool, int, int]:
        verdict = trial.verdict
        return verdict.found, bool(verdict.doubts), strength(trial), len(verdict.doubts)

    best = None
    for trial in trials:
        if is_final(trial):
            return trial
        best = trial if best is None or weight(trial) > weight(best) else best
    assert best is not None
    return best
