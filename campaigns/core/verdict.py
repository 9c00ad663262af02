"""What a campaign concludes, with the evidence that this rests on and what that leaves out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

from sidelab.lab.errors import with_flags

if TYPE_CHECKING:
    from sidelab.lab.bench import Bench


class Finding(StrEnum):
    NONE = "none"
    #: A leak, a key or an undetected corruption.
    FOUND = "found"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Doubt:
    """A reason not to conclude `none`. Both parts are sentences, and name parameters as errors do: `n=`."""

    reason: str
    #: What would settle it.
    remedy: str

    def to_json(self) -> dict[str, str]:
        return {"reason": with_flags(self.reason), "remedy": with_flags(self.remedy)}


@dataclass(frozen=True)
class Verdict:
    """A campaign states what it saw, and the finding follows from that alone."""

    #: What was seen, and under which model, in a sentence or two.
    summary: str
    found: bool = False
    doubts: Sequence[Doubt] = ()
    #: What was examined, as phrases: "all 212 cycles of every execution".
    covered: Sequence[str] = ()
    #: What the model and the budget leave out: "glitches".
    not_covered: Sequence[str] = ()

    def __post_init__(self) -> None:
        assert self.found or self.doubts or self.covered, "finding nothing needs evidence"

    @property
    def finding(self) -> Finding:
        if self.found:
            return Finding.FOUND
        return Finding.INCONCLUSIVE if self.doubts else Finding.NONE

    def __str__(self) -> str:
        if self.finding is not Finding.INCONCLUSIVE:
            return with_flags(self.summary)
        reasons, remedies = zip(*((doubt.reason, doubt.remedy) for doubt in self.doubts), strict=True)
        sentences = ["Inconclusive.", self.summary, *reasons, *dict.fromkeys(remedies)]
        return with_flags(" ".join(filter(None, sentences)))

    def to_json(self) -> dict[str, Any]:
        return {
            "finding": self.finding,
            "verdict": str(self),
            "summary": with_flags(self.summary),
            "doubts": [] if self.found else [doubt.to_json() for doubt in self.doubts],
            "covered": list(self.covered),
            "not_covered": list(self.not_covered),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        doubts, found = [Doubt(**each) for each in stored["doubts"]], stored["finding"] == Finding.FOUND
        return cls(stored["summary"], found, doubts, stored["covered"], stored["not_covered"])


def noise_clause(bench: "Bench") -> str:
    """An attack that fails names the simulated noise that it faced."""
    stored = bench.to_json()
    noise, unit = stored.get("noise"), stored.get("power", {}).get("unit", "mA")
    return f" under {noise:g} {unit} of simulated noise" if noise else ""
