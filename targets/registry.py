"""Finds a target by name."""

from collections.abc import Iterable, Mapping
from importlib import import_module

from sidelab.lab.errors import UsageError, unknown
from sidelab.targets.target import Target

BUILT_IN = {
    "ecc": "sidelab.targets.ecc:EccTarget",
    "hecc": "sidelab.targets.hecc:HeccTarget",
    "ntt": "sidelab.targets.lattice.ntt:NttTarget",
    "newhope": "sidelab.targets.lattice.newhope:NewHopeTarget",
    "mlkem": "sidelab.targets.lattice.mlkem:MlKemTarget",
}


def is_target(source: object) -> bool:
    """Whether a command's SOURCE is a target, and not a run folder or a trace file."""
    return isinstance(source, Target) or (isinstance(source, str) and source in BUILT_IN)


def load_target(
    target: str | Target, settings: Mapping[str, object] | None = None, protect: Iterable[str] = ()
) -> Target:
    """The target with its settings and protections. A `Target` is taken as it is."""
    if isinstance(target, Target):
        if settings or protect:
            raise UsageError("a Target object has its settings and protections already")
        return target
    if target not in BUILT_IN:
        raise unknown("target", target, BUILT_IN)
    module, _, class_name = BUILT_IN[target].partition(":")
    return getattr(import_module(module), class_name)(settings, protect)
