"""Keeps Numba's machine code in our cache.

Numba's own files have no checksums, can be mixed up by two processes that compile at once, and outlive a
change to any file but the function's own.
"""

import inspect
import pickle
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

from sidelab.lab.cache import cached, digest, entry, source_digest
from sidelab.lab.errors import SidelabError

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
        module = self.function.__module__
        # A loop takes in subroutines and constants from other files of its top folder.
        top_folder = Path(inspect.getfile(self.function)).parents[module.count(".") - 2]
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        machine = context.codegen().magic_tuple()
        return digest(module, self.function.__qualname__, signature, _code_in(top_folder), tools, machine)


@cache
def _code_in(folder: Path) -> str:
    return source_digest(folder.rglob("*.py"))
