"""The method `template`: learns from traces whose bits are known, and reads another with what it learned."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sidelab.analysis.spa.iterations import find_iterations
from sidelab.analysis.spa.loop import Loop
from sidelab.analysis.spa.pattern import read_pattern
from sidelab.analysis.spa.reading import MAX_LOG_ODDS, Reading, as_array, as_text
from sidelab.analysis.spa.scoring import edit_distance
from sidelab.analysis.spa.signals import checked, rows
from sidelab.analysis.spa.words import Parse
from sidelab.analysis.templates import TemplateBuilder

METHOD = "template"
_POINTS = 96
_MAX_SHIFT = 3
#: Leaks within this share of the strongest differ from it by noise.
_AS_GOOD = 0.9
#: A class is a bit and the one before it, since registers and addresses leak their changes.
_CLASSES = 4


class OperationTemplates:
    """For double-and-add: the shapes from the first profiling trace that is read right, or else the best."""

    def __init__(self, traces: Sequence[np.ndarray], bits: Sequence[str]) -> None:
        self.example, fewest = None, np.inf
        for trace, known in zip(traces[:8], bits, strict=False):
            density = known.count("1") / len(known) if "11" not in known else 0.5
            reading = read_pattern(trace, len(known), density)[0]
            errors = edit_distance(reading.bits, known) / len(known)
            if errors < min(fewest, 0.15):
                self.example, fewest = reading, errors
            if fewest < 0.03:
                break

    def read(self, trace: np.ndarray, loop: Loop) -> list[Reading]:
        if not self.example:
            return [Reading(METHOD)]
        return [replace(read_pattern(trace, loop.bits, example=self.example)[0], method=METHOD)]


class IterationTemplates:
    """For a regular loop, which keeps the same time in every trace: Gaussian templates of one iteration."""

    def __init__(
        self, traces: Sequence[np.ndarray], bits: Sequence[str], segments: int | None = None
    ) -> None:
        samples, count = min(map(len, traces)), min(map(len, bits))
        mean = checked(sum((trace[:samples] for trace in traces), np.zeros(samples)) / len(traces))
        found = find_iterations(mean, count, segments)
        self.templates = None
        if found is None:
            return
        known = np.array([as_array(text[:count]) for text in bits]).astype(int)
        classes = known + 2 * np.pad(known, ((0, 0), (1, 0)))[:, :-1]
        self.width = int(found.lengths[0])
        shifts = range(min(0, len(found) - count) - _MAX_SHIFT, max(0, len(found) - count) + _MAX_SHIFT + 1)
        placings = [self._placed(found, shift, count) for shift in shifts]
        self.starts = self._choose_starts(traces[:8], classes, placings, samples)
        inside = self._inside(self.starts, samples)
        leak = self._leak(traces, classes, self.starts)
        self.points = np.sort(np.argsort(-leak)[: max(1, min(_POINTS, classes.size // 32))])
        builder = TemplateBuilder(_CLASSES, len(self.points))
        for trace, labels in zip(traces, classes, strict=True):
            builder.update(trace[self.starts[inside, None] + self.points], labels[inside])
        self.templates = builder.templates(_CLASSES - 1)

    def _choose_starts(
        self, traces: Sequence[np.ndarray], classes: np.ndarray, placings: list[np.ndarray], samples: int
    ) -> np.ndarray:
        """A class holds two bits, so a placing one iteration off can fit as well. It loses a bit, though."""
        leaks = np.array([self._leak(traces, classes, starts).max() for starts in placings])
        fitting = np.flatnonzero(leaks >= _AS_GOOD * leaks.max())
        return placings[max(fitting, key=lambda at: (self._inside(placings[at], samples).sum(), leaks[at]))]

    def _placed(self, found: Parse, shift: int, count: int) -> np.ndarray:
        """The start of each bit's iteration, if bit 0 is in the found iteration number `shift`."""
        wanted = np.arange(count) + shift
        nearest = wanted.clip(0, len(found) - 1)
        return found.starts[nearest] + (wanted - nearest) * self.width

    def _inside(self, starts: np.ndarray, samples: int) -> np.ndarray:
        return (starts >= 0) & (starts + self.width <= samples)

    def _leak(self, traces: Sequence[np.ndarray], classes: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """For each sample of an iteration, the share of its variance that the classes explain."""
        sums, counts, squares = np.zeros((_CLASSES, self.width)), np.zeros(_CLASSES), np.zeros(self.width)
        for trace, labels in zip(traces, classes, strict=False):
            inside = self._inside(starts, len(trace))
            iterations = rows(trace, starts[inside], self.width)
            iterations -= iterations.mean(axis=0)
            members = np.eye(_CLASSES)[labels[inside]]
            sums += members.T @ iterations
            counts += members.sum(axis=0)
            squares += np.square(iterations).sum(axis=0)
        return (np.square(sums) / counts.clip(1)[:, None]).sum(axis=0) / squares.clip(1e-300)

    def read(self, trace: np.ndarray, loop: Loop) -> list[Reading]:
        if self.templates is None:
            return [Reading(METHOD)]
        trace = checked(trace)
        inside = self._inside(self.starts, len(trace))
        likelihoods = np.zeros((len(self.starts), _CLASSES))
        likelihoods[inside] = self.templates.log_likelihoods(trace[self.starts[inside, None] + self.points])
        likelihoods -= likelihoods.max(axis=1, keepdims=True)
        # The first iterations work on unusual values, so no single one may rule a class out.
        log_odds = _chained(likelihoods.clip(-MAX_LOG_ODDS / 2).reshape(-1, 2, 2))
        spans = np.c_[self.starts, self.starts + self.width].clip(0, len(trace))
        odds = np.abs(log_odds).clip(0, MAX_LOG_ODDS)
        odds[:2] = np.minimum(odds[:2], 2)
        return [Reading(METHOD, as_text(log_odds > 0), odds, spans, None, True, "", {"scores": log_odds})]


def _chained(likelihoods: np.ndarray) -> np.ndarray:
    """Each bit's log-odds, from log-likelihoods by (iteration, bit before, bit). A 0 precedes the first."""
    count = len(likelihoods)
    forward, backward = np.zeros((count + 1, 2)), np.zeros((count + 1, 2))
    forward[0, 1] = -MAX_LOG_ODDS
    for index in range(count):
        forward[index + 1] = np.logaddexp.reduce(forward[index][:, None] + likelihoods[index], axis=0)
        back = count - 1 - index
        backward[back] = np.logaddexp.reduce(likelihoods[back] + backward[back + 1], axis=1)
    return np.diff(forward + backward, axis=1)[1:, 0]
