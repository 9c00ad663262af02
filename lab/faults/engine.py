"""Runs a batch of faults to their outcomes, in as few passes as its lanes allow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sidelab.lab.batches import Replies
from sidelab.lab.design import Status
from sidelab.lab.faults import sweep
from sidelab.lab.faults.machine import Machine, States, narrowest
from sidelab.lab.faults.reference import Reference
from sidelab.lab.sim.layout import lane_bits

DEFAULT_BUDGET = 2.0
MAX_BUDGET = 16.0
#: A run this short is over before sifting its faults could pay.
_SHORT_CYCLES = 1024
#: With fewer faults than this to a lane, a second stage would cost more than it saves.
_PARTED_FAULTS = 12
_OK, _REJECTED, _ALARM, _TRAP = (
    status.encode() for status in (Status.OK, Status.REJECTED, Status.ALARM, Status.TRAP)
)


@dataclass(frozen=True)
class Observations:
    """What each fault did. A later field is known only where the earlier ones leave the class open."""

    trapped: np.ndarray
    hung: np.ndarray
    #: The output buffer is wrong, or a good input was rejected, or a bad one accepted.
    wrong: np.ndarray
    effects_differ: np.ndarray
    state_differs: np.ndarray
    #: False for a fault that set a bit to the value that it had.
    changed: np.ndarray
    #: The alarm was raised.
    detected: np.ndarray
    #: From the trigger to the end.
    cycles: np.ndarray
    #: Of the last instruction that retired before the fault.
    addresses: np.ndarray
    #: If they were asked for: the status, and the output buffer whether or not it was released.
    replies: list[tuple[Status, bytes]]
    #: Lane-cycles that carried a fault, and all that were simulated.
    busy: int
    simulated: int


class _Checkpoint(NamedTuple):
    cycle: int
    leaders: States


def inject(
    machine: Machine,
    reference: Reference,
    injections: np.ndarray,
    budget: float = DEFAULT_BUDGET,
    keep_replies: bool = False,
) -> Observations:
    """`injections` are `lanes.INJECTION`s, with their cycles counted from the trigger."""
    return _Batch(machine, reference, injections, budget, keep_replies).run()


class _Batch:
    def __init__(
        self, machine: Machine, reference: Reference, injections: np.ndarray, budget: float, keep: bool
    ) -> None:
        self.machine, self.reference = machine, reference
        cycles = injections["cycle"] + reference.triggers[injections["input"]]
        cycles = cycles.astype(np.min_scalar_type(reference.ends.max()))  # short keys sort by radix
        self.order = np.argsort(cycles, kind="stable")
        self.faults = injections[self.order]
        self.faults["cycle"] = cycles[self.order]
        self.fates = np.zeros(len(injections), sweep.FATE)
        self.wrong, self.alarmed = np.zeros((2, len(injections)), bool)
        self.replies: dict[int, tuple[Status, bytes]] | None = {} if keep else None
        self.deadlines = (reference.ends * budget).astype(np.int64)
        longest = int(reference.ends.max())
        #: Lanes still running then are set aside, so that a few hangs do not hold up every pass.
        self.horizon = longest + longest // 32 + 8
        self.overdue: list[tuple[np.ndarray, States]] = []
        self.effects = np.asarray(machine.state_index(machine.at.effects))
        self.busy = self.simulated = 0

        self.leaders = len(reference.executions)
        self.of_lane = np.arange(machine.width) % self.leaders

    def run(self) -> Observations:
        if len(self.faults):
            self.machine.start(self.reference.executions, self.of_lane)
            first, last = self.faults["cycle"][[0, -1]].tolist()
            self.machine.simulation.run(first)
            self.simulated += first * self.machine.width
            start = _Checkpoint(first, self.machine.save(range(self.leaders)))
            for follows in self._stages(first, last):
                self.fates["end"][self.fates["end"] == sweep.SURVIVED] = sweep.WAITING
                self._sweep_all(start, follows)
            self._finish_overdue()
        return self._observations()

    def _stages(self, first: int, last: int) -> list[int]:
        """A fault that one stage leaves is injected anew in the next, which is cheaper than moving it."""
        machine, count = self.machine, len(self.faults)
        if self.horizon - first <= _SHORT_CYCLES:
            return [sweep.ALL]
        come_too_fast = count > max(last - first, machine.width)
        leaders_in_step = len(machine.at.retired) > 0 and np.ptp(self.reference.ends) == 0
        worth_parting = leaders_in_step and count > _PARTED_FAULTS * machine.width
        return [*[sweep.YOUNG_ONLY] * come_too_fast, *[sweep.IN_STEP_ONLY] * bool(worth_parting), sweep.ALL]

    def _sweep_all(self, start: _Checkpoint, follows: int) -> None:
        """Each pass starts where the one before it ran out of lanes."""
        machine, following, checkpoint = self.machine, 0, start
        while following >= 0:
            machine.load(checkpoint.leaders, self.of_lane)
            run = self._new_pass(machine, checkpoint.cycle, following, self.leaders)
            clock = run.clock[0]
            clock["follows"], clock["horizon"] = follows, self.horizon
            while (event := self._advance(machine, run)) == sweep.FULL:
                if (cycle := int(clock["cycle"])) != checkpoint.cycle:
                    checkpoint = _Checkpoint(cycle, machine.save(range(self.leaders)))
            following = int(clock["deferred"])
            if event == sweep.HORIZON:
                self._set_aside(run)

    def _new_pass(self, machine: Machine, cycle: int, following: int, leaders: int) -> sweep.Pass:
        run = sweep.Pass(
            clock=np.zeros(1, sweep.CLOCK),
            lanes=np.zeros(machine.width, sweep.LANE),
            faults=self.faults,
            fates=self.fates,
            free=np.empty((leaders + 1, machine.width), np.int64),
            heights=np.zeros(leaders + 1, np.int64),
            young=np.empty(machine.width, np.int64),
            busy=np.zeros(machine.at.plane_words, np.uint32),
            earlier=np.empty(machine.at.watchers - machine.at.state, np.uint32),
            ends=self.reference.ends,
            deadlines=self.deadlines,
            dormant=self.reference.dormant,
            last_uses=self.reference.last_uses,
        )
        sweep.begin(run, cycle, following)
        return run

    def _advance(self, machine: Machine, run: sweep.Pass) -> int:
        clock = run.clock[0]
        first, clock["worked"] = int(clock["cycle"]), 0
        address = machine.simulation.kernel.address
        while (event := sweep.advance(address, machine.buffer, machine.at, run)) == sweep.ANSWERED:
            self._collect(machine, run)
        self.busy += int(clock["worked"])
        self.simulated += (int(clock["cycle"]) - first) * machine.width
        return event

    def _collect(self, machine: Machine, run: sweep.Pass) -> None:
        reference = self.reference
        lanes = np.flatnonzero(lane_bits(machine.buffer[machine.at.ended :][: len(run.busy)] & run.busy))
        faults, inputs = run.lanes["fault"][lanes], run.lanes["input"][lanes]
        size = reference.replies.outputs.shape[1]
        replies = Replies.of(machine.design.driver.collect(machine.simulation, lanes, size), size)
        statuses, was_ok = replies.statuses, reference.replies.statuses[inputs] == _OK
        spoilt = (replies.outputs != reference.replies.outputs[inputs]).any(axis=1) | (statuses == _REJECTED)
        wrong = np.where(was_ok, spoilt, statuses == _OK)
        self.wrong[faults], self.alarmed[faults] = wrong, statuses == _ALARM
        sweep.end_answered(
            machine.buffer, machine.at, run, lanes, wrong, *reference.last, self.effects, machine.compared
        )
        # A jump into the trap handler ends the same way as a trap.
        self.fates["end"][faults[statuses == _TRAP]] = sweep.TRAPPED
        if self.replies is not None:
            self.replies.update(zip(faults.tolist(), replies, strict=True))

    def _set_aside(self, run: sweep.Pass) -> None:
        lanes = np.flatnonzero(run.lanes["fault"] >= 0)
        faults, states = run.lanes["fault"][lanes], self.machine.save(lanes)
        if len(faults) + sum(len(earlier) for earlier, _ in self.overdue) > self.machine.width:
            self._finish_overdue()
        self.fates["end"][faults] = sweep.OVERDUE
        self.overdue.append((faults, states))

    def _finish_overdue(self) -> None:
        if not self.overdue:
            return
        faults = np.concatenate([faults for faults, _ in self.overdue])
        states = States(*map(np.hstack, zip(*(states for _, states in self.overdue), strict=True)))
        self.overdue.clear()
        machine = narrowest(self.machine, len(faults), self.horizon)
        machine.load(states, np.minimum(np.arange(machine.width), len(faults) - 1))
        run = self._new_pass(machine, self.horizon, len(self.faults), leaders=0)
        for lane, fault in enumerate(faults.tolist()):
            sweep.occupy(machine.at, run, lane, fault)
        self._advance(machine, run)

    def _observations(self) -> Observations:
        back = np.empty_like(self.order)
        back[self.order] = np.arange(len(back))
        fates, inputs = self.fates[back], self.faults["input"][back]
        replies = []
        if self.replies is not None:
            unfinished = {sweep.TRAPPED: (Status.TRAP, b""), sweep.HUNG: (Status.HANG, b"")}
            replies = [
                unfinished.get(end) or self.replies.get(fault) or self.reference.replies[index]
                for fault, end, index in zip(back.tolist(), fates["end"].tolist(), inputs, strict=True)
            ]
        return Observations(
            trapped=fates["end"] == sweep.TRAPPED,
            hung=fates["end"] == sweep.HUNG,
            wrong=self.wrong[back],
            effects_differ=fates["effects_differ"],
            state_differs=fates["state_differs"],
            changed=fates["changed"],
            detected=fates["alarmed"] | self.alarmed[back],
            cycles=fates["cycles"] - self.reference.triggers[inputs],
            addresses=fates["address"],
            replies=replies,
            busy=self.busy,
            simulated=self.simulated,
        )
