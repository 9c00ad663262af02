"""How many traces an attack needed, found by ranking its subkeys again on the first traces alone."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from sidelab.analysis.distinguishers.base import Distinguisher
from sidelab.analysis.key_rank import checkpoints, traces_to_disclosure


def find_disclosure(distinguisher: Distinguisher, right: Mapping[int, int], floor: int = 0) -> int:
    """The checkpoint from which these subkeys keep their right hypotheses first, or else all the traces.

    Only the slowest subkey matters, so each is ranked only between the answer so far and the count at which
    it has settled. A stage that builds on earlier ones is judged with those right, as they are by then.
    """
    grid = checkpoints(distinguisher.count)
    answer = max(floor, grid[0])
    if any(distinguisher.rankings[index].best != hypothesis for index, hypothesis in right.items()):
        return distinguisher.count
    settled = {index: distinguisher.settled_by(distinguisher.rankings[index]) for index in right}
    # Subkeys that share their samples share a pass over the traces.
    for _, together in groupby(sorted(right), lambda index: distinguisher.subkeys[index].leaks[0].cycles):
        unsettled = [index for index in together if settled[index] > answer]
        if unsettled and answer < distinguisher.count:
            last = max(settled[index] for index in unsettled)
            hypotheses = {index: right[index] for index in unsettled}
            counts = [count for count in grid if answer <= count <= last] or [answer]
            found = _first_success(distinguisher, hypotheses, counts)
            answer = (
                found or _first_success(distinguisher, hypotheses, grid[grid.index(counts[-1]) :]) or grid[-1]
            )
    return answer


def _first_success(
    distinguisher: Distinguisher, right: Mapping[int, int], counts: Sequence[int]
) -> int | None:
    scores = distinguisher.scores([distinguisher.subkeys[index] for index in right], counts)
    ahead = [leads(each, hypothesis) > 0 for each, hypothesis in zip(scores, right.values(), strict=True)]
    return traces_to_disclosure(counts, np.all(ahead, axis=0))


def leads(scores: np.ndarray, hypothesis: int) -> np.ndarray:
    """By how much the hypothesis beats the best of the others, along the last axis."""
    return scores[..., hypothesis] - np.delete(scores, hypothesis, axis=-1).max(axis=-1)
