"""Runs the front end as a tool, so that the limits on time and memory hold for it too."""

import json
import sys
from importlib import metadata
from typing import Any, NamedTuple

from sidelab._cache import code_digest
from sidelab.lab.design import HARNESS, Circuit
from sidelab.lab.errors import SidelabError
from sidelab.lab.progress import step
from sidelab.lab.support.cache import cached, digest
from sidelab.lab.support.tools import YOSYS_LIMITS, run_tool

_MAIN = f"{__package__}.main"
_CODE = code_digest(_MAIN)
_RESULT = "sidelab_result.json"


class Lowered(NamedTuple):
    """A design in the part of SystemVerilog that Yosys reads rightly."""

    text: str
    #: For $readmemh and $readmemb, by name.
    files: dict[str, str]
    #: By the name of a file that `text` reads and `files` lacks, why. It matters if the call is reached.
    refusals: dict[str, str]
    #: Whether a hierarchical name reaches into another instance.
    crosses_instances: bool
    #: (module, name) of the variables that may have bits which nothing assigns.
    unassigned: list[tuple[str, str]]
    #: By hierarchical name below the top, the lines of two drivers that may write the same bit.
    overlaps: dict[str, list[str]]
    #: Likewise by name, the (left, right) bounds of each unpacked dimension.
    arrays: dict[str, list[tuple[int, int]]]
    #: The lines at which a function or task calls itself, directly or through others.
    recursions: list[str]
    #: By the name that Yosys gives an instance's module, that of an equal one.
    repeated: dict[str, str]


def version() -> str:
    return digest(metadata.version("pyslang"), _CODE)


def read_design(circuit: Circuit) -> Lowered:
    return Lowered(**_run("lower", circuit))


class Shape(NamedTuple):
    """The type of a port, or of a part of one. Its leftmost part has the highest bits."""

    bits: int
    is_unpacked: bool
    #: Of an array, the (left, right) bounds. Its one part is then the type of its elements.
    bounds: tuple[int, int] | None
    parts: tuple[tuple[str, "Shape"], ...]

    def members(self) -> list[tuple[str, int, "Shape"]]:
        """From the left: what selects each, as `.name` or `[3]`, its lowest bit, and its type."""
        parts = [(f".{name}", shape) for name, shape in self.parts]
        if self.bounds:
            (left, right), element = self.bounds, self.parts[0][1]
            step = 1 if left <= right else -1
            parts = [(f"[{index}]", element) for index in range(left, right + step, step)]
        lowest = self.bits
        return [(selector, lowest := lowest - shape.bits, shape) for selector, shape in parts]


class Device(NamedTuple):
    #: The direction and type of each.
    ports: dict[str, tuple[str, Shape]]
    #: For each module that it instantiates and no file defines, the line of one instance.
    missing: dict[str, str]


def read_device(circuit: Circuit) -> Device:
    def shape(bits: int, is_unpacked: bool, bounds: Any, parts: list[Any]) -> Shape:
        return Shape(bits, is_unpacked, bounds and tuple(bounds), tuple((n, shape(*p)) for n, p in parts))

    ports, missing = _run("ports", circuit)
    return Device({name: (direction, shape(*kind)) for name, (direction, kind) in ports.items()}, missing)


def _run(job: str, circuit: Circuit) -> Any:
    sources = circuit.sources or [name for name in circuit.files if name.endswith((".v", ".sv"))]
    arguments = [job, _RESULT, circuit.top, circuit.device or "", HARNESS, *sources]
    command = [sys.executable, "-P", "-m", _MAIN, *arguments]
    key = digest(arguments, sorted(circuit.files.items()), version())

    def read() -> bytes:
        with step("Reading the design"):
            return run_tool("slang", command, circuit.files, [_RESULT], YOSYS_LIMITS)[0]

    result = json.loads(cached("slang", key, read))
    if "refusal" in result:
        raise SidelabError(result["refusal"])
    return result["answer"]
