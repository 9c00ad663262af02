"""What can spoil one attempt at a trace."""

from enum import StrEnum


class Incident(StrEnum):
    MISSED_TRIGGER = "missed trigger"
    EXTRA_TRIGGER = "extra trigger"
    SHORT_READ = "short read"
    CLIPPING = "clipping"
    FIFO_ERROR = "FIFO error"
    CORRUPT_FRAME = "corrupt frame"
    NO_ANSWER = "hung target"
    WRONG_OUTPUT = "wrong output"
    UNEQUAL_REPEATS = "unequal repeats"

    @property
    def remedy(self) -> str:
        return _REMEDIES[self]


_REMEDIES = {
    Incident.MISSED_TRIGGER: (
        "Check that the target raises its trigger pin for the operation (in NewAE's firmware, by "
        "trigger_high), and that this pin reaches the scope's IO4"
    ),
    Incident.EXTRA_TRIGGER: "Have the target raise its trigger once for each operation",
    Incident.SHORT_READ: "Connect the scope without a USB hub, or lower `clock=`",
    Incident.CLIPPING: "Start a new run with a lower `gain=`",
    Incident.FIFO_ERROR: "Lower `clock=` or `samples_per_cycle=`, or narrow `window=`",
    Incident.CORRUPT_FRAME: "Check the 20-pin cable, and that the target runs at `clock=`",
    Incident.NO_ANSWER: (
        "Check the target's power and clock, which `sidelab doctor` tests, and a description's max_cycles"
    ),
    Incident.WRONG_OUTPUT: "Lower `clock=`, and check the target's supply and its bitstream",
    Incident.UNEQUAL_REPEATS: "Stitching needs executions that repeat exactly; narrow `window=`",
}


class AttemptError(Exception):
    """One attempt failed, and another may succeed."""

    def __init__(self, incident: Incident, detail: str = "") -> None:
        super().__init__(f"{incident} ({detail})" if detail else incident)
        self.incident = incident


def corrupt_frame(detail: str) -> AttemptError:
    return AttemptError(Incident.CORRUPT_FRAME, detail)
