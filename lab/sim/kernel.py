"""Compiles a netlist for this processor."""

import os
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import llvmlite
import llvmlite.binding as llvm

from sidelab._cache import cache_folder, code_digest
from sidelab.lab.netlist.graph import Netlist
from sidelab.lab.progress import step
from sidelab.lab.sim.codegen.cycle import generate
from sidelab.lab.sim.codegen.ir import Instructions
from sidelab.lab.sim.layout import BufferLayout
from sidelab.lab.sim.words.program import LANES as WORD_LANES
from sidelab.lab.sim.words.program import Program, build_program
from sidelab.lab.support.cache import cached, digest

#: Fewer lanes than this are no faster.
NARROW_LANES = 128
_CODE, _WORD_CODE = code_digest(__name__), code_digest(build_program.__module__)
_Notes = TypeVar("_Notes")


@dataclass(frozen=True)
class LaneKernel:
    netlist: Netlist
    layout: BufferLayout
    #: Of `void cycle(uint32_t *buffer)`, which stays loaded while `engine` lives.
    address: int
    engine: llvm.ExecutionEngine


@dataclass(frozen=True)
class WordKernel:
    """Takes time for each lane that differs from the others."""

    netlist: Netlist
    layout: BufferLayout
    program: Program

    @property
    def address(self) -> int:
        raise TypeError("a kernel on words has no machine code; use the methods of its simulation")


CycleKernel = LaneKernel | WordKernel


@cache
def _processor() -> tuple[str, str]:
    """The name and features to compile for. Numba's variables override them, as they do for its own code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def instructions() -> Instructions:
    return next(kind for kind in Instructions if kind.value in _processor()[1])


def widest_lanes() -> int:
    return 512 if instructions() is Instructions.AVX512 else 256


def lanes_for(runs: int) -> int:
    """The width of the kernel on lanes that gets through `runs` soonest. `choose_lanes` also knows words."""
    return NARROW_LANES if runs <= NARROW_LANES else widest_lanes()


def is_compiled(netlist: Netlist, lanes: int, counted: dict[int, int]) -> bool:
    return (cache_folder() / "kernel" / _for_processor(_key(netlist, lanes, counted, ()))).exists()


def _key(netlist: Netlist, lanes: int, counted: dict[int, int], shown: tuple[int, ...]) -> str:
    return digest(netlist.key, lanes, pickle.dumps((counted, shown)))


def _word_kernel(netlist: Netlist, counted: dict[int, int]) -> WordKernel:
    def build() -> bytes:
        with step("Preparing the simulator"):
            return pickle.dumps(build_program(netlist, counted))

    program = pickle.loads(cached("words", digest(netlist.key, pickle.dumps(counted), _WORD_CODE), build))
    return WordKernel(netlist, program.layout, program)


def compile_kernel(
    netlist: Netlist, lanes: int, counted: dict[int, int] | None = None, shown: tuple[int, ...] = ()
) -> CycleKernel:
    """Machine code for 128, 256 or 512 lanes, or for WORD_LANES a program on words, which shows nothing.

    Of the nets of `netlist.hardware`, it counts the toggles of `counted`, each by its weight there, and has
    `shown` in the wire SHOWN. If the netlist has `ticks`, `shown` are the copies that those name.
    """
    counted = counted or {}
    if lanes == WORD_LANES:
        assert not shown
        return _word_kernel(netlist, counted)

    def write() -> tuple[Iterable[str], BufferLayout]:
        return generate(netlist, lanes, counted, shown, instructions())

    engine, layout = load_machine_code("kernel", _key(netlist, lanes, counted, shown), write)
    return LaneKernel(netlist, layout, engine.get_function_address("cycle"), engine)


def load_machine_code(
    kind: str, key: str, write: Callable[[], tuple[Iterable[str], _Notes]]
) -> tuple[llvm.ExecutionEngine, _Notes]:
    """Compiles the LLVM modules that `write` gives, and caches them with whatever comes beside them."""

    def machine() -> llvm.TargetMachine:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        # The large code model: the loader may put code and constants more than 2 GiB apart.
        return target.create_target_machine(*_processor(), opt=1, codemodel="jitdefault", jit=True)

    def assemble(text: str) -> bytes:
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = llvm.get_process_triple()
            return machine().emit_object(module)

    def build() -> bytes:
        with step("Compiling the simulator"):
            texts, notes = write()
            return pickle.dumps((list(map(assemble, texts)), notes))

    objects, notes = pickle.loads(cached(kind, _for_processor(key), build))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())
    for machine_code in objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    return engine, notes


def _for_processor(key: str) -> str:
    return digest(key, *_processor(), _CODE, llvmlite.__version__)
