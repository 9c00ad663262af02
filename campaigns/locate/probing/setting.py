"""The options of the probing test, and how it simulates the two groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sidelab.campaigns.core.groups import Groups
from sidelab.lab.bench import Window
from sidelab.lab.inspect.toggle_counts import groups_in_runs
from sidelab.lab.probing.cones import ProbingModel
from sidelab.lab.probing.graph import ProbedGraph, probed_graph
from sidelab.lab.probing.recording import EXECUTIONS_STEP, Recorder, Recording, Rows, recorder
from sidelab.lab.runs.runner import cut

MAX_ORDER = 3
#: Of the observations that are in memory at once.
PLANE_BYTES = 768 << 20
_CHUNK_BYTES, _CHUNK_EXECUTIONS = 32 << 20, 16384


@dataclass(frozen=True)
class ProbingOptions:
    order: int = 1
    same_cycle: bool = False
    glitches: bool = True
    transitions: bool = True
    strict: bool = False
    proofs: bool = True

    @property
    def model(self) -> ProbingModel:
        return ProbingModel(self.glitches, self.transitions, self.strict)

    @property
    def across_cycles(self) -> bool:
        return self.order > 1 and not self.same_cycle


@dataclass(frozen=True)
class Prober:
    """Records nets in the two groups of one set of fixed inputs. It is small enough to send to a worker."""

    groups: Groups
    model: ProbingModel

    @property
    def graph(self) -> ProbedGraph:
        experiment = self.groups.experiment
        return probed_graph(experiment.target.design, experiment.bench.tested_blocks)

    @property
    def recorder(self) -> Recorder:
        return recorder(self.graph, self.model.sees_gates or bool(len(self.graph.declassified)))

    @property
    def lead(self) -> int:
        """About how many cycles come before the window."""
        experiment = self.groups.experiment
        if not (window := experiment.window) or window.phase is None:
            return window.start if window else 0
        phases = experiment.pilot.phases
        return window.start + int(phases[phases[:, 0] == window.phase][window.first_visit - 1 :][:1, 1].sum())

    def chunks(self, rows: Rows, executions: range) -> Iterator[Recording]:
        """In their words, the fixed group and the random one take turns."""
        groups, experiment = self.groups, self.groups.experiment
        fitting = max(1, _CHUNK_BYTES * 8 // len(rows) // EXECUTIONS_STEP) * EXECUTIONS_STEP
        for batch in cut([executions], min(_CHUNK_EXECUTIONS, fitting)):
            drawn = groups.executions(batch, groups.chosen(batch, groups_in_runs(batch)))
            yield self.recorder.record(
                drawn, experiment.window or Window(), experiment.operation.max_cycles, rows
            )

    def simulate(self, rows: Rows, executions: range) -> np.ndarray:
        """(row, word), with the fixed group in the first half of the words."""
        planes, word = np.empty((len(rows), 2, len(executions) // 128), np.uint64), 0
        for chunk in self.chunks(rows, executions):
            for group in range(2):
                own = chunk.planes[:, group::2]
                planes[:, group, word : word + own.shape[1]] = own
            word += own.shape[1]
        return planes.reshape(len(rows), -1)


@dataclass(frozen=True)
class Timeline:
    """Decodes the observations of `Cones`."""

    #: The step that those count from, and how many they have.
    first_step: int
    steps: int

    def decode(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their nets and their steps."""
        nets, steps = np.divmod(observations, self.steps)
        return nets, steps + self.first_step
