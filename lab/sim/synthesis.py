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

_MODULES = ["cells", "netlist", "reset", "simplify", "synthesis", "yosys_json"]
_OPTIMISE = "opt -nodffe -nosdff"
_TO_GATES = "techmap * t:$alu %d t:$fa %d t:$mul %d t:$dff %d"
# The fewest gates, however deep.
_FEWEST_GATES = "+strash;dc2;dch;if,-a;mfs2;strash;dch;if,-a;mfs2;lutpack,-S,1"


def synthesize(circuit: Circuit) -> Netlist:
    """The circuit's netlist, in the state that its reset leaves."""
    script = _script(circuit)
    mapped_key = digest(script, sorted(circuit.files.items()), yosys_version())
    code = source_digest(Path(__file__).with_name(f"{name}.py") for name in _MODULES)
    key = digest(mapped_key, code, replace(circuit, files={}))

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
            f"cannot simulate the combinational loop through {', '.join(names)} "
            f"({', '.join(filter(None, places))})"
        ) from None


def _script(circuit: Circuit) -> str:
    sources = [name for name in circuit.files if name.endswith((".v", ".sv"))]
    probes = " ".join(f"w:{name.rpartition('.')[2]}" for name in circuit.probes)
    commands = [
        *(f'read_verilog {"-sv " * name.endswith(".sv")}"{name}"' for name in sources),
        f"hierarchy -check -top {circuit.top}",
        f"setattr -set keep 1 {probes}" if probes else "",
        "proc -norom",
        # Of a flip-flop's many aliases, this marks the one that the Verilog declares.
        "setattr -set register 1 t:$*dff* %co:+[Q] w:* %i",
        # An idle write port's operands are free to follow their sources. Any other x is zero.
        "opt_expr -mux_undef w:*$memwr$* %a %ci1:+$mux[Y]",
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
        "" if circuit.as_written else f"abc -lut 3 -script {_FEWEST_GATES}",
        "opt_clean",
        "flatten -noscopeinfo",
        "write_json top.json",
    ]
    return "\n".join(commands) + "\n"
