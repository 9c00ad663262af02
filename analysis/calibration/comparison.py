"""From counts and measured traces to a fitted model and its scores, or to the reason why there is none."""

from dataclasses import dataclass

import numpy as np

from sidelab.analysis.calibration import scoring
from sidelab.analysis.calibration.fitting import Fit, fit, fit_response, predict
from sidelab.analysis.calibration.parts import HISTORY, Split, number_executions, order_traces, overlap, split
from sidelab.analysis.calibration.scoring import Noise, correlate, data_part
from sidelab.analysis.calibration.timing import Sampling, find_timing

#: In both halves together: six for each of 16 weights and 64 taps in the one that is fitted.
MIN_CYCLES = 1000
#: Standard deviations by which simulation and measurement must agree.
MIN_AGREEMENT = 6
#: A response begins with its first tap of this share of the largest, at most so many cycles before that.
_ONSET, _EARLIEST = 0.2, 8
#: A report stores this many cycles of a curve without thinning them.
_OVERLAID = 1 << 13


class Mismatch(ValueError):
    """The traces are too short, or not of the executions that were simulated."""


@dataclass(frozen=True)
class Comparison:
    """The scores are of cycles that were not fitted."""

    sampling: Sampling
    #: The measured cycle in which the first simulated one begins to show.
    lag: int
    fit: Fit
    noise: Noise
    #: The level without any toggle.
    floor: float
    fitted_cycles: int
    scored_cycles: int
    period: int | None
    correlation: float
    #: With the model that the fit started from, at its own best lag.
    correlation_before: float
    #: These three are None unless rows repeat with other data.
    data_correlation: float | None
    ceiling: float | None
    data_ceiling: float | None
    #: (simulated or measured, cycle) at the start of what was scored, and of its data-dependent part.
    overlay: np.ndarray
    data_overlay: np.ndarray | None
    #: Each class's share of the charge.
    shares: np.ndarray

    @property
    def offset(self) -> float:
        """As `lag`, in samples."""
        return (self.lag + self.sampling.phase) * self.sampling.samples_per_cycle

    @property
    def sign(self) -> int:
        """-1 if more current gives lower samples."""
        return int(np.sign(self.fit.response[np.argmax(np.abs(self.fit.response))]))


def compare(
    counts: np.ndarray,
    traces: np.ndarray,
    weights: np.ndarray,
    response: np.ndarray,
    max_weight: int | None,
    samples_per_cycle: float | None = None,
) -> Comparison:
    """Fits a model to one half of `traces` (trace, sample), starting from `weights`, and scores the other.

    `counts` is (trace, class, `HISTORY` + cycle). Without a `max_weight`, the given model is scored on all
    samples, with only a gain and a constant fitted. Raises Mismatch.
    """
    numbers = number_executions(counts)
    distinct, (order, first_traces) = int(numbers.max()) + 1, order_traces(numbers)
    counts, traces = counts[order], traces[order]
    simulated, fits = predict(counts, weights, response), max_weight is not None
    charge = weights.astype(np.float32) @ counts[:, :, HISTORY:]
    if not np.ptp(charge):
        raise Mismatch("the design draws the same in every cycle, so there is nothing to fit")
    if (cycles := distinct * charge.shape[1]) < MIN_CYCLES:
        raise Mismatch(
            f"too few samples to fit and score: traces of the same inputs count once, which leaves "
            f"{cycles:,} cycles, and {MIN_CYCLES:,} are needed; measure with more different inputs"
        )
    searched, reference = slice(first_traces or None), charge if fits else simulated
    timing = find_timing(reference[searched], traces[searched], samples_per_cycle, first_traces > 0)
    measured, lag = timing.sampling.cycles(traces).astype(np.float32), timing.lag

    def split_at(lag: int) -> Split:
        rows = overlap(counts, measured, lag)
        if (shared := distinct * rows.measured.shape[1]) < MIN_CYCLES:
            raise Mismatch(
                f"where they agree best, the traces and the simulation share {shared:,} cycles, "
                f"and a fit needs {MIN_CYCLES:,}: they are too few, or not of this design"
            )
        return split(rows, weights, first_traces, fits)

    parts = split_at(lag)
    before = correlate(predict(parts.scored.counts, weights, response), parts.scored.measured)
    if max_weight is None:
        found = Fit(weights, response * _gain(parts, weights, response), np.full(len(weights), np.nan))
    else:
        taps = int(np.clip(parts.fitted.measured.shape[1] // 2, 2, HISTORY + 1))
        early, repeats = min(_EARLIEST, taps // 2), parts.repeats is not None
        sizes = np.abs(fit_response(split_at(lag - early).fitted, weights, taps, repeats))
        if shift := int(np.argmax(sizes >= _ONSET * sizes.max())) - early:
            parts = split_at(lag := lag + shift)
        found = fit(parts.fitted, weights, taps, max_weight, parts.repeats is not None)
    return _scored(parts, found, timing.sampling, lag, abs(before), fits)


def _gain(parts: Split, weights: np.ndarray, response: np.ndarray) -> float:
    simulated, measured = predict(parts.scored.counts, weights, response), parts.scored.measured
    return float(correlate(simulated, measured) * measured.std() / (simulated.std() or 1))


def _scored(parts: Split, found: Fit, sampling: Sampling, lag: int, before: float, fits: bool) -> Comparison:
    model, measured = (found.weights, found.response), parts.scored.measured
    simulated, fitted = predict(parts.scored.counts, *model), predict(parts.fitted.counts, *model)
    floor, correlation = float((parts.fitted.measured - fitted).mean()), correlate(simulated, measured)
    noise = scoring.estimate_noise(fitted, parts.fitted.measured, parts.repeats is not None)
    data_correlation = ceiling = data_ceiling = data_overlay = None
    if parts.repeats is None:
        # The traces share their mean, so they are one piece of evidence.
        if scoring.agreement(simulated.mean(axis=0)[None], measured.mean(axis=0)[None]) < MIN_AGREEMENT:
            raise Mismatch(
                f"these traces are not of this design and these inputs: at best their correlation with the "
                f"simulation is {correlation:.2f}, which chance explains"
            )
    else:
        ours, theirs = data_part(predict(parts.repeats.counts, *model)), data_part(parts.repeats.measured)
        data_correlation = correlate(ours, theirs)
        scores = (
            f"the correlation is {correlation:.2f}, and {data_correlation:.2f} for the data-dependent part"
        )
        numbers = number_executions(parts.repeats.counts)
        evidence = [data_part(scoring.average_repetitions(each, numbers)) for each in (ours, theirs)]
        if scoring.agreement(*evidence) < MIN_AGREEMENT:
            raise Mismatch(
                f"these traces are not of this design and these inputs, or too few for their noise: "
                f"{scores}, which chance explains"
            )
        if not scoring.agrees_throughout(*evidence):
            raise Mismatch(
                f"these traces follow the simulation in only a part of the operation, as with a wrong key or "
                f"another design: {scores}"
            )
        # No model passes the true ceiling, so a score is a bound on it too.
        ceiling = max(correlation, scoring.ceiling(measured.var(dtype=float), noise))
        data_ceiling = max(data_correlation, scoring.ceiling(theirs.var(axis=0, ddof=1).mean(), noise))
        data_overlay = np.array([each.ravel()[:_OVERLAID] for each in (ours, theirs)])
    charges = found.weights * parts.scored.counts[:, :, HISTORY:].sum(axis=(0, 2), dtype=float)
    return Comparison(
        sampling=sampling,
        lag=lag,
        fit=found,
        noise=noise,
        floor=floor,
        fitted_cycles=parts.fitted.measured.size if fits else 0,
        scored_cycles=measured.size,
        period=parts.period,
        correlation=correlation,
        correlation_before=before,
        data_correlation=data_correlation,
        ceiling=ceiling,
        data_ceiling=data_ceiling,
        overlay=np.array([simulated[0] + floor, measured[0]])[:, :_OVERLAID],
        data_overlay=data_overlay,
        shares=charges / charges.sum(),
    )
