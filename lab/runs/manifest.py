"""A run's `manifest.json`: how it is written, and how damage to it and a change of software are noticed."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import NoneType
from typing import Any

from sidelab.lab.errors import SidelabError
from sidelab.lab.support.cache import digest, source_digest

FORMAT_VERSION = 1
_PACKAGES = ("sidelab", "litex", "migen", "llvmlite", "numba", "numpy", "ziglang")
_MAX_COUNT = 1 << 32
_NUMBER = int, float
#: What several commands read; `?` marks what may be missing. The checksum guards a campaign's own keys.
_SHAPE = {
    "campaign": str,
    "packages": {"sidelab": str},
    "count?": int,
    "calibration?": {
        "scale": _NUMBER,
        "offset": _NUMBER,
        "unit": str,
        "sample_interval_s": (*_NUMBER, NoneType),
    },
    "experiment?": {
        "target": str,
        "settings": dict,
        "protect": list,
        "operation": str,
        "bench": {"name": str},
        "seed": int,
        "window": (dict, NoneType),
        "generator": bool,
        "one_secret": bool,
        "inputs": list,
        "hashes": dict,
        "remarks?": dict,
    },
}


def manifest_text(campaign: str, settings: Mapping[str, Any]) -> str:
    created = datetime.now().astimezone().isoformat(timespec="seconds")
    written = {"format_version": FORMAT_VERSION, "campaign": campaign, "created": created}
    # The checksum is of what a reader will get, in which every key is text and no number is NumPy's.
    manifest = json.loads(
        json.dumps({**written, **settings, **software()}, default=lambda number: number.item())
    )
    return json.dumps({**manifest, "checksum": _checksum(manifest)}, indent=2)


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
        _check_shape("the whole", manifest, {"format_version": int})
        if manifest["format_version"] <= FORMAT_VERSION:
            _check_shape("the whole", manifest, _SHAPE)
            if not 0 < manifest.get("count", 1) <= _MAX_COUNT:
                raise ValueError(f"count cannot be {manifest['count']}")
            if "checksum" in manifest and manifest["checksum"] != _checksum(manifest):
                raise ValueError("its checksum is wrong. If you have edited it on purpose, remove `checksum`")
            return manifest
    except (ValueError, RecursionError) as error:
        raise SidelabError(f"{path} is damaged: {error}") from None
    raise SidelabError(f"{path.parent} was written by a later sidelab; upgrade to open it")


def is_from_this_software(manifest: Mapping[str, Any]) -> bool:
    """Whether the very code that is running wrote the manifest, as it is now."""
    return "checksum" in manifest and all(manifest.get(key) == value for key, value in software().items())


@cache
def software() -> dict[str, Any]:
    """The versions of the packages, and a hash of our own code."""
    root = Path(__file__).parents[2]
    folders = "analysis", "campaigns", "lab", "targets"
    code = source_digest(file for folder in folders for file in (root / folder).rglob("*.py"))
    return {"packages": {name: version(name) for name in _PACKAGES}, "code": code}


def _checksum(manifest: Mapping[str, Any]) -> str:
    """It leaves out the path of a user's target, which may move. The design's hashes stand for that."""
    experiment = {**manifest.get("experiment", {}), "target": None}
    return digest(json.dumps({**manifest, "experiment": experiment, "checksum": None}, sort_keys=True))[:16]


def _check_shape(name: str, value: Any, shape: Any) -> None:
    if not isinstance(value, dict if isinstance(shape, dict) else shape):
        raise ValueError(f"{name} cannot be {value!r:.60}")
    for marked, inner in shape.items() if isinstance(shape, dict) else ():
        if (key := marked.removesuffix("?")) in value:
            _check_shape(key, value[key], inner)
        elif key == marked:
            raise ValueError(f"{key} is missing")
