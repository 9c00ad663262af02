"""Runs a batch of faults to their outcomes, in as few passes as its lanes allow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sidelab.lab.design import Status
from sidelab.lab.faults import sweep
from sidelab.lab.faults.machine import Machine, States
from sidelab.lab.faults.reference import Reference
from sidelab.lab.sim.layout import lane_bits

DEFAULT_BUDGET = 2.0
MAX_BUDGET = 16.0
#: A run this short is over before sifting its faults could pay.
_SHORT_CYCLES = 1024


@dataclass(frozen=True)
class Observations:
    """What each fault did. A later field is known only where the earlier ones leave the class open."""

    trapped: np.ndarray
    hung: np.ndarray
    #: The output buffer is wrong, or the device answered what it should have rejected.
    wrong: np.ndarray
    effects_differ: np.ndarray
    state_differs: np.ndarray
    #: False for a fault that set a bit to the value that it had.
    changed: np.ndarray
    #: The alarm was raised, or the device withheld an output that it should have given.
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
        self.order = np.argsort(cycles, kind="stable")
        self.faults = injections[self.order]
        self.faults["cycle"] = cycles[self.order]
        self.fates = np.zeros(len(injections), sweep.FATE)
        self.wrong, self.withheld = np.zeros((2, len(injections)), bool)
        self.replies: dict[int, tuple[Status, bytes]] | None = {} if keep else None
        self.deadlines = (reference.ends * budget).astype(np.int64)
        longest = int(reference.ends.max())
        #: Lanes still running then are set aside, so that a few hangs do not hold up every pass.
        self.horizon = longest + max(_SHORT_CYCLES // 4, longest // 64)
        self.overdue: list[tuple[np.ndarray, States]] = []
        self.effects = np.asarray(machine.state_index(machine.at.effects))
        self.busy = self.simulated = 0

        self.leaders = leaders = len(reference.executions)
        self.of_lane = np.arange(machine.width) % leaders
        self.pass_ = sweep.Pass(
            clock=np.zeros(1, sweep.CLOCK),
            lanes=np.zeros(machine.width, sweep.LANE),
            faults=self.faults,
            fates=self.fates,
            free=np.zeros((leaders + 1, machine.width), np.int64),
            heights=np.zeros(leaders + 1, np.int64),
            young=np.zeros(machine.width, np.int64),
            busy=np.zeros(machine.at.plane_words, np.uint32),
            earlier=np.zeros(machine.at.watchers - machine.at.state, np.uint32),
            ends=reference.ends,
            deadlines=self.deadlines,
            dormant=reference.dormant,
        )
        self.clock = self.pass_.clock[0]

    def run(self) -> Observations:
        if len(self.faults):
            self.machine.start(self.reference.executions, self.of_lane)
            first, last = self.faults["cycle"][[0, -1]].tolist()
            self.machine.simulation.run(first)
            self.simulated += first * self.machine.width
            start = _Checkpoint(first, self.machine.save(range(self.leaders)))
            # Faults that come faster than lanes free up are first sifted for the few that last.
            if (
                len(self.faults) > max(last - first, self.machine.width)
                and self.horizon - first > _SHORT_CYCLES
            ):
                self._sweep_all(start, patient=False)
                self.fates["end"][self.fates["end"] == sweep.SURVIVED] = sweep.WAITING
            self._sweep_all(start, patient=True)
            self._finish_overdue()
        return self._observations()

    def _sweep_all(self, start: _Checkpoint, patient: bool) -> None:
        """Each pass starts where the one before it ran out of lanes."""
        following, checkpoint = 0, start
        while following >= 0:
            self.machine.load(checkpoint.leaders, self.of_lane)
            self._reset(checkpoint.cycle, following, self.horizon, self.leaders)
            self.clock["patience"] = patient
            while (event := self._advance()) == sweep.FULL:
                if (cycle := int(self.clock["cycle"])) != checkpoint.cycle:
                    checkpoint = _Checkpoint(cycle, self.machine.save(range(self.leaders)))
            following = int(self.clock["deferred"])
            if event == sweep.HORIZON:
                self._set_aside()

    def _reset(self, cycle: int, following: int, horizon: int, leaders: int) -> None:
        run, clock = self.pass_, self.clock
        run.clock[:] = 0
        clock["cycle"], clock["next"], clock["horizon"], clock["leaders"] = cycle, following, horizon, leaders
        clock["deferred"], clock["marked"], clock["deadline"] = -1, -1, sweep.NEVER
        run.lanes["fault"], run.busy[:], run.heights[:] = -1, 0, 0
        if leaders:
            free = np.arange(leaders, self.machine.width)
            run.free[free % leaders, free // leaders - 1] = free
            run.heights[:-1], clock["free"] = np.bincount(free % leaders, minlength=leaders), len(free)

    def _advance(self) -> int:
        machine, clock = self.machine, self.clock
        first, clock["worked"] = int(clock["cycle"]), 0
        arguments = machine.simulation.kernel.address, machine.buffer, machine.at, self.pass_
        while (event := sweep.advance(*arguments)) == sweep.ANSWERED:
            self._collect()
        self.busy += int(clock["worked"])
        self.simulated += (int(clock["cycle"]) - first) * machine.width
        return event

    def _collect(self) -> None:
        machine, reference, run = self.machine, self.reference, self.pass_
        lanes = np.flatnonzero(lane_bits(machine.buffer[machine.at.ended :][: len(run.busy)] & run.busy))
        faults, inputs = run.lanes["fault"][lanes], run.lanes["input"][lanes].tolist()
        replies = machine.design.driver.collect(machine.simulation, lanes, reference.output_bytes)
        pairs = list(zip(replies, map(reference.replies.__getitem__, inputs), strict=True))
        good = Status.OK
        wrong = np.array([got[1] != due[1] if due[0] is good else got[0] is good for got, due in pairs])
        self.wrong[faults] = wrong
        self.withheld[faults] = [got[0] is not due[0] and got[0] is not good for got, due in pairs]
        sweep.end_answered(
            machine.buffer, machine.at, run, lanes, wrong, *reference.last, self.effects, machine.compared
        )
        # A jump into the trap handler ends the same way as a trap.
        self.fates["end"][faults[[got[0] is Status.TRAP for got in replies]]] = sweep.TRAPPED
        if self.replies is not None:
            self.replies.update(zip(faults.tolist(), replies, strict=True))

    def _set_aside(self) -> None:
        lanes = np.flatnonzero(self.pass_.lanes["fault"] >= 0)
        faults = self.pass_.lanes["fault"][lanes]
        states = self.machine.save(lanes)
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
        self.machine.load(states, np.minimum(np.arange(self.machine.width), len(faults) - 1))
        self._reset(self.horizon, len(self.faults), sweep.NEVER, leaders=0)
        for lane, fault in enumerate(faults.tolist()):
            sweep.occupy(self.machine.at, self.pass_, lane, fault)
        self._advance()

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
            detected=fates["alarmed"] | (self.withheld[back] & (fates["end"] == sweep.DONE)),
            cycles=fates["cycles"] - self.reference.triggers[inputs],
            addresses=fates["address"],
            replies=replies,
            busy=self.busy,
            simulated=self.simulated,
        )
