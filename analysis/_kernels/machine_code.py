"""Runs compiled loops without Numba, which takes longer to load than a small analysis takes to run.

Numba compiles a loop once, as a C function. Its machine code is kept in the cache, and needs only a loader.
"""

import ctypes
import hashlib
import os
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from sidelab._cache import cache_folder, code_digest

#: An array's type and dimensions, or the type of a number.
_Kind = tuple[np.dtype, int] | type
_ENTRY, _DIGEST_BYTES = "entry", 32
_SETTINGS = [
    f"NUMBA_{name}" for name in ("BOUNDSCHECK", "CPU_FEATURES", "ENABLE_AVX", "LOOP_VECTORIZE", "OPT")
]
_loading = threading.Lock()


class Loops:
    """The loops of a module. They take C-contiguous arrays and numbers, and return nothing."""

    def __init__(self, module: str) -> None:
        self._module, self._code = module, code_digest(module) + code_digest(__name__)
        self._loaded: dict[tuple[str | _Kind, ...], Any] = {}

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any) -> None:
        kinds, words = list[_Kind](), list[Any]()
        for each in arguments:
            if isinstance(each, np.ndarray):
                if not each.flags.c_contiguous:
                    raise ValueError(f"{name} takes contiguous arrays")
                kinds.append((each.dtype, each.ndim))
                words += each.ctypes.data, *each.shape
            else:
                kinds.append(float if isinstance(each, float) else int)
                words.append(each)
        if (key := (name, *kinds)) not in self._loaded:
            with _loading:
                self._loaded[key] = self._loaded.get(key) or self._load(name, kinds)
        if function := self._loaded[key]:
            function(*words)
        else:
            getattr(import_module(self._module), name)(*arguments)

    def _load(self, name: str, kinds: Sequence[_Kind]) -> Any:
        import llvmlite.binding as llvm

        key = repr((self._module, name, kinds, self._code, _processor(), _compiler()))
        path = cache_folder() / "machine-code" / hashlib.sha256(key.encode()).hexdigest()[:32]
        if (code := _read(path)) is None:
            _keep(path, code := _compile(getattr(import_module(self._module), name), kinds))
        if not code:
            return None
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        words = _words(kinds, lambda _: ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_double)
        function: Any = ctypes.CFUNCTYPE(None, *words)(engine.get_function_address(_ENTRY))
        function.engine = engine  # it owns the code
        return function


def _words(kinds: Sequence[_Kind], pointer: Callable[[np.dtype], Any], whole: Any, real: Any) -> list[Any]:
    """The C function's parameters. An array is its address and its shape."""
    words = []
    for kind in kinds:
        if isinstance(kind, tuple):
            words += [pointer(kind[0]), *[whole] * kind[1]]
        else:
            words.append(real if kind is float else whole)
    return words


def _compile(loop: Any, kinds: Sequence[_Kind]) -> bytes:
    """Nothing if the loop needs Numba as it runs, to allocate or to raise. Numba then calls it."""
    import llvmlite.binding as llvm
    import numba
    from numba import types

    words = _words(kinds, lambda dtype: types.CPointer(numba.from_dtype(dtype)), types.intp, types.float64)
    names = [f"word{at}" for at in range(len(words))]
    unused, arguments = iter(names), []
    for kind in kinds:
        first = next(unused)
        if isinstance(kind, tuple):
            first = f"carray({first}, ({', '.join(next(unused) for _ in range(kind[1]))},))"
        arguments.append(first)
    scope = {"loop": loop, "carray": numba.carray}
    exec(f"def call({', '.join(names)}): loop({', '.join(arguments)})", scope)
    function = numba.cfunc(types.void(*words))(scope["call"])
    # Once all is inlined, nothing is left of the counting of references, nor of the reporting of errors.
    module = llvm.parse_assembly(function.inspect_llvm().replace("noinline", "inlinehint"))
    module.get_function(function.native_name).name = _ENTRY
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != _ENTRY:
            value.linkage = llvm.Linkage.internal
    machine, tuning = _machine(), llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    alone = all(each.name.startswith("llvm.") for each in module.functions if each.is_declaration)
    return machine.emit_object(module) if alone else b""


@cache
def _processor() -> tuple[str, str, str]:
    """What to compile for. Numba's variables override the name and the features, as for its own code."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name else llvm.get_host_cpu_features().flatten())
    return llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features


@cache
def _compiler() -> tuple[Any, ...]:
    """Its versions and its settings. Numba's version is read from its file, so that it need not load."""
    import llvmlite

    numba = find_spec("numba")
    assert numba and numba.origin
    version = hashlib.sha256(Path(numba.origin).with_name("_version.py").read_bytes()).hexdigest()
    settings = sorted(each for each in os.environ.items() if each[0] in _SETTINGS)
    return version, llvmlite.__version__, np.__version__, settings


def _machine() -> Any:
    import llvmlite.binding as llvm

    triple, name, features = _processor()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


def _read(path: Path) -> bytes | None:
    """None if it is missing or damaged."""
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(code := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return code
    return None


def _keep(path: Path, code: bytes) -> None:
    """Where the cache cannot be used, the loop runs without being kept."""
    unfinished = path.with_name(f".partial-{secrets.token_hex(6)}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            unfinished.write_bytes(hashlib.sha256(code).digest() + code)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
