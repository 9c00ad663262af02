"""A bench runs executions of a design, and measures them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sidelab.lab.design import Design, Execution, Status
from sidelab.lab.errors import UsageError, unknown

BENCHES = {
    "sim": "sidelab.lab.power.simulated_bench:SimulatedBench",
    "timed": "sidelab.lab.timing.bench:TimedBench",
    "chipwhisperer": "sidelab.lab.chipwhisperer.bench:ChipWhispererBench",
    "virtual-husky": "sidelab.lab.chipwhisperer.virtual.bench:VirtualHusky",
    "virtual-husky-plus": "sidelab.lab.chipwhisperer.virtual.bench:VirtualHuskyPlus",
    "virtual-nano": "sidelab.lab.chipwhisperer.virtual.bench:VirtualNano",
    "virtual-pro": "sidelab.lab.chipwhisperer.virtual.bench:VirtualPro",
    "virtual-lite": "sidelab.lab.chipwhisperer.virtual.bench:VirtualLite",
}

#: Takes the traces of a batch in consecutive blocks of time: (execution, sample), `int16`.
#: A trace that has ended is padded with zeros. The block is valid only during the call.
TraceSink = Callable[[np.ndarray], None]


@dataclass(frozen=True)
class Window:
    """The cycles that a trace holds: those with the trigger high, narrowed by each field that is set.

    The execution is stopped once no later cycle can be in the window.
    """

    #: Only this phase, by its number, with its visits joined end to end.
    phase: int | None = None
    #: Only these visits to the phase, counted from 1.
    first_visit: int = 1
    last_visit: int | None = None
    #: Only these of the cycles that are left.
    start: int = 0
    end: int | None = None

    def spans(self, phases: np.ndarray | None, cycles: float = math.inf) -> list[tuple[int, Any]]:
        """Its (first, end) cycles since the trigger, in an execution of that length and with those phases."""
        visits: list[tuple[int, Any]] = [(0, cycles)]
        if self.phase is not None:
            assert phases is not None
            visits = phases[phases[:, 0] == self.phase, 1:].tolist()[self.first_visit - 1 : self.last_visit]
        spans, before = [], 0
        for first, end in visits:
            low = first + max(0, self.start - before)
            high = end if self.end is None else min(end, first + self.end - before)
            if low < high:
                spans.append((low, high))
            before += end - first
        return spans


@dataclass(frozen=True)
class Outcome:
    status: Status
    #: Empty unless the status is OK.
    outputs: bytes
    #: Cycles with the trigger high.
    cycles: int
    #: The length of its trace.
    samples: int = 0
    #: Rows of (phase, first cycle, end cycle), counted from the trigger, if the bench can see phases.
    phases: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int64), compare=False)


class Trial(NamedTuple):
    """A few executions like those of a run, on which a bench may try its settings."""

    design: Design
    executions: Sequence[Execution]
    max_cycles: int


class Calibration(NamedTuple):
    """A sample's physical value is stored × scale + offset."""

    scale: float
    offset: float
    unit: str
    sample_interval_s: float


@dataclass(frozen=True)
class Bench(ABC):
    """A bench's fields are its settings, so that it can be stored in a manifest and sent to workers."""

    name: ClassVar[str]

    # Its capabilities. Callers ask for these, and never for its name.

    #: Whether it runs the netlist itself: it sees every net and phase, and takes `rate` samples a cycle.
    sees_netlist: ClassVar[bool] = False
    #: Whether it simulates gate delays.
    sees_glitches: ClassVar[bool] = False
    #: Whether it can inject a fault into a chosen bit.
    injects_faults: ClassVar[bool] = False
    #: Whether a batch comes out the same each time.
    reproducible: ClassVar[bool] = False
    #: Whether a model stands in for its equipment. It is slow, and good for a dry run.
    virtual: ClassVar[bool] = False
    #: Whether several workers can each have one.
    parallel: ClassVar[bool] = True
    #: Whether its traces are sums of toggles, which can be split by block.
    splits_by_group: ClassVar[bool] = False
    #: Whether it runs `Execution.before`.
    runs_second_operations: ClassVar[bool] = False

    @property
    @abstractmethod
    def caveat(self) -> str:
        """What a reader of a report must know about results from this bench."""

    @property
    def rate(self) -> int:
        """Samples in a cycle, if it `sees_netlist`."""
        return 1

    @property
    def board_name(self) -> str | None:
        """The board that targets must fit, if one is named."""
        return None

    @property
    def incidents(self) -> Mapping[str, int]:
        """The attempts that it has discarded and repeated, by their cause."""
        return {}

    @property
    def blind_spots(self) -> list[str]:
        """What of an execution its traces and outcomes leave out, for a verdict's `not_covered`."""
        return []

    def attach(self, device: Callable[[], Any]) -> None:  # noqa: B027
        """Offers the target as `chipwhisperer.device.Device`, for a bench that needs more than its design."""

    def without_default_noise(self) -> Self:
        """This bench with no simulated noise, unless the user has set some."""
        return self

    def for_bare_core(self) -> Self:
        """This bench without a whole chip's noise. Noise that was set or measured stays."""
        return self

    def tuned(self, trial: Callable[[], Trial]) -> Self:
        """This bench, with whatever it finds by trying fixed as a setting."""
        return self

    @abstractmethod
    def batch_size(self, executions: int, workers: int) -> int:
        """How many of `executions` to pass to `execute` at a time."""

    @abstractmethod
    def prepare(self, design: Design, batch_size: int, traces: bool) -> None:
        """Does the slow set-up, so that it fails before anything is written and no worker repeats it."""

    @abstractmethod
    def calibration(self, design: Design) -> Calibration: ...

    @abstractmethod
    def execute(
        self,
        design: Design,
        executions: Sequence[Execution],
        max_cycles: int,
        window: Window | None = None,
        sink: TraceSink | None = None,
    ) -> Sequence[Outcome]:
        """Runs one batch. Traces are taken if there is a `sink`."""

    def capture(
        self, design: Design, executions: Sequence[Execution], max_cycles: int, window: Window | None = None
    ) -> tuple[Sequence[Outcome], np.ndarray]:
        """As `execute`, with the traces returned in one array."""
        blocks = [np.zeros((len(executions), 0), np.int16)]
        outcomes = self.execute(
            design, executions, max_cycles, window, lambda block: blocks.append(block.copy())
        )
        return outcomes, np.concatenate(blocks, axis=1)

    @property
    def tested_blocks(self) -> str | None:
        """The scope to which it has been `narrowed`."""
        return None

    def narrowed(self, scope: str) -> Self:
        raise UsageError(f"`scope=` is for the simulated bench, since {self.name} measures the whole chip")

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}


def bench_class(name: str) -> type[Bench]:
    """It states the capabilities, also of a bench that only a manifest names."""
    if name not in BENCHES:
        raise unknown("bench", name, BENCHES)
    return resolve_name(BENCHES[name])


def as_bench(bench: Bench | str) -> Bench:
    return open_bench(bench) if isinstance(bench, str) else bench


def open_bench(name: str = "sim", **settings: Any) -> Bench:
    """Makes a bench, to pass to a campaign as `bench`. No equipment is touched yet.

    Parameters
    ----------
    name : str
        `sim`, `timed`, `chipwhisperer`, or `virtual-` with `nano`, `lite`, `pro`, `husky` or `husky-plus`.
    **settings
        For `sim`: `noise` (in mA), `jitter` and `trigger_delay` (in cycles), and `power`, which is a model's
        name or file (docs/power-models.md), or "timed" (docs/timing.md). For a ChipWhisperer: `board`,
        `firmware`, `simpleserial`, `baud`, `bitstream`, `clock`, `gain`, `samples`, `samples_per_cycle`,
        `lag`, `retries` and `serial_number`; see docs/hardware.md. A virtual scope also takes `noise`.

    Returns
    -------
    Bench

    Raises
    ------
    UsageError
        If the bench or a setting is unknown, or a value is out of range.

    Examples
    --------
    >>> import sidelab as sl
    >>> bench = sl.open_bench("sim", noise=0.5)
    >>> bench.noise, bench.injects_faults
    (0.5, True)
    """
    if name in ("sim", "timed") and settings.get("power") == "timed":
        name = "timed"
        del settings["power"]
    elif name == "sim" and "power" not in settings and settings.keys() & {"liberty", "sdf", "resolution"}:
        name = "timed"
    bench = bench_class(name)
    if stray := sorted(settings.keys() - {known.name for known in fields(bench)}):
        raise UsageError(f"the bench {name} has no setting `{stray[0]}=`")
    return bench(**settings)
