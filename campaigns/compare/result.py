"""A comparison as JSON, CSV and a report."""

import csv
import io
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from sidelab.campaigns.compare import plots
from sidelab.campaigns.compare.cells import DAMAGE, Status, beside_first, not_run
from sidelab.campaigns.compare.pareto import COST_TOLERANCE, tied, unbeaten
from sidelab.campaigns.compare.published import FIGURES
from sidelab.campaigns.core.energy import SUPPLY_V
from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.report import Link, Plot, Report, Result, Section, Table, counted
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.lab.power.model import DEFAULT_POWER

CSV = "compare.csv"
#: The keys of `overhead`, with those of `cost`.
_OVERHEADS = {
    "time": "cycles",
    "current": "current_ma",
    "energy": "energy_uj",
    "luts": "luts",
    "flip_flops": "flip_flops",
    "code": "code_bytes",
}
_SHORT_WORDS: dict[str, str] = {Status.HELD: "held", Status.INCONCLUSIVE: "unclear"}
_FRONT = "The filled marks are the Pareto front: no other variant beats them."
_TITLES = {
    "threshold": "Threshold SPA",
    "spa": "SPA",
    "adapted_spa": "Adapted SPA",
    "cpa": "CPA",
    "timing": "Timing",
    "tvla": "TVLA",
    "flips": "Random flips",
}


def _title(test: str) -> str:
    return _TITLES.get(test, test.replace("_", " ").capitalize())


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:+.1%}" if abs(share) >= 0.0005 else "0"


@dataclass(frozen=True)
class CompareResult(Result):
    experiment: Experiment
    effort: str
    #: For each variant, its choices, costs and verdicts. The first is the baseline.
    found: list[dict[str, Any]]
    #: The protections that cannot be built with these settings, each with the reason.
    left_out: list[str]

    @cached_property
    def tests(self) -> list[str]:
        tests = dict.fromkeys(test for row in self.found for test in row["security"])
        return sorted(tests, key=lambda test: test == "flips")

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        baseline = self.found[0]["cost"]
        for row in self.found:
            swept, cost = [f"{name}={value}" for name, value in row["swept"].items()], row["cost"]
            name = " ".join([*swept, "+".join(row["protect"])]).strip() or "baseline"
            overhead = {
                key: cost[of] / baseline[of] - 1 if baseline[of] else None for key, of in _OVERHEADS.items()
            }
            security = {
                test: row["security"].get(test, not_run("it does not apply", applies=False))
                for test in self.tests
            }
            if rows and "cpa" in security:
                security["cpa"] = beside_first(security["cpa"], rows[0]["security"]["cpa"])
            rows.append({"name": name, **row, "overhead": overhead, "security": security})
        for row, best in zip(rows, unbeaten(rows), strict=True):
            equals = [other["name"] for other in rows if other is not row and tied(row, other)]
            row |= {"unbeaten": best, "tied_with": equals}
        return rows

    @property
    def verdict(self) -> Verdict:
        cells = [(row["name"], test, each) for row in self.rows for test, each in row["security"].items()]
        ran = [(test, each) for _, test, each in cells if each["status"] != Status.NOT_RUN]
        doubts = [
            Doubt(f"{_title(test)} is inconclusive on {name}.", "Its own report says what would settle it.")
            for name, test, each in cells
            if each["status"] == Status.INCONCLUSIVE
        ]
        skipped = (
            _title(test) for _, test, each in cells if each["status"] == Status.NOT_RUN and each["applies"]
        )
        if left_out := ", ".join(dict.fromkeys(skipped)):
            doubts.append(Doubt(f"Not run: {left_out}.", "Run all tests, on the simulated bench."))
        tests = ", ".join(dict.fromkeys(_title(test) for test, _ in ran))
        covered = [f"the costs of {counted(len(self.rows), 'variant')}"]
        if tests:
            covered.append(
                f"{tests}, at the effort {self.effort}; each test's own report has what it covered"
            )
        # Only where a variant withstood a test does it matter what that test leaves out.
        held = [each for _, each in ran if each["status"] == Status.HELD]
        not_covered = [f"the tests {left_out}"] if left_out else []
        not_covered += dict.fromkeys(phrase for each in held for phrase in each["not_covered"])
        found = any(each["status"] in (Status.BROKEN, Status.LEAKS) for _, each in ran)
        return Verdict(self._summary(), found, doubts, covered, not_covered)

    def values(self) -> dict[str, Any]:
        return {
            "effort": self.effort,
            "rows": self.rows,
            "left_out": self.left_out,
            "seed": self.experiment.seed,
        }

    def csv_text(self) -> str:
        writer, first = csv.writer(text := io.StringIO()), self.rows[0]
        writer.writerow(
            ["variant", *first["cost"], *(f"{key}_overhead" for key in _OVERHEADS), *self.tests, "unbeaten"]
        )
        for row in self.rows:
            # A spreadsheet would take a name that starts so for a formula.
            name = f"'{row['name']}" if row["name"][0] in "=+-@" else row["name"]
            verdicts = (each["text"] for each in row["security"].values())
            writer.writerow(
                [name, *row["cost"].values(), *row["overhead"].values(), *verdicts, row["unbeaten"]]
            )
        return text.getvalue()

    def report(self) -> Report:
        rows, titles = self.rows, list(map(_title, self.tests))
        note = "A cell gives the traces or faults used, TVLA's highest |t|, or the extrapolated failures."
        if any(each.get("only_without_noise") for row in rows for each in row["security"].values()):
            note += " * Only without noise; with the simulator's default, the attack failed."
        sections: list[Section] = [
            Plot("At a glance", partial(plots.overview, rows, titles), note, 160 + 29 * len(rows)),
            self._costs(),
            Table("Security, in brief", self._briefs(), ("Variant", *titles), note),
            Plot("Cost against security", partial(plots.trade_off, rows), _FRONT, 380),
        ]
        for test, title in zip(self.tests, titles, strict=True):
            cells = [(row["name"], row["security"][test]["text"], self._run_of(row, test)) for row in rows]
            sections.append(
                Table(title, cells, ("Variant", "Result", "Its own report"), self._note(test), False)
            )
        if published := self._published():
            note = "Theirs are from other designs and other benches."
            columns = "Protection", "Of", "Ours", "Theirs", "Source"
            sections.append(Table("Beside the papers", published, columns, note, in_terminal=False))
        facts = ("Effort", self.effort), *(("Left out", reason) for reason in self.left_out), ("Table", CSV)
        sections.append(self.experiment.set_up(*facts, without=["Protections"]))
        title = f"Variants of {self.experiment.target.name}"
        return Report(title, self.verdict, sections, self.experiment.bench.caveat)

    def _summary(self) -> str:
        statuses = [{each["status"] for each in row["security"].values()} for row in self.rows]
        tested = any(each & DAMAGE.keys() for each in statuses)
        if len(self.rows) == 1:
            cells = zip(map(_title, self.tests), self.rows[0]["security"].values(), strict=True)
            found = (
                f" {title}: {each['text'].removesuffix('.')}."
                for title, each in cells
                if each["status"] != Status.NOT_RUN
            )
            return "There is one variant, so nothing to rank." + "".join(found)
        among = f"among {counted(len(self.rows), 'variant')}: {self._front()}."
        if not tested:
            return f"No test of security gave a result. Unbeaten in cost alone, {among}"
        broken = sum(Status.BROKEN in each for each in statuses)
        fallen = (
            f" An attack breaks {'all' if broken == len(statuses) else broken} of them." if broken else ""
        )
        return f"Unbeaten in both cost and security, {among}{fallen}"

    def _front(self) -> str:
        groups: list[list[str]] = []
        for row in (row for row in self.rows if row["unbeaten"]):
            if group := next((each for each in groups if set(each) <= set(row["tied_with"])), None):
                group.append(row["name"])
            else:
                groups.append([row["name"]])
        between = "; " if any(len(group) > 1 for group in groups) else ", "
        return between.join(" and ".join(group) + (" (a tie)" if group[1:] else "") for group in groups)

    def _costs(self) -> Table:
        first = self.rows[0]
        values = [first["cost"][name] for name in _OVERHEADS.values()]
        cells: list[tuple[object, ...]] = [(first["name"], *values, first["cost"]["random_bits"])]
        cells += [
            (row["name"], *map(_percent, row["overhead"].values()), row["cost"]["random_bits"])
            for row in self.rows[1:]
        ]
        columns = ("Variant", "Cycles", "mA", "µJ", "LUTs", "FFs", "Code", "Random bits")
        note = (
            f"Against the first row; costs within {COST_TOLERANCE:.0%} or their sampling error are ties. "
            f"Energy is at {SUPPLY_V:g} V, code in bytes; LUTs have three inputs."
        )
        floor = getattr(self.experiment.bench, "power", DEFAULT_POWER).floor_ma
        if floor and not self.experiment.target.whole_chip:
            note += (
                f" Current includes a whole chip's floor of {floor:g} mA, which dwarfs a small core's own."
            )
        return Table("Cost", cells, columns, note)

    def _briefs(self) -> list[tuple[str, ...]]:
        def cell(test: str, each: dict[str, Any]) -> str:
            word = "fails" if (test, each["status"]) == ("flips", Status.LEAKS) else each["status"]
            return f"{_SHORT_WORDS.get(word, word)} {each['brief']}".strip()

        return [(row["name"], *(cell(*test) for test in row["security"].items())) for row in self.rows]

    def _run_of(self, row: dict[str, Any], test: str) -> str | None:
        run = row["security"][test].get("run")
        return run and Link(f"{row['runs']}/{run}")

    def _note(self, test: str) -> str:
        first = self.rows[0]["security"][test]["status"]
        if len(self.rows) > 1 and first in (Status.HELD, Status.INCONCLUSIVE):
            return "It did not break the first variant either, so it shows no gain at this effort."
        return ""

    def _published(self) -> list[tuple[object, ...]]:
        alone = [
            row for row in self.rows if len(row["protect"]) == 1 and row["swept"] == self.rows[0]["swept"]
        ]
        cells: list[tuple[object, ...]] = []
        for row in alone:
            source, figures = FIGURES.get(name := row["protect"][0], ("", {}))
            for cost, theirs in figures.items():
                cells.append((name, cost, _percent(row["overhead"][cost]), theirs, source))
        paper = self.experiment.target.published_faults()
        detections = [f"{shares[-1]:.0%}" for shares in paper.rows.values() if shares[-1]] if paper else []
        for row in (row for row in alone if row["protect"] == ["dmr"] and paper and detections):
            flips = row["security"]["flips"]
            ours = f"{flips['detected_sdc']} of {flips['sdc']}" if "sdc" in flips else None
            cells.append(
                ("dmr", "wrong outputs detected", ours, ", ".join(detections), paper and paper.source)
            )
        return cells
