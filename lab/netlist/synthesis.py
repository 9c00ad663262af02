"""From Verilog to a netlist, through Yosys."""

import pickle
import re
import zlib
from dataclasses import replace
from math import ceil
from pathlib import Path

from sidelab._cache import code_digest
from sidelab.lab.design import Circuit
from sidelab.lab.errors import SidelabError, unknown
from sidelab.lab.netlist.graph import CombinationalLoop, Netlist
from sidelab.lab.netlist.reset import after_reset
from sidelab.lab.netlist.simplify import build_as_written, simplify
from sidelab.lab.netlist.unrolling import unroll
from sidelab.lab.netlist.yosys_json import HAS_SOURCE, TRISTATE, ModuleReader, parse_module
from sidelab.lab.progress import step
from sidelab.lab.support.cache import cached, digest
from sidelab.lab.support.collector import collector_paused
from sidelab.lab.support.tools import run_yosys, yosys_version
from sidelab.lab.verilog import reading
from sidelab.lab.verilog.library_cells import expand_library_cells
from sidelab.lab.verilog.markers import FLOATING
from sidelab.lab.verilog.options import RELAXATIONS
from sidelab.lab.verilog.reading import Lowered

_CODE = code_digest(__name__)
_OPTIMISE = "opt -nodffe -nosdff"
_TO_GATES = "techmap * t:$alu %d t:$fa %d t:$mul %d t:$dff %d"
# The fewest gates, however deep.
_FEWEST_GATES = "+strash;dc2;dch;if,-a;mfs2;strash;dch;if,-a;mfs2;lutpack,-S,1"

_SLANG = f"read_slang {RELAXATIONS} --no-proc --unroll-limit 100000 --ignore-assertions --ignore-timing"
_DESIGN, _DEFINED = "sidelab_design.sv", "defined.v"
_DEFINED_CELLS = Path(reading.__file__).with_name(_DEFINED).read_text(encoding="utf-8")
# `opt` without the passes that rearrange a user's gates: trees of multiplexers, and of AND or OR.
_TIDY = "opt_expr; opt_merge; opt_reduce t:$pmux; opt_merge; opt_clean; opt_expr"
# The front end negates each condition twice, which hides from opt_muxtree that two of them are one.
_APART_FROM_CONDITIONS = "* t:$logic_not %d"
_ERROR = re.compile(r"^(.+?):(\d+)(?::\d+)?: (?i:error): (.*)", re.MULTILINE)
_STORAGE = "t:$*dff* t:$*latch* %u"
# Of a flip-flop's many aliases, the first line marks the one that the Verilog declares.
# Without the second, redundant registers are merged, and their alarm becomes a constant.
_KEEP_REGISTERS = (f"setattr -set register 1 {_STORAGE} %co:+[Q] w:* %i", f"setattr -set keep 1 {_STORAGE}")
_KEEP_TRISTATES = f"tribuf; chtype -map $tribuf {TRISTATE} -map $_TBUF_ {TRISTATE}"
# An idle write port's operands are free to follow their sources. Any other x is zero.
_FREE_WRITE_PORTS = "opt_expr -mux_undef w:*$memwr$* %a %ci1:+$mux[Y]"
# In `v[1023 - 32 * i -: 32]` the low bits of the index are constant. Until they are taken out of the
# subtraction, each of them makes a row of multiplexers, as wide as the vector, that no hardware has.
_CONSTANT_INDEX_BITS = "opt_expr -fine t:$sh* %ci1:+[B] %ci*:+$add,$sub[A,B,Y] t:$add t:$sub %u %i"
_COLLECT_MEMORIES = (_FREE_WRITE_PORTS, "opt_clean", "memory_collect", "setundef -zero")


@collector_paused()
def synthesize(circuit: Circuit) -> Netlist:
    """The circuit's netlist, in the state that its reset leaves."""
    sources = digest(sorted(circuit.files.items()), yosys_version(), reading.version(), _DEFINED_CELLS)
    key = digest(sources, _CODE, replace(circuit, files={}))

    def build() -> bytes:
        with step("Synthesizing"):
            netlist = _read_netlist(circuit, None if _is_soc(circuit) else reading.read_design(circuit))
        return pickle.dumps(replace(netlist, key=key, labels={}))

    return pickle.loads(cached("netlist", key, build))


def _is_soc(circuit: Circuit) -> bool:
    """Its Verilog is all generated, with explicit widths, and Yosys's own reader is quicker on it."""
    return not circuit.device and any(name.startswith("VexRiscv") for name in circuit.files)


def _map_to_gates(circuit: Circuit, lowered: Lowered | None) -> bytes:
    steps = _as_written_script if circuit.as_written else _optimising_script
    script = "\n".join(steps(circuit, lowered)) + "\n"
    files = {**lowered.files, _DESIGN: lowered.text, _DEFINED: _DEFINED_CELLS} if lowered else circuit.files
    key = digest(script, sorted(files.items()), yosys_version(), "zlib")
    try:
        # As it is written, it takes some 600 bytes for each gate.
        packed = cached("yosys", key, lambda: zlib.compress(run_yosys(script, files, ["top.json"])[0], 1))
        return zlib.decompress(packed)
    except SidelabError as error:
        if lowered is None:
            raise
        reasons = [reason for file, reason in lowered.refusals.items() if file in str(error)]
        # Yosys expands such calls until it crashes.
        if lowered.recursions and not _ERROR.search(str(error)):
            reasons = reasons or [f"{lowered.recursions[0]}: cannot simulate a recursion that signals end"]
        raise SidelabError("\n".join(reasons) or _with_lines(str(error), circuit)) from None


def _with_lines(message: str, circuit: Circuit) -> str:
    """Quotes the lines that Yosys refuses, since its messages do not say what they are about."""

    def quote(error: re.Match[str]) -> str:
        lines = circuit.files.get(error[1], "").split("\n")[int(error[2]) - 1 :]
        return f"{error[1]}:{error[2]}: {error[3]}" + (f": {lines[0].strip()[:120]}" if lines else "")

    return "\n".join(re.findall(r"(?m)^.+:\d+: .*", re.sub(_ERROR, quote, message))) or message


def _read_netlist(circuit: Circuit, lowered: Lowered | None, one_edge: bool = True) -> Netlist:
    """A design is read as if it had one clock edge, and again if it proves to need more."""
    module = parse_module(_map_to_gates(circuit, lowered).decode(), circuit.top)
    cells = expand_library_cells(module, circuit.files)
    reader = ModuleReader(module, circuit, lowered, one_edge)
    if reader.needs_ticks:
        reader = ModuleReader(module, circuit, lowered, one_edge := False)
    del module  # its cells take more memory than all that follows
    try:
        netlist = reader.netlist if one_edge else unroll(build_as_written(reader.netlist), reader.clocks)
        if lowered:
            reader.refuse_undriven(netlist)
        reader.tie_undriven(netlist)
        if circuit.reset is None:
            return replace(simplify(netlist, as_written=circuit.as_written), cells=cells)
        if circuit.reset.port not in netlist.inputs:
            raise unknown("reset port", circuit.reset.port, netlist.inputs)
        slowest = max(clock.period for clock in reader.clocks.values()) if netlist.ticks else 1
        reset = replace(circuit.reset, cycles=ceil(circuit.reset.cycles * slowest))
        released = {reset.port: 1 - reset.active}
        return replace(simplify(after_reset(netlist, reset), released, circuit.as_written), cells=cells)
    except CombinationalLoop as loop:
        # A register that resets itself is no loop once it keeps its own clocking.
        if one_edge:
            return _read_netlist(circuit, lowered, one_edge=False)
        raise reader.loop_error(loop) from None


def _reading(circuit: Circuit, lowered: Lowered | None) -> list[str]:
    if lowered is None:
        # Deferred, a module is never elaborated with default parameters that nobody uses.
        command = "read_verilog -defer" if circuit.as_written else "read_verilog"
        return [f'{command} "{name}"' for name in circuit.files if name.endswith(".v")]
    crosses = lowered.crosses_instances
    hierarchy = "" if crosses else "--best-effort-hierarchy"
    unassigned = [("" if crosses else module, name) for module, name in lowered.unassigned]
    overlapping = [("", path.rpartition(".")[2]) for path in lowered.overlaps]
    repeats = " ".join(f"-map {name} {equal}" for name, equal in lowered.repeated.items())
    return [
        f"{_SLANG} {hierarchy} --top {circuit.top} {_DESIGN}",
        *([f"chtype {repeats}", f"hierarchy -top {circuit.top}"] if repeats else []),
        # Otherwise two drivers of a wire are joined, and one may be lost.
        f"setattr -set keep 1 {_assignments_to(overlapping)}",
        f"techmap -max_iter 1 -map {_DEFINED} {_assignments_to(unassigned)} a:keep %d t:$div t:$mod",
        f"setattr -set {HAS_SOURCE} 1 c:* %co1 i:*",
        # Outside its vector, a select is x. This makes it zero.
        "chtype -map $shiftx $shift",
        # An assignment of z must not join its wire to the one that stands for z.
        f"setattr -set keep 1 w:*{FLOATING} %m t:$buf %i w:*{FLOATING}",
        _KEEP_TRISTATES,
        # Only the multiplexers that `proc` makes are left for opt_muxtree to prune.
        "simplemap t:$mux",
    ]


def _assignments_to(wires: list[tuple[str, str]]) -> str:
    """Selects the cells that assign to wires with these names, in modules whose names begin so."""
    patterns = (f"{module}*/{scope}{name}" for module, name in wires for scope in ("", "*."))
    listed = dict.fromkeys(re.sub(r"[^\w*/.]", "?", pattern, flags=re.ASCII) for pattern in patterns)
    return f"{' '.join(listed)} %% %ci1:+$buf[Y] t:$buf %i" if wires else "* %n"


def _keeping_probes(circuit: Circuit) -> str:
    probes = " ".join(f"w:{name.rpartition('.')[2]}" for name in circuit.probes)
    return f"setattr -set keep 1 {probes}" if probes else ""


def _as_written_script(circuit: Circuit, lowered: Lowered | None) -> list[str]:
    """No pass here reorders an expression, touches a register, or makes use of an undefined value."""
    kept = ["$alu", "$add", "$sub", "$mul", "$*dff*", "$*latch*", "$sr", TRISTATE]
    if lowered:
        kept.append("$buf")
    to_gates = f"techmap * {' '.join(f't:{kind} %d' for kind in kept)}"
    return [
        'logger -werror "Driver-driver conflict"',
        *_reading(circuit, lowered),
        # Unknown modules stay, for the reader to name with their lines.
        f"hierarchy -top {circuit.top}",
        _keeping_probes(circuit),
        f"proc -noopt; opt_expr -keepdc {_APART_FROM_CONDITIONS}" if lowered else "proc",
        _KEEP_TRISTATES,
        *_KEEP_REGISTERS,
        *_COLLECT_MEMORIES,
        f"opt_expr {_APART_FROM_CONDITIONS}; opt_muxtree; {_TIDY}" if lowered else "opt -noff",
        "memory_share -nosat -nowiden",
        "wreduce * t:$*dff* %d t:$*latch* %d t:$mem* %d",
        "alumacc t:$lt t:$le t:$gt t:$ge",
        _CONSTANT_INDEX_BITS,
        "dffunmap",
        to_gates,
        "setundef -zero",
        "opt -noff -fast",
        to_gates,
        # A divider is mapped to cells that are mapped to cells in turn.
        *([to_gates] if lowered else []),
        # Masked designs often ask to keep their hierarchy. Nothing is optimised after this.
        "setattr -unset keep_hierarchy; setattr -mod -unset keep_hierarchy",
        "flatten",
        "write_json top.json",
    ]


def _optimising_script(circuit: Circuit, lowered: Lowered | None) -> list[str]:
    masked = "".join(f" {module} %d" for module in circuit.masked_modules)
    return [
        *_reading(circuit, lowered),
        f"hierarchy -check -top {circuit.top}",
        _keeping_probes(circuit),
        "proc -norom",
        # Of a flip-flop's many aliases, this marks the one that the Verilog declares.
        "setattr -set register 1 t:$*dff* %co:+[Q] w:* %i",
        *_COLLECT_MEMORIES,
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
        f"abc -lut 3 -script {_FEWEST_GATES}" + (f" *{masked}" if masked else ""),
        "opt_clean",
        "flatten -noscopeinfo",
        "write_json top.json",
    ]
