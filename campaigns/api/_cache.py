"""Where the cache is, and which code an entry depends on. Both `lab` and `analysis` need to know."""

import hashlib
import os
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("SIDELAB_CACHE") or user_cache_path("sidelab"))


@cache
def code_digest(module: str) -> str:
    """A hash of a module, and of all in its top package that it imports, directly or through others.

    Take it at import, so that an upgrade during a run cannot file old work under the new key.
    """
    hashes, waiting = dict[str, bytes](), [module]
    while waiting:
        if (name := waiting.pop()) not in hashes:
            hashes[name], imported = _read_module(name)
            waiting += imported
    return hashlib.sha256(b"".join(sorted(hashes.values()))).hexdigest()


@cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Its hash and the imports at its top level. Parsing it would take longer than a short command."""
    text, imported = _find_source(name).read_bytes(), []
    pattern = rf"^(?:from|import) ({name.partition('.')[0]}\b[.\w]*)(?: import (\([^)]*|.*))?"
    for module, names in re.findall(pattern, text.decode(), re.MULTILINE):
        imported.append(module)
        if (source := _find_source(module)).stem == "__init__":
            imported += [
                f"{module}.{inner}"
                for inner in re.findall(r"\w+", names)
                if source.with_name(f"{inner}.py").exists() or source.with_name(inner).is_dir()
            ]
    return hashlib.sha256(text).digest(), imported


def _find_source(module: str) -> Path:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin)
