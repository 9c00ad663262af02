"""The state of one pass of `sweep`, and how its lanes take faults and give them up."""

from typing import NamedTuple

import numpy as np

from sidelab.lab.faults.delays import Snapshots
from sidelab.lab.faults.lanes import (
    ALL_MEMORIES,
    Map,
    compiled,
    copy_lane,
    copy_planes,
    level,
    subroutine,
)
from sidelab.lab.faults.repeats import Mark

#: What has become of a fault. SURVIVED and OVERDUE wait for a later pass. HUNG is proved never to end, or
#: overdue with the alarm raised. UNKNOWN was still running, without alarm, at its limit.
WAITING, RUNNING, SURVIVED, OVERDUE, AS_GOLDEN, DONE, TRAPPED, HUNG, UNKNOWN = range(9)
#: How long a pass follows a fault: while it is recent, until its lane runs other instructions than the golden
#: lanes, or to its end. One that is given up is left as SURVIVED.
RECENT_ONLY, IN_STEP_ONLY, ALL = range(3)
NEVER = 1 << 62
OUTCOME = np.dtype(
    [("end", np.uint8)]
    + [(name, np.bool_) for name in ("changed", "alarmed", "reached", "effects_differ", "state_differs")]
    + [("cycles", np.int32), ("address", np.uint32)],
    align=True,
)
#: A lane has had so many `further` faults of its set, and is `held` if any of the set is lasting.
_LANE_FIELDS = "fault input injected due witness memories further held"
LANE = np.dtype([(name, np.int64) for name in _LANE_FIELDS.split()])
_CLOCK_FIELDS = (
    "cycle next deferred busy recent lasting free deadline marked horizon follows golden worked further "
    "retires trailing"
)
CLOCK = np.dtype([(name, np.int64) for name in _CLOCK_FIELDS.split()])


class Pass(NamedTuple):
    #: One CLOCK.
    clock: np.ndarray
    lanes: np.ndarray
    #: INJECTIONs in the order of time, and the OUTCOME of each.
    faults: np.ndarray
    outcomes: np.ndarray
    #: (fault, the others of its set), which come no earlier. The clock says when the next of any lane is due.
    further: np.ndarray
    #: A stack of free lanes for each golden lane and one of lanes that copy none, and their heights.
    free: np.ndarray
    heights: np.ndarray
    #: The lanes whose fault is recent: see `sweep._RECENT_CYCLES`.
    recent: np.ndarray
    #: Rows of a lane and its fault. Until the next snapshots, it is compared with its golden lane's.
    trailing: np.ndarray
    snapshots: Snapshots
    #: For each input, whether its golden lane is retired.
    retired: np.ndarray
    #: The plane of lanes that have a fault.
    busy: np.ndarray
    #: The design's state when the clock was last `marked`.
    earlier: np.ndarray
    #: For each input, the cycle in which its fault-free run ends, that in which a faulty one is overdue, and
    #: that up to which it is followed.
    ends: np.ndarray
    deadlines: np.ndarray
    limits: np.ndarray
    #: For a pass of overdue lanes alone: the state in which they began it.
    mark: Mark
    #: Those of `Reference`.
    dormant: np.ndarray
    last_uses: np.ndarray


@compiled
def begin(run: Pass, cycle: int, following: int) -> None:
    """Readies a pass in which each lane copies the golden lane whose number is its own modulo theirs."""
    clock, golden_lanes = run.clock[0], len(run.heights) - 1
    clock.cycle, clock.next, clock.golden, clock.follows = cycle, following, golden_lanes, ALL
    clock.deferred, clock.marked, clock.deadline, clock.horizon = -1, -1, NEVER, NEVER
    clock.further = NEVER
    for index in range(len(run.lanes)):
        run.lanes[index].fault = -1
        if 0 < golden_lanes <= index:
            push(run, index % golden_lanes, index)


@subroutine
def push(run: Pass, stack: int, index: int) -> None:
    run.free[stack, run.heights[stack]] = index
    run.heights[stack] += 1
    run.clock[0].free += 1


@subroutine
def is_pending(run: Pass, index: int) -> bool:
    """Until its last fault, a lane that has rejoined or repeats a state proves nothing."""
    return run.lanes[index].further < run.further.shape[1]


@compiled
def occupy(at: Map, run: Pass, index: int, fault_number: int) -> None:
    clock, lane, fault = run.clock[0], run.lanes[index], run.faults[fault_number]
    lane.fault, lane.input, lane.injected = fault_number, fault.input, clock.cycle
    lane.due, lane.memories = NEVER, ALL_MEMORIES
    lane.further, lane.held = run.further.shape[1], fault.lasting
    for column in range(run.further.shape[1]):
        lane.held |= run.further[fault_number, column].lasting
    run.outcomes[fault_number].end = RUNNING
    run.busy[index % at.plane_words] |= 1 << index // at.plane_words
    clock.busy += 1
    clock.lasting += lane.held
    clock.deadline = min(clock.deadline, run.deadlines[fault.input])


@subroutine
def release(buffer: np.ndarray, at: Map, run: Pass, index: int, end: int) -> None:
    """Records how a fault ended, and frees its lane."""
    clock, lane = run.clock[0], run.lanes[index]
    outcome = run.outcomes[lane.fault]
    outcome.end, outcome.alarmed = end, level(buffer, at, at.alarmed, index)
    outcome.reached = level(buffer, at, at.reached, index)
    outcome.changed |= level(buffer, at, at.forced, index) != 0
    outcome.cycles = run.ends[lane.input] if end == AS_GOLDEN else clock.cycle
    if end == HUNG:
        outcome.cycles = run.deadlines[lane.input]
    run.busy[index % at.plane_words] ^= 1 << index // at.plane_words
    clock.busy -= 1
    clock.lasting -= lane.held
    lane.fault, stack = -1, lane.input
    for place in range(clock.recent):
        if run.recent[place] == index:
            clock.recent -= 1
            run.recent[place] = run.recent[clock.recent]
            break
    if end == AS_GOLDEN:
        copy_planes(buffer, at, at.watchers, index, lane.input)
    elif end == DONE or not clock.golden:
        stack = len(run.heights) - 1
    elif run.retired[stack]:
        stack = 0
        copy_lane(buffer, at, index, stack, ALL_MEMORIES)
    else:
        # Left to itself, the lane would keep blocks awake and scatter the memories' addresses.
        copy_lane(buffer, at, index, lane.input, lane.memories)
    push(run, stack, index)


@subroutine
def release_all(buffer: np.ndarray, at: Map, run: Pass, word: int, chosen: int, end: int) -> None:
    """`chosen` has a bit for each lane in one word of a plane."""
    for shift in range(32 if chosen else 0):
        if chosen >> shift & 1:
            release(buffer, at, run, shift * at.plane_words + word, end)
