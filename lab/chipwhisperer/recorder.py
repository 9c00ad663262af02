"""Takes the trace of an execution: checked, retried, and stitched where the scope needs it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from sidelab.lab.bench import Outcome
from sidelab.lab.chipwhisperer import clock
from sidelab.lab.chipwhisperer.drivers import Nano
from sidelab.lab.chipwhisperer.incidents import AttemptError, Incident
from sidelab.lab.chipwhisperer.links import SocLink
from sidelab.lab.chipwhisperer.models import FEWEST_SAMPLES, Shot, Span, executions_a_shot, plan
from sidelab.lab.chipwhisperer.rig import Reply, Rig
from sidelab.lab.design import Execution, Status
from sidelab.lab.errors import SidelabError

MAX_SAMPLES = 1 << 27
#: Automatic gain leaves room for peaks that the trial did not have.
_WANTED_LOAD = 0.4
_FIRST_GAIN_DB, _CLIPPED_STEP_DB, _GAIN_TRIALS = 15.0, -10.0, 8
_TRIAL_SHOTS = 3
#: A core may store its last round on the edge at which the trigger falls, and the supply answers later still.
TAIL_CYCLES = 8
#: The Nano's traces last the shortest of so many timings, rounded up to so many cycles.
_TIMINGS, _TIMED_CYCLES = 3, 500
KEPT_CLIPPING = "kept despite clipping"

_Result = TypeVar("_Result")
#: Cycles since the trigger: the first, and the one after the last.
Cycles = Sequence[tuple[int, float]]
Trace = tuple[Outcome, np.ndarray]


class Recorder:
    def __init__(
        self, rig: Rig, max_cycles: int, retries: int, incidents: Counter[str], fixed_samples: int | None
    ) -> None:
        self.rig, self.max_cycles, self.retries, self.incidents = rig, max_cycles, retries, incidents
        self._fixed = fixed_samples
        self._rate = rig.scope.samples_per_cycle
        #: How much to record of an execution whose length is not known yet.
        self._expected = fixed_samples or 0
        self._times_executions = isinstance(rig.scope, Nano) and not fixed_samples
        # The SoC lowers its trigger only after the operation, and its traces are the simulated bench's.
        self._tail = 0 if isinstance(rig.link, SocLink) else TAIL_CYCLES * self._rate
        #: Until the trigger turns out to rise more than once in an execution.
        self._segmenting = True

    def outcome(self, execution: Execution) -> Outcome:
        """With no trace. The scope only times the trigger."""
        if self._times_executions and not self._fixed:
            self.length(execution)
        shot = Shot(0, FEWEST_SAMPLES, self.rig.scope.model.bits)
        reply, high, _ = self._retried(self._shoot, execution, shot)
        return Outcome(reply.status, reply.outputs, round(high / self._rate))

    def length(self, execution: Execution) -> int:
        """The samples of its whole trace. Later recordings are made at least as long."""
        if self._times_executions:
            seconds = min(self._retried(self._timed, execution) for _ in range(_TIMINGS))
            cycles = math.ceil(seconds * self.rig.scope.clock_hz / _TIMED_CYCLES) * _TIMED_CYCLES
            self._fixed = max(self._fixed or 0, cycles * self._rate)
        length = self._fixed or max(FEWEST_SAMPLES, self.outcome(execution).cycles * self._rate + self._tail)
        self._expected = max(self._expected, self._fixed or length + FEWEST_SAMPLES)
        return length

    def _timed(self, execution: Execution) -> float:
        """The Nano cannot time the trigger, but the operation is over when the target answers."""
        rig, work_s = self.rig, self.max_cycles / self.rig.scope.clock_hz
        assert isinstance(rig.scope, Nano)
        rig.link.load(execution)
        timeout_s = rig.link.start_seconds() + work_s + rig.slack_s
        rig.scope.arm(Shot(0, FEWEST_SAMPLES, rig.scope.model.bits), timeout_s)
        rig.link.start(execution)
        try:
            return rig.scope.seconds_to_answer(timeout_s)
        finally:
            # A target that is silent too has not missed its trigger, but hung.
            rig.link.finish(execution, work_s)

    def traces(
        self, executions: Sequence[Execution], windows: Sequence[Cycles], before: Callable[[Execution], None]
    ) -> Iterator[Trace]:
        """The samples of each window's spans, as far as the execution goes, joined."""
        if not self._expected:
            self.length(executions[0])
        wanted = [[(first * self._rate, end * self._rate) for first, end in cycles] for cycles in windows]
        done = 0
        while done < len(executions):
            # One shot must serve all the executions, whose phases may lie at different cycles.
            spans = [span for each in wanted[done:] for span in _cut(each, self._expected)] or [(0, 1)]
            first, end = min(spans)[0], max(end for _, end in spans)
            shot = Shot(first, max(FEWEST_SAMPLES, end - first), self.rig.scope.model.bits)
            most = executions_a_shot(self.rig.scope.model, shot) if self._segmenting else 1
            part = slice(done, done := min(done + most, len(executions)))
            taken = self._segments(executions[part], wanted[part], shot, before)
            for execution, window, trace in zip(executions[part], wanted[part], taken, strict=True):
                if trace is None:
                    before(execution)
                yield trace or self._trace(execution, window)

    def _segments(
        self,
        executions: Sequence[Execution],
        wanted: Sequence[Cycles],
        shot: Shot,
        before: Callable[[Execution], None],
    ) -> list[Trace | None]:
        """Arms and reads the scope once for all. Those that give None must be taken by themselves."""
        traces: list[Trace | None] = [None] * len(executions)
        if len(executions) == 1:
            return traces
        try:
            replies, samples = self._shoot_all(executions, shot, before)
        except AttemptError as error:
            self._segmenting &= error.incident is not Incident.EXTRA_TRIGGER
            if self._segmenting:
                self.incidents[error.incident] += 1
                self._recover(error.incident, 0)
            return traces
        for index, ((reply, high), window) in enumerate(zip(replies, wanted, strict=True)):
            spans = _cut(window, self._fixed or high + self._tail)
            if not spans or spans[-1][1] <= self._expected:
                trace = _gathered([(shot, samples[index])], spans)
                if self.rig.scope.load(trace, shot.bits) < 1:
                    traces[index] = self._outcome(reply, high, trace), trace
                else:
                    self.incidents[Incident.CLIPPING] += 1
        return traces

    def _shoot_all(
        self, executions: Sequence[Execution], shot: Shot, before: Callable[[Execution], None]
    ) -> tuple[list[tuple[Reply, int]], np.ndarray]:
        rig, scope, replies, counted = self.rig, self.rig.scope, [], 0
        segmented, end = shot._replace(segments=len(executions)), shot.end + scope.lag + FEWEST_SAMPLES
        rig.link.load(executions[0])
        scope.arm(segmented, end / scope.rate + rig.slack_s)
        for execution in executions:
            before(execution)
            self._check(execution, reply := rig.run_unarmed(execution, self.max_cycles, end / scope.rate))
            high = scope.trigger_samples() - counted
            # Without its trigger, each later segment would be put down to the wrong execution.
            if not high:
                raise AttemptError(Incident.MISSED_TRIGGER)
            replies.append((reply, high))
            counted += high
            if high < end:
                clock.sleep((end - high) / scope.rate)
        return replies, scope.samples(segmented, scope.wait()).reshape(len(executions), -1)

    def _outcome(self, reply: Reply, high: int, trace: np.ndarray) -> Outcome:
        return Outcome(reply.status, reply.outputs, round(high / self._rate), len(trace))

    def _trace(self, execution: Execution, wanted: Cycles) -> Trace:
        while True:
            reply, high, trace = self._retried(self._record, execution, wanted)
            if trace is not None:
                return self._outcome(reply, high, trace), trace
            # Longer than any before it: with a margin, that soon stops happening.
            self._expected = high + high // 8 + self._tail

    def _record(self, execution: Execution, wanted: Cycles) -> tuple[Reply, int, np.ndarray | None]:
        """The trace is None if the execution outlasted the recording."""
        scope = self.rig.scope
        planned = _cut(wanted, self._expected) or [(0, FEWEST_SAMPLES)]
        if planned[-1][1] - planned[0][0] > MAX_SAMPLES:
            raise SidelabError(f"a trace may span at most {MAX_SAMPLES:,} samples; narrow `window=`")
        shots = plan(scope.model, planned, scope.rate)
        if len(shots) > 1:
            self._require_repeatable(execution, len(shots))
        reply, length, samples = self._shoot(execution, shots[0])
        spans = _cut(wanted, self._fixed or length + self._tail)
        if spans and spans[-1][1] > self._expected:
            return reply, length, None
        taken = [(shots[0], samples)]
        for shot in (shot for shot in shots[1:] if spans and shot.first < spans[-1][1]):
            again, same_length, samples = self._retried(self._shoot, execution, shot)
            if (again, same_length) != (reply, length):
                raise AttemptError(Incident.UNEQUAL_REPEATS, f"{length:,} samples, then {same_length:,}")
            taken.append((shot, samples))
        trace = _gathered(taken, spans)
        if scope.load(trace, shots[0].bits) >= 1:
            if not scope.model.is_nano:
                raise AttemptError(Incident.CLIPPING)
            # It has no gain to lower.
            self.incidents[KEPT_CLIPPING] += 1
        return reply, length, trace

    def _require_repeatable(self, execution: Execution, shots: int) -> None:
        if self.rig.device.randomizers and any(execution.entropy):
            scope = self.rig.scope
            raise SidelabError(
                f"the {scope.model.title} holds {scope.model.buffer:,} samples, so this trace would be "
                f"stitched from {shots} executions, and with {', '.join(self.rig.device.randomizers)} they "
                "differ; narrow `window=`, or stream with a Husky or a Pro at 10 MS/s or less"
            )

    def _shoot(self, execution: Execution, shot: Shot) -> tuple[Reply, int, np.ndarray]:
        reply = self.rig.run(execution, self.max_cycles, shot)
        self._check(execution, reply)
        samples = self.rig.scope.samples(shot, reply.captured)
        return reply, self.rig.scope.trigger_samples() or self._fixed or 0, samples

    def _check(self, execution: Execution, reply: Reply) -> None:
        expected = self.rig.device.expected(execution)
        if reply.status is Status.TRAP:
            raise AttemptError(Incident.NO_ANSWER, "it took a trap")
        if expected is not None and not matches(reply, expected):
            raise AttemptError(
                Incident.WRONG_OUTPUT, f"status {reply.status}, and the reference model differs"
            )

    def _retried(self, attempt: Callable[..., _Result], *arguments: object) -> _Result:
        for failures in range(self.retries + 1):
            try:
                return attempt(*arguments)
            except AttemptError as error:
                last = error
                self.incidents[error.incident] += 1
                self._recover(error.incident, failures)
        raise SidelabError(
            f"gave up on an execution after {self.retries + 1} attempts: {last}. {last.incident.remedy}. "
            "Finished batches are kept, and `sidelab resume` continues a run"
        )

    def _recover(self, incident: Incident, earlier_failures: int) -> None:
        if incident in (Incident.CORRUPT_FRAME, Incident.WRONG_OUTPUT) and not earlier_failures:
            self.rig.link.forget()
        elif incident in (Incident.CORRUPT_FRAME, Incident.WRONG_OUTPUT, Incident.NO_ANSWER):
            # The firmware lives in RAM, which a reset does not restore.
            (self.rig.reprogram if earlier_failures > 1 else self.rig.reset)()

    def best_gain(self, executions: Sequence[Execution], lengths: Sequence[int]) -> float:
        """The gain at which the largest peak of trial captures uses two fifths of the ADC's range."""
        scope, trials = self.rig.scope, []
        for execution, length in zip(executions, lengths, strict=True):
            shots = plan(scope.model, [(0, min(length, MAX_SAMPLES))], scope.rate)
            chosen = np.unique(np.linspace(0, len(shots) - 1, _TRIAL_SHOTS).round().astype(int))
            trials += [(execution, shots[index], length) for index in chosen]
        gain = _FIRST_GAIN_DB
        for _ in range(_GAIN_TRIALS):
            scope.set_gain(gain)
            load = max(self._load(*trial) for trial in trials)
            step = _CLIPPED_STEP_DB if load >= 1 else 20 * math.log10(_WANTED_LOAD / max(load, 1e-3))
            earlier, gain = gain, round(float(np.clip(gain + step, *scope.model.gains)), 1)
            if load >= 1 and gain == earlier:
                break
            # An amplifier is linear enough for a small step to need no further trial.
            if load < 1 and (abs(step) < 12 or gain == earlier):
                return gain
        raise SidelabError(
            "the signal clips at every gain; check the measurement cable, or add an attenuator"
        )

    def _load(self, execution: Execution, shot: Shot, length: int) -> float:
        samples = self._retried(self._shoot, execution, shot)[2]
        return self.rig.scope.load(samples[: max(FEWEST_SAMPLES, length - shot.first)], shot.bits)


def matches(reply: Reply, expected: tuple[Status, bytes]) -> bool:
    """A device may refuse an input with an alarm as well as with a rejection."""
    if expected[0] is Status.OK:
        return reply[:2] == expected
    return reply.status in (Status.REJECTED, Status.ALARM)


def _cut(spans: Cycles, length: int) -> list[Span]:
    return [(first, int(min(end, length))) for first, end in spans if first < min(end, length)]


def _gathered(taken: Sequence[tuple[Shot, np.ndarray]], spans: Sequence[Span]) -> np.ndarray:
    recorded = [
        (first, end, segment)
        for shot, samples in taken
        for (first, end), segment in zip(shot.spans, samples.reshape(shot.segments, -1), strict=True)
    ]
    parts, index = [np.zeros(0, np.int16)], 0
    for start, stop in spans:
        while start < stop:
            first, end, segment = recorded[index]
            if start >= end:
                index += 1
            else:
                parts.append(segment[start - first : stop - first])
                start = end
    return np.concatenate(parts)
