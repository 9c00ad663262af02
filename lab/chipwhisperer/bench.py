"""The bench of a real ChipWhisperer and its target board."""

import atexit
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from sidelab.lab.bench import Bench, Calibration, Outcome, TraceSink, Trial, Window, open_bench
from sidelab.lab.chipwhisperer.device import Device, Fitting
from sidelab.lab.chipwhisperer.drivers import driver_for
from sidelab.lab.chipwhisperer.flashing import Flasher
from sidelab.lab.chipwhisperer.microcontrollers import CHIPS
from sidelab.lab.chipwhisperer.models import MAX_LAG, NANO, plan
from sidelab.lab.chipwhisperer.package import (
    SetupError,
    connect_scope,
    firmware_failure,
    old_firmware,
    usb_failures,
)
from sidelab.lab.chipwhisperer.programming import Programmer
from sidelab.lab.chipwhisperer.recorder import KEPT_CLIPPING, MAX_SAMPLES, Recorder
from sidelab.lab.chipwhisperer.rig import Rig
from sidelab.lab.chipwhisperer.scope import Scope
from sidelab.lab.chipwhisperer.user_links import BAUD_RANGE, BAUD_RATES, SimpleSerialLink
from sidelab.lab.design import Design, Execution
from sidelab.lab.errors import SidelabError, UsageError, check_range, unknown
from sidelab.lab.progress import step
from sidelab.lab.support.cache import digest

_MAX_IMAGE_BYTES = 1 << 28
_MAX_RETRIES = 100
#: A batch is what an interruption can lose, and is held in memory.
_BATCH_SAMPLES, _LARGEST_BATCH = 1 << 25, 128
_PROTOCOL_BYTES, _CYCLES_A_BYTE = 80, 320
_SINK_SAMPLES = 1 << 16
#: It has only a UART to program with.
_BOARDS_OF_NANO = "sim", "cwnano", "cw308-stm32", "cw308-other"


@dataclass
class _Connection:
    #: What the rig was brought up for.
    design: Design
    settings: tuple[object, ...]
    rig: Rig
    recorders: dict[tuple[object, ...], Recorder]


#: There is one scope, whichever bench objects come and go.
_open: list[_Connection] = []


@atexit.register
def disconnect() -> None:
    """Releases the scope, for other programs to use."""
    while _open:
        _open.pop().rig.close()


@dataclass(frozen=True)
class ChipWhispererBench(Bench):
    name = "chipwhisperer"
    parallel = False
    #: What USB and the operating system may add to a wait.
    slack_s: ClassVar[float] = 0.25
    #: About 20 seconds.
    batch_cycles: ClassVar[int] = 150_000_000

    board: str | None = None
    #: A file to program, in place of the one that would be built.
    bitstream: str | None = None
    #: In Hz; by default the design's own.
    clock: float | None = None
    #: In dB; by default found from trial captures.
    gain: float | None = None
    #: Samples to keep from the trigger on; by default those for which it stays high.
    samples: int | None = None
    samples_per_cycle: int = 1
    retries: int = 5
    serial_number: str | None = None
    #: Executions between two writes to disk.
    batch: int | None = None
    #: Samples to drop before the trigger's own; by default what the scope's design gives.
    lag: int | None = None
    #: A hex file to flash a microcontroller with; by default it keeps what it has.
    firmware: str | None = None
    #: The version and the rate of a described target's SimpleSerial; by default as it says, or by trial.
    simpleserial: str | None = None
    baud: int | None = None
    #: `tuned` notes the scope and the file to program, so that no run goes on with others.
    scope_model: str | None = None
    image_digest: str | None = None

    def __post_init__(self) -> None:
        if self.clock is not None and not 1e5 <= self.clock <= 2.5e8:
            raise UsageError(f"`clock=` must be between 0.1 and 250 MHz, not {self.clock:g} Hz")
        if self.samples is not None:
            check_range("samples", self.samples, 1, MAX_SAMPLES)
        check_range("samples_per_cycle", self.samples_per_cycle, 1, 32)
        check_range("lag", self.lag or 0, 0, MAX_LAG)
        check_range("retries", self.retries, 0, _MAX_RETRIES)
        if self.baud is not None:
            check_range("baud", self.baud, *BAUD_RANGE)
        if self.simpleserial is not None:
            object.__setattr__(self, "simpleserial", str(self.simpleserial))
            if self.simpleserial not in BAUD_RATES:
                raise unknown("version of SimpleSerial", self.simpleserial, sorted(BAUD_RATES))
        for name in ("bitstream", "firmware"):
            if (file := getattr(self, name)) is not None:
                # A run may be resumed from another folder.
                object.__setattr__(self, name, str(Path(file).absolute()))

    @property
    def board_name(self) -> str | None:
        return self.board

    @cached_property
    def incidents(self) -> Counter[str]:
        return Counter()

    @property
    def caveat(self) -> str:
        return f"Measured with a ChipWhisperer. {self._retry_note()}"

    @property
    def blind_spots(self) -> list[str]:
        cut = [f"whatever an execution does after its first {self.samples:,} samples"] if self.samples else []
        return cut + ["durations, which a Nano cannot time"] * (self.scope_model == NANO.title)

    def _retry_note(self) -> str:
        counts = ", ".join(
            f"{kind}: {n:,}" for kind, n in self.incidents.most_common() if kind != KEPT_CLIPPING
        )
        note = f"Attempts that this command discarded and repeated: {counts or 'none'}."
        if clipped := self.incidents[KEPT_CLIPPING]:
            note += f" The Nano has no gain to lower, and traces that clip were kept: {clipped:,}."
        return note

    @cached_property
    def _devices(self) -> list[Device]:
        return []

    def attach(self, device: Callable[[], Device]) -> None:
        if (offered := device()) not in self._devices:
            self._devices.append(offered)

    def tuned(self, trial: Callable[[], Trial]) -> Self:
        """With its gain and its batches fixed, so that a resumed run has the same."""
        self.require_scope()
        for kind in ("bitstream", "firmware"):
            if (file := getattr(self, kind)) and not self.image_digest:
                return self.changed(image_digest=_short_digest(read_image(Path(file), kind))).tuned(trial)
        design, executions, max_cycles = trial()
        with self.connected(design) as rig:
            recorder = self._recorder(max_cycles)
            model, lag = rig.scope.model, rig.scope.lag
            gain = 0.0 if model.is_nano and self.gain is None else self.gain
            with step("Trying the bench"):
                timed = executions if self.gain is None else executions[:1]
                lengths = list(map(recorder.length, timed))
                gain = recorder.best_gain(executions, lengths) if gain is None else gain
            shots = 1 if model.is_nano else len(plan(model, [(0, max(lengths))], rig.scope.rate))
        moved_bytes = len(executions[0].inputs) + executions[0].output_bytes + _PROTOCOL_BYTES
        cycles = shots * (max(lengths) // self.samples_per_cycle + moved_bytes * _CYCLES_A_BYTE)
        batch = max(1, min(_LARGEST_BATCH, _BATCH_SAMPLES // max(lengths), self.batch_cycles // cycles))
        # The Nano's length comes from the host's clock, and would differ next time.
        samples = max(lengths) if model.is_nano else self.samples
        found = {"gain": gain, "samples": samples, "lag": lag, "scope_model": model.title}
        return self.changed(**found, batch=self.batch or batch)

    def changed(self, **settings: Any) -> Self:
        """With other settings, for the same devices."""
        changed = replace(self, **settings)
        changed.incidents.update(self.incidents)
        changed._devices.extend(self._devices)
        return changed

    def require_scope(self) -> None:
        """Fails at once if there is no scope, before anything is built."""
        if not _open:
            self.open_scope(None).close()

    def batch_size(self, executions: int, workers: int) -> int:
        return min(executions, self.batch or 1)

    def prepare(self, design: Design, batch_size: int, traces: bool) -> None:
        if traces and self.batch and self.lag is None:
            raise SidelabError(
                "sidelab 0.1.0 began this run, and its traces start 4 samples earlier than today's. Its "
                "finished batches can be read; use that version, or start anew"
            )
        with self.connected(design):
            if traces and self.gain is None:
                raise UsageError(
                    "this bench has no gain yet: give one, or plan the run with `Experiment.plan`"
                )

    def calibration(self, design: Design) -> Calibration:
        with self.connected(design) as rig:
            return Calibration(2.0**-rig.scope.model.bits, 0.0, "ADC range", 1 / rig.scope.rate)

    def execute(
        self,
        design: Design,
        executions: Sequence[Execution],
        max_cycles: int,
        window: Window | None = None,
        sink: TraceSink | None = None,
    ) -> list[Outcome]:
        self.prepare(design, len(executions), sink is not None)
        window = window or Window()
        # No pin shows the phase, and the simulator knows where each execution's phases lie.
        phases = (
            simulated_phases(design, executions, max_cycles) if window.phase is not None and sink else None
        )
        outcomes, traces = [], []
        with self.connected(design) as rig, step("Measuring", len(executions)) as advance:
            recorder = self._recorder(max_cycles)
            if sink is None:
                for execution in executions:
                    self.before(rig, execution)
                    outcomes.append(recorder.outcome(execution))
                    advance(1)
            else:
                spans = [window.spans(phases[n] if phases else None) for n in range(len(executions))]
                taken = recorder.traces(executions, spans, partial(self.before, rig))
                for index, (outcome, trace) in enumerate(taken):
                    outcomes.append(replace(outcome, phases=phases[index]) if phases else outcome)
                    traces.append(trace)
                    advance(1)
        if sink is not None:
            _pour(traces, sink)
        return outcomes

    @contextmanager
    def connected(self, design: Design) -> Iterator[Rig]:
        """The rig, running `design`. After any failure the next use connects anew."""
        try:
            if not (_open and _open[0].design is design and _open[0].settings == self._wiring):
                for _ in self.bring_up(design):
                    pass
            if self.gain is not None:
                _open[0].rig.scope.set_gain(self.gain)
            _open[0].rig.scope.lag = _open[0].rig.scope.model.lag if self.lag is None else self.lag
            yield _open[0].rig
        except BaseException as error:
            disconnect()
            if isinstance(error, OSError | SidelabError) and getattr(error, "filename", None):
                raise
            if not isinstance(error, SidelabError) and isinstance(error, firmware_failure()):
                raise old_firmware(error) from error
            if not isinstance(error, SidelabError) and isinstance(error, usb_failures()):
                raise SidelabError(
                    f"the connection to the ChipWhisperer was lost ({error}). Check its USB cable; "
                    "finished batches are kept, and `sidelab resume` continues a run"
                ) from error
            raise

    def bring_up(self, design: Design) -> Iterator[tuple[str, str]]:
        """Connects afresh. Yields each step that has succeeded, as `sidelab doctor` names it."""
        only_rate = any(each.design is design and each.settings[:-1] == self._wiring[:-1] for each in _open)
        disconnect()
        device = next((device for device in self._devices if device.design is design), None)
        if device is None:
            raise UsageError("this bench runs only the targets of experiments that were planned with it")
        scope = self.open_scope(device)
        try:
            fitting = device.fitting(self._board())
            self._require_fit(scope, device, fitting)
        except BaseException:
            scope.close()
            raise
        clock_hz = self.clock or design.clock_hz
        bitstream = partial(self._bitstream, device, fitting, clock_hz)
        programmer = self._programmer(scope, fitting.board)
        choices = self.simpleserial, self.baud
        rig = Rig(scope, programmer, device, fitting, bitstream, self.slack_s, clock_hz, *choices)
        rig.flashed = only_rate and fitting.chip is not None
        _open.append(_Connection(design, (), rig, {}))
        yield "scope", scope.title
        yield from rig.bring_up(self.samples_per_cycle)
        _open[0].settings = self._wiring

    def _require_fit(self, scope: Scope, device: Device, fitting: Fitting) -> None:
        """Of the scope, the board and the settings."""
        board, other = fitting.board, "bitstream" if fitting.chip else "firmware"
        if getattr(self, other) is not None:
            raise UsageError(f"the board {board} takes `{fitting.image}=`, not `{other}=`")
        if (self.simpleserial or self.baud) and not isinstance(device.link(), SimpleSerialLink):
            raise UsageError(
                "`simpleserial=` and `baud=` are for microcontrollers, and for bitstreams that take "
                "SimpleSerial commands of their own"
            )
        if self.scope_model not in (None, scope.model.title):
            problem = f"this run was begun on a {self.scope_model}, and this is a {scope.model.title}"
            raise SetupError("scope", problem, "Their samples differ: connect that scope, or start anew.")
        is_nano = scope.model.is_nano
        if board == "cwnano" and not is_nano:
            raise SetupError(
                "scope",
                f"the cwnano is part of a ChipWhisperer Nano, and this is a {scope.model.title}",
                "Name its target with `board=`, such as cwlite-arm, cwlite-xmega or cw312-sam4s.",
            )
        if is_nano and not board.startswith(_BOARDS_OF_NANO):
            raise SetupError(
                "scope",
                f"a ChipWhisperer Nano cannot drive the {board}",
                "Its own target is `board=` cwnano; for this one use a Lite, a Pro or a Husky.",
            )

    @property
    def _wiring(self) -> tuple[object, ...]:
        target = self.board, self.bitstream, self.firmware, self.image_digest, self.simpleserial, self.baud
        return type(self), *target, self.clock, self.serial_number, self.samples_per_cycle

    def _recorder(self, max_cycles: int) -> Recorder:
        """One for each operation, since it learns how long the executions are."""
        recorders, key = _open[0].recorders, (max_cycles, self.samples, self.retries)
        if key not in recorders:
            recorders[key] = Recorder(_open[0].rig, max_cycles, self.retries, self.incidents, self.samples)
        recorders[key].incidents = self.incidents
        return recorders[key]

    # What a virtual scope replaces.

    def open_scope(self, device: Device | None) -> Scope:
        return driver_for(connect_scope(self.serial_number))

    def _board(self) -> str | None:
        if self.board == "sim":
            raise UsageError("`board=` sim is for the virtual scopes; name the board that is connected")
        return self.board

    def _programmer(self, scope: Scope, board: str) -> Programmer:
        return (Flasher if board in CHIPS else Programmer)(scope.handle, board)

    def _bitstream(self, device: Device, fitting: Fitting, clock_hz: float) -> bytes:
        if (file := getattr(self, fitting.image)) is None:
            return device.bitstream(fitting.board, clock_hz)
        image = read_image(Path(file), fitting.image)
        if self.image_digest not in (None, _short_digest(image)):
            problem = f"the {fitting.image} {file} has changed since this run was begun"
            raise SetupError(fitting.image, problem, "Put the earlier file back, or start anew.")
        return image

    def before(self, rig: Rig, execution: Execution) -> None:
        pass


def read_image(path: Path, kind: str) -> bytes:
    """Of a "bitstream" or of "firmware"."""
    if not path.is_file() or not 0 < path.stat().st_size <= _MAX_IMAGE_BYTES:
        problem = f"the {kind} {path} is missing, empty, or larger than {_MAX_IMAGE_BYTES >> 20} MiB"
        raise SetupError(kind, problem, "Check its path.")
    return path.read_bytes()


def _short_digest(image: bytes) -> str:
    return digest(image)[:12]


def simulated_phases(design: Design, executions: Sequence[Execution], max_cycles: int) -> list[np.ndarray]:
    simulator = open_bench("sim")
    size = simulator.batch_size(len(executions), 1)
    batches = (executions[first : first + size] for first in range(0, len(executions), size))
    return [outcome.phases for batch in batches for outcome in simulator.execute(design, batch, max_cycles)]


def _pour(traces: Sequence[np.ndarray], sink: TraceSink) -> None:
    longest = max(map(len, traces))
    for first in range(0, longest, _SINK_SAMPLES):
        block = np.zeros((len(traces), min(_SINK_SAMPLES, longest - first)), np.int16)
        for row, trace in zip(block, traces, strict=True):
            part = trace[first : first + _SINK_SAMPLES]
            row[: len(part)] = part
        sink(block)
