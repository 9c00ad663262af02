"""The default bench: the design's own netlist, with one execution in each lane."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from sidelab.lab.batches import Executions, Outcomes
from sidelab.lab.bench import Bench, Calibration, TraceSink, Window
from sidelab.lab.design import Design, Execution, Status
from sidelab.lab.errors import SidelabError
from sidelab.lab.power.measurement import Chain, Probe
from sidelab.lab.power.model import DEFAULT_POWER, ScopedPower
from sidelab.lab.progress import step
from sidelab.lab.sim.choosing import choose_lanes, choose_width
from sidelab.lab.sim.kernel import WORD_LANES, lanes_for, widest_lanes
from sidelab.lab.sim.loaded import LoadedDesign, Weighting, loaded
from sidelab.lab.sim.simulation import Simulation
from sidelab.lab.sim.starting import collect_replies, start_executions

#: Lane-cycles simulated between looks at the lanes: their toggles stay in the second-level cache.
_BLOCK = 1 << 17
_SINK_SAMPLES = 8192
#: A design whose nets together draw less than this many times the noise is too small for it.
_DROWNED = 10


@dataclass(frozen=True)
class SimulatedBench(Chain, Bench):
    name = "sim"
    sees_netlist = injects_faults = reproducible = runs_second_operations = splits_by_group = True

    #: The blocks whose current it measures, if not all.
    blocks: str | None = None

    @property
    def tested_blocks(self) -> str | None:
        return self.blocks

    def narrowed(self, scope: str) -> Self:
        return replace(self, blocks=scope)

    @property
    def weighting(self) -> Weighting:
        return self.power if self.blocks is None else ScopedPower(self.power, self.blocks)

    def without_default_noise(self) -> Self:
        return replace(self, noise=0.0) if self.noise is None else self

    def for_bare_core(self) -> Self:
        return self.without_default_noise() if self.power.noise is None else self

    def to_json(self) -> dict[str, Any]:
        stored = super().to_json() | {"noise": self.noise_ma, "power": self.power.to_json()}
        return {name: value for name, value in stored.items() if value is not None}

    @property
    def caveat(self) -> str:
        noiseless = "" if self.noise_ma else ", without noise, so a real attack needs more traces"
        own = "" if self.power == DEFAULT_POWER else " with the power model in the manifest, not the default"
        return (
            f"These results are simulated{own}{noiseless}. Zero-delay toggle counts show neither glitches "
            "nor coupling, so a clean result does not prove that silicon is clean."
        )

    def batch_size(self, executions: int, workers: int) -> int:
        # A narrow pass takes less time than a wide one, so it is worth it if the workers are free.
        return min(widest_lanes(), -(-executions // workers)) if executions > lanes_for(1) else executions

    def prepare(self, design: Design, batch_size: int, traces: bool) -> None:
        if traces and not loaded(design).total_weight(self.weighting):
            raise SidelabError("nothing in the design can toggle; is its reset active at the other level?")
        if batch_size > WORD_LANES:  # For fewer, the choice of a kernel needs the executions.
            model = loaded(design)
            lanes = self._width(model, batch_size, traces)
            model.boot(self.counting(model, lanes) if traces else model.simulation(lanes))
        if traces and (most := self._peak_ma(design)) < _DROWNED * self.noise_ma:
            _warn_of_noise(most, self.noise_ma, self.power.unit)

    def lanes(self, design: Design, batch: Executions, max_cycles: int, traces: bool) -> int:
        if traces and self.sees_glitches:  # The kernel on words knows no delays.
            return lanes_for(len(batch))
        return choose_lanes(design, batch, max_cycles, self.weighting if traces else None)

    def _width(self, model: LoadedDesign, runs: int, traces: bool) -> int:
        if traces and self.sees_glitches:
            return lanes_for(runs)
        return choose_width(model, runs, self.weighting if traces else None)

    def counting(self, model: LoadedDesign, lanes: int) -> Simulation:
        """A simulation that gives `rate` rows of counts in each cycle."""
        return model.simulation(lanes, self.weighting)

    def probe(self, design: Design, seeds: np.ndarray, block: int) -> Probe:
        """One that takes up to `block` rows of counts at a time."""
        may_hold_shares = design.circuit.as_written or bool(design.circuit.masked_modules)
        return Probe(self, self.calibration(design).scale, seeds, block, may_hold_shares)

    def _peak_ma(self, design: Design) -> float:
        """Above the floor, if every net toggles."""
        return loaded(design).total_weight(self.weighting) * self.power.ma_per_weight

    def calibration(self, design: Design) -> Calibration:
        step_ma, interval = self.step_ma(self._peak_ma(design)), 1 / design.clock_hz / self.rate
        return Calibration(step_ma, self.power.floor_ma, self.power.unit, interval)

    def execute(
        self,
        design: Design,
        executions: Sequence[Execution],
        max_cycles: int,
        window: Window | None = None,
        sink: TraceSink | None = None,
    ) -> Outcomes:
        """With more executions than lanes, all traces are held in memory until the last pass ends."""
        batch = Executions.of(executions)
        lanes, size = self.lanes(design, batch, max_cycles, sink is not None), int(batch.output_bytes.max())
        new_pass = partial(_Pass, self, loaded(design), lanes, size, max_cycles, window or Window())
        passes = [new_pass(batch[first : first + lanes]) for first in range(0, len(batch), lanes)]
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
def _warn_of_noise(most: float, noise: float, unit: str) -> None:
    logging.getLogger("sidelab").warning(
        f"This design draws {most:.2g} {unit} if all its nets toggle, so a leak may hide in {noise:g} {unit} "
        f"of noise. Try a lower --noise, such as {most / 200:.1g}."
    )


@dataclass
class _Pass:
    """As many executions of a batch as there are lanes, from the booted design to their outcomes."""

    bench: SimulatedBench
    model: LoadedDesign
    lanes: int
    output_bytes: int
    max_cycles: int
    window: Window
    executions: Executions

    @property
    def block(self) -> int:
        return max(1, _BLOCK // self.lanes // self.bench.rate)

    def run(self, sink: TraceSink | None) -> Outcomes:
        if sink is None:
            self._start(counting=False)
            self._advance_to(self.max_cycles)
        else:
            self._skip_to_window()
            self._measure(sink)
        return self._outcomes()

    def _start(self, counting: bool) -> None:
        model, lanes = self.model, self.lanes
        self.simulation = model.boot(
            self.bench.counting(model, lanes) if counting else model.simulation(lanes)
        )
        self.tracker = start_executions(
            self.model.design, self.simulation, self.executions, self.window, self.max_cycles
        )

    def _step(self, limit: int, toggles: bool = False) -> tuple[np.ndarray, np.ndarray]:
        cycles = min(self.block, limit - self.tracker.cycle)
        done = self.model.design.probes.done
        recording = self.simulation.run(cycles, until=done, record=self.tracker.wires, toggles=toggles)
        return self.tracker.advance(recording.planes), recording.counts

    def _advance_to(self, limit: int) -> None:
        while self.tracker.cycle < limit and self.tracker.running.any():
            self._step(limit)

    def _skip_to_window(self) -> None:
        """Counts no toggles in the cycles that came before the window in the earlier batches."""
        self.lead_key = (int(self.executions.operations[0]), self.window, self.executions.before is None)
        margin = self.bench.memory + 1
        quiet = self.model.leads.get(self.lead_key, 0) * 15 // 16 - margin
        if quiet > 8 * self.block:
            self._start(counting=False)
            self._advance_to(quiet)
            counting = self.bench.counting(self.model, self.lanes)
            counting.copy_state(self.simulation)
            ahead = self.simulation.run(margin, record=self.tracker.wires)
            if self.tracker.running.all() and not self.tracker.would_sample(ahead.planes):
                self.simulation = counting
                return
        self._start(counting=True)

    def _measure(self, sink: TraceSink) -> None:
        tracker, seeds, rate = self.tracker, self.executions.noise_seeds, self.bench.rate
        probe = self.bench.probe(self.model.design, seeds, self.block * rate)
        pending = _PendingSamples(len(seeds), sink)
        # A second operation starts from what the kernel has just seen of the first.
        loaded_at = None if tracker.cycle == 0 and self.executions.before is not None else tracker.cycle
        while tracker.cycle < self.max_cycles and tracker.running.any():
            cycle = tracker.cycle
            spans, counts = self._step(self.max_cycles, toggles=True)
            if cycle == loaded_at:
                counts[:rate] = 0  # nets had no earlier values to differ from
            probe.feed(counts)
            if len(spans):
                lead = cycle + int(spans[:, 1].min())
                self.model.leads[self.lead_key] = min(lead, self.model.leads.get(self.lead_key, lead))
                spans[:, 1:] *= rate
                lengths = tracker.lanes["samples"] * rate
                probe.sample(spans, pending.room_for(int(lengths.max())), pending.first)
                ready = int(lengths.min(where=tracker.running, initial=lengths.max())) - pending.first
                pending.release(ready - ready % _SINK_SAMPLES, lengths)
        lengths = tracker.lanes["samples"] * rate
        pending.release(int(lengths.max()) - pending.first, lengths)

    def _outcomes(self) -> Outcomes:
        lanes, size = self.tracker.lanes, self.output_bytes
        replies = collect_replies(self.model.design, self.simulation, self.tracker, size)
        statuses, outputs = replies.statuses, replies.outputs
        released = self.executions.output_bytes * (statuses == Status.OK.encode())
        if released.min() < size:
            outputs *= np.arange(size) < released[:, None]
        phases = cache(self.tracker.phases)
        samples = lanes["samples"] * self.bench.rate
        return Outcomes(statuses, outputs, released, lanes["cycles"], samples, lambda i: phases()[i])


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
