"""From Verilog to a netlist, through Yosys."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

from sidelab.lab.cache import cached, digest, source_digest
from sidelab.lab.design import Circuit
from sidelab.lab.errors import SidelabError, unknown
from sidelab.lab.progress import step
from sidelab.lab.sim.netlist import CombinationalLoop, Netlist
from sidelab.lab.sim.reset import after_reset
from sidelab.lab.sim.simplify import simplify
from sidelab.lab.sim.yosys_json import read_module
from sidelab.lab.tools import run_yosys, yosys_version

_MODULES = ["cells", "clocking", "netlist", "reset", "simplify", "synthesis", "yosys_json"]
# Taken at import, so that an upgrade during a run cannot file old work under the new key.
_CODE = source_digest(Path(__file__).with_name(f"{name}.py") for name in _MODULES)
_OPTIMISE = "opt -nodffe -nosdff"
_TO_GATES = "techmap * t:$alu %d t:$fa %d t:$mul %d t:$dff %d"
# The fewest gates, however deep.
_FEWEST_GATES = "+strash;dc2;dch;if,-a;mfs2;strash;dch;if,-a;mfs2;lutpack,-S,1"

_SLANG = (
    "read_slang --single-unit --best-effort-hierarchy -I. --unroll-limit 100000 "
    "--ignore-assertions --ignore-timing --allow-use-before-declare --relax-enum-conversions"
)
_STORAGE = "t:$*dff* t:$*latch* %u"
# Of a flip-flop's many aliases, the first line marks the one that the Verilog declares.
# Without the second, redundant registers are merged, and their alarm becomes a constant.
_KEEP_REGISTERS = (f"setattr -set register 1 {_STORAGE} %co:+[Q] w:* %i", f"setattr -set keep 1 {_STORAGE}")
# An idle write port's operands are free to follow their sources. Any other x is zero.
_FREE_WRITE_PORTS = "opt_expr -mux_undef w:*$memwr$* %a %ci1:+$mux[Y]"
# An array of a few words is a row of registers, and a small table is logic.
_SMALL_MEMORIES = "t:$mem_v2 r:SIZE<=16 r:WR_PORTS=0 r:SIZE<=256 %i %u %i"


def synthesize(circuit: Circuit) -> Netlist:
    """The circuit's netlist, in the state that its reset leaves."""
    if not circuit.top:
        raise SidelabError("a bitstream has no netlist to simulate; measure it with --bench chipwhisperer")
    script = "\n".join(_as_written(circuit) if circuit.as_written else _optimised(circuit)) + "\n"
    mapped_key = digest(script, sorted(circuit.files.items()), yosys_version())
    key = digest(mapped_key, _CODE, replace(circuit, files={}))

    def build() -> bytes:
        with step("Synthesizing"):
            mapped = cached("yosys", mapped_key, lambda: run_yosys(script, circuit.files, ["top.json"])[0])
            netlist = _finished(read_module(json.loads(mapped)["modules"][circuit.top], circuit), circuit)
        return pickle.dumps(replace(netlist, key=key, labels={}))

    return pickle.loads(cached("netlist", key, build))


def _finished(netlist: Netlist, circuit: Circuit) -> Netlist:
    try:
        if circuit.reset is None:
            return simplify(netlist)
        if circuit.reset.port not in netlist.inputs:
            raise unknown("reset port", circuit.reset.port, netlist.inputs)
        return simplify(after_reset(netlist, circuit.reset), {circuit.reset.port: 1 - circuit.reset.active})
    except CombinationalLoop as loop:
        names = dict.fromkeys(netlist.labels[net] for net in loop.nets if net in netlist.labels)
        places = dict.fromkeys(netlist.gates[net].origin.source for net in loop.nets if net in netlist.gates)
        raise SidelabError(
            f"cannot simulate the combinational loop through {', '.join(list(names)[:12])} "
            f"({', '.join(list(filter(None, places))[:12])})"
        ) from None


def reading_commands(circuit: Circuit) -> list[str]:
    sources = circuit.sources or [name for name in circuit.files if name.endswith((".v", ".sv"))]
    if any(name.endswith(".sv") for name in sources):
        return [f"{_SLANG} --top {circuit.top} {' '.join(sources)}"]
    # Deferred, a module is never elaborated with default parameters that nobody uses.
    return [f'read_verilog {"-defer " * circuit.as_written}"{name}"' for name in sources]


def _keeping_probes(circuit: Circuit) -> str:
    probes = " ".join(f"w:{name.rpartition('.')[2]}" for name in circuit.probes)
    return f"setattr -set keep 1 {probes}" if probes else ""


def _as_written(circuit: Circuit) -> list[str]:
    """No pass here reorders an expression, touches a register, or makes use of an undefined value."""
    kept = "$alu", "$add", "$sub", "$mul", "$*dff*", "$*latch*", "$sr", "$tribuf"
    to_gates = f"techmap * {' '.join(f't:{kind} %d' for kind in kept)}"
    return [
        'logger -werror "Driver-driver conflict"',
        *reading_commands(circuit),
        # Unknown modules stay, for the reader to name with their lines.
        f"hierarchy -top {circuit.top}",
        _keeping_probes(circuit),
        "proc",
        "tribuf",
        *_KEEP_REGISTERS,
        _FREE_WRITE_PORTS,
        "opt_clean",
        "memory_collect",
        "setundef -zero",
        "opt -noff",
        "memory_share -nosat -nowiden",
        *([f"memory_map {_SMALL_MEMORIES}", *_KEEP_REGISTERS] if circuit.device else []),
        "wreduce * t:$*dff* %d t:$*latch* %d t:$mem* %d",
        "alumacc t:$lt t:$le t:$gt t:$ge",
        "dffunmap",
        to_gates,
        "setundef -zero",
        "opt -noff -fast",
        to_gates,
        "flatten",
        "write_json top.json",
    ]


def _optimised(circuit: Circuit) -> list[str]:
    return [
        *reading_commands(circuit),
        f"hierarchy -check -top {circuit.top}",
        _keeping_probes(circuit),
        "proc -norom",
        # Of a flip-flop's many aliases, this marks the one that the Verilog declares.
        "setattr -set register 1 t:$*dff* %co:+[Q] w:* %i",
        _FREE_WRITE_PORTS,
        "opt_clean",
        "memory_collect",
        "setundef -zero",
        # Otherwise redundant registers are merged, and their alarm becomes a constant.
        "setattr -set keep 1 t:$*dff*",
        _OPTIMISE,
        "memory_share -nosat -nowiden",
        "wreduce * t:$*dff* %d t:$mem* %d",
        "alumacc * t:$mul %d",
        "maccmap",
        "async2sync",
        "dffunmap",
        _TO_GATES,
        f"{_OPTIMISE} -fast",
        _TO_GATES,
        # Flattening last keeps each gate in its instance, and idle instances apart from busy ones.
        f"abc -lut 3 -script {_FEWEST_GATES}",
        "opt_clean",
        "flatten -noscopeinfo",
        "write_json top.json",
    ]
