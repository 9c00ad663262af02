"""Gives every cell whole time steps of delay and a whole weight, from Liberty and SDF or as one unit."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from sidelab.lab.errors import SidelabError
from sidelab.lab.timing.mapping import map_to_library
from sidelab.lab.timing.sdf import Annotations
from sidelab.lab.timing.structure import CLOCKED, Cell, Logic, Structure
from sidelab.lab.verilog.liberty_timing import Delay, Technology

MAX_STEPS = 1_000_000
#: Unless a resolution is given, the median delay is at least so many time steps.
_STEPS_PER_GATE = 4
#: Weights keep so many bits, so that cells share few counters.
_WEIGHT_BITS, _MEDIAN_WEIGHT, _MAX_WEIGHT = 4, 32, 1 << 14


class TimedCell(NamedTuple):
    """Each input is `lags` late, whatever its pulses. The output then has an inertial delay."""

    logic: Logic
    inputs: tuple[int, ...]
    lags: tuple[int, ...]
    rise: int
    fall: int
    #: The first and last step in which the output can change.
    earliest: int
    latest: int
    weight: int
    #: As in `Cell`.
    net: int | None


@dataclass(frozen=True)
class Timing:
    """A design's cells with their delays, in time steps from the clock's edge."""

    #: As in `Structure`. Each cell comes after those that feed it.
    sources: dict[int, int]
    signals: dict[int, int]
    cells: dict[int, TimedCell]
    #: By a flip-flop's output net: the signal that it loads, and how long before the edge that must come.
    loaded: dict[int, tuple[int, int]]
    #: A time step, and the charge of one unit of weight. None where all gates count as one unit.
    step_ps: float | None
    weight_fc: float | None

    @property
    def steps(self) -> int:
        """Those of a cycle, from 0 to the last in which anything can change."""
        return max((cell.latest for cell in self.cells.values()), default=0) + 1

    def static_arrivals(self) -> dict[int, int]:
        """By a flip-flop's output net, the shortest cycle in which it loads rightly whatever the data."""
        return {
            q: self.cells[signal].latest + setup if signal in self.cells else 0
            for q, (signal, setup) in self.loaded.items()
        }

    def sample_of_step(self, samples: int) -> np.ndarray:
        return np.arange(self.steps) * samples // self.steps


class _Physical(NamedTuple):
    """In picoseconds and femtocoulombs, or in units."""

    lags: tuple[float, ...]
    delay: Delay
    charge: float


def time_structure(
    structure: Structure, technology: Technology | None, sdf: Annotations | None, resolution: float | None
) -> Timing:
    if sdf and not structure.instances:
        raise SidelabError(
            f"{sdf.name} gives the delays of a gate netlist, but the design has no library cell"
        )
    stored_in = map_to_library(structure, technology) if technology else ""
    order, library = structure.order(), _LibraryDelays(structure, technology, sdf)
    known = {signal: library.of(signal) for signal in order if structure.cells[signal].kind}
    setups = {q: library.setup(structure.storing.get(q), stored_in) for q in structure.loaded}
    has_times, has_charges = library.has_times, library.has_charges
    # Memories, and gates for which the library has no delays, take those of the median cell.
    typical = median([fmean(each.delay) for each in known.values() if any(each.delay)] or [1.0])
    charge = median([each.charge for each in known.values() if each.charge] or [1.0])
    step = (resolution or _choose_step(typical, list(known.values()), setups)) if has_times else 1.0
    unit = charge / _MEDIAN_WEIGHT if has_charges else 1.0

    cells: dict[int, TimedCell] = {}
    for signal in order:
        cell, own = structure.cells[signal], typical if structure.cells[signal].delayed else 0.0
        lags, delay, drawn = known.get(signal) or ((0.0,) * len(cell.inputs), Delay(own, own), charge)
        rise, fall = (max(1, round(time / step)) if any(delay) else 0 for time in delay)
        waited = max((cells[each].latest for each in cell.after if each in cells), default=0)
        steps = tuple(waited + round((lag + cell.access * typical) / step) for lag in lags)
        spans = [
            (cells[each].earliest + lag, cells[each].latest + lag) if each in cells else (lag, lag)
            for each, lag in zip(cell.inputs, steps, strict=True)
        ] or [(0, 0)]
        earliest = min(first for first, _ in spans) + min(rise, fall)
        latest = max(last for _, last in spans) + max(rise, fall)
        if latest > MAX_STEPS:
            raise SidelabError(
                f"a path passes the limit of {MAX_STEPS:,} time steps; choose a coarser `resolution=`"
            )
        weight = 0 if cell.net is None else _whole_weight(drawn / unit)
        cells[signal] = TimedCell(
            cell.logic, cell.inputs, steps, rise, fall, earliest, latest, weight, cell.net
        )
    loaded = {q: (signal, max(0, round(setups[q] / step))) for q, signal in structure.loaded.items()}
    units = step if has_times else None, unit if has_charges else None
    return Timing(structure.sources, structure.signals, cells, loaded, *units)


def _choose_step(typical: float, cells: list[_Physical], setups: dict[int, float]) -> float:
    """Delays that are all multiples of a step that is not much finer stay exact."""
    decade = 10.0 ** math.floor(math.log10(typical / _STEPS_PER_GATE))
    step = max(
        n * decade for n in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8) if n * decade <= typical / _STEPS_PER_GATE * 1.001
    )
    times = {*setups.values(), *(time for cell in cells for time in (*cell.lags, *cell.delay))}
    common = math.gcd(*(round(1000 * time) for time in times)) / 1000
    return common if 4 * common >= step else step


def _whole_weight(weight: float) -> int:
    """Never zero, since the net could then leak unseen."""
    grain = 1 << max(0, int(weight).bit_length() - _WEIGHT_BITS)
    return min(max(1, round(weight / grain) * grain), _MAX_WEIGHT)


class _LibraryDelays:
    """Asked for each cell after those that feed it, since an input's slope bears on the delay."""

    def __init__(self, structure: Structure, technology: Technology | None, sdf: Annotations | None) -> None:
        self.structure, self.sdf = structure, sdf
        self.technology = technology if technology and technology.has_delays else None
        self.has_times, self.has_charges = bool(self.technology or sdf), bool(self.technology)
        self.slopes, self.loads = defaultdict[int, float](float), defaultdict[int, float](float)
        if not self.technology:
            return
        pins = [(kind, *pin) for kind, inputs in structure.instances.values() for pin in inputs.items()]
        mapped = (cell for cell in structure.cells.values() if cell.kind and not cell.instance)
        pins += [(cell.kind, *pin) for cell in mapped for pin in zip(cell.pins, cell.inputs, strict=True)]
        if loaded := [signal for q, signal in structure.loaded.items() if q not in structure.storing]:
            flip_flop = self.technology.flip_flop()
            pins += [(flip_flop.name, flip_flop.data, signal) for signal in loaded]
        for kind, pin, signal in pins:
            self.loads[signal] += self.technology.cell(kind).capacitances.get(pin, 0.0)
        for signal, fanout in Counter(signal for *_, signal in pins).items():
            self.loads[signal] += self.technology.wire_load(fanout)

    def of(self, signal: int) -> _Physical:
        cell = self.structure.cells[signal]
        arcs, charge = self._from_liberty(signal, cell)
        wires = [0.0] * len(cell.pins)
        if self.sdf and cell.instance and cell.pins:
            arcs, wires = self.sdf.annotate(cell.instance, cell.kind, cell.output, cell.pins, arcs)
        if CLOCKED in cell.pins:
            arcs = [arcs[cell.pins.index(CLOCKED)]] * len(arcs)
        if not (given := [arc for arc in arcs if arc]):
            if cell.pins and self.has_times:
                where = f" (instance {cell.instance})" if cell.instance else ""
                raise SidelabError(f"no file gives a delay to the pin {cell.output} of {cell.kind}{where}")
            given = [Delay(1.0, 1.0) if cell.pins else Delay(0.0, 0.0)]
        # The quickest pin gives the output's delay, and the others are late by the difference.
        least, skew = min(map(fmean, given)), fmean(rise - fall for rise, fall in given) / 2
        skew = max(-least, min(skew, least))
        lags = tuple(
            wire + (fmean(arc) - least if arc else 0.0) for wire, arc in zip(wires, arcs, strict=True)
        )
        return _Physical(lags, Delay(least + skew, least - skew), charge)

    def _from_liberty(self, signal: int, cell: Cell) -> tuple[list[Delay | None], float]:
        if not self.technology:
            return [None] * len(cell.pins), 1.0
        kind, load = self.technology.cell(cell.kind), self.loads[signal]
        paths = [
            kind.path(pin, cell.output, self.slopes[each], load)
            for pin, each in zip(cell.pins, cell.inputs, strict=True)
        ]
        self.slopes[signal] = max((path.slope for path in paths if path), default=0.0)
        inside = fmean([path.energy for path in paths if path] or [0.0])
        return [path and path.delay for path in paths], load * kind.volts / 2 + inside / kind.volts

    def setup(self, instance: str | None, mapped_to: str) -> float:
        kind = self.structure.instances[instance][0] if instance else mapped_to
        setup = self.technology.cell(kind).setup if self.technology and kind else 0.0
        return self.sdf.setup(instance, kind, setup) if self.sdf and instance else setup
