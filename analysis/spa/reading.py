"""What every method gives: bits, how sure it is of each, and where in the trace it saw them."""

from dataclasses import dataclass, field, replace

import numpy as np

#: No model of a trace is good enough to justify longer odds than e to this power.
MAX_LOG_ODDS = 30.0
#: With this much entropy for each bit, a reading of operations is as likely of noise as of the key.
_UNSOUND = 0.3


@dataclass(frozen=True)
class Reading:
    method: str
    #: The most significant first.
    bits: str = ""
    #: For each bit, the natural logarithm of the odds that it is right, if the method's model is.
    log_odds: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: For each bit, its first sample and its end. A bit that takes no time has both equal.
    spans: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    #: For each bit, the sample at which its addition starts. None if the method tells no operations apart.
    additions: np.ndarray | None = None
    #: Whether every bit takes the same operations, so that only the levels tell 0 from 1.
    regular: bool = False
    #: How the bits follow from what was seen, where the trace alone cannot settle that.
    assumption: str = ""
    #: What the method learned or decided on, for plots.
    evidence: dict[str, np.ndarray] = field(default_factory=dict)
    #: The chance that the model is right, so that what was seen is the key at all.
    belief: float = 1.0
    #: Whether the odds are of each bit's change from the one before. One mistake then turns all later bits.
    of_changes: bool = False

    @property
    def confidence(self) -> np.ndarray:
        """For each bit, the chance that it is right, given the `assumption`."""
        leads = np.tanh(self.log_odds / 2)
        return 0.5 + 0.5 * self.belief * (np.cumprod(leads) if self.of_changes else leads)

    @property
    def entropy(self) -> float:
        """What the model leaves unknown of the bits that were read, in bits."""
        right = 1 / (1 + np.exp(-self.log_odds))
        wrong = np.maximum(1 - right, 1e-300)
        return float(-(right * np.log2(right) + wrong * np.log2(wrong)).sum())

    def doubt_of_model(self, expected_bits: int) -> float:
        """The entropy, and one more for each bit that is missing or in excess."""
        return self.entropy + abs(len(self.bits) - expected_bits)

    def doubt(self, expected_bits: int) -> float:
        """The same, with all bits unknown if the model is wrong."""
        return self.doubt_of_model(expected_bits) + (1 - self.belief) * (len(self.bits) - self.entropy)

    def operations(self) -> list[np.ndarray]:
        """The spans of the doublings, and those of the additions. Neither if they are not told apart."""
        if self.additions is None:
            return []
        halves = np.c_[self.spans[:, 0], self.additions], np.c_[self.additions, self.spans[:, 1]]
        return [spans[spans[:, 0] < spans[:, 1]] for spans in halves]


def from_operations(
    method: str,
    adds: np.ndarray,
    log_odds: np.ndarray,
    spans: np.ndarray,
    additions: np.ndarray,
    evidence: dict[str, np.ndarray],
) -> Reading:
    """The reading of a double-and-add loop, whose first 1 takes no operation."""
    if not len(adds):
        return Reading(method, evidence=evidence)
    start = spans[0, 0]
    reading = Reading(
        method,
        "1" + as_text(adds),
        np.clip(np.r_[MAX_LOG_ODDS, log_odds], 0, MAX_LOG_ODDS),
        np.vstack([[start, start], spans]),
        np.r_[start, np.where(adds, additions, spans[:, 1])],
        evidence=evidence,
    )
    # Shapes that were learnt from noise leave most bits in doubt, and are sure of a few wrong ones.
    return replace(reading, belief=1 / (1 + (reading.entropy / len(reading.bits) / _UNSOUND) ** 3))


def from_the_right(reading: Reading) -> Reading:
    """The same operations, taken for those of a loop that starts at the least significant bit."""
    assert reading.additions is not None
    return replace(
        reading,
        bits=reading.bits[:0:-1],
        log_odds=reading.log_odds[:0:-1],
        spans=reading.spans[:0:-1],
        additions=reading.additions[:0:-1],
        assumption="the loop starts at the least significant bit",
    )


def as_text(bits: np.ndarray) -> str:
    return (np.asarray(bits, bool).view(np.uint8) + ord("0")).tobytes().decode()


def as_array(bits: str) -> np.ndarray:
    return np.frombuffer(bits.encode(), np.uint8) == ord("1")
