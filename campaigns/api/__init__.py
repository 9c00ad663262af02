"""An open lab for side-channel and fault-injection evaluation.

Every command is a function here. Each is loaded when it is first used.

>>> import sidelab as sl
>>> "ecc" in [each["name"] for each in sl.list_targets().to_json()["targets"]]
True
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sidelab.campaigns.build import build
    from sidelab.campaigns.calibrate import calibrate
    from sidelab.campaigns.capture import capture
    from sidelab.campaigns.catalogue import targets as list_targets
    from sidelab.campaigns.compare import compare
    from sidelab.campaigns.cpa import cpa
    from sidelab.campaigns.doctor import doctor
    from sidelab.campaigns.export import export_traces
    from sidelab.campaigns.faults import fault_attack, faults, fewest_faults, replay_fault
    from sidelab.campaigns.glitch import glitch
    from sidelab.campaigns.import_ import import_traces
    from sidelab.campaigns.info import info
    from sidelab.campaigns.instructions import instructions
    from sidelab.campaigns.locate import locate
    from sidelab.campaigns.new import new
    from sidelab.campaigns.noise import noise
    from sidelab.campaigns.resume import resume
    from sidelab.campaigns.run import run
    from sidelab.campaigns.snr import snr
    from sidelab.campaigns.sources import open_source
    from sidelab.campaigns.spa import spa
    from sidelab.campaigns.template import template
    from sidelab.campaigns.tvla import tvla
    from sidelab.campaigns.view import view
    from sidelab.lab.bench import open_bench
    from sidelab.lab.chipwhisperer.traffic import record_usb, replay_usb
    from sidelab.lab.errors import SidelabError, UsageError

__all__ = [
    "SidelabError",
    "UsageError",
    "build",
    "calibrate",
    "capture",
    "compare",
    "cpa",
    "doctor",
    "export_traces",
    "fault_attack",
    "faults",
    "fewest_faults",
    "glitch",
    "import_traces",
    "info",
    "instructions",
    "list_targets",
    "locate",
    "new",
    "noise",
    "open_bench",
    "open_source",
    "record_usb",
    "replay_fault",
    "replay_usb",
    "resume",
    "run",
    "snr",
    "spa",
    "template",
    "tvla",
    "view",
]

#: The others are in the module of `campaigns` that has their name.
_HOMES = {
    "SidelabError": "lab.errors",
    "UsageError": "lab.errors",
    "export_traces": "campaigns.export",
    "fault_attack": "campaigns.faults",
    "fewest_faults": "campaigns.faults",
    "import_traces": "campaigns.import_",
    "list_targets": "campaigns.catalogue:targets",
    "open_bench": "lab.bench",
    "open_source": "campaigns.sources",
    "record_usb": "lab.chipwhisperer.traffic",
    "replay_fault": "campaigns.faults",
    "replay_usb": "lab.chipwhisperer.traffic",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("sidelab")
    if name not in __all__:
        raise AttributeError(f"module 'sidelab' has no attribute {name!r}")
    module, _, own_name = _HOMES.get(name, f"campaigns.{name}").partition(":")
    return getattr(import_module(f"sidelab.{module}"), own_name or name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
