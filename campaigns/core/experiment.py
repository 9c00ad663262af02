"""What every campaign on a target shares: the operation, the bench, and each execution's inputs."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import repeat
from numbers import Integral
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from sidelab.campaigns.core.input_vectors import given_inputs
from sidelab.campaigns.core.second_operation import SecondOperation, find_second_operation
from sidelab.campaigns.core.windows import parse_window, spans_in_window
from sidelab.lab.batches import Executions, byte_rows
from sidelab.lab.bench import Bench, Outcome, Trial, Window, as_bench, open_bench
from sidelab.lab.design import Execution
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.boards.device import device_of, fitted
from sidelab.targets.fields import (
    Role,
    Values,
    field_columns,
    format_fields,
    pack_fields,
    unpack_fields,
)
from sidelab.targets.registry import load_target
from sidelab.targets.target import Operation, Target

_TRIAL_EXECUTIONS = 2
_SEED_DIGITS = 1000
#: A batch of short executions takes passes until it has this many cycles, which hides the cost of a shard.
_BATCH_CYCLES = 1 << 14
#: Should its executions hang, it still holds no more cycles than this in a lane.
_HUNG_BATCH_CYCLES = 1 << 19


class Options(TypedDict, total=False):
    """The keyword arguments that campaigns share, each named after its option on the command line."""

    settings: Mapping[str, object]
    protect: Iterable[str]
    operation: str | None
    #: Objects of field values, or the path of a JSON list of them. They repeat if there are too few.
    inputs: Sequence[Mapping[str, Any]] | Path | str | None
    #: "PHASE", "PHASE#VISIT" or "START:END"; a phase may be followed by ":START:END".
    window: str | None
    bench: Bench | str
    seed: int | None
    #: False switches the protections' random generator off, as a control.
    generator: bool
    jobs: int | None
    #: The address of a Dask scheduler. `Runner.of(options)` reads this and `jobs`.
    cluster: str | None
    folder: Path | str | None


def target_for(target: str | Target, options: Options) -> Target:
    """As `load_target`, but settings that are left out take values that fit the bench's board."""
    loaded = load_target(target, options.get("settings"), options.get("protect", ()))
    board = as_bench(options.get("bench", "sim")).board_name
    return loaded if isinstance(target, Target) else fitted(loaded, board, set(options.get("settings") or ()))


def _checked_seed(seed: object) -> int:
    if seed is None:
        # Small enough for every JSON reader to hold exactly.
        return secrets.randbits(53)
    if not isinstance(seed, Integral):
        raise UsageError(f"the seed must be a whole number, not {seed!r:.60}")
    if abs(int(seed)) >= 10**_SEED_DIGITS:
        raise UsageError(f"the seed has more than the limit of {_SEED_DIGITS:,} digits")
    return int(seed)


@dataclass(frozen=True)
class Experiment:
    """Execution number `index` depends on these fields and on nothing else."""

    target: Target
    operation_name: str
    bench: Bench
    seed: int
    given: tuple[Values, ...] = ()
    window: Window | None = None
    generator: bool = True
    #: Whether secret inputs that are not given stay the same, as a device's key does.
    one_secret: bool = False

    @classmethod
    def plan(cls, target: str | Target, options: Options, *, one_secret: bool = False) -> "Experiment":
        """Checks all that a user asked for. Nothing is built unless there is a window to find."""
        RunFolder.check_free(options.get("folder"))
        device = target_for(target, options)
        operation = device.operation(options.get("operation"))
        bench = as_bench(options.get("bench", "sim"))
        experiment = cls(
            device,
            operation.name,
            bench if device.whole_chip else bench.without_default_noise(),
            _checked_seed(options.get("seed")),
            given_inputs(operation, options.get("inputs")),
            generator=options.get("generator", True),
            one_secret=one_secret,
        )
        experiment = replace(experiment, bench=experiment.bench.tuned(experiment._trial))
        return experiment.narrowed(options.get("window"))

    def __post_init__(self) -> None:
        self.bench.attach(lambda: device_of(self.target))

    def _trial(self) -> Trial:
        executions = [self.execution(index, self.values(index)) for index in range(_TRIAL_EXECUTIONS)]
        return Trial(self.target.design, executions, self.operation.max_cycles)

    @property
    def operation(self) -> Operation:
        return self.target.operation(self.operation_name)

    def runner(self, runner: Runner) -> Runner:
        """`runner`, or one worker if there is only one of the bench."""
        if runner.cluster and not self.bench.parallel:
            raise UsageError(f"--cluster is for the simulated bench, not for {self.bench.name}")
        return runner if self.bench.parallel else Runner(1)

    def rng(self, purpose: str, index: int = 0) -> np.random.Generator:
        """A generator of its own for each purpose and index."""
        return np.random.default_rng(int.from_bytes(self._randomness(purpose, index, 16)))

    def _randomness(self, purpose: str, index: int, size: int) -> bytes:
        return hashlib.shake_128(f"{self.seed} {purpose} {index}".encode()).digest(size)

    def values(self, index: int, given: Values | None = None) -> Values:
        """The inputs of an execution and what is published with them. `given` overrides the user's."""
        settled = {**self._settled(index % (len(self.given) or 1)), **(given or {})}
        if self._free_bits is None:
            return self.operation.draw(self.rng("inputs", index), settled)
        drawn = self.stream("inputs", range(index, index + 1), len(self._free_bits)) & self._free_bits
        return {**unpack_fields(self.operation.inputs, drawn.tobytes()), **settled}

    def _settled(self, row: int) -> Values:
        kept = self._kept_secrets(row) if self.one_secret else {}
        return {**kept, **(self.given[row] if self.given else {})}

    def stream(self, purpose: str, batch: range, size: int) -> np.ndarray:
        """`size` bytes for each index. Philox counts, so a row does not depend on where its batch starts."""
        blocks, key = -(-size // 32), int.from_bytes(self._randomness(purpose, 0, 16))
        words = np.random.Philox(key=key, counter=batch.start * blocks).random_raw(4 * blocks * len(batch))
        return np.asarray(words, "<u8").view(np.uint8).reshape(len(batch), 32 * blocks)[:, :size]

    @cached_property
    def _free_bits(self) -> np.ndarray | None:
        """The mask of the packed inputs, if any bits under it will do."""
        fields = self.operation.inputs
        masks = [field.encoding.free_bits() for field in fields]
        if self.operation.complete or None in masks:
            return None
        padded = (
            (mask or b"").ljust(field.padded_size, b"\0") for field, mask in zip(fields, masks, strict=True)
        )
        return np.frombuffer(b"".join(padded), np.uint8)

    def columns(self, batch: range, chosen: Sequence[Values] | None = None) -> dict[str, np.ndarray]:
        """`values` for a whole batch, in wire form: (execution, byte) for each field.

        `chosen` has the `given` of each execution. It is fastest when a few objects repeat.
        """
        fields = self.operation.inputs + self.operation.published
        if self._free_bits is None or self.operation.published:
            rows = list(map(self.values, batch, chosen or repeat(None)))
            return {
                field.name: byte_rows(
                    [field.encoding.pack(row[field.name]) for row in rows], field.encoding.size
                )
                for field in fields
                if field.name in rows[0]
            }
        columns = field_columns(fields, self.stream("inputs", batch, len(self._free_bits)) & self._free_bits)

        def overwrite(distinct: list[Values], which: np.ndarray) -> None:
            for field in fields:
                if (has := np.array([field.name in values for values in distinct])).any():
                    packed = [
                        field.encoding.pack(v[field.name]) if field.name in v else b"" for v in distinct
                    ]
                    rows = np.flatnonzero(has[which])
                    columns[field.name][rows] = byte_rows(packed, field.encoding.size)[which[rows]]

        used, which = np.unique(
            np.arange(batch.start, batch.stop) % (len(self.given) or 1), return_inverse=True
        )
        overwrite([self._settled(row) for row in used.tolist()], which)
        if chosen:
            identities = np.fromiter(map(id, chosen), np.uint64, len(batch))
            _, firsts, which = np.unique(identities, return_index=True, return_inverse=True)
            overwrite([chosen[first] for first in firsts.tolist()], which)
        return columns

    def executions(
        self,
        batch: range,
        columns: Mapping[str, np.ndarray] | None = None,
        before: Mapping[str, np.ndarray] | None = None,
    ) -> Executions:
        """`execution` for a whole batch, by default on its own `columns`.

        `before` has the columns of an operation that runs first on the same device, with no reset after it
        and unmeasured; `columns_before` gives the usual ones. A secret that is the same in both keeps its
        shares, unless the description says that they are renewed. All other randomness is new.
        """
        if before is not None:
            if self.why_no_second_operation:
                raise UsageError(f"no second operation can be run: {self.why_no_second_operation}")
            pairs = self.consecutive(batch, columns or self.columns(batch), before)
            return replace(pairs, pause=self._second_operation.pause)
        fields, columns = self.operation.inputs, columns or self.columns(batch)
        inputs = np.zeros((len(batch), sum(field.padded_size for field in fields)), np.uint8)
        for name, column in field_columns(fields, inputs).items():
            column[:] = columns[name]
        return self._executions(batch, inputs)

    def columns_before(self, batch: range, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The inputs of an earlier operation on the secrets of `columns`. The others are drawn anew."""
        fields = [field for field in self.operation.inputs if field.role is Role.SECRET]
        kept = {field.name: columns[field.name] for field in fields}
        if self.operation.complete is None:
            return self._earlier.columns(batch) | kept
        chosen = [
            {field.name: field.encoding.unpack(kept[field.name][row].tobytes()) for field in fields}
            for row in range(len(batch))
        ]
        return self._earlier.columns(batch, chosen)

    def consecutive(
        self, batch: range, columns: Mapping[str, np.ndarray], before: Mapping[str, np.ndarray]
    ) -> Executions:
        """As `executions`, whether or not the device takes a second operation."""
        random = [field.name for field in self.operation.inputs if field.role is Role.RANDOM]
        # `complete` may tie random inputs to the others.
        if random and self.operation.complete is None:
            drawn = self._earlier.columns(batch)
            before = {**before, **{name: drawn[name] for name in random}}
        return replace(self.executions(batch, columns), before=self._earlier.executions(batch, before))

    @cached_property
    def _earlier(self) -> "Experiment":
        """The source of randomness for operations that run first."""
        return replace(self, seed=int.from_bytes(self._randomness("before", 0, 16)), one_secret=False)

    @cached_property
    def _second_operation(self) -> SecondOperation:
        return find_second_operation(self)

    @property
    def why_no_second_operation(self) -> str | None:
        """None if an operation can follow another without a reset, as found by simulating a few."""
        return self._second_operation.obstacle

    def batch_size(self, count: int, workers: int) -> int:
        """How many of `count` executions make a batch: several passes of the simulator, if they are short."""
        size = self.bench.batch_size(count, workers)
        passes = min(count // (4 * size * workers), _HUNG_BATCH_CYCLES // self.operation.max_cycles)
        if passes < 4 or not self.bench.parallel:
            return size
        return size * max(1, min(passes, _BATCH_CYCLES // (self.pilot.cycles + 1)))

    def _kept_secrets(self, row: int) -> Values:
        if row not in self._secrets:
            operation = self.operation
            drawn = operation.draw(self.rng("secret"), self.given[row] if self.given else {})
            kept = [*(field for field in operation.inputs if field.role is Role.SECRET), *operation.published]
            self._secrets[row] = {field.name: drawn[field.name] for field in kept if field.name in drawn}
        return self._secrets[row]

    @cached_property
    def _secrets(self) -> dict[int, Values]:
        return {}

    def execution(self, index: int, values: Values) -> Execution:
        inputs = np.frombuffer(pack_fields(self.operation.inputs, values), np.uint8)
        return self._executions(range(index, index + 1), inputs[None])[0]

    def _executions(self, batch: range, inputs: np.ndarray) -> Executions:
        operation, randomness = self.operation, self.stream("execution", batch, 40)
        return Executions(
            np.full(len(batch), self.target.operations.index(operation)),
            inputs,
            np.full(len(batch), sum(field.padded_size for field in operation.outputs)),
            randomness[:, :32] * np.uint8(self.generator),
            randomness[:, 32:].copy().view("<u8")[:, 0],
        )

    @cached_property
    def pilot(self) -> Outcome:
        """The whole of execution 0 in simulation, which shows how long the operation and its phases are."""
        execution = self.execution(0, self.values(0))
        bench = open_bench("sim") if self.target.design.has_netlist else self.bench
        return bench.execute(self.target.design, [execution], self.operation.max_cycles)[0]

    def narrowed(self, window: str | None) -> "Experiment":
        """This experiment with a window, as `Options` describes it, checked against the pilot."""
        if window is None:
            return self
        chosen = parse_window(window, self.operation, self.target.phases, lambda: self.pilot)
        narrowed = replace(self, window=chosen)
        narrowed.__dict__["pilot"] = self.pilot
        return narrowed

    def phase_spans(self, outcome: Outcome | None = None) -> list[tuple[str, int, int]]:
        """(phase, first sample, end sample) within the trace of an outcome, by default the pilot."""
        spans = spans_in_window(self.window or Window(), (outcome or self.pilot).phases)
        return [(self.target.phases[number - 1], first, end) for number, first, end in spans]

    def describe(self) -> list[tuple[str, object]]:
        """Rows for a report."""
        return describe(self._settings())

    def _settings(self) -> dict[str, Any]:
        return {
            "target": self.target.source,
            "settings": self.target.values,
            "protect": [protection.name for protection in self.target.protect],
            "operation": self.operation_name,
            "bench": self.bench.to_json(),
            "seed": self.seed,
            "window": self.window and asdict(self.window),
            "generator": self.generator,
            "one_secret": self.one_secret,
            "remarks": self.target.remarks(self.operation),
        }

    def to_json(self) -> dict[str, Any]:
        fields = self.operation.inputs + self.operation.published
        inputs = [format_fields(fields, values) for values in self.given]
        return {**self._settings(), "inputs": inputs, "hashes": self.target.design.hashes()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], target: Target | None = None) -> "Experiment":
        """The experiment of a manifest. It builds nothing, so it also serves runs of other versions."""
        target = target or load_target(stored["target"], stored["settings"], stored["protect"], stored=True)
        return cls(
            target,
            stored["operation"],
            open_bench(**stored["bench"]),
            stored["seed"],
            given_inputs(target.operation(stored["operation"]), stored["inputs"] or None),
            stored["window"] and Window(**stored["window"]),
            stored["generator"],
            stored["one_secret"],
        )

    @classmethod
    def resumed(cls, run: RunFolder) -> "Experiment":
        """The experiment of a run that is to be continued, which needs the very same design."""
        stored = run.manifest["experiment"]
        experiment = cls.from_json(stored)
        if experiment.target.design.hashes() != stored["hashes"]:
            raise SidelabError(
                f"the design has changed since {run.path} was started with sidelab "
                f"{run.manifest['packages']['sidelab']}; its finished batches can be read, but not continued"
            )
        return experiment


def describe(stored: Mapping[str, Any]) -> list[tuple[str, object]]:
    """Rows for a report, from an experiment's JSON form."""

    def listed(settings: Mapping[str, Any]) -> str:
        return ", ".join(
            f"{name}={value}" for name, value in settings.items() if name != "name" and value is not None
        )

    off = "" if stored["generator"] else " (random generator off)"
    return [
        ("Target", f"{stored['target']}, operation {stored['operation']}"),
        ("Settings", listed(stored["settings"]) or "none"),
        ("Protections", (", ".join(stored["protect"]) or "none") + off),
        *stored.get("remarks", {}).items(),
        ("Bench", f"{stored['bench']['name']} ({listed(stored['bench'])})"),
        ("Seed", str(stored["seed"])),
    ]
