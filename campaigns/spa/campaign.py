"""Plans a simple power analysis, gets its traces, and attacks each key in them."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sidelab.analysis.spa.attack import METHODS, Loop, Method
from sidelab.analysis.spa.iterations import FEWEST_SEGMENTS
from sidelab.analysis.spa.profiled import IterationTemplates, OperationTemplates
from sidelab.analysis.spa.reading import Reading
from sidelab.analysis.spa.search import DEFAULT_CANDIDATES, MAX_CANDIDATES, Challenge
from sidelab.campaigns.capture import create_run
from sidelab.campaigns.core.experiment import Experiment, Options, target_for
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.storing import store_traces
from sidelab.campaigns.sources import experiment_of, open_source
from sidelab.campaigns.spa import chosen
from sidelab.campaigns.spa.public import MAX_SCALAR_BITS, load_public, parse_number
from sidelab.campaigns.spa.result import SpaResult
from sidelab.campaigns.spa.trial import Trial, attempt_on
from sidelab.campaigns.spa.victims import (
    Victim,
    mean_trace,
    public_loop,
    scanned_bits,
    victims_of_file,
    victims_of_input,
    victims_of_run,
)
from sidelab.lab.errors import SidelabError, UsageError, unknown
from sidelab.lab.progress import step
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.lab.traces.stored import StoredTraces
from sidelab.lab.traces.traceset import TraceSet
from sidelab.targets.ecc.curves import CURVES
from sidelab.targets.fields import Values
from sidelab.targets.registry import is_target
from sidelab.targets.target import Target

ALL_METHODS = ("auto", *METHODS, "template")
PROFILE_TRACES = 64
MAX_KEYS, MAX_TRACES = 10_000, 1_000_000
_MAX_PROFILE_SAMPLES = 1 << 27
_CAPTURE_OPTIONS = {
    "settings": "--set",
    "protect": "--protect",
    "operation": "--operation",
    "inputs": "--inputs",
}


@dataclass(frozen=True)
class Settings:
    """The arguments of `spa`, checked and in the form that a manifest holds."""

    method: str = "auto"
    n: int | None = None
    keys: int | None = None
    segments: int | None = None
    bits: int | None = None
    public: Mapping[str, Any] | None = None
    secret: str | None = None
    search: int = DEFAULT_CANDIDATES
    align: bool = False
    profile: str | None = None
    profile_secret: str | None = None
    #: For stored traces: where they are, their channel, and START:END.
    source: str | None = None
    channel: str | None = None
    window: str | None = None

    def __post_init__(self) -> None:
        limits = {
            "-n": (self.n, 1, MAX_TRACES),
            "--keys": (self.keys, 1, MAX_KEYS),
            "--segments": (self.segments, FEWEST_SEGMENTS, MAX_SCALAR_BITS),
            "--bits": (self.bits, FEWEST_SEGMENTS, MAX_SCALAR_BITS),
            "--search": (self.search, 1, MAX_CANDIDATES),
        }
        for option, (value, least, most) in limits.items():
            if value is not None and not least <= value <= most:
                raise UsageError(f"{option} must be between {least} and {most:,}, not {value:,}")
        if (self.profile or self.profile_secret) and self.method != "template":
            raise UsageError("--profile goes with --method template")
        if self.window is not None and not re.fullmatch(r"\d*:\d*", self.window):
            raise UsageError(f"the window of stored traces is START:END, not {self.window!r}")

    @property
    def samples(self) -> slice:
        return slice(*(int(edge) if edge else None for edge in (self.window or ":").split(":")))


@checked
def spa(
    source: str | Path | Target | TraceSet = "ecc",
    n: int | None = None,
    *,
    method: str = "auto",
    keys: int | None = None,
    segments: int | None = None,
    bits: int | None = None,
    public: Mapping[str, Any] | Path | str | None = None,
    secret: int | str | None = None,
    search: int = DEFAULT_CANDIDATES,
    align: bool = False,
    profile: Path | str | None = None,
    profile_secret: int | str | None = None,
    channel: str | None = None,
    **options: Unpack[Options],
) -> "SpaResult | chosen.ChosenResult":
    """Reads a secret from one trace, or from the mean of `n`. With `keys`, does so for that many secrets.

    `search` bounds the candidates that are tried against the public result. `secret` serves only the score.
    """
    secret, profile_secret = (
        None if value is None else f"{parse_number(value, option):x}"
        for value, option in ((secret, "--secret"), (profile_secret, "--profile-secret"))
    )
    profile = str(Path(profile).resolve()) if profile else None
    known = load_public(public) if public is not None else None
    settings = Settings(
        method, n, keys, segments, bits, known, secret, search, align, profile, profile_secret
    )
    if isinstance(source, Target | str) and is_target(source):
        if public is not None or secret is not None or channel is not None:
            raise UsageError("--public, --secret and --channel are for trace files; give a key with --inputs")
        return _on_target(source, settings, options)

    _check_method(method)
    given: Mapping[str, Any] = options
    for option in (option for name, option in _CAPTURE_OPTIONS.items() if given.get(name)):
        raise UsageError(f"{option} is for a target, and these traces are captured already")
    if options.get("bench", "sim") != "sim":
        raise UsageError("the bench's options are for a target, and these traces are captured already")
    RunFolder.check_free(options.get("folder"))
    assert not isinstance(source, Target)
    name = str(Path(source).resolve()) if isinstance(source, str | Path) else None
    settings = replace(settings, source=name, channel=channel, window=options.get("window"))
    result = analyse(open_source(source, channel=channel), settings, Runner.of(options))
    if not name and options.get("folder") is None:
        return result
    run = RunFolder.create(options.get("folder"), "spa", {"spa": asdict(settings)})
    with run.writing():
        return result.saved_in(run)


def _check_method(method: str) -> None:
    if method not in ALL_METHODS:
        raise unknown("method", method, ALL_METHODS)


def _on_target(
    source: str | Target, settings: Settings, options: Options
) -> "SpaResult | chosen.ChosenResult":
    target = target_for(source, options)
    options = {**options, "settings": {}, "protect": ()}
    if (loop := target.scalar_loop()) is None and not target.scanned_secret():
        if replace(settings, n=None, method="auto") != Settings():
            raise UsageError(f"{target.name} has no scalar loop, so only -n and --method apply")
        return chosen.start(target, settings.method, settings.n, options)
    _check_method(settings.method)
    if loop and loop.blinded and settings.method == "template" and not settings.profile:
        raise UsageError("a blinded scalar gives no labels to learn from: name a run without it in --profile")
    operation = options.get("operation") or (loop.operation if loop else None)
    experiment = Experiment.plan(target, {**options, "operation": operation})
    count = (settings.n or 1) * (settings.keys or 1) + _own_profile(settings)
    if count > MAX_TRACES:
        raise UsageError(f"spa captures at most {MAX_TRACES:,} traces, not {count:,}")
    runner = Runner.of(options)
    return finish(
        create_run("spa", experiment, options, runner, count, spa=asdict(settings)), runner, experiment
    )


def finish(
    run: RunFolder, runner: Runner, experiment: Experiment | None = None
) -> "SpaResult | chosen.ChosenResult":
    if "attack" in run.manifest:
        return chosen.ChosenSpa.resumed(run).finish(run, runner)
    settings = Settings(**run.manifest["spa"])
    with run.writing():
        if "experiment" in run.manifest:
            experiment = experiment or Experiment.resumed(run)
            choose = partial(_key_of, experiment, settings)
            traces: TraceSet = store_traces(run, runner, experiment, run.manifest["count"], choose)
        elif settings.source:
            traces = open_source(settings.source, channel=settings.channel)
        else:
            raise SidelabError(f"the traces of {run.path} were in memory only")
        return analyse(traces, settings, runner, experiment).saved_in(run)


def _own_profile(settings: Settings) -> int:
    """The traces, after the victims', that the attacker takes with keys of their own."""
    return PROFILE_TRACES if settings.method == "template" and not settings.profile else 0


def _key_of(experiment: Experiment, settings: Settings, index: int) -> Values:
    loop, scanned, each = experiment.target.scalar_loop(), experiment.target.scanned_secret(), settings.n or 1
    name = loop.secret if loop else scanned and scanned.name
    assert name
    victim = index < each * (settings.keys or 1)
    given = experiment.given[index // each % len(experiment.given)] if victim and experiment.given else {}
    rng = experiment.rng("key", index // each) if victim else experiment.rng("own key", index)
    return {name: experiment.operation.draw(rng, given)[name]}


def analyse(
    traces: TraceSet, settings: Settings, runner: Runner, experiment: Experiment | None = None
) -> SpaResult:
    """Attacks traces that are captured already. `experiment` is that of a run that `spa` itself has made."""
    own = _own_profile(settings) if experiment else 0
    experiment = experiment or experiment_of(traces)
    loop, victims = _victims(traces, experiment, settings, range(traces.count - own))
    victims = [
        replace(victim, rows=victim.rows[: settings.n]) for victim in victims[: settings.keys or MAX_KEYS]
    ]
    method = (
        _templates(traces, experiment, settings, loop, own)
        if settings.method == "template"
        else settings.method
    )

    seen = partial(_seen, traces, settings)
    trials = []
    with step("Reading the traces", len(victims)) as advance:
        attempts = runner.map(partial(attempt_on, loop, method, settings.search), victims, seen)
        for victim, attempt in zip(victims, attempts, strict=True):
            trials.append(Trial.scored(attempt, victim, loop))
            advance(1)
    return SpaResult(trials, seen(victims[0])[0], traces.unit, experiment, settings.source)


def _seen(traces: TraceSet, settings: Settings, victim: Victim) -> tuple[np.ndarray, Challenge | None]:
    """All that an attack gets."""
    return mean_trace(traces, victim.rows, settings.samples, settings.align), victim.challenge


def _victims(
    traces: TraceSet, experiment: Experiment | None, settings: Settings, rows: range
) -> tuple[Loop, list[Victim]]:
    if experiment:
        scalar_loop = experiment.target.scalar_loop()
        if scalar_loop is None and (scanned := experiment.target.scanned_secret()):
            bits = settings.bits or scanned_bits(scanned)
            assert isinstance(traces, StoredTraces)
            return Loop(bits, None, settings.segments), victims_of_input(traces, scanned, rows, bits)
        if scalar_loop is None or experiment.operation_name != scalar_loop.operation:
            name = shlex.quote(experiment.target.source)
            raise UsageError(f"these traces hold no scalar loop; `sidelab spa {name}` chooses its own inputs")
        if settings.public or settings.secret:
            raise UsageError("--public and --secret are for trace files: this run has both already")
        assert isinstance(traces, StoredTraces)
        loop = replace(public_loop(scalar_loop), segments=settings.segments)
        return replace(loop, bits=settings.bits or loop.bits), victims_of_run(
            traces, experiment, scalar_loop, rows
        )

    each = settings.n or (1 if settings.keys else len(rows))
    if (needed := each * (settings.keys or 1)) > len(rows):
        raise UsageError(f"{needed:,} traces are asked for, and there are {len(rows):,}")
    secret = None if settings.secret is None else int(settings.secret, 16)
    length = CURVES[settings.public["curve"]].order.bit_length() if settings.public else None
    # A capture often holds a segment more or less than the scalar has bits.
    near = settings.segments and round(settings.segments / 8) * 8
    loop = Loop(settings.bits or length or near or 256, None, settings.segments)
    groups = [rows[first : first + each] for first in range(0, needed, each)]
    return loop, victims_of_file(groups, settings.public, secret, loop.bits)


def _templates(
    traces: TraceSet, experiment: Experiment | None, settings: Settings, loop: Loop, own: int
) -> Method:
    if not own and not settings.profile:
        raise UsageError("--method template needs --profile: a run folder, or a file with --profile-secret")
    rows = range(traces.count - own, traces.count)
    if settings.profile:
        traces = open_source(settings.profile, channel=settings.channel)
        experiment, rows = experiment_of(traces), range(traces.count)
    rows = rows[: max(1, _MAX_PROFILE_SAMPLES // traces.samples)]
    known = replace(settings, n=None, keys=None, secret=settings.profile_secret, public=None, bits=loop.bits)
    _, victims = _victims(traces, experiment, known, rows)
    if not all(victim.truths for victim in victims):
        raise UsageError(
            "the bits of the profiling traces are not known: give --profile-secret, and no blinding"
        )
    examples = [
        mean_trace(traces, [row], settings.samples, False) for victim in victims for row in victim.rows
    ]
    regular = bool(loop.regular or loop.segments)
    labels = [victim.truths[0 if regular else -1] for victim in victims for _ in victim.rows]
    with step("Learning templates"):
        learned = (
            IterationTemplates(examples, labels, loop.segments)
            if regular
            else OperationTemplates(examples, labels)
        )
    return partial(_read_with, learned)


def _read_with(
    templates: IterationTemplates | OperationTemplates, trace: np.ndarray, loop: Loop
) -> list[Reading]:
    return [templates.read(trace, loop.bits)]
