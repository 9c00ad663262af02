"""Keeps Numba's machine code in our cache.

Numba's own files have no checksums, can be mixed up by two processes that compile at once, and outlive a
change to any file but the function's own.
"""

import inspect
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from sidelab.lab.errors import SidelabError
from sidelab.lab.support.cache import cached, digest, entry, source_digest

_KIND = "loops"


class LoopCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (stored := entry(_KIND, self._key(signature, context))) is None:
            return None
        # Numba would load all of its compiler here, which takes longer than many commands' work.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        assert not result.library.has_dynamic_globals, "code that holds addresses is of no use to others"
        key = self._key(signature, result.target_context)
        with suppress(SidelabError):  # the loop can run without being kept
            cached(_KIND, key, lambda: serialize.dumps(result._reduce()))

    def _key(self, signature: Any, context: Any) -> str:
        module, name = self.function.__module__, self.function.__qualname__
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        return digest(module, name, signature, _code_of(module), tools, context.codegen().magic_tuple())


@cache
def _code_of(module: str) -> str:
    """A loop takes in subroutines and constants from the modules that its own imports."""
    imports = re.compile(rf"^from ({module.partition('.')[0]}[.\w]*) import", re.MULTILINE)
    files, waiting = dict[str, Path](), [module]
    while waiting:
        if (name := waiting.pop()) not in files:
            files[name] = Path(inspect.getfile(sys.modules[name]))
            waiting += imports.findall(files[name].read_text(encoding="utf-8"))
    return source_digest(files.values())
