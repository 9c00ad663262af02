"""Runs of `tvla` and `locate` whose batches an earlier method made. They are read, and never continued."""

import json
from dataclasses import dataclass
from typing import Any

from sidelab.campaigns.core.report import Report, Result
from sidelab.campaigns.core.verdict import Finding
from sidelab.lab.errors import SidelabError
from sidelab.lab.runs.folder import REPORT, RESULT, RunFolder

#: In the manifest. It changes with the meaning of the batches.
METHOD = 2


@dataclass(frozen=True)
class EarlierResult(Result):
    run: RunFolder

    @property
    def finding(self) -> Finding:
        return Finding(self.values()["finding"])

    def values(self) -> dict[str, Any]:
        return json.loads((self.run.path / RESULT).read_bytes())

    def report(self) -> Report:
        sentence = (
            f"An earlier sidelab finished this run with the finding `{self.finding}`; see its {REPORT}. "
            "That tested one set of fixed inputs, so a new run may find more."
        )
        return Report(f"An earlier run of {self.run.campaign}", sentence)


def earlier_result(run: RunFolder) -> EarlierResult | None:
    if run.manifest.get("method") == METHOD:
        return None
    if not run.finished:
        raise SidelabError(
            f"sidelab {run.manifest['packages']['sidelab']} began {run.path} with a test that gives other "
            "results than today's. Its finished batches can be read; finish it with that version, or start "
            "a new run"
        )
    return EarlierResult(run, folder=run.path)
