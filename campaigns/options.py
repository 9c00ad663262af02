"""The options that commands share. Together they give the keyword arguments of `experiment.Options`."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from sidelab.campaigns.report import Result

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
_EXIT_STATUS = {"none": 0, "found": 3, "inconclusive": 4}


def stacked(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _assignments(context: click.Context, option: click.Parameter, written: tuple[str, ...]) -> dict[str, str]:
    for assignment in written:
        if "=" not in assignment:
            raise click.BadParameter(f"{assignment!r} is not NAME=VALUE")
    return dict(assignment.split("=", 1) for assignment in written)


def _names(context: click.Context, option: click.Parameter, written: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in written for name in names.split(",") if name.strip()]


count = click.option("-n", type=int, help="How many executions.")
settings = click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_assignments,
    help="A setting of the target.",
)
protect = click.option(
    "--protect", metavar="A,B", multiple=True, callback=_names, help="Countermeasures to stack."
)
operation = click.option("--operation", metavar="NAME", help="By default the target's first.")
inputs = click.option("--inputs", metavar="FILE", help="A JSON list of objects; fields left out are drawn.")
window = click.option("--window", metavar="PHASE|START:END", help="Only this phase, or these cycles.")
seed = click.option("--seed", type=int, help="Decides every random choice. By default a fresh one.")
generator = click.option(
    "--no-generator",
    "generator",
    flag_value=False,
    default=True,
    help="A control: protections draw only zeros.",
)
jobs = click.option("--jobs", type=click.IntRange(1), help="Worker processes. By default all cores.")
cluster = click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler whose workers do the batches.")
workers = stacked(jobs, cluster)
folder = click.option("-o", "folder", metavar="FOLDER", help="By default a new folder under runs/.")


def _hertz(written: str) -> float:
    number = written.lower().removesuffix("hz").strip()
    return float(number.rstrip("km")) * {"k": 1e3, "m": 1e6}.get(number[-1:], 1)


_BENCH_SETTINGS: dict[str, dict[str, Any]] = {
    "noise": {
        "type": float,
        "metavar": "MA",
        "help": "Simulated noise on each sample; by default 0.5, and none for a bare core.",
    },
    "jitter": {
        "type": float,
        "is_flag": False,
        "flag_value": 2.0,
        "metavar": "[CYCLES]",
        "help": "Simulated drift of the sampling clock; 2 cycles if no number follows.",
    },
    "trigger_delay": {"type": float, "metavar": "CYCLES", "help": "Simulated random delay of each trace."},
    "board": {
        "metavar": "NAME",
        "help": "The FPGA board on the ChipWhisperer, such as cw305 or cw312-ice40.",
    },
    "bitstream": {"metavar": "FILE", "help": "Program this, and build none."},
    "clock": {"type": _hertz, "metavar": "HZ", "help": "The board's clock, such as 10e6 or 10MHz."},
    "gain": {"type": float, "metavar": "DB", "help": "The scope's gain. By default found by trial."},
    "samples": {"type": int, "help": "Samples of each trace. By default as long as the trigger is high."},
    "samples_per_cycle": {"type": int, "help": "1 by default."},
    "retries": {"type": int, "help": "Further attempts at a spoiled trace; 5 by default."},
    "serial_number": {"help": "Chooses among several scopes."},
}


def bench(command: Command, default: str = "sim") -> Command:
    """Adds `--bench` and the benches' settings, and passes the one argument `bench`."""

    @wraps(command)
    def with_bench(bench: str, **arguments: Any) -> Any:
        given = {name: value for name in _BENCH_SETTINGS if (value := arguments.pop(name)) is not None}
        if not given:
            return command(bench=bench, **arguments)
        from sidelab.lab.bench import open_bench

        return command(bench=open_bench(bench, **given), **arguments)

    options = (click.option(f"--{name.replace('_', '-')}", **form) for name, form in _BENCH_SETTINGS.items())
    choice = click.option(
        "--bench",
        default=default,
        metavar="NAME",
        help=f"sim, chipwhisperer, virtual-husky, virtual-pro or virtual-lite; {default} by default.",
    )
    return stacked(choice, *options)(with_bench)


def bench_by_default(name: str) -> Decorator:
    return lambda command: bench(command, name)


#: Everything in `experiment.Options`.
campaign = stacked(settings, protect, operation, inputs, window, bench, seed, generator, workers, folder)
fail_on_finding = click.option(
    "--fail-on-finding",
    is_flag=True,
    help="Exit with 3 for a leak, a key or an undetected SDC, and 4 if inconclusive.",
)


def shows_result(command: Callable[..., "Result"]) -> Command:
    """Adds `--json`, shows progress, and prints the result that the command returns. It goes innermost."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
    @wraps(command)
    def showing(as_json: bool, fail_on_finding: bool = False, **arguments: Any) -> None:
        from rich.console import Console

        from sidelab.lab import progress

        with progress.shown():
            result = command(**arguments)
        if as_json:
            click.echo(result.json_text(), nl=False)
        else:
            result.report().print(Console(highlight=False))
            if result.folder:
                click.echo(f"\nReport: {result.folder / 'report.html'}")
        if fail_on_finding:
            sys.exit(_EXIT_STATUS[result.finding])

    return showing
