"""Compiles a netlist for this processor."""

import os
import pickle
from dataclasses import dataclass
from functools import cache

import llvmlite
import llvmlite.binding as llvm

from sidelab._cache import code_digest
from sidelab.lab.netlist.graph import Netlist
from sidelab.lab.progress import step
from sidelab.lab.sim.codegen.cycle import generate
from sidelab.lab.sim.codegen.ir import Instructions
from sidelab.lab.sim.layout import BufferLayout
from sidelab.lab.support.cache import cached, digest

#: Fewer lanes than this are no faster.
NARROW_LANES = 128
_CODE = code_digest(__name__)


@dataclass(frozen=True)
class CycleKernel:
    netlist: Netlist
    layout: BufferLayout
    #: Of `void cycle(uint32_t *buffer)`, which stays loaded while `engine` lives.
    address: int
    engine: llvm.ExecutionEngine


@cache
def _processor() -> tuple[str, str]:
    """The name and features to compile for. Numba's variables override them, as they do for its own code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _instructions() -> Instructions:
    return next(kind for kind in Instructions if kind.value in _processor()[1])


def widest_lanes() -> int:
    return 512 if _instructions() is Instructions.AVX512 else 256


def lanes_for(runs: int) -> int:
    """The width that gets through `runs` soonest."""
    return NARROW_LANES if runs <= NARROW_LANES else widest_lanes()


def compile_kernel(
    netlist: Netlist, lanes: int, counted: dict[int, int] | None = None, shown: tuple[int, ...] = ()
) -> CycleKernel:
    """Machine code for 128, 256 or 512 lanes.

    Of the nets of `netlist.hardware`, it counts the toggles of `counted`, each by its weight there, and has
    `shown` in the wire SHOWN. If the netlist has `ticks`, `shown` are the copies that those name.
    """
    counted = counted or {}
    name, features = _processor()

    def machine() -> llvm.TargetMachine:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        # The large code model: the loader may put code and constants more than 2 GiB apart.
        return target.create_target_machine(name, features, opt=1, codemodel="jitdefault", jit=True)

    def build() -> bytes:
        with step("Compiling the simulator"):
            text, layout = generate(netlist, lanes, counted, shown, _instructions())
            module = llvm.parse_assembly(text)
            module.triple = llvm.get_process_triple()
            return pickle.dumps((machine().emit_object(module), layout))

    key = digest(
        netlist.key, lanes, pickle.dumps((counted, shown)), name, features, _CODE, llvmlite.__version__
    )
    machine_code, layout = pickle.loads(cached("kernel", key, build))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    return CycleKernel(netlist, layout, engine.get_function_address("cycle"), engine)
