"""Runs an operation on given inputs, and takes no traces."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from sidelab.campaigns.core.campaign import check_count
from sidelab.campaigns.core.experiment import Experiment, Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.report import Report, Result, Table, counted
from sidelab.campaigns.core.verdict import Verdict
from sidelab.lab.design import Status
from sidelab.lab.errors import UsageError
from sidelab.lab.progress import step
from sidelab.lab.runs.runner import Runner, cut
from sidelab.lab.sim.hangs import stopping_step, waiting_steps
from sidelab.lab.sim.traps import trap_cause
from sidelab.lab.support.files import require_new
from sidelab.targets.fields import Values, format_fields, unpack_fields
from sidelab.targets.target import Target

#: The results are held in memory; `capture` has no such limit.
MAX_RUNS = 1_000_000
_SHOWN_ROWS = 20
_SHOWN_CHARACTERS = 96


class Answer(NamedTuple):
    inputs: Values
    #: Empty unless the status is OK.
    outputs: Values
    status: Status
    cycles: int
    #: Whether the reference model gives the same outputs, or rejects the input too. None without a model.
    agrees: bool | None = None


@checked
def run(
    target: str | Target, n: int | None = None, *, vcd: Path | str | None = None, **options: Unpack[Options]
) -> "RunResult":
    """Runs an operation, and compares its outputs with the reference model's. It takes no traces.

    Parameters
    ----------
    target : str or Target
        A built-in target's name, the path of a description, or a target.
    n : int, optional
        How many executions, up to a million: by default one for each of `inputs`, or else one. Fields that
        `inputs` leaves out are drawn from the seed.
    vcd : path, optional
        A new file for the waveform of the first execution that fails, or else of the first.
    **options
        `settings`, `protect`, `operation`, `inputs`, `bench`, `seed`, `generator`, `jobs` and `cluster`, as
        in docs/runs.md.

    Returns
    -------
    RunResult
        Each of its `results` has `inputs`, `outputs`, `status`, `cycles` and `agrees`.

    Examples
    --------
    >>> import sidelab as sl
    >>> core = sl.new("core", "mine").target
    >>> [str(answer.status) for answer in sl.run(core, 2, seed=1).results]
    ['ok', 'ok']
    """
    experiment = Experiment.plan(target, options)
    count = check_count(n if n is not None else len(experiment.given) or 1, MAX_RUNS)
    if vcd is not None:
        if not experiment.bench.sees_netlist:
            raise UsageError(f"the bench {experiment.bench.name} sees no signals, so it writes no `vcd=`")
        require_new(Path(vcd))
    runner = experiment.runner(Runner.of(options))
    experiment.values(0)  # inputs that cannot be completed fail before anything is built
    size = experiment.batch_size(count, runner.workers)
    experiment.bench.prepare(experiment.target.design, size, traces=False)
    answers: list[Answer] = []
    with step("Running", count) as advance:
        for batch in runner.map(partial(_run_batch, experiment), list(cut([range(count)], size))):
            answers += batch
            advance(len(batch))
    waveform = "" if vcd is None else _write_waveform(vcd, experiment, answers)
    return RunResult(experiment, answers, [*_name_steps(experiment, answers), *filter(None, [waveform])])


def _write_waveform(path: Path | str, experiment: Experiment, answers: list[Answer]) -> str:
    from sidelab.lab.inspect.waveform import write_vcd

    failed = (n for n, each in enumerate(answers) if each.status is not Status.OK or each.agrees is False)
    index, cycles = next(failed, 0), range(experiment.operation.max_cycles)
    execution = experiment.execution(index, answers[index].inputs)
    written = write_vcd(path, experiment.target.design, execution, cycles, from_start=True)
    return f"{path} shows {counted(len(written), 'cycle')} of input {index + 1}."


def _name_steps(experiment: Experiment, answers: list[Answer]) -> Iterator[str]:
    """The step in which the first hang waits, and those that first rejected or raised the alarm."""
    design, statuses = experiment.target.design, [answer.status for answer in answers]
    for status, find, sentence in (
        (Status.HANG, waiting_steps, "Input {} still waits in {}."),
        (Status.REJECTED, stopping_step, "Input {} was rejected by {}."),
        (Status.ALARM, stopping_step, "Input {} raised the alarm in {}."),
    ):
        if status in statuses and design.has_netlist:
            index = statuses.index(status)
            execution = experiment.execution(index, answers[index].inputs)
            if place := find(design, execution, experiment.operation.max_cycles):
                yield sentence.format(index + 1, place)


def _run_batch(experiment: Experiment, batch: range) -> list[Answer]:
    operation = experiment.operation
    columns = experiment.columns(batch)
    fields = [field for field in operation.inputs + operation.published if field.name in columns]
    inputs = [
        {field.name: field.encoding.unpack(columns[field.name][row].tobytes()) for field in fields}
        for row in range(len(batch))
    ]
    outcomes = experiment.execute(experiment.executions(batch, columns))
    return [
        Answer(
            values,
            unpack_fields(operation.outputs, end.outputs) if end.outputs else {},
            end.status,
            end.cycles,
            operation.agrees(values, end.status, end.outputs),
        )
        for values, end in zip(inputs, outcomes, strict=True)
    ]


@dataclass(frozen=True)
class RunResult(Result):
    experiment: Experiment
    results: list[Answer]
    #: Sentences on the steps in which executions ended early, and on the waveform.
    remarks: Sequence[str] = ()

    def values(self) -> dict[str, Any]:
        return {"results": [self._row(answer) for answer in self.results], "seed": self.experiment.seed}

    def _row(self, answer: Answer) -> dict[str, Any]:
        operation = self.experiment.operation
        return {
            "inputs": format_fields(operation.inputs, answer.inputs),
            "outputs": format_fields(operation.outputs, answer.outputs),
            "cycles": answer.cycles,
            "status": answer.status,
            "agrees": answer.agrees,
        }

    def report(self) -> Report:
        def shortened(value: object) -> str:
            return str(value) if len(str(value)) <= _SHOWN_CHARACTERS else f"{str(value)[:48]}…"

        rows = []
        for number, answer in enumerate(self.results[:_SHOWN_ROWS], 1):
            outputs = "\n".join(
                f"{name} = {shortened(value)}" for name, value in self._row(answer)["outputs"].items()
            )
            rows.append((number, answer.status, answer.cycles, outputs))
        cut_short = len(rows) < len(self.results)
        title = f"The first {len(rows)} results (--json gives all)" if cut_short else "Results"
        table = Table(title, rows, ("Input", "Status", "Cycles", "Outputs"))
        name = f"{self.experiment.target.name} {self.experiment.operation_name}"
        return Report(name, self.verdict, [table], self.experiment.bench.caveat)

    @cached_property
    def first_trap(self) -> str | None:
        """Its cause in a sentence, as the simulation gives it."""
        experiment, statuses = self.experiment, [answer.status for answer in self.results]
        if Status.TRAP not in statuses:
            return None
        index = statuses.index(Status.TRAP)
        execution = experiment.execution(index, self.results[index].inputs)
        cause = trap_cause(experiment.target.design, execution, experiment.operation.max_cycles)
        return cause and f"Input {index + 1} trapped on {cause}."

    @property
    def verdict(self) -> Verdict:
        """What `run` can find is a wrong output."""
        counts = ", ".join(f"{n:,} {status}" for status, n in Counter(a.status for a in self.results).items())
        summary = f"{self.experiment.target.name} {self.experiment.operation_name}: {counts}."
        summary = " ".join(filter(None, [summary, self.first_trap, *self.remarks]))
        if wrong := [str(n) for n, answer in enumerate(self.results, 1) if answer.agrees is False]:
            more = f" and {len(wrong) - _SHOWN_ROWS:,} more" if wrong[_SHOWN_ROWS:] else ""
            summary += f" The reference model disagrees on input {', '.join(wrong[:_SHOWN_ROWS])}{more}."
        elif self.results[0].agrees:
            summary += " The reference model agrees."
        not_covered = ["leakage and faults"]
        if self.results[0].agrees is None:
            not_covered.append("whether the outputs are right, as there is no reference model")
        return Verdict(summary, bool(wrong), (), [counted(len(self.results), "input")], not_covered)
