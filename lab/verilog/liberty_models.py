"""The files that stand for the Liberty cells of a gate netlist."""

import gzip
import json
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from pathlib import Path

from sidelab._cache import code_digest
from sidelab.lab.errors import SidelabError
from sidelab.lab.support.cache import cached, digest
from sidelab.lab.verilog.liberty import Group, Library
from sidelab.lab.verilog.options import CELL_MODELS, CELL_PARTS, supply_level
from sidelab.lab.verilog.standard_cells import StandardCell

MAX_LIBERTY_BYTES = 1 << 30
_CODE = code_digest(__name__)
_INSTANCE = re.compile(r"(?<![\w$\\.])([\w$]+)\s+(?:\\\S+\s|[\w$]+)\s*\(([^;]*)\)\s*;")
#: Words that may stand before a name and empty brackets.
_KEYWORDS = (
    "module",
    "interface",
    "task",
    "function",
    "automatic",
    "void",
    "begin",
    "end",
    "else",
    "initial",
)
_PIN = re.compile(r"\.\s*(\w+)\s*\(")


def liberty_models(
    paths: Sequence[Path], undefined: set[str], netlists: Iterable[str]
) -> tuple[dict[str, str], set[str]]:
    """The files, and the names among `undefined` that they define. The first library with a cell counts."""
    contents, text = {path: read_file(path) for path in paths}, "\n".join(netlists)
    supplies = sorted(name for name in set(_PIN.findall(text)) if supply_level(name) is not None)
    pins: dict[str, set[str]] = {}
    for kind, connections in _INSTANCE.findall(text):
        if kind in undefined:
            pins.setdefault(kind, set()).update(_PIN.findall(connections) or connections.split()[:1])
    # Taps and fillers have only power pins, and many libraries leave them out.
    physical = sorted(kind for kind in pins if pins[kind] <= set(supplies) and kind not in _KEYWORDS)

    def build() -> bytes:
        cells: dict[str, StandardCell] = {}
        for path, content in contents.items():
            library = Library(path.name, as_text(content))
            for name in (name for name in library.cells if name in undefined and name not in cells):
                if group := library.group("cell", name):
                    cells[name] = StandardCell(group, library)
        cells = {name: StandardCell(Group("cell", [name], ""), library) for name in physical} | cells
        models = "".join(cell.verilog(supplies) for cell in cells.values())
        return json.dumps([models, {name: [cell.ports, cell.parts] for name, cell in cells.items()}]).encode()

    key = digest(_CODE, *contents.values(), sorted(undefined), supplies, physical)
    models, parts = json.loads(cached("liberty", key, build))
    return {CELL_MODELS: models, CELL_PARTS: json.dumps(parts)}, set(parts)


def as_text(content: bytes) -> str:
    """Only comments may hold anything but ASCII."""
    return re.sub(r"\r\n?", "\n", content.removeprefix(BOM_UTF8).decode("latin-1"))


def read_file(path: Path) -> bytes:
    """A Liberty or SDF file, which may be compressed."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_LIBERTY_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SidelabError(f"{path.name} is no whole gzip file: {error}") from None
    if len(content) > MAX_LIBERTY_BYTES:
        raise SidelabError(f"{path} is larger than the limit of {MAX_LIBERTY_BYTES >> 30} GiB")
    return content
