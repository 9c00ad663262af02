"""What the faults that a design detects still give away. A sweep's verdict names it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sidelab.campaigns.core.report import Table
from sidelab.campaigns.core.verdict import Verdict
from sidelab.campaigns.faults.dependence import Dependence, stored_dependence
from sidelab.campaigns.faults.released import Released
from sidelab.lab.runs.folder import RunFolder
from sidelab.targets.target import Target


@dataclass(frozen=True)
class Leaks:
    dependence: Dependence
    released: Released

    @classmethod
    def read(cls, target: Target, run: RunFolder) -> "Leaks":
        if not run.manifest.get("seeks_leaks"):
            return cls(Dependence(), Released())
        return cls(stored_dependence(run) or Dependence(), Released.read(target, run))

    def amend(self, verdict: Verdict) -> Verdict:
        dependence, released = self.dependence, self.released
        sentences = [*released.summary(), *dependence.summary()]
        if dependence.faults and not verdict.found and not released.is_finding:
            sentences.append("That decides the verdict only with `attack=` sifa.")
        withheld = ["whether wrong outputs are released beside the alarm"] if released.forbidden else []
        return replace(
            verdict,
            summary=" ".join([verdict.summary, *sentences]),
            found=verdict.found or released.is_finding,
            doubts=[*verdict.doubts, *released.doubts()],
            covered=[*verdict.covered, *dependence.covered(), *withheld],
            not_covered=[*verdict.not_covered, *dependence.not_covered()],
        )

    def values(self) -> dict[str, Any]:
        return {"secret_dependence": self.dependence.to_json(), "released_beside_alarm": self.released.count}

    def tables(self) -> Iterator[Table]:
        return self.dependence.tables()
