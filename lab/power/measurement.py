"""The simulated measurement chain: supply filter, jitter and trigger delay, noise, and the ADC."""

import math
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
from numba import njit

from sidelab._jit import compiled
from sidelab.lab.errors import UsageError
from sidelab.lab.power.model import DEFAULT_POWER, PowerModel, as_power_model

DEFAULT_NOISE_MA = 0.5
MAX_DELAY_CYCLES = 10_000
#: The sampling clock's error drifts to a new random value over this many cycles.
_WANDER_CYCLES = 64
_QUANTILES = 4096
_ADC_MAX = 32767
#: In steps of the ADC. With this much noise, rounding shifts a mean by less than 0.0001 steps.
_DITHER = 0.7
#: With so many steps for a weight of 1, rounding is too small for a test to see.
_FINE_STEPS = 64


@dataclass(frozen=True)
class Chain:
    """The simulated bench's settings."""

    #: The standard deviation of each sample, in mA. By default the model's, or else a whole chip's.
    noise: float | None = None
    #: The sampling clock drifts by up to this many cycles within a trace.
    jitter: float = 0.0
    #: Each trace is late by up to this many cycles.
    trigger_delay: float = 0.0
    power: PowerModel = DEFAULT_POWER

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", as_power_model(self.power))
        if not 0 <= self.noise_ma < math.inf:
            raise UsageError(f"the noise must be 0 mA or more, not {self.noise_ma}")
        for name, cycles in (("jitter", self.jitter), ("trigger delay", self.trigger_delay)):
            if not 0 <= cycles <= MAX_DELAY_CYCLES:
                raise UsageError(
                    f"the {name} must be between 0 and {MAX_DELAY_CYCLES:,} cycles, not {float(cycles)}"
                )

    @property
    def noise_ma(self) -> float:
        return next(each for each in (self.noise, self.power.noise, DEFAULT_NOISE_MA) if each is not None)

    @property
    def memory(self) -> int:
        """How many earlier cycles a sample can depend on."""
        return len(self.power.supply_response) + math.ceil(self.jitter + self.trigger_delay)

    def step_ma(self, peak_ma: float) -> float:
        """The ADC's step: the finest power of two with which nothing clips, even if every net toggles."""
        most = peak_ma * self.power.largest_gain + 8 * self.noise_ma
        return 2.0 ** math.ceil(math.log2(max(most, self.power.ma_per_weight) / _ADC_MAX))

    def least_noise(self, step_ma: float, is_own: bool) -> float:
        """Rounding a few toggles turns their variance into a mean, and so sound masking into a leak."""
        lightest = self.power.ma_per_weight * max(map(abs, self.power.supply_response))
        is_coarse = _FINE_STEPS * step_ma > lightest
        if self.power == DEFAULT_POWER:
            # Gates and registers weigh several steps until then. An unmasked SoC needs none.
            is_coarse = is_own and step_ma > self.power.ma_per_weight
        return _DITHER * step_ma * is_coarse


class Probe:
    """Measures a batch's lanes, one block of cycles after another."""

    def __init__(
        self, chain: Chain, step_ma: float, seeds: np.ndarray, block_cycles: int, is_own: bool = False
    ) -> None:
        self.chain, self.seeds = chain, seeds
        taps = np.array(chain.power.supply_response) * chain.power.ma_per_weight / step_ma
        # A tuple's length is compiled in, so the filter's loop is unrolled.
        self.taps = tuple(taps.astype(np.float32))
        noise = max(chain.noise_ma, chain.least_noise(step_ma, is_own))
        self.quantiles = (_quarter_normals() * noise / step_ma).astype(np.float32)
        colour = np.array(chain.power.noise_response if chain.noise_ma else [1.0])
        self.colour = (colour / np.linalg.norm(colour)).astype(np.float32)
        # One row for each lane: its earlier cycles, then the block.
        self.toggles = np.zeros((len(seeds), chain.memory + block_cycles), np.float32)
        self.cycles = 0

    def feed(self, counts: np.ndarray) -> None:
        """Takes the next block's weighted toggles, (cycle, lane)."""
        _append(self.toggles, self.chain.memory, self.cycles, counts)
        self.cycles = len(counts)

    def sample(self, spans: np.ndarray, samples: np.ndarray, first_position: int) -> None:
        """Digitizes spans of the block.

        A span is (lane, first cycle, end cycle, position in the trace, cycles since the trigger).
        """
        drift = float(self.chain.jitter), float(self.chain.trigger_delay)
        settings = self.chain.memory, self.taps, self.quantiles, self.colour, self.seeds, *drift
        _sample(self.toggles, *settings, spans, samples, first_position)


@cache
def _quarter_normals() -> np.ndarray:
    """Quantiles of which four add up to a unit normal, with tails past seven standard deviations."""
    values = np.array([NormalDist().inv_cdf((index + 0.5) / _QUANTILES) for index in range(_QUANTILES)])
    return values / values.std() / 2


@compiled()
def _append(toggles: np.ndarray, memory: int, filled: int, counts: np.ndarray) -> None:
    lanes = len(toggles)
    for lane in range(lanes):
        for cycle in range(memory):
            toggles[lane, cycle] = toggles[lane, filled + cycle]
    # In tiles, since rows of both arrays are whole pages apart.
    for first in range(0, len(counts), 8):
        tile = counts[first : first + 8]
        for lane in range(lanes):
            row = toggles[lane, memory + first :]
            for cycle in range(len(tile)):
                row[cycle] = np.int32(tile[cycle, lane])


@njit(inline="always")
def _hash(seed: np.uint64, counter: int) -> np.uint64:
    """SplitMix64's output at `counter`, so that any sample's noise can be drawn without those before it."""
    x = seed + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


@njit(inline="always")
def _uniform(seed: np.uint64, counter: int) -> float:
    return float(_hash(~seed, counter) >> np.uint64(11)) / 2.0**53


@njit(inline="always")
def _with_noise(level: np.float32, quantiles: np.ndarray, seed: np.uint64, counter: int) -> np.float32:
    bits = _hash(seed, counter)
    for shift in range(0, 64, 16):
        level += quantiles[bits >> np.uint64(shift) & np.uint64(_QUANTILES - 1)]
    return level


@njit(inline="always")
def _filtered(row: np.ndarray, taps: tuple[np.float32, ...], oldest: np.uint64) -> np.float32:
    total = np.float32(0)
    for tap in range(len(taps)):
        total += taps[len(taps) - 1 - tap] * row[oldest + np.uint64(tap)]
    return total


@compiled()
def _sample(
    toggles: np.ndarray,
    memory: int,
    taps: tuple[np.float32, ...],
    quantiles: np.ndarray,
    colour: np.ndarray,
    seeds: np.ndarray,
    jitter: float,
    trigger_delay: float,
    spans: np.ndarray,
    samples: np.ndarray,
    first_position: int,
) -> None:
    levels = np.empty(toggles.shape[1], np.float32)
    white = np.empty(toggles.shape[1] + len(colour), np.float32)
    for span in range(len(spans)):
        lane, first, end, position, elapsed = spans[span]
        row, seed, out = toggles[lane], seeds[lane], samples[lane, position - first_position :]
        oldest = memory + first - len(taps) + 1
        if jitter == 0 and trigger_delay == 0:
            for i in range(end - first):
                levels[i] = _filtered(row, taps, np.uint64(oldest + i))
        else:
            for i in range(end - first):
                knot, past = divmod(elapsed + i, _WANDER_CYCLES)
                before, after = _uniform(seed, knot + 1), _uniform(seed, knot + 2)
                delay = trigger_delay * _uniform(seed, 0) + jitter * (
                    before + (after - before) * past / _WANDER_CYCLES
                )
                newer = _filtered(row, taps, np.uint64(oldest + i - int(delay)))
                older = _filtered(row, taps, np.uint64(oldest + i - int(delay) - 1))
                levels[i] = newer + (older - newer) * (delay - int(delay))
        if len(colour) == 1:
            for i in range(end - first):
                out[i] = np.int16(np.rint(_with_noise(levels[i], quantiles, seed, elapsed + i)))
            continue
        for i in range(end - first + len(colour) - 1):
            white[i] = _with_noise(np.float32(0), quantiles, seed, elapsed + i)
        for tap in range(len(colour)):
            share, shifted = colour[tap], white[tap:]
            for i in range(end - first):
                levels[i] += share * shifted[i]
        for i in range(end - first):
            out[i] = np.int16(np.rint(levels[i]))
