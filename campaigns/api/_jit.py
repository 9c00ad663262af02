"""How the hot loops of all folders are compiled, and kept in the cache.

Numba's files have no checksums, can be mixed up by two processes that compile at once, and outlive a change
to any file but the function's own. So each signature of a loop is saved in a folder that no other process
knows, which then takes the checksum of its files as its name and is never written again.
"""

# Numba makes its settings at run time.
# mypy: disable-error-code="attr-defined"

import hashlib
import secrets
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
from numba import config
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from sidelab._cache import cache_folder, code_digest

_PARTIAL = ".partial-"
_TOOLS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_compiling = threading.RLock()


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba's `njit`, with the machine code kept in our cache."""

    def decorate(function: Callable[..., Any]) -> Any:
        loop = numba.njit(nogil=True, **options)(function)
        loop.compile = partial(_compile, loop, code_digest(function.__module__))
        return loop

    return decorate


def _popcount(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


#: In compiled code, the Hamming weight of an integer, in that integer's type.
popcount: Any = intrinsic(_popcount)


class Locator:
    """The cache locator that Numba is given while it sets up the cache of one of our loops, and no other."""

    folder: Path

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Self:
        locator = cls()
        locator.folder = cls.folder
        return locator

    def get_cache_path(self) -> str:
        return str(self.folder)

    def ensure_cache_path(self) -> None:
        """It has been made."""

    def get_source_stamp(self) -> str:
        """The folder's path says all."""
        return ""

    get_disambiguator = get_source_stamp


def _compile(loop: Any, code: str, signature: Any) -> Any:
    """Where the cache cannot be used, the loop runs without being kept."""
    load_or_compile = partial(type(loop).compile, loop, signature)
    with _compiling:
        if signature not in loop.signatures:
            # Virtual machines of one processor differ in its features.
            features = config.CPU_FEATURES or llvm.get_host_cpu_features().flatten()
            processor = config.CPU_NAME or llvm.get_host_cpu_name(), features, config.ENABLE_AVX
            key = repr((loop.__module__, loop.__qualname__, signature, code, _TOOLS, processor))
            entry = cache_folder() / "loops" / hashlib.sha256(key.encode()).hexdigest()[:32]
            unfinished = entry / f"{_PARTIAL}{secrets.token_hex(6)}"
            with suppress(OSError):
                _cache_in(loop, _find_intact(entry) or unfinished)
            with suppress(OSError):
                load_or_compile()
                unfinished.rename(entry / _checksum(unfinished))
            shutil.rmtree(unfinished, ignore_errors=True)
        return load_or_compile()


def _cache_in(loop: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    users_locators = config.CACHE_LOCATOR_CLASSES
    config.CACHE_LOCATOR_CLASSES, Locator.folder = f"{__name__}.{Locator.__name__}", folder
    try:
        loop.enable_caching()
    finally:
        config.CACHE_LOCATOR_CLASSES = users_locators
    loop._cache.load_overload = partial(_load, loop._cache)


def _load(cache: Any, signature: Any, context: Any) -> Any:
    """Numba would first import all that compiling needs, SciPy too: a third of a short command."""
    rtsys.initialize(context)
    return cache._load_overload(signature, context)


def _find_intact(entry: Path) -> Path | None:
    """Removes the damaged folders that it meets."""
    for folder in entry.glob("[0-9a-f]*"):
        if folder.name == _checksum(folder):
            return folder
        shutil.rmtree(folder, ignore_errors=True)
    return None


def _checksum(folder: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(folder.iterdir()))).hexdigest()[:32]
