"""Reads the delays of a gate netlist from a Standard Delay Format file (IEEE 1497)."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NoReturn

from sidelab.lab.errors import SidelabError
from sidelab.lab.timing.structure import CLOCKED
from sidelab.lab.verilog.liberty_timing import PICOSECONDS, Delay, read_quantity

_TOKEN = re.compile(r'/\*.*?\*/|//[^\n]*|("(?:[^"\\\n]|\\.)*+"|[()]|(?:\\.|[^\s()"\\])++|\S)', re.DOTALL)
_MAX_DEPTH = 64
_EDGES = ("POSEDGE", "NEGEDGE", "01", "10", "0Z", "Z1", "1Z", "Z0")
_IN_A_CELL = ("CELLTYPE", "INSTANCE", "DELAY", "TIMINGCHECK", "TIMINGENV", "LABEL")


class _Entry(list[Any]):
    """What is between two brackets: words and further entries."""

    position = 0

    @property
    def keyword(self) -> str:
        return self[0].upper() if self and isinstance(self[0], str) else ""

    def entries(self, *keywords: str) -> list["_Entry"]:
        inner = (each for each in self if isinstance(each, _Entry))
        return [each for each in inner if not keywords or each.keyword in keywords]

    def text(self, keyword: str) -> str:
        words = (word for each in self.entries(keyword) for word in each[1:] if isinstance(word, str))
        return "".join(words).strip('"')


@dataclass
class _Instance:
    kind: str = ""
    #: By (input, output, whether an edge is named): each rise and fall given, and whether it is an increment.
    paths: dict[tuple[str, str, bool], list[tuple[float | None, float | None, bool]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    wires: dict[str, float] = field(default_factory=dict)
    setups: dict[str, float] = field(default_factory=dict)


def _plain(name: str) -> str:
    """Tools differ in what they escape, and in whether they keep the hierarchy."""
    return name.replace("\\", "").replace("/", ".")


class Annotations:
    def __init__(self, name: str, text: str) -> None:
        self.name, self._text, self._scale = name, text, 1000.0
        self._instances = defaultdict[str, _Instance](_Instance)
        for entry in self._read_entries():
            if entry.keyword == "TIMESCALE":
                words = "".join(map(str, entry[1:]))
                self._scale = read_quantity(words, PICOSECONDS) or self._fail(
                    entry, f"{words!r:.40} is no time"
                )
            elif entry.keyword == "CELL":
                self._read_cell(entry)

    def _fail(self, entry: _Entry, problem: str) -> NoReturn:
        line = self._text.count("\n", 0, entry.position) + 1
        raise SidelabError(f"{self.name}:{line}: {problem}")

    def _read_entries(self) -> Iterator[_Entry]:
        """Those of the DELAYFILE, one at a time."""
        tokens = (token for token in _TOKEN.finditer(self._text) if token[1])
        if [token[1].upper() for _, token in zip(range(2), tokens, strict=False)] != ["(", "DELAYFILE"]:
            raise SidelabError(
                f"{self.name} does not begin with (DELAYFILE, so it is no SDF in ASCII or UTF-8"
            )
        open_entries = [entry := _Entry()]
        for token in tokens:
            if token[1] == "(" or not open_entries:
                (entry := _Entry()).position = token.start()
                if not open_entries:
                    self._fail(entry, "text follows the end of the DELAYFILE; is there a ) too many?")
                if len(open_entries) > _MAX_DEPTH:
                    self._fail(entry, "brackets are nested too deep")
                open_entries.append(entry)
            elif token[1] != ")":
                open_entries[-1].append(token[1])
            elif len(open_entries) > 2:
                open_entries[-2].append(open_entries.pop())
            elif (closed := open_entries.pop()) and open_entries:
                yield closed
        if open_entries:
            self._fail(open_entries[:2][-1], "the file ends inside this entry; is it cut short?")

    def _read_cell(self, cell: _Entry) -> None:
        if stray := [entry for entry in cell.entries() if entry.keyword not in _IN_A_CELL]:
            self._fail(stray[0], f"a CELL holds no {stray[0].keyword!r:.40}; is a ) missing?")
        if not (kind := cell.text("CELLTYPE")) or not cell.entries("INSTANCE"):
            self._fail(cell, "a CELL needs a CELLTYPE and an INSTANCE")
        name = _plain(cell.text("INSTANCE"))
        own = self._instances[f"*{kind}" if name == "*" else name]
        own.kind = kind
        for group in (group for delay in cell.entries("DELAY") for group in delay.entries()):
            if group.keyword in ("ABSOLUTE", "INCREMENT"):
                for entry in group.entries():
                    self._read_delay(entry, name, own, group.keyword == "INCREMENT")
            elif not group.keyword.startswith("PATHPULSE"):
                self._fail(group, f"expected ABSOLUTE or INCREMENT, not {group.keyword!r:.40}")
        for checks in cell.entries("TIMINGCHECK"):
            for check in checks.entries("SETUP", "SETUPHOLD"):
                if len(check) < 4:
                    self._fail(check, f"{check.keyword} needs two pins and a time")
                if (time := self._time(check, check[3])) is not None:
                    pin = self._pin(check, check[1])
                    own.setups[pin] = max(time, own.setups.get(pin, time))

    def _read_delay(self, entry: _Entry, scope: str, own: _Instance, adds: bool) -> None:
        if entry.keyword in ("COND", "CONDELSE") and entry.entries("IOPATH"):
            entry = entry.entries("IOPATH")[0]
        if (count := {"IOPATH": 2, "INTERCONNECT": 2, "PORT": 1}.get(entry.keyword)) is None:
            self._fail(entry, f"expected IOPATH, INTERCONNECT or PORT, not {entry.keyword!r:.40}")
        values = [each for each in entry[count + 1 :] if getattr(each, "keyword", "") != "RETAIN"]
        if not values:
            self._fail(entry, f"{entry.keyword} lacks a pin or its delay")
        times = [self._time(entry, value) for value in values]
        rise, fall, pins = times[0], times[:2][-1], [self._pin(entry, each) for each in entry[1 : count + 1]]
        if entry.keyword == "IOPATH":
            own.paths[pins[0], pins[1], isinstance(entry[1], _Entry)].append((rise, fall, adds))
        elif given := [time for time in (rise, fall) if time is not None]:
            path, _, pin = pins[-1].rpartition(".")
            wires = (self._instances[".".join(filter(None, (scope, path)))] if path else own).wires
            wires[pin] = max(0.0, fmean(given) + (wires.get(pin, 0.0) if adds else 0.0))

    def _pin(self, entry: _Entry, port: Any) -> str:
        while isinstance(port, _Entry):
            if port.keyword not in (*_EDGES, "COND") or len(port) < 2:
                self._fail(entry, f"{entry.keyword} lacks a pin")
            port = port[-1]
        return _plain(port)

    def _time(self, entry: _Entry, value: Any) -> float | None:
        """Of min:typ:max the typical one, or else the greatest. Limits for pulses may follow it."""
        if isinstance(value, _Entry) and value.entries():
            value = value.entries()[0]
        text = "".join(map(str, value))
        try:
            times = [float(part) * self._scale if part else None for part in text.split(":")]
        except ValueError:
            times = []
        given = [time for time in times if time is not None]
        if isinstance(value, str) or len(times) not in (1, 3) or not all(map(math.isfinite, given)):
            self._fail(entry, f"expected a delay such as (0.1) or (0.1:0.2:0.3), not {text!r:.40}")
        return times[1] if times[1:] and times[1] is not None else max(given, default=None)

    def _find(self, instance: str, kind: str) -> tuple[_Instance, _Instance]:
        """What is said of this instance, and of the cells of its type if its own delays are not given."""
        own = self._instances[_plain(instance)]
        if own.kind and own.kind != kind:
            raise SidelabError(f"{self.name} is of another netlist: {instance} is a {kind}, not a {own.kind}")
        return own, own if own.paths else self._instances[f"*{kind}"]

    def annotate(
        self, instance: str, kind: str, output: str, pins: Sequence[str], liberty: Sequence[Delay | None]
    ) -> tuple[list[Delay | None], list[float]]:
        """The delay from each pin to the output, and that of the wire to it. Conditions are averaged."""
        own, cell = self._find(instance, kind)
        if not (paths := {key: times for key, times in cell.paths.items() if key[1] == output}):
            raise SidelabError(
                f"{self.name} has no delay to {output} of {instance} ({kind}); is it of another netlist?"
            )
        # A clock is not always given with its edge. It is then the pin that the output does not read.
        clocks = [key for key in paths if key[0] not in pins]
        clocks = [key for key in clocks if key[2]] or clocks
        delays: list[Delay | None] = []
        for pin, before in zip(pins, liberty, strict=True):
            keys = clocks if pin == CLOCKED else [key for key in paths if key[0] == pin]
            given, edges = [times for key in keys for times in paths[key]], []
            for edge in (0, 1):
                absolute, added = (
                    [time for each in given if each[2] == adds and (time := each[edge]) is not None]
                    for adds in (False, True)
                )
                if known := absolute or ([before[edge]] if before else []):
                    edges.append(max(0.0, fmean(known) + fmean(added or [0.0])))
            delays.append(Delay(edges[0], edges[-1]) if edges else None)
        return delays, [own.wires.get(pin, 0.0) for pin in pins]

    def setup(self, instance: str, kind: str, liberty: float) -> float:
        """With the wire to the pin."""
        own, cell = self._find(instance, kind)
        return max((time + own.wires.get(pin, 0.0) for pin, time in cell.setups.items()), default=liberty)
