"""A design's delays, from the files that its description or the user names."""

import math
import pickle
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from sidelab._cache import code_digest
from sidelab.lab.design import Design
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.progress import step
from sidelab.lab.sim.loaded import LoadedDesign
from sidelab.lab.support.cache import cached, digest
from sidelab.lab.timing.delays import Timing, time_structure
from sidelab.lab.timing.sdf import Annotations
from sidelab.lab.timing.structure import find_structure
from sidelab.lab.verilog.liberty import Library
from sidelab.lab.verilog.liberty_models import as_text, read_file
from sidelab.lab.verilog.liberty_timing import Technology

_CODE = code_digest(__name__)
_FINEST_PS = 0.001


@dataclass(frozen=True)
class Delays:
    """Where delays come from. Files given here replace the design's; with none, each gate is one unit."""

    liberty: tuple[str, ...] = ()
    sdf: str | None = None
    #: The time step in picoseconds, to which delays are rounded.
    resolution: float | None = None

    def __post_init__(self) -> None:
        paths = [self.liberty] if isinstance(self.liberty, str | Path) else self.liberty or ()
        object.__setattr__(self, "liberty", tuple(str(Path(path).absolute()) for path in paths))
        object.__setattr__(self, "sdf", str(Path(self.sdf).absolute()) if self.sdf else None)
        given = self.resolution
        if given is not None and not (isinstance(given, Real) and _FINEST_PS <= given < math.inf):
            raise UsageError(f"the resolution must be {_FINEST_PS} picoseconds or more, not {given!r:.40}")

    def _files(self, design: Design) -> tuple[list[Path], Path | None]:
        return list(map(Path, self.liberty or design.liberty)), Path(self.sdf) if self.sdf else design.sdf

    def is_annotated(self, design: Design) -> bool:
        """Whether an SDF file gives the delays. Any others are estimates."""
        return self._files(design)[1] is not None

    def digest_files(self, design: Design) -> str:
        libraries, sdf = self._files(design)
        return digest(*map(_read, libraries), sdf and digest(_read(sdf)))

    def last_written(self, design: Design) -> tuple[int, ...]:
        """A file that is written again between two campaigns of one process must be read again."""
        libraries, sdf = self._files(design)
        return tuple(path.stat().st_mtime_ns for path in (*libraries, sdf) if path and path.exists())

    def time_design(self, model: LoadedDesign) -> Timing:
        def build() -> bytes:
            with step("Working out the delays"):
                paths, sdf = self._files(model.design)
                structure = find_structure(model.netlist, model.design.circuit)
                libraries = [Library(path.name, as_text(_read(path))) for path in paths]
                technology = Technology(libraries) if libraries else None
                annotations = Annotations(sdf.name, as_text(_read(sdf))) if sdf else None
                timing = time_structure(structure, technology, annotations, self.resolution)
            if self.liberty and not timing.step_ps:
                raise SidelabError(f"{paths[0].name} gives no delays: it has no table cell_rise")
            if self.resolution and not timing.step_ps:
                raise UsageError("`resolution=` needs delays from `liberty=` or `sdf=`")
            return pickle.dumps(timing)

        def load() -> Timing:
            key = digest(model.netlist.key, self.digest_files(model.design), self.resolution, _CODE)
            return pickle.loads(cached("timing", digest(key, bool(self.liberty)), build))

        written = self.last_written(model.design)
        return model.keep((Timing, self.liberty, self.sdf, self.resolution, written), load)


def _read(path: Path) -> bytes:
    try:
        return read_file(path)
    except OSError as error:
        raise SidelabError(f"cannot read {path}: {error.strerror}") from None
