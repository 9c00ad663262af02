"""The default bench: the design's own netlist, with one execution in each lane."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np

from sidelab.lab.batches import Executions, Outcomes
from sidelab.lab.bench import Bench, Calibration, TraceSink, Window
from sidelab.lab.design import Design, Execution, Status
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.power.measurement import DEFAULT_NOISE_MA, Chain, Probe
from sidelab.lab.power.model import DEFAULT_POWER, PowerModel
from sidelab.lab.progress import step
from sidelab.lab.sim.kernel import lanes_for, widest_lanes
from sidelab.lab.sim.loaded import LoadedDesign, loaded
from sidelab.lab.sim.simulation import Simulation
from sidelab.lab.sim.starting import collect_replies, start_executions

#: Lane-cycles simulated between looks at the lanes: their toggles stay in the second-level cache.
_BLOCK = 1 << 17
_SINK_SAMPLES = 8192
#: A design whose nets together draw less than this many times the noise is too small for it.
_DROWNED = 10


@dataclass(frozen=True)
class SimulatedBench(Bench):
    name = "sim"
    sees_netlist = injects_faults = reproducible = runs_second_operations = True

    #: The standard deviation of each sample, in mA. By default a whole chip's, and none for a bare core.
    noise: float | None = None
    #: The sampling clock drifts by up to this many cycles within a trace.
    jitter: float = 0.0
    #: Each trace is late by up to this many cycles.
    trigger_delay: float = 0.0
    power: PowerModel = DEFAULT_POWER

    def __post_init__(self) -> None:
        if not isinstance(self.power, PowerModel):
            try:
                object.__setattr__(self, "power", PowerModel(**self.power))  # as a manifest has it
            except (TypeError, ValueError) as error:
                raise UsageError(f"power must be a PowerModel, or its fields by name: {error}") from None
        _ = self.chain

    @cached_property
    def chain(self) -> Chain:
        noise = DEFAULT_NOISE_MA if self.noise is None else self.noise
        return Chain(self.power, noise, float(self.jitter), float(self.trigger_delay))

    def without_default_noise(self) -> Self:
        return replace(self, noise=0.0) if self.noise is None else self

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"noise": self.chain.noise}

    @property
    def caveat(self) -> str:
        noiseless = "" if self.chain.noise else ", without noise, so a real attack needs more traces"
        own = "" if self.power == DEFAULT_POWER else " with the power model in the manifest, not the default"
        return (
            f"These results are simulated{own}{noiseless}. Zero-delay toggle counts show neither glitches "
            "nor coupling, so a clean result does not prove that silicon is clean."
        )

    def batch_size(self, executions: int, workers: int) -> int:
        # A narrow pass takes less time than a wide one, so it is worth it if the workers are free.
        return min(widest_lanes(), -(-executions // workers)) if executions > lanes_for(1) else executions

    def prepare(self, design: Design, batch_size: int, traces: bool) -> None:
        if traces and not loaded(design).total_weight(self.power):
            raise SidelabError("nothing in the design can toggle; is its reset active at the other level?")
        loaded(design).booted(lanes_for(batch_size), self.power if traces else None)
        if traces and (most := self._peak_ma(design)) < _DROWNED * self.chain.noise:
            _warn_of_noise(most, self.chain.noise)

    def _peak_ma(self, design: Design) -> float:
        """Above the floor, if every net toggles."""
        return loaded(design).total_weight(self.power) * self.power.ma_per_weight

    def calibration(self, design: Design) -> Calibration:
        return Calibration(
            self.chain.step_ma(self._peak_ma(design)), self.power.floor_ma, "mA", 1 / design.clock_hz
        )

    def execute(
        self,
        design: Design,
        executions: Sequence[Execution],
        max_cycles: int,
        window: Window | None = None,
        sink: TraceSink | None = None,
    ) -> Outcomes:
        """With more executions than lanes, all traces are held in memory until the last pass ends."""
        batch, lanes = Executions.of(executions), widest_lanes()
        new_pass = partial(_Pass, self, loaded(design), batch, max_cycles, window or Window())
        passes = [new_pass(slice(first, first + lanes)) for first in range(0, len(batch), lanes)]
        with step("Simulating", None):
            if len(passes) == 1:
                return passes[0].run(sink)
            blocks: list[list[np.ndarray]] = [[] for _ in passes]
            outcomes = Outcomes.joined(
                [
                    each.run(sink and (lambda block, kept=kept: kept.append(block.copy())))  # type: ignore[misc]
                    for each, kept in zip(passes, blocks, strict=True)
                ]
            )
        if sink and (samples := outcomes.samples.max()):
            traces = np.zeros((len(batch), samples), np.int16)
            for number, kept in enumerate(blocks):
                if kept:
                    width = sum(block.shape[1] for block in kept)
                    np.concatenate(kept, axis=1, out=traces[number * lanes :][:lanes, :width])
            sink(traces)
        return outcomes


@cache
def _warn_of_noise(most: float, noise: float) -> None:
    logging.getLogger("sidelab").warning(
        "This design draws %.2g mA if all its nets toggle, so a leak may hide in %g mA of noise. "
        "Try a lower --noise, such as %.1g.",
        most,
        noise,
        most / 200,
    )


class _Pass:
    """The executions `rows` of a batch, from the booted design to their outcomes."""

    def __init__(
        self,
        bench: SimulatedBench,
        model: LoadedDesign,
        batch: Executions,
        max_cycles: int,
        window: Window,
        rows: slice,
    ) -> None:
        self.bench, self.model, self.executions = bench, model, batch[rows]
        self.max_cycles, self.window = max_cycles, window
        self.lanes, self.output_bytes = lanes_for(len(batch)), int(batch.output_bytes.max())
        self.block = _BLOCK // self.lanes

    def run(self, sink: TraceSink | None) -> Outcomes:
        if sink is None:
            self._start(None)
            self._advance_to(self.max_cycles)
        else:
            self._skip_to_window()
            self._measure(sink)
        return self._outcomes()

    def _start(self, power: PowerModel | None) -> None:
        self.simulation: Simulation = self.model.booted(self.lanes, power)
        self.follower = start_executions(
            self.model.design, self.simulation, self.executions, self.window, self.max_cycles
        )

    def _step(self, limit: int, toggles: bool = False) -> tuple[np.ndarray, np.ndarray]:
        cycles = min(self.block, limit - self.follower.cycle)
        done = self.model.design.probes.done
        recording = self.simulation.run(cycles, until=done, record=self.follower.wires, toggles=toggles)
        return self.follower.advance(recording.planes), recording.counts

    def _advance_to(self, limit: int) -> None:
        while self.follower.cycle < limit and self.follower.running.any():
            self._step(limit)

    def _skip_to_window(self) -> None:
        """Counts no toggles in the cycles that came before the window in the earlier batches."""
        self.lead_key = (int(self.executions.operations[0]), self.window, self.executions.before is None)
        margin = self.bench.chain.memory + 1
        quiet = self.model.leads.get(self.lead_key, 0) * 15 // 16 - margin
        if quiet > 8 * self.block:
            self._start(None)
            self._advance_to(quiet)
            counting = self.model.simulation(self.lanes, self.bench.power)
            counting.copy_state(self.simulation)
            ahead = self.simulation.run(margin, record=self.follower.wires)
            if self.follower.running.all() and not self.follower.would_sample(ahead.planes):
                self.simulation = counting
                return
        self._start(self.bench.power)

    def _measure(self, sink: TraceSink) -> None:
        chain, follower = self.bench.chain, self.follower
        seeds = self.executions.noise_seeds
        probe = Probe(chain, self.bench.calibration(self.model.design).scale, seeds, self.block)
        pending = _PendingSamples(len(seeds), sink)
        lengths = follower.lanes["samples"]
        # A second operation starts from what the kernel has just seen of the first.
        loaded_at = None if follower.cycle == 0 and self.executions.before is not None else follower.cycle
        while follower.cycle < self.max_cycles and follower.running.any():
            cycle = follower.cycle
            spans, counts = self._step(self.max_cycles, toggles=True)
            if cycle == loaded_at:
                counts[0] = 0  # nets had no earlier values to differ from
            probe.feed(counts)
            if len(spans):
                lead = cycle + int(spans[:, 1].min())
                self.model.leads[self.lead_key] = min(lead, self.model.leads.get(self.lead_key, lead))
                probe.sample(spans, pending.room_for(int(lengths.max())), pending.first)
                ready = int(lengths.min(where=follower.running, initial=lengths.max())) - pending.first
                pending.release(ready - ready % _SINK_SAMPLES, lengths)
        pending.release(int(lengths.max()) - pending.first, lengths)

    def _outcomes(self) -> Outcomes:
        lanes, size = self.follower.lanes, self.output_bytes
        replies = collect_replies(self.model.design, self.simulation, self.follower, size)
        statuses, outputs = replies.statuses, replies.outputs
        released = self.executions.output_bytes * (statuses == Status.OK.encode())
        if released.min() < size:
            outputs *= np.arange(size) < released[:, None]
        return Outcomes(
            statuses, outputs, released, lanes["cycles"], lanes["samples"], lambda lane: self._phases[lane]
        )

    @cached_property
    def _phases(self) -> list[np.ndarray]:
        return self.follower.phases()


class _PendingSamples:
    """Holds the samples of lanes that are ahead until the others have caught up."""

    def __init__(self, lanes: int, sink: TraceSink) -> None:
        self.sink = sink
        self.first = 0
        self.samples = np.empty((lanes, 0), np.int16)

    def room_for(self, end: int) -> np.ndarray:
        if (needed := end - self.first) > self.samples.shape[1]:
            # Growing by leaps keeps the copying in proportion, and the 32 keeps rows from sharing cache sets.
            held, more = self.samples, min(3 * needed, _SINK_SAMPLES // 2) if self.samples.size else 0
            self.samples = np.empty((len(held), needed + max(more, needed // 4) + 32), np.int16)
            self.samples[:, : held.shape[1]] = held
        return self.samples

    def release(self, count: int, lengths: np.ndarray) -> None:
        """Passes on the next `count` samples of every lane, with zeros after a trace's end."""
        if not count:
            return
        held = lengths - self.first
        block, short = self.samples[:, :count], np.flatnonzero(held < count)
        if len(short):
            block[short] *= np.arange(count) < held[short, None]
        self.sink(block)
        self.samples[:, : held.max() - count] = self.samples[:, count : held.max()]
        self.first += count
